import pytest
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from openai.types.chat import ChatCompletionMessageFunctionToolCall

from llmrix_llamaindex import LLMRix
from tests.configs import integration
from tests.llamaindex.conftest import talk
from tests.upstream import answer, tool_call

CALLS = [tool_call("weather", {"city": "Oslo"}, "c1"), tool_call("weather", {"city": "Rome"}, "c2")]


def weather(city: str) -> str:
    """The weather in a city."""
    return f"Sunny in {city}"


TOOL = FunctionTool.from_defaults(weather)


@pytest.fixture
def llm(route, upstream):
    return LLMRix(router=route({"a": integration(upstream)}), context_window=8000)


async def test_parallel_calls_are_read_and_sent_back_as_they_came(llm, upstream, call):
    upstream.script(answer(tool_calls=CALLS))
    history = talk()
    response = await call(
        llm, "chat_with_tools", [TOOL], "Hi", history, allow_parallel_tool_calls=True
    )
    assert [(c.tool_id, c.tool_kwargs) for c in llm.get_tool_calls_from_response(response)] == [
        ("c1", {"city": "Oslo"}),
        ("c2", {"city": "Rome"}),
    ]
    assert history == talk()
    assert upstream.chats[0]["tools"] == [TOOL.metadata.to_openai_tool()]
    assert not upstream.chats[0].keys() & {"tool_choice", "parallel_tool_calls"}
    llm.chat([response.message])
    assert upstream.chats[1]["messages"] == [
        {"role": "assistant", "content": None, "tool_calls": CALLS}
    ]


def test_one_call_is_kept_unless_parallel_calls_are_allowed(llm, upstream):
    upstream.script(answer(tool_calls=CALLS))
    assert llm.predict_and_call([TOOL], "Hi").response == "Sunny in Oslo"
    assert upstream.chats[0]["parallel_tool_calls"] is False


@pytest.mark.parametrize(
    ("tools", "options", "sent"),
    [
        ([TOOL], {"tool_required": True}, "required"),
        ([TOOL], {"tool_choice": "none"}, "none"),
        ([TOOL], {"tool_choice": "weather"}, {"type": "function", "function": {"name": "weather"}}),
        ([], {"tool_required": True}, None),
    ],
)
def test_tool_choice(llm, upstream, tools, options, sent):
    llm.chat_with_tools(tools, "Hi", **options)
    assert upstream.chats[0].get("tool_choice") == sent


def test_strict_tools_have_closed_schemas(llm, upstream):
    LLMRix(router=llm.router, strict=True).chat_with_tools([TOOL], "Hi")
    llm.chat_with_tools([TOOL], "Hi")
    strict, plain = (chat["tools"][0]["function"] for chat in upstream.chats)
    assert (strict["strict"], strict["parameters"]["additionalProperties"]) == (True, False)
    assert plain == TOOL.metadata.to_openai_tool()["function"]


def test_a_changed_description_is_sent(llm, upstream):
    tool = FunctionTool.from_defaults(weather)
    llm.chat_with_tools([tool], "Hi")
    tool.metadata.description = "New"
    llm.chat_with_tools([tool], "Hi")
    assert upstream.chats[1]["tools"][0]["function"]["description"] == "New"


@pytest.mark.parametrize("arguments", ['{"city": "Os', "[1]", ""])
async def test_broken_arguments_reach_no_tool(llm, upstream, call, arguments):
    broken = CALLS[0] | {"function": {"name": "weather", "arguments": arguments}}
    upstream.script(answer(tool_calls=[broken]))
    response = await call(llm, "chat_with_tools", [TOOL], "Hi")
    assert llm.get_tool_calls_from_response(response)[0].tool_kwargs == {}


def test_no_call_is_an_error_unless_allowed(llm):
    response = llm.chat_with_tools([TOOL], "Hi")
    assert llm.get_tool_calls_from_response(response, error_on_no_tool_call=False) == []
    with pytest.raises(ValueError, match="tool call"):
        llm.get_tool_calls_from_response(response)


def test_calls_in_an_older_history_are_sent(llm, upstream):
    calls = [ChatCompletionMessageFunctionToolCall(**CALLS[0]), CALLS[1]]
    llm.chat([ChatMessage(role="assistant", additional_kwargs={"tool_calls": calls})])
    assert upstream.chats[0]["messages"][0]["tool_calls"] == CALLS
