"""What happens in a call's life, for listeners. No event holds a key, or by default a prompt."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from llmrix_core.types.releases import Release
from llmrix_core.types.replies import Usage

logger = logging.getLogger("llmrix")


@dataclass(slots=True)
class Event:
    """The base of all events. A release outside a call has an empty `request_id`."""

    request_id: str


@dataclass(slots=True)
class RequestStarted(Event):
    """A call began. `prompt` is `None` unless `observability.include-prompts` is on."""

    route: str
    operation: str
    prompt: str | None = field(default=None, repr=False)


@dataclass(slots=True)
class RouteSelected(Event):
    """A target was chosen and reserved. The reason is `strategy:<name>`, `pin` or `failover`."""

    target: str
    strategy: str
    reason: str


@dataclass(slots=True)
class AttemptStarted(Event):
    """A request is about to be sent. A listener may add to `headers`, to pass a trace on."""

    target: str
    attempt: int
    headers: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(slots=True)
class FirstTokenReceived(Event):
    """A stream's first real output arrived, `seconds` after the call began."""

    target: str
    seconds: float


@dataclass(slots=True)
class UsageRecorded(Event):
    """The server reported token counts."""

    target: str
    usage: Usage
    cost_usd: float | None


@dataclass(slots=True)
class TargetCooldown(Event):
    """A target rests for `seconds`."""

    target: str
    seconds: float


@dataclass(slots=True)
class AttemptCompleted(Event):
    """An attempt ended. `attempt` counts from 1 for each target."""

    target: str
    attempt: int
    seconds: float
    success: bool
    error_type: str | None


@dataclass(slots=True)
class RequestCompleted(Event):
    """A call ended. `target` is the one whose output the caller got."""

    target: str | None
    seconds: float
    success: bool
    attempts: int
    error_type: str | None


@dataclass(slots=True)
class CacheReleased(Event):
    """A window went stale. The record says what came of it."""

    release: Release


Listener: TypeAlias = Callable[[Event], object]


class EventBus:
    """Calls listeners on the caller's own thread or loop, so they should not block."""

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        # Re-entrant: a finaliser may unsubscribe while this thread subscribes.
        self._lock = threading.RLock()

    def subscribe(self, listener: Listener) -> Callable[[], None]:
        """Add a listener, and return the function that removes it."""

        def unsubscribe() -> None:
            with self._lock:
                self._listeners = tuple(kept for kept in self._listeners if kept is not listener)

        with self._lock:
            self._listeners += (listener,)
        return unsubscribe

    def emit(self, event: Event) -> None:
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:
                logger.exception("A listener raised on %s", type(event).__name__)
