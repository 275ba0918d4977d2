"""What the contenders send, in OpenAI's format, and what the upstream answers."""

import json
import random
from typing import Any

MODEL = "bench"
ANSWER = "The build failed because the lock file is older than the manifest. Run the sync again."
TOKEN = "word "
CHUNKS = 500
DIMENSIONS = 1536

_WORDS = ANSWER.lower().replace(".", "").split()


def prose(characters: int, seed: int) -> str:
    return " ".join(random.Random(seed).choices(_WORDS, k=characters // 2))[:characters]


def opening() -> list[dict[str, Any]]:
    return [
        {"role": "system", "content": "You are a careful engineer."},
        {"role": "user", "content": "Why did the build fail?"},
    ]


def history(count: int) -> list[dict[str, Any]]:
    """An agent's messages: in each turn a question, a tool call, its result and an answer."""
    messages: list[dict[str, Any]] = [{"role": "system", "content": prose(1500, 0)}]
    for turn in range(count // 4 + 1):
        arguments = json.dumps({"query": prose(40, turn), "limit": 5})
        function = {"name": f"tool_{turn % 20}", "arguments": arguments}
        call = {"id": f"call_{turn}", "type": "function", "function": function}
        messages += [
            {"role": "user", "content": prose(300, turn)},
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "content": prose(1000, turn), "tool_call_id": call["id"]},
            {"role": "assistant", "content": ANSWER},
        ]
    return messages[:count]


def tools(count: int) -> list[dict[str, Any]]:
    properties = {
        "query": {"type": "string", "description": prose(60, 1)},
        "limit": {"type": "integer", "description": prose(40, 2)},
        "order": {"type": "string", "enum": ["newest", "oldest", "best"]},
    }
    parameters = {"type": "object", "properties": properties, "required": ["query"]}
    functions = (
        {"name": f"tool_{number}", "description": prose(200, number), "parameters": parameters}
        for number in range(count)
    )
    return [{"type": "function", "function": function} for function in functions]
