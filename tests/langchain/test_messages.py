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
    return router_over(
        upstream,
        provider="deepseek",
        model={"input-modalities": ["vision", "audio", "file", "video"]},
    )


def test_messages_go_out_as_chat_openai_sends_them(llm, upstream):
    calls = [{"name": "weather", "args": {"city": "Zürich", "days": [1, 2]}, "id": "c1"}]
    invalid = [{"name": "weather", "args": "{oops", "id": "c2", "error": None}]
    image = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
    audio = {"type": "audio", "base64": "aGk=", "mime_type": "audio/wav"}
    pdf = {"type": "file", "base64": "aGk=", "mime_type": "application/pdf", "filename": "a.pdf"}
    source = {"type": "base64", "media_type": "image/png", "data": "aGk="}
    messages = [
        SystemMessage("Be brief."),
        HumanMessage("Hi", name="ann"),
        AIMessage("", tool_calls=calls, invalid_tool_calls=invalid, name="agent"),
        ToolMessage("Sunny", tool_call_id="c1", name="weather"),
        ToolMessage([{"type": "text", "text": "Bad", "id": "lc_1"}], tool_call_id="c2"),
        AIMessageChunk("Sunny."),
        ChatMessage("Fine.", role="critic"),
        HumanMessage([{"type": "text", "text": "And here?"}, image, audio, pdf]),
        AIMessage("", additional_kwargs={"audio": {"id": "a1", "data": "aGk="}}),
        AIMessage("", additional_kwargs={"function_call": {"name": "f", "arguments": "{}"}}),
        HumanMessage([{"type": "image", "source": source}], additional_kwargs={"name": "bo"}),
    ]
    llm.invoke(messages)
    ChatOpenAI(model="m", base_url=upstream.url, api_key="k").invoke(messages)
    ours, theirs = upstream.chats
    assert ours["messages"] == theirs["messages"]


@pytest.mark.parametrize("output_version", ["v0", "v1"])
def test_reasoning_is_read_and_sent_back(call, router, upstream, output_version):
    llm = ChatLLMRix(router=router, output_version=output_version)
    calls = [tool_call("weather", {"city": city}, id=city) for city in ("Oslo", "Rome")]
    upstream.script(answer("Let me look.", reasoning="They want weather.", tool_calls=calls))
    message = call(llm, "Hi")
    thought, text, *called = message.content_blocks
    assert (thought["reasoning"], text["text"]) == ("They want weather.", "Let me look.")
    assert [(c["type"], c["args"]["city"]) for c in called] == [
        ("tool_call", "Oslo"),
        ("tool_call", "Rome"),
    ]

    llm.invoke([HumanMessage("Hi"), message, ToolMessage("Sunny", tool_call_id="Oslo")])
    assert upstream.chats[1]["messages"][1] == {
        "role": "assistant",
        "content": "Let me look.",
        "reasoning_content": "They want weather.",
        "tool_calls": calls,
    }


@pytest.mark.parametrize(
    ("block", "part"),
    [
        (
            {"type": "video", "base64": "aGk=", "mime_type": "video/mp4"},
            {"type": "video_url", "video_url": {"url": "data:video/mp4;base64,aGk="}},
        ),
        ({"type": "audio", "url": "a.wav"}, {"type": "audio_url", "audio_url": {"url": "a.wav"}}),
        (
            {"type": "image", "url": "a.png", "extras": {"detail": "low"}},
            {"type": "image_url", "image_url": {"url": "a.png", "detail": "low"}},
        ),
        (
            {"type": "text-plain", "text": "Notes", "mime_type": "text/plain"},
            {"type": "text", "text": "Notes"},
        ),
        (
            {"type": "text", "text": "Hi", "extras": {"cache_control": {"type": "ephemeral"}}},
            {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}},
        ),
        ({"type": "non_standard", "value": {"type": "theirs"}}, {"type": "theirs"}),
    ],
)
def test_blocks_that_chat_openai_does_not_convert(llm, upstream, block, part):
    llm.invoke([HumanMessage([block])])
    assert upstream.chats[0]["messages"][0]["content"] == [part]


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


@pytest.mark.parametrize(
    "message",
    [
        RemoveMessage(id=SECRET),
        HumanMessage([{"text": SECRET}]),
        HumanMessage([{"type": "file", "url": SECRET}]),
        AIMessage("", tool_calls=[{"name": "f", "args": {"a": {SECRET}}, "id": "c1"}]),
    ],
)
def test_a_message_with_no_wire_form_is_named_but_not_quoted(llm, upstream, message):
    with pytest.raises(InvalidRequestError, match=r"messages\[1\]") as caught:
        llm.invoke([HumanMessage("Hi"), message])
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    assert not upstream.requests
