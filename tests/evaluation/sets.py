"""Short ways to write data sets, and steps for the scripted upstream."""

import json

from llmrix_core.evaluation import Sample
from tests.configs import user
from tests.upstream import answer, failure

PRICES = {"input-cost-per-million": 1, "output-cost-per-million": 2}


def echoes(*texts):
    return [Sample(text, expected=text) for text in texts]


def echo(exchange):
    """Say what was asked, or fail if that starts with `fail`."""
    text = exchange.received.body["messages"][-1]["content"]
    (failure(400) if text.startswith("fail") else answer(text))(exchange)


def asked(upstream):
    return sorted(chat["messages"][-1]["content"] for chat in upstream.chats)


def write(path, *lines):
    texts = (line if isinstance(line, str) else json.dumps(line) for line in lines)
    path.write_text("".join(f"{text}\n" for text in texts), encoding="utf-8")
    return path


def shadowed(primary, shadow, **fields):
    """A line of a shadow log. `None` for an answer is a timeout."""
    answers = [
        {
            "role": role,
            "target": target,
            "text": text,
            "seconds": seconds,
            "cost_usd": None if text is None else cost,
            "input_tokens": None,
            "output_tokens": None,
            "error": "ModelTimeoutError" if text is None else None,
        }
        for role, target, text, seconds, cost in (
            ("primary", "gpu/qwen3#1", primary, 0.4, 0.001),
            ("shadow", "new/m", shadow, 0.2, None),
        )
    ]
    line = {"version": 1, "id": "r", "route": "general", "input": [user("Hi")], "answers": answers}
    return line | fields
