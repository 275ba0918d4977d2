"""The Responses subset, through OpenAI's client."""

import openai
import pytest
from pydantic import BaseModel

from tests.configs import system, user
from tests.server.gateway import events
from tests.upstream import DONE, ROLE, answer, cut, delta, stream, tool_call

WEATHER = {"type": "function", "name": "weather", "parameters": {"type": "object"}, "strict": False}
CALL = tool_call("weather", {"city": "Oslo"})


@pytest.fixture(params=["whole", "streamed"])
def respond(request, sdk):
    def streamed(**fields):
        return list(sdk.responses.create(model="general", stream=True, **fields))[-1].response

    def whole(**fields):
        return sdk.responses.create(model="general", **fields)

    return whole if request.param == "whole" else streamed


def test_a_request_becomes_a_chat(respond, a):
    a.script(answer("Hello there"))
    parts = [{"type": "input_text", "text": "Hi"}, {"type": "input_image", "image_url": "data:,x"}]
    reply = respond(
        instructions="Be brief.",
        input=[user(parts)],
        max_output_tokens=9,
        reasoning={"effort": "low"},
        store=False,
    )
    assert (reply.output_text, reply.status) == ("Hello there", "completed")
    assert (reply.usage.total_tokens, reply.llmrix["target"]) == (15, "one/m")
    [sent] = a.chats
    image = {"type": "image_url", "image_url": {"url": "data:,x"}}
    assert sent["messages"] == [system(), user([{"type": "text", "text": "Hi"}, image])]
    assert (sent["max_tokens"], sent["reasoning_effort"]) == (9, "low")


def test_output_sent_back_is_one_turn_again(respond, a):
    a.script(answer("One moment", reasoning="I need a tool", tool_calls=[CALL]))
    choice = {"type": "function", "name": "weather"}
    first = respond(input="Hi", tools=[WEATHER], tool_choice=choice)
    assert [item.type for item in first.output] == ["reasoning", "message", "function_call"]
    assert a.chats[0]["tool_choice"] == {"type": "function", "function": {"name": "weather"}}
    result = {"type": "function_call_output", "call_id": "call_1", "output": "Rain"}
    respond(input=[user("Hi"), *first.output, result], tools=[WEATHER])
    turn = {"content": "One moment", "reasoning_content": "I need a tool", "tool_calls": [CALL]}
    assert a.chats[1]["messages"][1:] == [
        {"role": "assistant", **turn},
        {"role": "tool", "tool_call_id": "call_1", "content": "Rain"},
    ]


def test_an_answer_that_hit_its_limit_is_incomplete(sdk, a):
    a.script(stream(delta(content="Half"), delta("length"), DONE))
    last = list(sdk.responses.create(model="general", input="Hi", stream=True))[-1]
    assert last.type == "response.incomplete"
    assert last.response.incomplete_details.reason == "max_output_tokens"


def test_the_stream_helper_follows_every_event(sdk, a):
    class Place(BaseModel):
        city: str

    a.script(answer('{"city": "Oslo"}', reasoning="Hmm", tool_calls=[CALL]))
    with sdk.responses.stream(model="general", input="Hi", text_format=Place) as helper:
        seen = list(helper)
        assert helper.get_final_response().output_parsed == Place(city="Oslo")
    assert [event.sequence_number for event in seen] == list(range(len(seen)))
    pieces = [e.delta for e in seen if e.type == "response.function_call_arguments.delta"]
    assert "".join(pieces) == CALL["function"]["arguments"]
    assert a.chats[0]["response_format"]["json_schema"]["name"] == "Place"


def test_a_failure_midway_is_an_error_event(gateway, sdk, a):
    a.always(stream(ROLE, delta(content="Half"), then=cut))
    *_, error, failed = events(gateway.post("/v1/responses", {"input": "Hi", "stream": True}))
    assert (error["type"], failed["type"]) == ("error", "response.failed")
    assert failed["response"]["output"][0]["content"][0]["text"] == "Half"
    with pytest.raises(openai.APIError, match="cut off"):
        list(sdk.responses.create(model="general", input="Hi", stream=True))


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"store": True}, "store"),
        ({"background": True}, "background"),
        ({"tools": [{"type": "file_search", "vector_store_ids": ["v"]}]}, "tools[0]"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type"),
        ({"input": [user([{"type": "input_text"}])]}, "input[0].content[0].text"),
        ({"extra_body": {"cache_salt": "x"}}, "cache_salt"),
    ],
)
def test_what_is_outside_the_subset_is_named(sdk, a, fields, param):
    with pytest.raises(openai.BadRequestError) as raised:
        sdk.responses.create(**{"model": "general", "input": "Hi", **fields})
    assert (raised.value.param, a.requests) == (param, [])
