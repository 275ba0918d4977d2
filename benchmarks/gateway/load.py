"""A client that costs little next to what it measures, and checks every answer."""

import asyncio
from time import perf_counter
from typing import NamedTuple

import httptools


class Exchange(NamedTuple):
    """A request's bytes, and a text that its answer must hold `times` times."""

    port: int
    request: bytes
    expected: bytes
    times: int


class _Reply:
    def __init__(self) -> None:
        self.body, self.is_whole = bytearray(), False

    def on_body(self, piece: bytes) -> None:
        self.body += piece

    def on_message_complete(self) -> None:
        self.is_whole = True


async def drive(
    exchange: Exchange, connections: int, seconds: float, at_least: int = 0
) -> list[float]:
    """Each connection sends its next request as its last is answered. Returns the latencies."""
    latencies: list[float] = []
    stop_at = perf_counter() + seconds

    async def converse() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", exchange.port)
        while (sent_at := perf_counter()) < stop_at or len(latencies) < at_least:
            writer.write(exchange.request)
            parser = httptools.HttpResponseParser(reply := _Reply())
            while not reply.is_whole and (piece := await reader.read(2**16)):
                parser.feed_data(piece)
            latencies.append(perf_counter() - sent_at)
            if not reply.is_whole or reply.body.count(exchange.expected) != exchange.times:
                raise RuntimeError(f"a wrong answer: {bytes(reply.body[:500])!r}")
        writer.close()

    await asyncio.gather(*(converse() for _ in range(connections)))
    return latencies
