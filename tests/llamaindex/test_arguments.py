"""`OpenAILike`'s constructor arguments, with the real `OpenAILike` as the reference."""

import httpx
import pytest
from llama_index.core import PromptTemplate
from llama_index.llms.openai_like import OpenAILike

from llmrix_core import (
    ConfigurationError,
    InvalidRequestError,
    ModelTimeoutError,
    ModelUnavailableError,
)
from llmrix_llamaindex import LLMRix
from tests.configs import integration
from tests.llamaindex.conftest import read, talk
from tests.upstream import DONE, STOP, answer, delta, failure, hang, stream, whole

BASICS = {"model": "m", "api_key": "sk-secret", "is_chat_model": True, "context_window": 8000}


@pytest.fixture
async def make(upstream):
    made = []

    def make(**arguments):
        made.append(LLMRix(api_base=upstream.url, **BASICS | arguments))
        return made[-1]

    yield make
    for llm in made:
        await llm.router.aclose()


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"temperature": 0.7, "max_tokens": 9},
        {"max_new_tokens": 9},
        {"logprobs": True, "top_logprobs": 2},
        {"additional_kwargs": {"seed": 1, "stop": ["."], "extra_body": {"top_k": 5}}},
        {"additional_kwargs": {"stream_options": {"include_usage": True}}},
        {"system_prompt": "Be kind.", "query_wrapper_prompt": PromptTemplate("<{query_str}>")},
        {"default_headers": {"x-team": "a"}, "timeout": 30.0, "max_retries": 2},
        {"api_version": "1", "reuse_client": False, "tokenizer": None, "callback_manager": None},
    ],
)
def test_the_same_arguments_send_the_same_request(make, upstream, arguments):
    for llm in OpenAILike(api_base=upstream.url, **BASICS | arguments), make(**arguments):
        assert llm.predict(PromptTemplate("Hi {name}"), name="Ann") == "OK"
    theirs, ours = upstream.requests
    assert ours.body | {"stream": False} == theirs.body
    for name in ("authorization", "x-team"):
        assert ours.headers.get(name) == theirs.headers.get(name)


def test_every_field_of_openai_like_is_taken(make):
    theirs = dict(OpenAILike(api_base="unused", **BASICS))
    del theirs["api_base"]
    assert make(**theirs).metadata == OpenAILike(api_base="unused", **BASICS).metadata


def test_reasoning_effort_and_audio_settings_are_sent(make, upstream):
    voice = {"voice": "alloy", "format": "wav"}
    make(reasoning_effort="low", modalities=["text", "audio"], audio_config=voice).complete("Hi")
    sent = {"reasoning_effort": "low", "modalities": ["text", "audio"], "audio": voice}
    assert upstream.chats[0].items() >= sent.items()


def test_timeouts_and_retries_are_the_routers_own(make, upstream):
    llm = make(timeout=7200, max_retries=0)
    execution = llm.router.config.execution
    assert execution.attempt_timeout == execution.stream_idle_timeout == execution.timeout == 7200
    upstream.always(failure(503))
    with pytest.raises(ModelUnavailableError):
        llm.complete("Hi")
    assert len(upstream.chats) == 1


async def test_a_timeout_may_come_from_anywhere(make, route, upstream):
    upstream.always(hang)
    router, changed = route({"a": integration(upstream)}), make(timeout=600, max_retries=0)
    changed.timeout = 0.05
    for llm, options in (
        (make(timeout=0.05, max_retries=0), {}),
        (make(max_retries=0), {"timeout": 0.05}),
        (LLMRix(router=router, timeout=0.05, max_retries=0), {}),
        (changed, {}),
    ):
        with pytest.raises(ModelTimeoutError):
            await llm.acomplete("Hi", **options)
    assert len(upstream.chats) == 4


async def test_a_timeout_does_not_end_a_stream_that_flows(make, upstream):
    upstream.script(stream(*(delta(content="a"), 0.1) * 8, STOP, DONE))
    assert (await read(make(timeout=0.6).stream_complete("Hi")))[-1].text == "a" * 8


def test_default_headers_go_with_releases_and_with_a_given_router(make, upstream):
    llm = make(provider="inference-affinity", default_headers={"x-team": "a"})
    llm.complete("Hi", session_id="t1")
    llm.end_session("t1")
    LLMRix(router=llm.router, default_headers={"x-team": "b"}).complete("Hi")
    assert [request.headers["x-team"] for request in upstream.requests] == ["a", "a", "b"]


async def test_a_users_http_clients_are_used(make, upstream):
    with httpx.Client(headers={"x-via": "sync"}) as client:
        async with httpx.AsyncClient(headers={"x-via": "async"}) as async_client:
            llm = make(http_client=client, async_http_client=async_client)
            llm.complete("Hi")
            await llm.acomplete("Hi")
    assert [request.headers["x-via"] for request in upstream.requests] == ["sync", "async"]


def test_a_wrong_execution_is_named_beside_a_timeout(make):
    with pytest.raises(InvalidRequestError, match="execution must be Execution, not dict"):
        make().complete("Hi", timeout=5, execution={"max_retries": 0})


def test_tools_can_be_turned_off_but_not_made_up(make, route, upstream):
    assert not make(is_function_calling_model=False).metadata.is_function_calling_model
    router = route({"a": integration(upstream, model={"features": ["streaming"]})})
    with pytest.raises(ConfigurationError, match="none of the route's models has 'tools'"):
        LLMRix(router=router, is_function_calling_model=True)


def test_logprobs_and_the_raw_reply_read_like_the_sdks(make, upstream):
    token = {"token": "Hi", "logprob": -0.5, "bytes": [72, 105]}
    choice = {"message": {"role": "assistant", "content": "Hi"}, "finish_reason": "stop"}
    choice["logprobs"] = {"content": [token | {"top_logprobs": [token]}]}
    upstream.script(whole({"choices": [choice]}), answer("OK"))
    llm = make(logprobs=True, top_logprobs=1)
    assert [[dict(one) for one in top] for top in llm.chat(talk("Hi")).logprobs] == [[token]]
    raw = llm.chat(talk("Hi")).raw
    assert (raw.usage.prompt_tokens, raw.choices[0].message.content) == (10, "OK")
