"""Who is measured, and how each is set up. A process imports only its own contender's libraries."""

from collections.abc import Callable
from typing import Any, NamedTuple

from benchmarks.speed import interfaces
from benchmarks.speed.texts import MODEL

_KEY = "unused"
# Counted on every call, and never reached.
_REQUESTS, _TOKENS = 10**8, 10**11


class Setup(NamedTuple):
    """What to build: a model for an operation, over replicas. A plain peer takes the first."""

    operation: str
    urls: tuple[str, ...]
    redis_uri: str | None = None


class Contender(NamedTuple):
    """`kind` is `ours`, `peer`, `router` for LiteLLM's, or `floor` for a framework with no I/O."""

    interface: type[interfaces.Client]
    name: str
    kind: str
    build: Callable[[Setup], Any]
    on_redis: bool = False
    async_only: bool = False

    def __str__(self) -> str:
        return f"{self.interface.__name__}: {self.name}"

    @property
    def is_ours_in_memory(self) -> bool:
        return self.kind == "ours" and not self.on_redis

    def client(self, model: Any, *, is_async: bool) -> Any:
        return self.interface(model, is_async=is_async, has_sessions=self.kind == "ours")


def _router(setup: Setup) -> Any:
    from llmrix_core import Router

    model = {"name": MODEL, "operations": [setup.operation], "input-modalities": ["vision"]}
    model["max-input-tokens"] = 128_000
    quota = {"requests-per-minute": _REQUESTS, "tokens-per-minute": _TOKENS}
    replicas = {"provider": "vllm", "base-url": setup.urls, "api-key": _KEY, "models": [model]}
    config = {
        "integrations": {"gpu": replicas},
        "routes": {"general": {"models": [f"gpu/{MODEL}"], "quota": quota}},
    }
    if setup.redis_uri:
        config["state"] = {"mode": "redis", "redis": {"uri": setup.redis_uri}}
    return Router.from_dict(config)


def _ours_in_langchain(setup: Setup) -> Any:
    from llmrix_langchain import ChatLLMRix, LLMRixEmbeddings, LLMRixRerank

    classes = {"chat": ChatLLMRix, "embeddings": LLMRixEmbeddings, "rerank": LLMRixRerank}
    return classes[setup.operation](router=_router(setup))


def _ours_in_llamaindex(setup: Setup) -> Any:
    from llmrix_llamaindex import LLMRix, LLMRixEmbedding, LLMRixRerank

    if setup.operation == "embeddings":
        return LLMRixEmbedding(router=_router(setup), embed_batch_size=256)
    return (LLMRix if setup.operation == "chat" else LLMRixRerank)(router=_router(setup))


def _chat_openai(setup: Setup, **clients: Any) -> Any:
    from langchain_openai import ChatOpenAI, OpenAIEmbeddings

    where = {"model": MODEL, "base_url": setup.urls[0], "api_key": _KEY, **clients}
    if setup.operation == "embeddings":
        return OpenAIEmbeddings(**where, check_embedding_ctx_length=False)
    return ChatOpenAI(**where)


def _openai_like(setup: Setup, **clients: Any) -> Any:
    from llama_index.llms.openai_like import OpenAILike

    where = {"api_base": setup.urls[0], "api_key": _KEY, **clients}
    if setup.operation == "embeddings":
        from llama_index.embeddings.openai_like import OpenAILikeEmbedding

        return OpenAILikeEmbedding(model_name=MODEL, embed_batch_size=256, **where)
    return OpenAILike(model=MODEL, is_chat_model=True, is_function_calling_model=True, **where)


def _on_aiohttp(build: Callable[..., Any], keyword: str) -> Callable[[Setup], Any]:
    def with_client(setup: Setup) -> Any:
        from openai import DefaultAioHttpClient

        return build(setup, **{keyword: DefaultAioHttpClient()})

    return with_client


def _litellm(setup: Setup) -> Any:
    """Its default strategy, which is its cheapest, and the check that makes it keep to a limit."""
    from litellm import Router

    shared = {"model": f"openai/{MODEL}", "api_key": _KEY, "rpm": _REQUESTS, "tpm": _TOKENS}
    deployments = [
        {"model_name": MODEL, "litellm_params": {**shared, "api_base": url}} for url in setup.urls
    ]
    checks = ["enforce_model_rate_limits"]
    return Router(deployments, redis_url=setup.redis_uri, optional_pre_call_checks=checks)


def _litellm_in_langchain(setup: Setup) -> Any:
    from langchain_litellm import ChatLiteLLMRouter

    return ChatLiteLLMRouter(router=_litellm(setup))


def _langchain_alone(setup: Setup) -> Any:
    from benchmarks.speed.floor_langchain import Canned

    return Canned()


def _llamaindex_alone(setup: Setup) -> Any:
    from benchmarks.speed.floor_llamaindex import Canned

    return Canned()


def _in_both_stores(contender: Contender) -> list[Contender]:
    return [contender, contender._replace(name=f"{contender.name} on Redis", on_redis=True)]


def _on_both_transports(peer: Contender, keyword: str) -> list[Contender]:
    name, build = f"{peer.name} on aiohttp", _on_aiohttp(peer.build, keyword)
    return [peer, peer._replace(name=name, build=build, async_only=True)]


_LANGCHAIN, _LLAMAINDEX = interfaces.LangChain, interfaces.LlamaIndex

CONTENDERS = {
    str(contender): contender
    for contender in (
        *_in_both_stores(Contender(_LANGCHAIN, "LLMRix", "ours", _ours_in_langchain)),
        *_on_both_transports(
            Contender(_LANGCHAIN, "ChatOpenAI", "peer", _chat_openai), "http_async_client"
        ),
        *_in_both_stores(
            Contender(_LANGCHAIN, "ChatLiteLLMRouter", "router", _litellm_in_langchain)
        ),
        Contender(_LANGCHAIN, "no I/O", "floor", _langchain_alone),
        *_in_both_stores(Contender(_LLAMAINDEX, "LLMRix", "ours", _ours_in_llamaindex)),
        *_on_both_transports(
            Contender(_LLAMAINDEX, "OpenAILike", "peer", _openai_like), "async_http_client"
        ),
        Contender(_LLAMAINDEX, "no I/O", "floor", _llamaindex_alone),
        *_in_both_stores(Contender(interfaces.Core, "LLMRix", "ours", _router)),
        *_in_both_stores(Contender(interfaces.LiteLLM, "Router", "router", _litellm)),
    )
}
