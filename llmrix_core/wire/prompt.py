"""One pass over a request's messages: are they valid, how large, and what do they need?"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llmrix_core.errors import InvalidRequestError
from llmrix_core.types.messages import Messages, Tools, text_of
from llmrix_core.wire.json import encode_each

CHARS_PER_TOKEN = 4
# Media is counted by the part: its base64 length says nothing about its tokens.
TOKENS_PER_MEDIA_PART = 256

_MODALITY_OF_PART = {
    "image_url": "vision",
    "video_url": "video",
    "input_audio": "audio",
    "audio_url": "audio",
    "file": "file",
    "file_url": "file",
}


def tokens_in(characters: int) -> int:
    return -(-characters // CHARS_PER_TOKEN)


@dataclass(slots=True, repr=False)
class Prompt:
    """A request's messages and tools, with what routing needs to know about them."""

    messages: Messages
    tools: Tools
    encoded_tools: list[bytes]
    tokens: int
    modalities: set[str]
    has_reasoning: bool

    def texts(self) -> Iterator[str]:
        """Everything that the user wrote, to keep out of errors."""
        for message in self.messages:
            yield text_of(message)
            for call in message.get("tool_calls") or ():
                yield _arguments(call)


def read_prompt(messages: str | Messages, tools: Tools | None = None) -> Prompt:
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, list | tuple) or not messages:
        raise InvalidRequestError("messages must be a string or a non-empty list of dicts")
    if not isinstance(tools, list | tuple | None):
        raise InvalidRequestError("tools must be a list of dicts in OpenAI's format")

    encoded_tools = encode_each(tools) if tools else []
    characters, media, has_reasoning = sum(map(len, encoded_tools)), 0, False
    modalities: set[str] = set()
    for index, message in enumerate(messages):
        try:
            role, content = message["role"], message.get("content")
            if isinstance(content, str):
                characters += len(content)
            elif content is not None:
                characters += len(text_of(message))
                parts = _media_in(content)
                modalities.update(parts)
                media += len(parts)
            if role == "assistant":
                for call in message.get("tool_calls") or ():
                    characters += len(_arguments(call))
                has_reasoning |= "reasoning_content" in message or "reasoning" in message
                has_reasoning |= "reasoning_details" in message
            elif not isinstance(role, str):
                raise TypeError
        except (AttributeError, KeyError, TypeError):
            raise InvalidRequestError(
                f"messages[{index}] must be a dict with a 'role', and a 'content' that is "
                "a string or a list of parts such as {'type': 'text', 'text': ...}"
            ) from None
    tokens = max(1, tokens_in(characters) + media * TOKENS_PER_MEDIA_PART)
    # Copies, so that a caller who appends to its history mid-stream does not change the call.
    return Prompt(
        list(messages), list(tools or ()), encoded_tools, tokens, modalities, has_reasoning
    )


def _media_in(parts: Sequence[Mapping[str, Any]]) -> list[str]:
    return [_MODALITY_OF_PART[kind] for p in parts if (kind := p["type"]) in _MODALITY_OF_PART]


def _arguments(call: Any) -> str:
    try:
        return str(call["function"]["arguments"])
    except (KeyError, TypeError):
        return ""  # Some providers sanitise a broken call; the others refuse it themselves.
