"""Messages as the tokens that a server would see."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from jinja2 import Environment
from tokenizers import Tokenizer

from benchmarks.vllm_server import MODEL

TEMPLATE = Path(__file__).with_name("chatml.jinja")

_environment = Environment()
_environment.filters["tojson"] = json.dumps
_template = _environment.from_string(TEMPLATE.read_text())
_tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))


def prompt_tokens(body: Mapping[str, Any]) -> list[int]:
    tokens = list(_tools_tokens(json.dumps(body.get("tools", []))))
    for message in body["messages"]:
        tokens += message_tokens(message)
    return tokens + _OPENING


def output_tokens(reply: Mapping[str, Any]) -> list[int]:
    """What the model would have generated: up to its end mark, without the line break after it."""
    return message_tokens(reply)[len(_OPENING) : -1]


def message_tokens(message: Mapping[str, Any]) -> list[int]:
    calls = [call["function"] for call in message.get("tool_calls") or ()]
    named = tuple((call["name"], call["arguments"]) for call in calls)
    return _message_tokens(message["role"], message.get("content"), named)


@cache
def _message_tokens(role: str, content: str | None, calls: Sequence[tuple[str, str]]) -> list[int]:
    # vLLM parses the arguments too, so a client's way of spacing JSON makes no difference.
    parsed = [{"function": {"name": name, "arguments": json.loads(text)}} for name, text in calls]
    return _tokens(messages=[{"role": role, "content": content, "tool_calls": parsed}])


@cache
def _tools_tokens(tools: str) -> list[int]:
    return _tokens(tools=json.loads(tools))


def _tokens(**parts: Any) -> list[int]:
    return _tokenizer.encode(_template.render(**parts)).ids


_OPENING = _tokens(add_generation_prompt=True)
