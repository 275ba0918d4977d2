"""The contract, over Redis.

Invariants:
- Each method is one script, and so one round trip and one atomic step.
- A lease is renewed from its admission until its settlement begins.
- If the outcome of either is not known, the lease is freed in the background.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from time import monotonic
from typing import Any, TypeVar

import orjson

from llmrix_core.config.schema import State
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.blocking import BlockingRuntime
from llmrix_core.runtime.forks import after_fork
from llmrix_core.state.contract import (
    Admission,
    Chain,
    Load,
    Seat,
    SessionUpdate,
    Settlement,
    Verdict,
)
from llmrix_core.state.redis import scripts
from llmrix_core.state.redis.endpoint import PATIENCE, Endpoint
from llmrix_core.state.redis.layout import decode_chains, escape
from llmrix_core.state.redis.leases import LeaseKeeper
from llmrix_core.state.redis.link import Link
from llmrix_core.state.redis.messages import Message, Writer, read_verdict
from llmrix_core.state.redis.snapshot import Snapshot

logger = logging.getLogger("llmrix")

T = TypeVar("T")

# How long an answer that has arrived waits for its bookkeeping.
_SHORT_PATIENCE = PATIENCE / 2


class RedisStore:
    """Connects on first use, so a router can start while Redis is away."""

    def __init__(self, settings: State, target_ids: Iterable[str]) -> None:
        assert settings.redis.uri is not None
        self._link = Link(Endpoint(settings.redis.uri.get_secret_value()))
        self._writer = Writer(settings)
        self._snapshot = Snapshot(target_ids)
        self._leases = LeaseKeeper(settings.redis.lease_ttl, self._renew)
        after_fork(self._start_afresh)

    @property
    def loads(self) -> Mapping[str, Load]:
        return self._snapshot.loads

    async def admit(self, runtime: Runtime, admission: Admission) -> Verdict:
        message = self._writer.admission(admission, inspect=False)
        likeliest = [seat.id for seat in admission.seats[:1]]
        for target_id in likeliest:
            self._snapshot.expect(target_id, 1)
        try:
            # A late admission did nothing. If we are still here to see one, the delay was ours.
            answer: Mapping[str, Any] = {"late": True}
            while "late" in answer:
                not_after = self._snapshot.redis_time(monotonic() + PATIENCE)
                message.fields["not_after"] = not_after or False
                answer, chains = await self._ask(runtime, scripts.ADMIT, message)
            verdict = read_verdict(admission, answer, chains)
        except BaseException:
            self._leases.abandon(admission.lease)
            raise
        finally:
            for target_id in likeliest:
                self._snapshot.expect(target_id, -1)
        if verdict.seat is not None:
            self._leases.hold(admission.lease, escape(verdict.seat.id))
        return verdict

    async def inspect(self, runtime: Runtime, admission: Admission) -> Verdict:
        message = self._writer.admission(admission, inspect=True)
        return read_verdict(admission, *await self._ask(runtime, scripts.ADMIT, message))

    async def recover(self, runtime: Runtime, seat: Seat) -> None:
        message = self._writer.recovery(seat)
        await self._record(runtime, self._ask(runtime, scripts.RECOVER, message, _SHORT_PATIENCE))

    async def settle(self, runtime: Runtime, settlement: Settlement) -> bool:
        self._leases.stop_renewing(settlement.lease)
        message = self._writer.settlement(settlement)
        reply = await self._record(
            runtime,
            self._ask(runtime, scripts.SETTLE, message, _SHORT_PATIENCE),
            on_failure=partial(self._leases.abandon, settlement.lease),
        )
        if reply is None:
            return False
        if settlement.session is not None:
            settlement.session.too_late = bool(reply[0].get("too_late"))
        return bool(reply[0].get("cooling"))

    async def chains(self, runtime: Runtime, session: str) -> Sequence[Chain]:
        message = self._writer.recall(session, forget=False)
        return decode_chains(await self._run(runtime, scripts.RECALL, message))

    async def remember(self, runtime: Runtime, update: SessionUpdate) -> None:
        message = self._writer.update(update)
        write = self._run(runtime, scripts.REMEMBER, message, _SHORT_PATIENCE)
        update.too_late = bool(await self._record(runtime, write))

    async def forget(self, runtime: Runtime, session: str) -> Sequence[Chain]:
        message = self._writer.recall(session, forget=True)
        return decode_chains(await self._run(runtime, scripts.RECALL, message))

    async def aclose(self) -> None:
        await self._link.asynchronous.aclose()

    def close(self) -> None:
        self._leases.close()
        self._link.blocking.close()
        self._link.asynchronous.close()

    def _renew(self, held: Sequence[str], abandoned: Sequence[str]) -> None:
        drive(self._ask(BlockingRuntime(), scripts.RENEW, self._writer.renewal(held, abandoned)))
        if self._leases.is_closed:  # This was the last word, on a connection opened after `close`.
            self._link.blocking.close()

    async def _run(
        self, runtime: Runtime, script: scripts.Script, message: Message, patience: float = PATIENCE
    ) -> list[bytes]:
        arguments = orjson.dumps(message.fields), message.payload
        return await self._link.run(runtime, script, message.keys, arguments, patience)

    async def _ask(
        self, runtime: Runtime, script: scripts.Script, message: Message, patience: float = PATIENCE
    ) -> tuple[Mapping[str, Any], list[bytes]]:
        """Run a script that reports the loads. Returns its answer, and the chains after it."""
        message.fields |= self._snapshot.cursor
        sent_at = monotonic()
        first, *chains = await self._run(runtime, script, message, patience)
        answer = orjson.loads(first)
        self._snapshot.update(answer, sent_at)
        return answer, chains

    async def _record(
        self,
        runtime: Runtime,
        write: Coroutine[Any, Any, T],
        on_failure: Callable[[], None] = lambda: None,
    ) -> T | None:
        """Write what happened. An async write goes on if its caller is cancelled or moves on."""
        try:
            if runtime.blocking:
                return await write
            task = await self._link.asynchronous.spawn(write)
        except BaseException:
            write.close()
            on_failure()
            raise
        is_awaited = True

        def finished(_: object) -> None:
            if task.cancelled() or task.exception():
                on_failure()
                if not (is_awaited or task.cancelled()):
                    logger.warning("A call's outcome was not recorded: %s", task.exception())

        task.add_done_callback(finished)
        try:
            await asyncio.wait([task], timeout=_SHORT_PATIENCE)
        finally:
            is_awaited = task.done()
        return task.result() if task.done() and not task.cancelled() else None

    def _start_afresh(self) -> None:
        self._leases.start_afresh()
        self._snapshot.start_afresh()
        self._link.blocking.close()
