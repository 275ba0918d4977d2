import subprocess
import sys

import pytest
from pydantic import SecretStr

from llmrix_core import (
    InferenceAffinityModel,
    InvalidRequestError,
    Router,
)
from llmrix_langchain import ChatLLMRix
from tests.configs import config, integration
from tests.upstream import USAGE, answer, failure, tool_call

from .agents import Recorder, thread, weather

KEY = "sk-very-secret"


def test_an_answer_carries_its_usage_and_its_route(call, upstreams):
    down, up = upstreams(2)
    down.always(failure(503))
    usage = USAGE | {
        "prompt_tokens_details": {"cached_tokens": 8},
        "completion_tokens_details": {"reasoning_tokens": 2},
    }
    up.script(answer("Hello there, friend", usage=usage))
    prices = {"input-cost-per-million": 1, "output-cost-per-million": 2}
    integrations = {"a": integration(down), "b": integration(up, model=prices)}
    with Router.from_dict(config(integrations, execution={"max-retries": 0})) as router:
        seen = []
        router.subscribe(seen.append)
        message = call(ChatLLMRix(router=router, route="general"), "Hi")

    assert message.content == "Hello there, friend"
    assert message.id.startswith("lc_run-")
    assert message.usage_metadata == {
        "input_tokens": 10,
        "output_tokens": 5,
        "total_tokens": 15,
        "input_token_details": {"cache_read": 8},
        "output_token_details": {"reasoning": 2},
    }
    assert message.response_metadata == {
        "request_id": seen[0].request_id,
        "target": "b/m",
        "attempts": 2,
        "cost_usd": pytest.approx(20e-6),
        "model_name": "scripted",
        "model_provider": "llmrix",
        "id": "chat-1",
        "token_usage": usage,
        "finish_reason": "stop",
        "normalized_finish_reason": "stop",
    }


def test_cached_tokens_that_were_not_reported_are_not_zero(call, llm):
    assert "input_token_details" not in call(llm, "Hi").usage_metadata


def test_a_model_name_and_urls_make_a_set_of_replicas(call, upstreams):
    a, b = upstreams(2)
    a.stop()
    llm = ChatLLMRix(model="qwen3", base_url=[a.url, b.url], api_key=SecretStr(KEY))
    with llm.router:
        assert call(llm, "Hi").content == "OK"
    assert b.chats[0]["model"] == "qwen3"
    assert b.requests[0].headers["authorization"] == f"Bearer {KEY}"


def test_an_affinity_model_fits_in_place_of_a_router(upstream):
    with InferenceAffinityModel(base_url=upstream.root, model="m") as model:
        ChatLLMRix(router=model).invoke("Hi", thread("t1"))
    assert upstream.chats[0]["cache_sharing"] is True


def test_invoke_can_be_told_to_stream(llm, upstream):
    assert llm.invoke("Hi", stream=True).content == "OK"
    assert upstream.chats[0]["stream"] is True


def test_a_batch_keeps_its_order_and_each_inputs_session(either, llm, upstream):
    upstream.always(lambda e: answer(e.received.body["messages"][0]["content"].upper())(e))
    replies = either(llm).batch(["a", "b", "c"], [thread("t1"), thread("t2"), {}])
    assert [reply.content for reply in replies] == ["A", "B", "C"]
    salts = {body["messages"][0]["content"]: body.get("cache_salt") for body in upstream.chats}
    assert salts["c"] is None
    assert len(set(salts.values())) == 3


def test_tool_calls_come_back_parsed(call, llm, upstream):
    calls = [tool_call("weather", {"city": city}, id=city) for city in ("Oslo", "Rome")]
    upstream.script(answer(tool_calls=calls))
    message = call(llm.bind_tools([weather]), "Hi")
    assert upstream.chats[0]["tools"][0]["function"]["name"] == "weather"
    assert message.tool_calls == [
        {"name": "weather", "args": {"city": city}, "id": city, "type": "tool_call"}
        for city in ("Oslo", "Rome")
    ]
    assert message.response_metadata["normalized_finish_reason"] == "tool_call"


@pytest.mark.parametrize("arguments", ["city=Oslo", "[1]"])
def test_arguments_that_are_no_object_make_an_invalid_call(call, llm, upstream, arguments):
    broken = tool_call("weather", {}) | {"function": {"name": "weather", "arguments": arguments}}
    upstream.script(answer(tool_calls=[broken]))
    message = call(llm, "Hi")
    assert message.tool_calls == []
    assert [invalid["args"] for invalid in message.invalid_tool_calls] == [arguments]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        (None, None),
        ("auto", "auto"),
        ("any", "required"),
        (True, "required"),
        ("weather", {"type": "function", "function": {"name": "weather"}}),
    ],
)
def test_tool_choice(llm, upstream, given, sent):
    llm.bind_tools([weather], tool_choice=given).invoke("Hi")
    assert upstream.chats[0].get("tool_choice") == sent


def test_a_tool_is_converted_again_once_it_changes(llm, upstream):
    mine = weather.model_copy()
    first, again = (llm.bind_tools([mine]).kwargs["tools"][0] for _ in range(2))
    assert again is first
    mine.description = "Tell tomorrow's."
    assert llm.bind_tools([mine]).kwargs["tools"][0]["function"]["description"] == mine.description
    assert llm.bind_tools([mine], strict=True).kwargs["tools"][0]["function"]["strict"] is True


def test_no_tools_send_no_tool_fields_and_an_unknown_choice_is_refused(llm, upstream):
    llm.bind_tools([], tool_choice="any", parallel_tool_calls=False).invoke("Hi")
    assert upstream.chats[0].keys() == {"model", "messages"}
    with pytest.raises(InvalidRequestError, match="Did you mean 'weather'"):
        llm.bind_tools([weather], tool_choice="wether")


@pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")
def test_each_token_reaches_a_callback_once(llm, upstream):
    upstream.always(answer("Hello there"))
    plain, by_events = Recorder(), Recorder()
    list(llm.stream("Hi", {"callbacks": [plain]}))
    assert llm.stream_events("Hi", {"callbacks": [by_events]}, version="v3").output.text
    assert plain.tokens == by_events.tokens == ["Hello", " ther", "e", ""]


def test_a_missing_extra_is_named_in_one_line():
    code = "import sys; sys.modules['langchain_core'] = None; import llmrix_langchain"
    stderr = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "Install LLMRix's 'langchain' extra" in stderr.splitlines()[-1]
    assert stderr.count("Traceback") == 1
