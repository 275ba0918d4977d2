"""Streams that LlamaIndex's callbacks see, and that stop the upstream as soon as they are closed.

LlamaIndex's decorators wrap a generator in one that does not pass `close` on. The upstream would
run until the inner one is collected, which is never while a handler keeps the event. So here the
decorator goes inside, and the router's stream is closed from outside it.
"""

from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import aclosing, closing
from typing import Any, TypeVar

from llmrix_core import AsyncChatStream, ChatChunk, ChatStream

R = TypeVar("R")


def reported(
    decorator: Callable[..., Any],
    chunks: ChatStream,
    convert: Callable[[ChatChunk], R],
    /,
    *args: Any,
    **kwargs: Any,
) -> Generator[R, None, None]:
    """`args` and `kwargs` are those of the LLM's method, `self` included."""

    def start(*_: Any, **__: Any) -> Generator[R, None, None]:
        return (convert(chunk) for chunk in chunks)

    def relay(responses: Generator[R, None, None]) -> Generator[R, None, None]:
        with closing(chunks):
            yield from responses

    return relay(decorator(start)(*args, **kwargs))


async def areported(
    decorator: Callable[..., Any],
    chunks: AsyncChatStream,
    convert: Callable[[ChatChunk], R],
    /,
    *args: Any,
    **kwargs: Any,
) -> AsyncGenerator[R, None]:
    converted = (convert(chunk) async for chunk in chunks)

    async def start(*_: Any, **__: Any) -> AsyncGenerator[R, None]:
        return converted

    async def relay(responses: AsyncGenerator[R, None]) -> AsyncGenerator[R, None]:
        async with aclosing(chunks), aclosing(converted), aclosing(responses):
            async for response in responses:
                yield response

    return relay(await decorator(start)(*args, **kwargs))
