"""Where the bandits' records are kept: the contract, and the store of a single process.

Invariants:
- A route keeps its most recently used contexts, up to its limit.
- A ticket takes one reward. Taking it and counting it are one step.
"""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice
from math import inf
from time import monotonic
from typing import NamedTuple, Protocol, TypeAlias

from llmrix_core.config.schema import State
from llmrix_core.runtime.base import Runtime
from llmrix_core.runtime.forks import after_fork
from llmrix_core.state.bounded import BoundedTable
from llmrix_core.types.learning import Arm, FeedbackOutcome

Arms: TypeAlias = Mapping[str, Arm]
# From the one that was used longest ago to the latest.
Contexts: TypeAlias = Mapping[str, Arms]


class Pull(NamedTuple):
    """An attempt on a model. One that answered has a ticket: a hash that feedback names it by."""

    route: str
    context: str
    model: str
    ticket: str | None
    ticket_ttl: float
    max_contexts: int


class ArmStore(Protocol):
    """Methods raise `StateUnavailableError` when the state cannot be reached."""

    async def arms(self, runtime: Runtime, route: str, context: str) -> Arms:
        """By model. It writes nothing."""

    async def record(self, runtime: Runtime, pull: Pull) -> None:
        """Count an answer or a failure. A ticket that comes again stands for the new answer."""

    async def reward(self, runtime: Runtime, ticket: str, reward: float) -> FeedbackOutcome:
        """`unknown` if the ticket has expired, or its model's record is gone."""

    async def export(self, runtime: Runtime, route: str) -> Contexts: ...

    async def restore(self, runtime: Runtime, route: str, contexts: Contexts) -> None:
        """Replace all of a route's records."""

    async def aclose(self) -> None:
        """Close the running loop's connections. `close` does the rest."""

    def close(self) -> None: ...


@dataclass(slots=True)
class _Ticket:
    pull: Pull
    expires_at: float
    is_spent: bool = False


class MemoryArms:
    def __init__(self, settings: State) -> None:
        # A context's arms are replaced and never changed, so a reader may keep them.
        self._routes: dict[str, dict[str, Arms]] = {}
        self._tickets = BoundedTable[_Ticket](settings.local.max_sessions, 0, inf)
        self._renew_lock()
        after_fork(self._renew_lock)

    async def arms(self, runtime: Runtime, route: str, context: str) -> Arms:
        with self._lock:
            return dict(self._routes.get(route, {}).get(context, {}))

    async def record(self, runtime: Runtime, pull: Pull) -> None:
        with self._lock:
            contexts = self._routes.setdefault(pull.route, {})
            arms = contexts.pop(pull.context, {})
            arm = arms.get(pull.model, Arm())
            if pull.ticket is None:
                arm = arm._replace(failures=arm.failures + 1)
            else:
                arm = arm._replace(answers=arm.answers + 1)
                self._tickets.put(pull.ticket, _Ticket(pull, monotonic() + pull.ticket_ttl), 0)
            contexts[pull.context] = {**arms, pull.model: arm}
            for oldest in list(islice(contexts, max(0, len(contexts) - pull.max_contexts))):
                del contexts[oldest]

    async def reward(self, runtime: Runtime, ticket: str, reward: float) -> FeedbackOutcome:
        with self._lock:
            if (held := self._tickets.get(ticket)) is None or held.expires_at <= monotonic():
                return "unknown"
            if held.is_spent:
                return "duplicate"
            route, context, model, *_ = held.pull
            arms = self._routes[route].get(context, {})
            if (arm := arms.get(model)) is None:
                return "unknown"
            arm = arm._replace(rewards=arm.rewards + 1, reward_sum=arm.reward_sum + reward)
            self._routes[route][context], held.is_spent = {**arms, model: arm}, True
            return "counted"

    async def export(self, runtime: Runtime, route: str) -> Contexts:
        with self._lock:
            return dict(self._routes.get(route, {}))

    async def restore(self, runtime: Runtime, route: str, contexts: Contexts) -> None:
        with self._lock:
            self._routes[route] = dict(contexts)

    async def aclose(self) -> None:
        """No write is ever left under way."""

    def close(self) -> None:
        """There is nothing to let go of."""

    def _renew_lock(self) -> None:
        self._lock = threading.Lock()
