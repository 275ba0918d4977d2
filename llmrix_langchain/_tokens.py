"""Token counts with no download: the router's own estimate, or the user's tokenizer."""

import json
from collections.abc import Callable, Sequence

from langchain_core.messages import BaseMessage

from llmrix_core import estimate_tokens
from llmrix_core.wire.prompt import read_prompt, tokens_in
from llmrix_langchain._messages import to_wire
from llmrix_langchain._tools import ToolLike, tool_schema

Tokenizer = Callable[[str], list[int]] | None


def count_text(text: str, tokenize: Tokenizer) -> int:
    return len(tokenize(text)) if tokenize else tokens_in(len(text))


def count_prompt(
    messages: Sequence[BaseMessage], tools: Sequence[ToolLike], tokenize: Tokenizer
) -> int:
    total = sum(count_text(json.dumps(tool_schema(tool)), tokenize) for tool in tools)
    for message in to_wire(messages, reasoning=False):
        total += estimate_tokens(message)
        if tokenize:
            # Only the text can be counted. The framing and the media stay estimates.
            text = "".join(read_prompt([message]).texts())
            total += count_text(text, tokenize) - count_text(text, None)
    return total
