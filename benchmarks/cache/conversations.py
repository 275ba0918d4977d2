"""The conversations to replay: tau-bench's, or generated ones of about the same shape."""

import json
import random
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

Conversation: TypeAlias = list[dict[str, Any]]

_WORDS = [
    "order",
    "parcel",
    "refund",
    "address",
    "window",
    "invoice",
    "driver",
    "depot",
    "label",
    "weight",
    "delay",
    "customer",
    "please",
    "confirm",
    "change",
    "cancel",
    "today",
    "monday",
    "number",
    "the",
    "a",
    "to",
    "of",
    "for",
    "with",
    "and",
    "is",
    "was",
    "not",
    "can",
    "will",
]


def load(path: Path | None) -> list[Conversation]:
    """Short exchanges that all open with one system prompt and end with an answer."""
    if path is None:
        rng = random.Random(0)
        system = {"role": "system", "content": _text(rng, 1200)}
        return [[system, *_generated(rng)] for _ in range(200)]
    return [_until_last_answer(run["traj"]) for run in json.loads(path.read_bytes())]


def compose(
    exchanges: Sequence[Conversation], count: int, length: int, seed: int
) -> list[Conversation]:
    """`count` long conversations, each of `length` exchanges that no other has."""
    if count * length > len(exchanges):
        raise SystemExit(f"{count} x {length} exchanges are needed; the data has {len(exchanges)}")
    drawn = random.Random(seed).sample(exchanges, count * length)
    return [
        [drawn[0][0], *(message for part in drawn[start::count] for message in part[1:])]
        for start in range(count)
    ]


def _until_last_answer(messages: Conversation) -> Conversation:
    answers = [m["role"] == "assistant" and not m.get("tool_calls") for m in messages]
    return messages[: len(answers) - answers[::-1].index(True)]


def _generated(rng: random.Random) -> Conversation:
    messages: Conversation = []
    for _ in range(rng.randint(4, 10)):
        messages.append({"role": "user", "content": _text(rng, rng.randint(8, 45))})
        for _ in range(rng.choice((0, 0, 1, 1, 2))):
            call_id, arguments = f"call_{rng.getrandbits(48):x}", {"query": _text(rng, 10)}
            function = {"name": "look_up", "arguments": json.dumps(arguments)}
            call = {"id": call_id, "type": "function", "function": function}
            result = _text(rng, rng.randint(20, 500))
            messages.append({"role": "assistant", "content": None, "tool_calls": [call]})
            messages.append({"role": "tool", "tool_call_id": call_id, "content": result})
        messages.append({"role": "assistant", "content": _text(rng, rng.randint(20, 130))})
    return messages


def _text(rng: random.Random, words: int) -> str:
    return " ".join(rng.choices(_WORDS, k=words))
