import httpx
import pytest
from langchain_core.runnables import ConfigurableField
from langchain_openai import ChatOpenAI
from pydantic import ValidationError

from llmrix_core import (
    ConfigurationError,
    Execution,
    InvalidRequestError,
    ModelTimeoutError,
    ModelUnavailableError,
    RoutingHints,
    UnsupportedRequestError,
)
from llmrix_langchain import ChatLLMRix
from tests.upstream import DONE, STOP, delta, failure, hang, stream

from .agents import cuts, thread

KEY = "sk-very-secret"


@pytest.fixture
def at(upstream):
    """Builds models over the upstream by its URL."""
    made = []

    def make(**arguments):
        made.append(ChatLLMRix(**{"model": "m", "base_url": upstream.url} | arguments))
        return made[-1]

    yield make
    for llm in made:
        llm.router.close()


@pytest.mark.filterwarnings("ignore:WARNING! user is not default")
def test_the_same_arguments_make_the_same_request_as_chat_openai(call, upstream):
    arguments = {
        "model_name": "m",
        "openai_api_base": upstream.url,
        "openai_api_key": KEY,
        "openai_organization": "org-1",
        "default_headers": {"X-Team": "a"},
        "default_query": {"api-version": "1"},
        "request_timeout": 30,
        "max_retries": 0,
        "temperature": 0,
        "top_p": 0.9,
        "max_completion_tokens": 9,
        "stop_sequences": ["."],
        "seed": 7,
        "n": 1,
        "presence_penalty": 0.1,
        "frequency_penalty": 0.2,
        "logprobs": True,
        "top_logprobs": 2,
        "logit_bias": {5: -100},
        "reasoning_effort": "low",
        "verbosity": "low",
        "service_tier": "flex",
        "store": False,
        "stream_usage": True,
        "use_responses_api": False,
        "user": "ann",
        "extra_body": {"top_k": 5},
    }
    for model in ChatLLMRix, ChatOpenAI:
        call(model(**arguments, model_kwargs={"safety_identifier": "s"}), "Hi")
    ours, theirs = upstream.requests
    assert ours.path == theirs.path
    assert {"stream": False} | ours.body == theirs.body
    for name in "authorization", "openai-organization", "x-team":
        assert ours.headers[name] == theirs.headers[name]


def test_every_argument_of_chat_openai_is_taken_or_has_its_own_refusal(at):
    fields = ChatOpenAI.model_fields
    names = {*fields, *(field.alias for field in fields.values() if field.alias)}
    at(**dict.fromkeys(names - {"model", "base_url"}))
    with pytest.raises(ConfigurationError, match="unknown argument 'top_k'"):
        at(top_k=None)


def test_a_calls_settings_go_over_the_models(call, router, upstream):
    llm = ChatLLMRix(
        router=router,
        temperature=0,
        max_completion_tokens=9,
        stop=["!"],
        extra_body={"top_k": 5, "min_p": 0.1},
        default_headers={"x-a": "model", "x-b": "model"},
    )
    own = {"extra_body": {"top_k": 6}, "extra_headers": {"x-b": "call"}}
    call(llm, "Hi", stop=["."], max_tokens=3, seed=7, **own)
    (request,) = upstream.requests
    for name in "stream", "stream_options", "model", "messages":
        request.body.pop(name, None)
    settings = {"temperature": 0, "max_tokens": 3, "stop": ["."], "seed": 7}
    assert request.body == settings | {"top_k": 6, "min_p": 0.1}
    assert (request.headers["x-a"], request.headers["x-b"]) == ("model", "call")


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"use_responses_api": True}, "use_responses_api is not supported"),
        ({"output_version": "responses/v1"}, "responses/v1"),
        ({"reasoning": {"effort": "low"}}, "use reasoning_effort="),
        ({"include_response_headers": True}, "include_response_headers is not"),
        ({"openai_proxy": KEY}, "HTTPS_PROXY"),
        ({"apikey": KEY}, "Did you mean 'api_key'"),
        ({"api_key": KEY, "openai_api_key": KEY}, "another name"),
        ({"api_key": httpx.AsyncClient.aclose}, "async function"),
        ({"timeout": 0}, "positive number"),
        ({"max_retries": -1}, "max.retries"),
        ({"execution": KEY}, "Execution"),
        ({"default_headers": {"x-key": f"{KEY}\n"}}, "x-key"),
        ({"temperature": KEY}, "temperature"),
        ({"model": None}, "pass router="),
    ],
)
def test_what_cannot_be_honoured_is_named_and_not_quoted(at, arguments, problem):
    with pytest.raises((ConfigurationError, ValidationError), match=problem) as caught:
        at(**arguments)
    assert KEY not in str(caught.value)


def test_a_router_takes_no_arguments_that_would_build_one(router):
    with pytest.raises(ConfigurationError, match="leave out model, http_client"):
        ChatLLMRix(router=router, model="m", http_client=object())
    with pytest.raises(ConfigurationError, match="expected a Router"):
        ChatLLMRix(router="general")
    with pytest.raises(InvalidRequestError, match="Did you mean 'general'"):
        ChatLLMRix(router=router, route="genral")


def test_legacy_functions_are_refused_since_their_answer_would_be_lost(call, llm):
    with pytest.raises(UnsupportedRequestError, match="use bind_tools"):
        call(llm, "Hi", functions=[{"name": "f"}])


@pytest.mark.parametrize("timeout", [0.1, (5, 0.1), httpx.Timeout(5, read=0.1)])
def test_timeout_bounds_an_attempt_and_the_next_one_answers(at, upstream, timeout):
    upstream.script(hang)
    assert at(timeout=timeout, max_retries=30).invoke("Hi").response_metadata["attempts"] > 1


def test_timeout_bounds_each_wait_of_a_stream_and_not_their_sum(at, upstream):
    upstream.script(stream(*[delta(content="la"), 0.05] * 25, STOP, DONE))
    assert at(timeout=1).invoke("Hi", stream=True).content == "la" * 25


@pytest.mark.parametrize(
    ("model", "keywords", "setting"),
    [
        ({"timeout": 0.3}, {}, "stream-idle-timeout"),
        ({"timeout": 99}, {"timeout": 0.3}, "stream-idle-timeout"),
        ({"timeout": 99, "stream_chunk_timeout": 0.1}, {}, "stream-idle-timeout"),
        ({"timeout": 99, "execution": Execution(timeout=0.3)}, {}, r"(?<!-)timeout"),
    ],
)
def test_a_stream_that_stalls_times_out(at, upstream, model, keywords, setting):
    upstream.always(stream(delta(content="la"), then=hang))
    with pytest.raises(ModelTimeoutError, match=setting):
        list(at(max_retries=5, **model).stream("Hi", **keywords))


@pytest.mark.parametrize("retries", [0, 2])
def test_max_retries(router, upstream, retries):
    upstream.always(failure(503))
    with pytest.raises(ModelUnavailableError):
        ChatLLMRix(router=router, max_retries=retries).invoke("Hi")
    assert len(upstream.chats) == 1 + retries


def test_a_router_that_is_built_has_the_models_limits(at):
    llm = at(timeout=(2, 30), max_retries=4, execution=Execution(cooldown=7))
    assert llm.router.config.execution == Execution(
        connect_timeout=2, attempt_timeout=30, stream_idle_timeout=30, max_retries=4, cooldown=7
    )


@pytest.mark.parametrize(("retries", "chats"), [(0, 1), (None, 1 + Execution().max_retries)])
def test_a_copys_limits_replace_those_that_its_router_was_built_with(at, upstream, retries, chats):
    upstream.always(failure(503))
    with pytest.raises(ModelUnavailableError):
        at(max_retries=2).model_copy(update={"max_retries": retries}).invoke("Hi")
    assert len(upstream.chats) == chats


def test_own_http_clients_carry_the_calls(at, upstream, loop):
    with httpx.Client(params={"by": "sync"}) as client:
        async_client = httpx.AsyncClient(params={"by": "async"})
        llm = at(http_client=client, http_async_client=async_client)
        llm.invoke("Hi")
        loop.run(llm.ainvoke("Hi"))
        loop.run(async_client.aclose())
    assert [request.path.partition("=")[2] for request in upstream.requests] == ["sync", "async"]


def test_a_function_gives_each_call_a_fresh_key(at, upstream):
    keys = iter(["one", "two"])
    at(api_key=lambda: next(keys)).batch(["Hi", "Hi"], {"max_concurrency": 1})
    assert [r.headers["authorization"] for r in upstream.requests] == ["Bearer one", "Bearer two"]


def test_a_release_carries_the_default_headers(at, upstream):
    llm = at(provider="vllm", default_headers={"x-gateway": "g"}, hints=RoutingHints(tenant="acme"))
    llm.invoke("Hi", thread("t1"))
    assert cuts(llm.end_session("t1")) == [("t1", 0, "released")]
    assert [request.headers["x-gateway"] for request in upstream.requests] == ["g", "g"]


def test_streaming_settings(at, upstream):
    at(streaming=True).invoke("Hi")
    at(streaming=True, stream_usage=False).invoke("Hi")
    list(at(streaming=False, stream_options={"include_usage": True}).stream("Hi"))
    sent = [(body.get("stream"), "stream_options" in body) for body in upstream.chats]
    assert sent == [(True, True), (True, False), (None, False)]


def test_configurable_fields_keep_the_router(at, upstream):
    llm = at(provider="vllm", api_key=KEY, timeout=30)
    fields = {name: ConfigurableField(id=name) for name in ("model_name", "temperature")}
    config = thread("t1", model_name="large", temperature=1)
    list(llm.configurable_fields(**fields).stream("Hi", config))
    (body,) = upstream.chats
    assert (body["model"], body["temperature"], body["stream"]) == ("large", 1, True)
    assert len(llm.end_session("t1")) == 1
