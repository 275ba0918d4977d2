import pytest
from transformers import AutoTokenizer

from llmrix_core.local._prompt import Template
from llmrix_core.local._requests import Refusal, Window

from .client import CHAT, tool, user

KNOWS_TOOLS = (
    "{% for t in tools or [] %}[{{ t.function.name }}]{% endfor %}"
    "{% for m in messages %}|{{ m.role }}:{{ m.content }}{% for c in m.tool_calls or [] %}"
    "<tool_call>{{ c.function.name }} {{ c.function.arguments.city }}{% endfor %}{% endfor %}"
)
CALL = {"function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
HISTORY = [
    user("Hi"),
    {"role": "assistant", "tool_calls": [CALL]},
    {"role": "tool", "content": "9"},
]


def render(chat_template):
    tokenizer = AutoTokenizer.from_pretrained(CHAT)
    tokenizer.chat_template = chat_template
    window = Window(model=CHAT, messages=HISTORY, tools=[tool("tides")])
    return tokenizer.decode(Template(tokenizer).tokens(window.messages, window.tools))


def test_a_template_that_knows_tools_renders_them_itself():
    assert render(KNOWS_TOOLS) == "[tides]|user:Hi|assistant:<tool_call>weather Oslo|tool:9"


def test_a_templates_refusal_does_not_quote_the_prompt():
    with pytest.raises(Refusal, match="chat template refuses") as caught:
        render("{{ raise_exception(messages | string) }}")
    assert "Oslo" not in str(caught.value)
