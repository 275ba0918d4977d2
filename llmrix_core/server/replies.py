"""What every answer has in common."""

from functools import lru_cache
from string import punctuation
from typing import Any
from urllib.parse import quote

import orjson
from starlette.responses import Response

from llmrix_core.types.replies import Reply, Usage


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return orjson.dumps(content)


@lru_cache(maxsize=4096)
def header_text(text: str) -> str:
    return quote(text, safe=punctuation.replace("%", ""))


def call_headers(target: str, attempts: int, cost_usd: float | None = None) -> dict[str, str]:
    headers = {"x-llmrix-target": header_text(target), "x-llmrix-attempts": str(attempts)}
    if cost_usd is not None:
        headers["x-llmrix-cost-usd"] = f"{cost_usd:.12f}".rstrip("0").removesuffix(".")
    return headers


def headers_of(reply: Reply) -> dict[str, str]:
    return call_headers(reply.target, reply.attempts, reply.cost_usd)


def answer(document: dict[str, Any], reply: Reply) -> Json:
    return Json(document, headers=headers_of(reply))


def input_usage(usage: Usage | None) -> dict[str, int]:
    """Clients require these counts, so those that were not reported are zero."""
    tokens = usage.input_tokens if usage else 0
    return {"prompt_tokens": tokens, "total_tokens": tokens}
