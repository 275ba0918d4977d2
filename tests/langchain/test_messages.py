import traceback

import pytest
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    ChatMessage,
    HumanMessage,
    RemoveMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_openai import ChatOpenAI

from llmrix_core import InvalidRequestError
from llmrix_langchain import ChatLLMRix
from tests.upstream import DONE, STOP, answer, delta, stream, tool_call

SECRET = "my private words"


@pytest.fixture
def router(router_over, upstream):
    return router_over(upstream, provider="deepseek", model={"input-modalities": ["vision"]})


def test_messages_go_out_as_chat_openai_sends_them(llm, upstream):
    calls = [{"name": "weather", "args": {"city": "Zürich", "days": [1, 2]}, "id": "c1"}]
    invalid = [{"name": "weather", "args": "{oops", "id": "c2", "error": None}]
    image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    messages = [
        SystemMessage("Be brief."),
        HumanMessage("Hi", name="ann"),
        AIMessage("", tool_calls=calls, invalid_tool_calls=invalid, name="agent"),
        ToolMessage("Sunny", tool_call_id="c1", name="weather"),
        ToolMessage([{"type": "text", "text": "Bad", "id": "lc_1"}], tool_call_id="c2"),
        AIMessageChunk("Sunny."),
        ChatMessage("Fine.", role="critic"),
        HumanMessage([{"type": "text", "text": "And here?"}, image]),
    ]
    llm.invoke(messages)
    ChatOpenAI(model="m", base_url=upstream.url, api_key="k").invoke(messages)
    ours, theirs = upstream.chats
    assert ours["messages"] == theirs["messages"]


@pytest.mark.parametrize("output_version", ["v0", "v1"])
def test_reasoning_is_read_and_sent_back(call, router, upstream, output_version):
    llm = ChatLLMRix(router=router, output_version=output_version)
    calls = [tool_call("weather", {"city": "Oslo"})]
    upstream.script(answer("Let me look.", reasoning="They want weather.", tool_calls=calls))
    message = call(llm, "Hi")
    assert message.content_blocks[0]["reasoning"] == "They want weather."

    llm.invoke([HumanMessage("Hi"), message, ToolMessage("Sunny", tool_call_id="call_1")])
    assert upstream.chats[1]["messages"][1] == {
        "role": "assistant",
        "content": "Let me look.",
        "reasoning_content": "They want weather.",
        "tool_calls": calls,
    }


def test_reasoning_in_a_block_alone_is_sent_back(llm, upstream):
    blocks = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": "Yes"}]
    llm.invoke([HumanMessage("Hi"), AIMessage(blocks), HumanMessage("Why?")])
    sent = upstream.chats[0]["messages"][1]
    assert sent == {"role": "assistant", "content": "Yes", "reasoning_content": "Hm."}


def test_streamed_reasoning_details_go_back_whole(router_over, upstream):
    llm = ChatLLMRix(router=router_over(upstream, provider="openrouter"))
    detail = {"type": "reasoning.text", "index": 0}
    pieces = [delta(reasoning_details=[detail | {"text": text}]) for text in ("Hm", "m.")]
    upstream.script(stream(*pieces, delta(content="Yes"), STOP, DONE))
    llm.invoke([HumanMessage("Hi"), llm.invoke("Hi", stream=True), HumanMessage("Why?")])
    assert upstream.chats[1]["messages"][1]["reasoning_details"] == [detail | {"text": "Hmm."}]


def test_a_refusal_is_kept(llm, upstream):
    upstream.script(stream(delta(refusal="I will "), delta(refusal="not."), STOP, DONE))
    message = llm.invoke("Hi", stream=True)
    assert message.additional_kwargs["refusal"] == "I will not."
    assert message.response_metadata["normalized_finish_reason"] == "refusal"


@pytest.mark.parametrize(
    "message",
    [
        RemoveMessage(id=SECRET),
        HumanMessage([{"text": SECRET}]),
        HumanMessage([{"type": "video", "base64": SECRET, "mime_type": "video/mp4"}]),
        AIMessage("", tool_calls=[{"name": "f", "args": {"a": {SECRET}}, "id": "c1"}]),
    ],
)
def test_a_message_with_no_wire_form_is_named_but_not_quoted(llm, upstream, message):
    with pytest.raises(InvalidRequestError, match=r"messages\[1\]") as caught:
        llm.invoke([HumanMessage("Hi"), message])
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert not upstream.requests
