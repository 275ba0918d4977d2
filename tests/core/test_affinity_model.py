import copy
import json

import pytest

from llmrix_core import (
    ConfigurationError,
    InferenceAffinityModel,
    InvalidRequestError,
    KVCacheManager,
    OutputParseError,
)
from tests.configs import assistant, system, tool, user
from tests.upstream import answer, cut, failure, hang, tool_call

MESSY = [
    user("Hi"),
    {
        "role": "assistant",
        "tool_calls": [
            {"id": "c1", "index": 0, "extra": 1, "function": {"name": "f", "arguments": {"a": 1}}},
            {"type": "other"},
            "not an object",
        ],
    },
]
SANITISED = [
    {"id": "c1", "type": "function", "index": 0, "function": {"name": "f", "arguments": '{"a":1}'}},
    {"id": "", "type": "function", "index": None, "function": {"name": "", "arguments": ""}},
]


@pytest.fixture
def model(either, upstream):
    settings = {"model": "qwen3", "api_key": "sk-test", "release_timeout": 0.3}
    with InferenceAffinityModel(base_url=upstream.root, **settings) as model:
        yield either(model)


@pytest.fixture(params=["invoke", "stream"])
def invoke(request, model):
    def streamed(*args, **options):
        with model.stream(*args, **options) as chunks:
            return list(chunks)[-1].reply

    return model.invoke if request.param == "invoke" else streamed


def test_a_chat_carries_the_session_as_given(invoke, upstream):
    usage = {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 8}}
    upstream.script(answer("Hello", reasoning="Hm", usage=usage))

    reply = invoke("Hi", session_id="t1", enable_cache_sharing=True)

    assert (reply.text, reply.reasoning, reply.usage.cached_tokens) == ("Hello", "Hm", 8)
    assert upstream.requests[0].path == "/v1/chat/completions"
    assert {k: v for k, v in upstream.chats[0].items() if not k.startswith("stream")} == {
        "model": "qwen3",
        "messages": [user("Hi")],
        "temperature": 0.95,
        "top_p": 0.1,
        "cache_sharing": True,
        "cache_salt": "t1",
    }


@pytest.mark.parametrize(
    "options",
    [
        {"session_id": "t1"},
        {"enable_cache_sharing": True},
        {"session_id": "", "enable_cache_sharing": True},
    ],
)
def test_cache_fields_need_both_sharing_and_an_id(invoke, upstream, options):
    invoke("Hi", **options)
    assert not {"cache_salt", "cache_sharing", "session_id"} & upstream.chats[0].keys()


def test_a_call_overrides_the_defaults(invoke, upstream):
    overrides = {"model": "other", "temperature": 0, "top_p": 1, "max_tokens": 5, "stop": ["."]}
    invoke("Hi", **overrides)
    assert overrides.items() <= upstream.chats[0].items()


def test_tool_calls_are_sanitised_in_copies(invoke, model, upstream):
    before = copy.deepcopy(MESSY)
    invoke(MESSY)
    model.release("t1", MESSY, 1)
    assert [request.body["messages"][1]["tool_calls"] for request in upstream.requests] == [
        SANITISED
    ] * 2
    assert before == MESSY


def test_a_release_sends_the_old_window(model, upstream):
    assert (
        model.release(
            "t1", [user("Hi")], messages_released_index=1, tools=[tool("f")], tools_released_index=0
        )
        is True
    )
    (request,) = upstream.requests
    assert (request.path, request.headers["authorization"]) == (
        "/release_kv_cache",
        "Bearer sk-test",
    )
    assert request.body == {
        "model": "qwen3",
        "cache_salt": "t1",
        "cache_sharing": True,
        "messages": [user("Hi")],
        "messages_released_index": 1,
        "tools": [tool("f")],
        "tools_released_index": 0,
    }


@pytest.mark.parametrize("step", [failure(500), failure(404), hang, cut])
def test_a_failed_release_is_false(model, upstream, step):
    upstream.on("/release_kv_cache", step)
    assert model.release("t1", [user("Hi")], 0) is False


@pytest.mark.parametrize(("session", "index"), [("", 0), ("t1", -1)])
def test_a_senseless_release_is_refused(model, upstream, session, index):
    with pytest.raises(InvalidRequestError):
        model.release(session, [user("Hi")], index)
    assert upstream.requests == []


def test_a_manager_releases_through_the_model(either, upstream):
    manager = either(KVCacheManager(InferenceAffinityModel(base_url=upstream.url, model="m")))
    manager.observe("t1", [system(), user("one"), assistant("1"), user("two")])
    assert manager.observe("t1", [system(), user("two")]).outcome == "released"
    assert [(b["cache_salt"], b["messages_released_index"]) for b in upstream.releases] == [
        ("t1", 1)
    ]


def test_it_makes_three_attempts(invoke, upstream):
    upstream.script(failure(500), failure(500))
    assert invoke("Hi").attempts == 3


class Parser:
    parse = staticmethod(json.loads)


class AsyncParser:
    async def parse(self, text):
        return json.loads(text)


@pytest.mark.parametrize("parser", [json.loads, Parser(), AsyncParser()])
def test_an_output_parser_fills_in_parsed(invoke, upstream, parser):
    upstream.script(answer('{"city": "Paris"}'), answer(tool_calls=[tool_call("f", {})]))
    assert invoke("Hi", output_parser=parser).parsed == {"city": "Paris"}
    assert invoke("Hi", output_parser=parser).parsed is None


def test_a_stream_is_parsed_as_soon_as_it_can_be(model, upstream):
    upstream.script(answer("[1, 2, 3]"))
    with model.stream("Hi", output_parser=json.loads) as chunks:
        assert [chunk.parsed for chunk in chunks] == [None, [1, 2, 3], [1, 2, 3]]


def test_an_answer_that_does_not_parse_is_kept_in_the_error(invoke, upstream):
    upstream.script(answer("Not JSON"))
    with pytest.raises(OutputParseError, match="JSONDecodeError") as caught:
        invoke("Hi", output_parser=json.loads)
    assert caught.value.partial.text == "Not JSON"


def test_invoke_keywords_for_a_session(model, upstream):
    class Session:
        def get_session_id(self):
            return "t1"

    assert model.supports_kv_cache_release()
    assert model.build_kv_cache_invoke_kwargs(enable_kv_cache_release=False) == {}
    for session in ("t1", Session()):
        model.invoke("Hi", **model.build_kv_cache_invoke_kwargs(session=session))
    assert [chat["cache_salt"] for chat in upstream.chats] == ["t1", "t1"]


@pytest.mark.parametrize("provider", ["InferenceAffinity", "inference_affinity"])
def test_the_providers_other_spellings(upstream, provider):
    model = InferenceAffinityModel(base_url=upstream.url, model="m", provider=provider)
    assert model.invoke("Hi").text == "OK"


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ({"base_url": ""}, "base_url"),
        ({"base_url": "gpu:8000"}, "base.url"),
        ({"model": ""}, "name"),
        ({"provider": "openai"}, "provider"),
        ({"api_key": "two\nlines"}, "api.key"),
        ({"temperature": -1}, "temperature"),
        ({"top_p": 2}, "top_p"),
        ({"max_tokens": 0}, "max_tokens"),
        ({"timeout": 0}, "timeout"),
        ({"max_retries": -1}, "max.retries"),
    ],
)
def test_a_bad_configuration_is_refused_at_construction(upstream, setting, named):
    with pytest.raises(ConfigurationError, match=named):
        InferenceAffinityModel(**{"base_url": upstream.url, "model": "m"} | setting)
