import contextlib

import pytest
from llama_index.core import Settings
from llama_index.core.callbacks import CallbackManager
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai_like import OpenAILike

from llmrix_core import Router
from llmrix_llamaindex import KVCacheCallbackHandler, LLMRix
from tests.configs import config, integration


@pytest.fixture(autouse=True)
def settings(monkeypatch):
    """LlamaIndex's global settings, put back after each test."""
    monkeypatch.setattr(Settings, "_llm", None)
    monkeypatch.setattr(Settings, "_embed_model", None)
    monkeypatch.setattr(Settings, "_callback_manager", CallbackManager())
    return Settings


@pytest.fixture
async def route():
    """Builds a router from the arguments of `config`."""
    async with contextlib.AsyncExitStack() as stack:

        def make(*args, **settings):
            return stack.push_async_exit(Router.from_dict(config(*args, **settings)))

        yield make


@pytest.fixture
def router(route, upstream):
    model = {"max-input-tokens": 8000, "features": ["streaming", "tools"]}
    return route({"gpu": integration(upstream, provider="inference-affinity", model=model)})


@pytest.fixture
def llm(router):
    return LLMRix(router=router)


@pytest.fixture
def full_router(route, upstream):
    """One model that chats, embeds and reranks."""
    model = {"operations": ["chat", "embeddings", "rerank"], "max-input-tokens": 8000}
    return route({"gpu": integration(upstream, provider="vllm", model=model)})


@pytest.fixture
def handler(router):
    return KVCacheCallbackHandler(router)


@pytest.fixture(params=["{}", "a{}", "stream_{}", "astream_{}"])
def call(request):
    """Gets a method's last response, so that the test runs once in each of its four forms."""

    async def call(llm, method, *args, **kwargs):
        result = getattr(llm, request.param.format(method))(*args, **kwargs)
        if request.param.startswith("a"):
            result = await result
        return (await read(result))[-1] if "stream" in request.param else result

    return call


@pytest.fixture(params=["ours", "bound"])
def in_session(request, llm, handler, upstream):
    """An LLM for the session `t1`: ours, and then another library's."""
    if request.param == "ours":
        return llm.with_session("t1")
    return handler.bind(openai_like(upstream.url), "t1")


async def read(stream):
    return [item async for item in stream] if hasattr(stream, "aclose") else list(stream)


def openai_like(url, **settings):
    defaults = {"model": "m", "api_key": "sk-other", "is_chat_model": True, "max_retries": 0}
    return OpenAILike(api_base=url, is_function_calling_model=True, **defaults | settings)


def talk(*texts):
    """A system prompt, then the user and the assistant in turn."""
    roles = ("user", "assistant")
    turns = [ChatMessage(text, role=roles[index % 2]) for index, text in enumerate(texts)]
    return [ChatMessage("Be brief.", role="system"), *turns]


def summary(releases):
    return [(one.reason, one.message_index, one.outcome) for one in releases]
