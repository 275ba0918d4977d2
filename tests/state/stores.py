"""A store as a plain object, under either runtime, and short ways to write what it is asked."""

import itertools

from llmrix_core.config.schema import State
from llmrix_core.runtime.asynchronous import AsyncRuntime
from llmrix_core.runtime.base import drive
from llmrix_core.runtime.blocking import BlockingRuntime
from llmrix_core.state import open_store
from llmrix_core.state.contract import Admission, Chain, Meter, Seat, Settlement
from llmrix_core.state.memory import MemoryStore

TARGETS = ["a", "b", "c", "gpu/{m} 100%,;é#1"]
_leases = itertools.count()


class Driver:
    def __init__(self, state=None, loop=None, window=60, session_ttl=60, targets=TARGETS):
        state = {"session-ttl": session_ttl, **(state or {})}
        if "redis" in state:
            state["redis"] = {"quota-window": window, **state["redis"]}
            self.store = open_store(State.model_validate(state), targets)
        else:
            self.store = MemoryStore(State.model_validate(state), targets, window)
        self._run = loop.run if loop else drive
        self._runtime = AsyncRuntime() if loop else BlockingRuntime()
        self.loads, self.close = self.store.loads, self.store.close

    def __getattr__(self, name):
        return lambda *args: self._run(getattr(self.store, name)(self._runtime, *args))

    def take(self, *seats, tokens=1, **options):
        """Admit under a new lease, which `end` then settles."""
        self.lease = f"lease-{next(_leases)}"
        self.verdict = self.admit(Admission(self.lease, seats, tokens, **options))
        return self.verdict

    def end(self, **outcome):
        return self.settle(Settlement(self.lease, self.verdict.seat, **outcome))


def seat(name, priority=1, concurrency=None, requests=None, tokens=None):
    meter = Meter("", f"of-{name}", requests, tokens) if requests or tokens else None
    return Seat(name, priority, concurrency, meter)


def quota(key, requests=None, tokens=None, name="quota"):
    return Meter(name, key, requests, tokens)


def chain(name, turns=1):
    return Chain(
        name, "lane", TARGETS[-1], name, "0f" * 16, 1, "", "a1", "b2", True, turns, 1e9 / 3
    )


def reasons(verdict):
    return {name: refusal.reason for name, refusal in verdict.refusals.items()}
