"""The messages and tools of one request, exactly as the server is sent them."""

from collections.abc import Mapping
from itertools import repeat
from typing import Any

from xxhash import xxh3_64_hexdigest

from llmrix_core.types.messages import Messages, count_system, text_of
from llmrix_core.wire.json import encode, encode_each

HASH_WIDTH = 16


class Window:
    """The hashes stand end to end in one string, so "does this extend that?" is `startswith`."""

    __slots__ = ("hashes", "messages", "messages_json", "seed", "tool_hashes", "tools_json")

    def __init__(self, messages: Messages, encoded_tools: list[bytes], seed: int) -> None:
        encoded = encode_each(messages, sort_keys=True)
        self.messages, self.seed = messages, seed
        self.messages_json = encode(messages)
        self.tools_json = b"[%b]" % b",".join(encoded_tools) if encoded_tools else None
        self.hashes = "".join(map(xxh3_64_hexdigest, encoded, repeat(seed)))
        self.tool_hashes = "".join(map(xxh3_64_hexdigest, encoded_tools, repeat(seed)))

    @property
    def system_count(self) -> int:
        return count_system(self.messages)

    def hash_at(self, index: int) -> str:
        return self.hashes[index * HASH_WIDTH : (index + 1) * HASH_WIDTH]

    def gist(self, message: Mapping[str, Any]) -> str:
        """A hash that survives what frameworks do to a message on its way back into history."""
        listed = message.get("tool_calls") if message["role"] == "assistant" else None
        calls = [call for call in listed or () if isinstance(call, dict)]
        said = str([call.get("id") for call in calls]) if calls else text_of(message).strip()
        return xxh3_64_hexdigest(f"{message['role']}:{said}".encode(errors="replace"), self.seed)

    def speaker_before(self, index: int) -> int | None:
        """The nearest earlier message that is neither a tool's result nor the system prompt."""
        for earlier in range(index - 1, self.system_count - 1, -1):
            if self.messages[earlier]["role"] != "tool":
                return earlier
        return None


def split(hashes: str) -> list[str]:
    return [hashes[start : start + HASH_WIDTH] for start in range(0, len(hashes), HASH_WIDTH)]


def count(hashes: str) -> int:
    return len(hashes) // HASH_WIDTH
