"""A request's bytes as fields, within limits that are checked before any parsing."""

from codecs import BOM_UTF8
from itertools import accumulate
from typing import Any

import orjson
from starlette.requests import Request

from llmrix_core.server.failures import Refusal

MAX_DEPTH = 64
MAX_CONTAINERS = 250_000

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


async def read_body(request: Request, declared: str, limit: int) -> bytes:
    if declared.isdecimal() and int(declared) > limit:
        raise _too_large(f"{limit:,} bytes")
    pieces, size = [], 0
    async for piece in request.stream():
        if (size := size + len(piece)) > limit:
            raise _too_large(f"{limit:,} bytes")
        pieces.append(piece)
    return b"".join(pieces)


def parse_json(body: bytes) -> dict[str, Any]:
    if body.count(b"{") + body.count(b"[") > MAX_DEPTH:
        _check_structure(body)
    try:
        document = orjson.loads(body.removeprefix(BOM_UTF8))
    except orjson.JSONDecodeError as error:
        raise Refusal(400, f"the body is not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise Refusal(400, "the body must be a JSON object")
    return document


def _check_structure(body: bytes) -> None:
    """Reduces the text to its brackets, at C's speed: parsed, it could take 30 times the memory."""
    unescaped = body.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = unescaped.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
    brackets = b"".join(marks.split(b'"', 2 * MAX_CONTAINERS)[::2])
    if len(brackets) > 2 * MAX_CONTAINERS or b'"' in brackets:
        raise _too_large(f"{MAX_CONTAINERS:,} arrays and objects")
    if max(accumulate(map(_STEP.__getitem__, brackets)), default=0) > MAX_DEPTH:
        raise Refusal(400, f"the body nests deeper than the limit of {MAX_DEPTH} levels")


def _too_large(limit: str) -> Refusal:
    return Refusal(413, f"the body is larger than the limit of {limit}", code="request_too_large")
