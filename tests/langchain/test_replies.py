import pytest
from langchain_core.messages import HumanMessage

from llmrix_langchain import ChatLLMRix
from tests.upstream import DONE, STOP, USAGE, answer, delta, event, stream, tool_call, whole

from .agents import agent_over, collect, ending, thread

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

TOKENS = [{"token": token, "logprob": -0.5} for token in ("Ye", "s")]


def with_logprobs(exchange):
    def choice(key, tokens):
        text = "".join(token["token"] for token in tokens)
        return {"choices": [{key: {"content": text}, "logprobs": {"content": tokens}}]}

    if exchange.received.body.get("stream"):
        return stream(*(event(choice("delta", [token])) for token in TOKENS), STOP, DONE)(exchange)
    return whole(choice("message", TOKENS))(exchange)


def test_logprobs(call, llm, upstream):
    upstream.script(with_logprobs)
    assert call(llm, "Hi", logprobs=True).response_metadata["logprobs"] == {"content": TOKENS}


@pytest.fixture
def two_choices(upstream):
    choices = [{"message": {"content": text}, "finish_reason": "stop"} for text in "AB"]
    usage = USAGE | {"prompt_tokens_details": {"cached_tokens": 4}}
    upstream.always(whole({"choices": choices, "usage": usage, "system_fingerprint": "fp"}))


def test_generate_gives_every_choice_and_counts_each_call_once(either, router, two_choices):
    result = either(ChatLLMRix(router=router, n=2)).generate([[HumanMessage("Hi")]] * 2)
    first, second = result.generations[1]
    assert (first.text, second.text) == ("A", "B")
    assert second.generation_info == {"finish_reason": "stop"}
    assert second.message.response_metadata["target"] == "gpu/m"
    assert (first.message.usage_metadata["total_tokens"], second.message.usage_metadata) == (
        15,
        None,
    )
    usage = result.llm_output["token_usage"]
    assert (usage["total_tokens"], usage["prompt_tokens_details"]) == (30, {"cached_tokens": 8})
    assert result.llm_output["system_fingerprint"] == "fp"


def test_several_choices_are_fetched_whole_even_in_a_streamed_graph(caller, router, two_choices):
    agent = agent_over(ChatLLMRix(router=router, n=2))
    caller.converse(agent, thread("t1"), "Q1")
    assert agent.get_state(thread("t1")).values["messages"][-1].text == "A"


@pytest.mark.parametrize("output_version", ["v0", "v1"])
def test_a_refusal_is_a_block(call, router, upstream, output_version):
    upstream.script(ending("stop", refusal="I will not."))
    llm = ChatLLMRix(router=router, output_version=output_version)
    message = call(llm, "Hi")
    assert [(b["type"], b["refusal"]) for b in message.content_blocks] == [
        ("refusal", "I will not.")
    ]
    assert message.response_metadata["normalized_finish_reason"] == "refusal"
    llm.invoke([HumanMessage("Hi"), message, HumanMessage("Why?")])
    assert upstream.chats[1]["messages"][1] == {"role": "assistant", "content": ""}


def test_audio_and_annotations_are_kept(call, llm, upstream):
    fields = {"audio": {"id": "a1", "data": "aGk="}, "annotations": [{"type": "url_citation"}]}
    upstream.script(ending("stop", **fields))
    assert call(llm, "Hi").additional_kwargs == fields


def test_events_give_one_block_for_each_kind_however_the_server_mixes_them(llm, upstream, loop):
    opening = {"index": 0, "id": "c1", "function": {"name": "weather", "arguments": '{"ci'}}
    rest = {"index": 0, "function": {"arguments": 'ty": "Oslo"}'}}
    pieces = [
        delta(reasoning_content="Hm"),
        delta(reasoning_content="m.", content="Let "),
        delta(content="me look.", tool_calls=[opening]),
        delta(tool_calls=[rest]),
    ]
    upstream.always(stream(*pieces, delta("tool_calls"), DONE))

    async def by_async_events():
        return await (await llm.astream_events("Hi", version="v3")).output

    for message in llm.stream_events("Hi", version="v3").output, loop.run(by_async_events()):
        thought, text, called = message.content_blocks
        assert (thought["reasoning"], text["text"]) == ("Hmm.", "Let me look.")
        assert (called["id"], called["args"]) == ("c1", {"city": "Oslo"})
        assert message.response_metadata["target"] == "gpu/m"


def test_the_earlier_events_carry_each_chunk_and_the_whole(llm, upstream, loop):
    upstream.script(answer("Hello there", tool_calls=[tool_call("weather", {})]))
    start, *chunks, end = loop.run(collect(llm.astream_events("Hi", version="v2")))
    assert (start["event"], start["name"]) == ("on_chat_model_start", "ChatLLMRix")
    assert "".join(chunk["data"]["chunk"].text for chunk in chunks) == "Hello there"
    assert end["data"]["output"].tool_calls[0]["name"] == "weather"
