"""Chat completions, through OpenAI's own clients."""

import openai
import pytest
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from tests.configs import tool
from tests.server.conftest import UPSTREAM_KEY
from tests.server.gateway import HI, events, hints
from tests.upstream import ROLE, USAGE, answer, cut, delta, failure, stream, tool_call, whole


def test_a_whole_answer_says_who_gave_it_and_what_it_cost(sdk, a):
    usage = USAGE | {"prompt_cache_hit_tokens": 4}
    a.script(answer("Héllo", reasoning="Hmm", usage=usage))
    raw = sdk.chat.completions.with_raw_response.create(
        model="general", messages=HI, temperature=0, extra_headers={"x-request-id": "r-1"}
    )
    reply = raw.parse()
    message = reply.choices[0].message
    assert (reply.model, message.content, message.reasoning_content) == ("general", "Héllo", "Hmm")
    assert (reply.usage.total_tokens, reply.usage.prompt_tokens_details.cached_tokens) == (15, 4)
    names = "x-request-id", "x-llmrix-target", "x-llmrix-attempts", "x-llmrix-cost-usd"
    assert [raw.headers[name] for name in names] == ["r-1", "one/m", "1", "0.00002"]
    assert a.chats == [{"model": "m", "messages": HI, "temperature": 0}]
    assert a.requests[0].headers["authorization"] == f"Bearer {UPSTREAM_KEY}"


def test_several_choices(sdk, a):
    choices = [{"message": {"content": text}, "finish_reason": "length"} for text in "xy"]
    a.script(whole({"choices": choices}))
    reply = sdk.chat.completions.create(model="general", messages=HI, n=2)
    assert [(c.index, c.message.content) for c in reply.choices] == [(0, "x"), (1, "y")]
    assert reply.usage is None


def test_structured_output(sdk, a):
    class City(BaseModel):
        session_id: str  # A name that is refused outside a schema.

    a.script(answer('{"session_id": "s"}'))
    reply = sdk.chat.completions.parse(model="general", messages=HI, response_format=City)
    assert reply.choices[0].message.parsed == City(session_id="s")


@pytest.mark.parametrize("include_usage", [False, True])
def test_a_stream_ends_with_its_usage_and_cost(sdk, a, include_usage):
    a.script(answer("Hello there", reasoning="Let me see"))
    chunks = sdk.chat.completions.create(
        model="general", messages=HI, stream=True, stream_options={"include_usage": include_usage}
    )
    assert chunks.response.headers["x-llmrix-target"] == "one/m"
    chunks = list(chunks)
    deltas = [choice.delta.to_dict() for chunk in chunks for choice in chunk.choices]
    assert "".join(d.get("content", "") for d in deltas) == "Hello there"
    assert "".join(d.get("reasoning_content", "") for d in deltas) == "Let me see"
    last = chunks[-1]
    assert (last.choices == []) == include_usage
    assert (last.usage.total_tokens, last.llmrix["cost_usd"]) == (15, pytest.approx(2e-5))


def test_streamed_tool_calls_add_up(sdk, a):
    calls = [tool_call("weather", {"city": city}, city) for city in ("Oslo", "Lima")]
    a.script(answer(tool_calls=calls))
    tools = [tool("weather")]
    with sdk.chat.completions.stream(model="general", messages=HI, tools=tools) as chunks:
        choice = chunks.get_final_completion().choices[0]
    found = [(c.id, c.function.arguments) for c in choice.message.tool_calls]
    assert found == [(c["id"], c["function"]["arguments"]) for c in calls]
    assert choice.finish_reason == "tool_calls"


def test_each_chunk_leaves_as_it_arrives(sdk, a):
    a.script(stream(ROLE, delta(content="First"), 60))
    with sdk.chat.completions.create(model="general", messages=HI, stream=True, timeout=20) as s:
        assert [next(s).choices[0].delta.content for _ in range(2)] == ["", "First"]


@pytest.mark.parametrize("streams", [False, True])
def test_a_failure_before_output_fails_over(gateway, a, streams):
    a.always(failure(500))
    headers = gateway.chat(model="backed", stream=streams).headers
    assert (headers["x-llmrix-target"], headers["x-llmrix-attempts"]) == ("spare/m", "3")


def test_a_failure_midway_is_an_error_event(gateway, sdk, a):
    a.always(stream(ROLE, delta(content="Half"), then=cut))
    *_, text, last = events(gateway.chat(stream=True))
    assert text["choices"][0]["delta"] == {"content": "Half"}
    assert last["error"]["llmrix"]["error"] == "IncompleteStreamError"
    with pytest.raises(openai.APIError, match="cut off"):
        list(sdk.chat.completions.create(model="general", messages=HI, stream=True))


def test_hints_narrow_the_route(gateway):
    sent = hints(requirements=["CODE", "CHAT_STREAMING"], maxCostUsd=None, attributes={})
    assert gateway.chat(model="backed", headers=sent).headers["x-llmrix-target"] == "spare/m"


def test_a_request_is_explained_and_not_sent(gateway, a, b):
    body = {"model": "backed", "messages": HI}
    found = gateway.post("/v1/explain", body, headers=hints(deniedModels=["one/m"])).json()
    assert (found["selected"], found["excluded"]) == ("spare/m", {"one/m": "denied"})
    assert a.requests + b.requests == []


@pytest.mark.parametrize("given", ["", "two words", "x" * 129])
def test_an_unfit_request_id_is_replaced(gateway, given):
    reply = gateway.chat(headers={"x-request-id": given})
    assert len(reply.headers["x-request-id"]) == 32
    assert reply.json()["llmrix"]["request_id"] == reply.headers["x-request-id"]


@pytest.mark.parametrize("use_responses_api", [False, True])
@pytest.mark.parametrize("streaming", [False, True])
def test_chat_openai_runs_a_tool_calling_agent(gateway, a, streaming, use_responses_api):
    def weather(city: str) -> str:
        """Tell a city's weather."""
        return f"Rain in {city}"

    a.script(answer(tool_calls=[tool_call("weather", {"city": "Oslo"})]), answer("Take a coat"))
    model = ChatOpenAI(
        model="general",
        base_url=f"{gateway.root}/v1",
        api_key="root-key",
        streaming=streaming,
        use_responses_api=use_responses_api,
    )
    last = create_agent(model, [weather]).invoke({"messages": HI})["messages"][-1]
    assert (last.text, last.usage_metadata["total_tokens"]) == ("Take a coat", 15)
    _, asked, told = a.chats[1]["messages"]
    assert asked["tool_calls"] == [tool_call("weather", {"city": "Oslo"})]
    assert (told["tool_call_id"], told["content"]) == ("call_1", "Rain in Oslo")
