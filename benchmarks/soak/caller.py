"""One thread or task: it holds a conversation, makes a mix of calls, and checks every output."""

import itertools
import random
import traceback
from collections.abc import Callable
from time import monotonic
from typing import Any

from benchmarks.soak.plan import TENANT_REQUESTS, Log, score, words
from benchmarks.soak.styles import Async, Sync
from llmrix_core import (
    ChatChunk,
    ChatReply,
    LLMRixError,
    RoutingHints,
    StateUnavailableError,
    trim_in_steps,
)

MIX = {
    "chat": 30,
    "stream": 30,
    "embed": 10,
    "rerank": 10,
    "cancel_chat": 3,
    "cancel_stream": 5,
    "leave_stream": 4,
    "drop_stream": 4,
    "drop_in_cycle": 4,
}


class WrongOutputError(Exception):
    pass


class Caller:
    def __init__(self, name: str, seed: int, style: Sync | Async, log: Log) -> None:
        self._name, self._style, self._log = name, style, log
        self._random = random.Random(f"{seed}-{name}")
        self._start_conversation()

    async def run(self, may_call: Callable[[], bool]) -> None:
        for number in itertools.takewhile(lambda _: may_call(), itertools.count()):
            self._id = f"{self._name}.{number}"
            (action,) = self._random.choices(list(MIX), list(MIX.values()))
            outcome = "answered"
            try:
                outcome = await getattr(self, f"_{action}")() or outcome
                if self._turns_left <= 0:
                    session, tenant = self._start_conversation()
                    await self._style.call("end_session", session, tenant=tenant)
            except LLMRixError as error:
                outcome = type(error).__name__
            except BaseException as error:
                outcome = "wrong" if isinstance(error, WrongOutputError) else "untyped"
                self._log.write(outcome, detail=f"{action}: {traceback.format_exc()}")
            self._log.write("call", action=action, style=self._style.name, outcome=outcome)
            if outcome == StateUnavailableError.__name__:
                await self._style.sleep(0.2)  # Else an outage would use up the run's calls.

    async def _chat(self) -> None:
        messages, options = self._request()
        reply = await self._style.call("chat", messages, **options)
        self._check(_output(reply), options, whole=True)
        self._history += [messages[-1], {"role": "assistant", "content": _output(reply)}]

    async def _stream(self) -> None:
        messages, options = self._request()
        text, reply = await self._read(self._style.stream(messages, **options), options)
        _expect(reply and _output(reply), text)
        self._check(text, options, whole=True)
        self._history += [messages[-1], {"role": "assistant", "content": text}]

    async def _embed(self) -> None:
        texts = self._texts()
        reply = await self._style.call("embed", texts, route="search", batch_size=10)
        _expect(reply.vectors, [[score(text)] for text in texts])

    async def _rerank(self) -> None:
        texts = self._texts()
        reply = await self._style.call("rerank", "query", texts, route="search", batch_size=10)
        expected = sorted(((score(text), text) for text in texts), key=lambda pair: -pair[0])
        _expect([(result.score, result.text) for result in reply.results], expected)

    async def _cancel_chat(self) -> str | None:
        async with self._style.cancelled_after(self._random.expovariate(50), None):
            await self._chat()
            return None
        return "given up"

    async def _cancel_stream(self) -> str:
        messages, options = self._request(endless=True)
        chunks = self._style.stream(messages, **options)
        async with self._style.cancelled_after(self._random.expovariate(20), chunks):
            _, reply = await self._read(chunks, options)
            _expect(reply, None)
        return "given up"

    async def _leave_stream(self) -> str:
        chunks = await self._first_chunk_of(lambda chunks: chunks)
        await self._style.close(chunks)
        return "given up"

    async def _drop_stream(self) -> str:
        await self._first_chunk_of(lambda chunks: chunks)
        return "given up"

    async def _drop_in_cycle(self) -> str:
        cycle = [await self._first_chunk_of(self._style.wrapped)]
        cycle.append(cycle)
        return "given up"

    async def _first_chunk_of(self, wrap: Callable[[Any], Any]) -> Any:
        """The upstream never ends this stream, so only the client can free its socket."""
        messages, options = self._request(endless=True)
        chunks = wrap(self._style.stream(messages, **options))
        first = await self._style.next(chunks)
        self._check(_output(first) if first else "nothing", options, whole=False)
        return chunks

    async def _read(self, chunks: Any, options: dict[str, Any]) -> tuple[str, ChatReply | None]:
        text, reply = "", None
        try:
            while (chunk := await self._style.next(chunks)) is not None:
                text, reply = text + _output(chunk), chunk.reply
        except LLMRixError as error:
            _expect(_output(error.partial) if error.partial else "", text)
            raise
        finally:
            await self._style.close(chunks)
            self._check(text, options, whole=False)
        return text, reply

    def _check(self, text: str, options: dict[str, Any], *, whole: bool) -> None:
        """The output must be one attempt's answer to this call: all of it, or else its start."""
        attempt = text.partition(":")[2].partition(":")[0]
        answer = "".join(words(self._id, attempt, options["soak"]["words"]))
        _expect(text, answer if whole else answer[: len(text)])

    def _request(self, *, endless: bool = False) -> tuple[list[Any], dict[str, Any]]:
        pick, tokens = self._random.random, self._random.randrange(10, 90)
        route = "metered" if pick() < 0.04 else "general"
        tenant = self._tenant
        session: str | None = self._session
        if pick() < 0.15:
            # One tenant, in every process, asks for more than its quota.
            tenant, session = "greedy" if pick() < 0.4 else self._id, None
        else:
            self._turns_left -= 1
        order = {
            "call": self._id,
            "began": monotonic(),
            "route": route,
            "tenant": tenant,
            "tokens": tokens,
            "words": self._random.randrange(1, 16),
            "as_tool": pick() < 0.2,
            "endless": endless,
        }
        hints = RoutingHints(tenant=tenant, input_tokens=tokens)
        messages = trim_in_steps([*self._history, {"role": "user", "content": self._id}], 120)
        return messages, {"route": route, "session_id": session, "hints": hints, "soak": order}

    def _texts(self) -> list[str]:
        return [f"{self._id}/{place}" for place in range(self._random.randrange(1, 13))]

    def _start_conversation(self) -> tuple[str, str]:
        """Returns the session and tenant of the one before."""
        ended = getattr(self, "_session", ""), getattr(self, "_tenant", "")
        self._session, self._tenant = (self._random.randbytes(6).hex() for _ in range(2))
        self._history: list[Any] = [{"role": "system", "content": "Be brief."}]
        self._turns_left = self._random.randint(3, TENANT_REQUESTS)
        return ended


def _output(part: ChatChunk | ChatReply) -> str:
    if isinstance(part, ChatChunk):
        return part.text + "".join(call.arguments for call in part.tool_calls)
    return part.text + "".join(call["function"]["arguments"] for call in part.tool_calls)


def _expect(got: object, expected: object) -> None:
    if got != expected:
        raise WrongOutputError(f"got {got!r}, expected {expected!r}")
