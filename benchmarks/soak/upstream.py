"""A scripted upstream that fails at random, and logs each chat as it arrives.

A chat's `soak` field says who called and when, how many words to send, and in what form.
"""

import asyncio
import base64
import random
import struct
from ctypes import c_long
from pathlib import Path
from time import monotonic
from typing import Any

import orjson
from aiohttp import web

from benchmarks.soak.plan import Log, score, words

# How often each fault strikes, in a thousand requests.
FAULTS = {"500": 12, "429": 2, "hang": 2, "reset": 8, "cut": 15, "early end": 10, "error": 10}
FAULTS["stall"] = 2
_PICKS = [fault for fault, share in FAULTS.items() for _ in range(share)]
_PICKS += [""] * (1000 - len(_PICKS))


def serve(port: int, seed: str, log: Path, serving: c_long) -> None:
    """`serving` counts the requests under way, which a client that leaks one keeps above 0."""

    async def run() -> None:
        server = web.Server(_Upstream(seed, log, serving), handler_cancellation=True)
        serving.value = 0
        listener = await asyncio.get_running_loop().create_server(server, "127.0.0.1", port)
        await listener.serve_forever()

    asyncio.run(run())


class _Upstream:
    def __init__(self, seed: str, log: Path, serving: c_long) -> None:
        self._random, self._log, self._serving = random.Random(seed), Log(log), serving

    async def __call__(self, request: web.BaseRequest) -> web.StreamResponse:
        self._serving.value += 1
        try:
            return await self._answer(request, orjson.loads(await request.read()))
        except ConnectionError:
            return web.Response()  # Clients hang up on purpose here.
        finally:
            self._serving.value -= 1

    async def _answer(self, request: web.BaseRequest, body: dict[str, Any]) -> web.StreamResponse:
        fault = self._random.choice(_PICKS)
        if order := body.get("soak"):
            self._log.write("arrival", model=body["model"], at=monotonic(), **order)
        if fault:
            self._log.write("fault", fault=fault)
        if fault in ("500", "429"):
            rest = {"retry-after-ms": "50"} if fault == "429" else {}
            return web.json_response({"error": "scripted"}, status=int(fault), headers=rest)
        if fault == "hang":
            await asyncio.Future()
        if fault == "reset":
            return _hang_up(request)
        if body.get("stream"):
            return await self._stream(request, body["soak"], fault)
        data = orjson.dumps(self._whole(body))
        if not fault:
            return web.Response(body=data, content_type="application/json")
        response = web.StreamResponse(headers={"content-type": "application/json"})
        await response.prepare(request)
        await response.write(data[: len(data) // 2])
        return await _break_off(request, response, fault)

    def _whole(self, body: dict[str, Any]) -> dict[str, Any]:
        if order := body.get("soak"):
            message = _delta(order, "".join(self._words(order)), first=True)
            choice = {"message": message, "finish_reason": "stop"}
            return {"choices": [choice], "usage": _usage(order)}
        if "input" in body:
            vectors = (base64.b64encode(struct.pack("<f", score(text))) for text in body["input"])
            return {"data": [{"index": i, "embedding": v.decode()} for i, v in enumerate(vectors)]}
        if "documents" in body:
            scores = enumerate(map(score, body["documents"]))
            return {"results": [{"index": i, "relevance_score": s} for i, s in scores]}
        return {"block_released": 1}

    async def _stream(
        self, request: web.BaseRequest, order: dict[str, Any], fault: str
    ) -> web.StreamResponse:
        events = [
            _event({"choices": [{"delta": _delta(order, word, first=not place)}]})
            for place, word in enumerate(self._words(order))
        ]
        if fault:
            del events[self._random.randrange(len(events)) :]
        elif not order["endless"]:
            ending = {"choices": [{"delta": {}, "finish_reason": "stop"}], "usage": _usage(order)}
            events += [_event(ending), b"data: [DONE]\n\n"]
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        data = b": ping\n\n" + b"".join(events)
        middle = self._random.randrange(1, len(data))
        await response.write(data[:middle])
        await asyncio.sleep(self._random.uniform(0, 0.01))
        await response.write(data[middle:])
        if fault or order["endless"]:
            return await _break_off(request, response, fault or "stall")
        return response

    def _words(self, order: dict[str, Any]) -> list[str]:
        return words(order["call"], self._random.randbytes(3).hex(), order["words"])


async def _break_off(
    request: web.BaseRequest, response: web.StreamResponse, fault: str
) -> web.StreamResponse:
    if fault == "cut":
        _hang_up(request)
    elif fault == "error":
        await response.write(_event({"error": {"message": "scripted", "code": 500}}))
    while fault == "stall":
        await response.write(b": ping\n\n")
        await asyncio.sleep(0.2)
    return response


def _hang_up(request: web.BaseRequest) -> web.Response:
    if request.transport is not None:
        request.transport.abort()
    return web.Response()


def _delta(order: dict[str, Any], text: str, *, first: bool) -> dict[str, Any]:
    if not order["as_tool"]:
        return {"content": text}
    if first:
        return {"tool_calls": [{"id": "c1", "function": {"name": "f", "arguments": text}}]}
    return {"tool_calls": [{"function": {"arguments": text}}]}


def _usage(order: dict[str, Any]) -> dict[str, int]:
    """Exactly the caller's estimate, so that the token quota can be checked from the log."""
    return {"prompt_tokens": order["tokens"], "completion_tokens": 0}


def _event(data: dict[str, Any]) -> bytes:
    return b"data: %b\n\n" % orjson.dumps(data)
