"""What happens in a call's life, for listeners. No event holds a key, or by default a prompt."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from llmrix_core.types.releases import Release
from llmrix_core.types.replies import Usage

logger = logging.getLogger("llmrix")


@dataclass(slots=True)
class Event:
    """The base of all events. A release outside a call has an empty `request_id`."""

    request_id: str


@dataclass(slots=True)
class CallEvent(Event):
    """A step of a call. `call_id` is the call's alone, even if callers share a `request_id`."""

    call_id: str = field(init=False, repr=False, default="")


@dataclass(slots=True)
class RequestStarted(CallEvent):
    """A call began. `prompt` is `None` unless `observability.include-prompts` is on."""

    route: str
    operation: str
    streams: bool
    prompt: str | None = field(default=None, repr=False)


@dataclass(slots=True)
class RouteSelected(CallEvent):
    """A target was chosen and reserved. The reason is `strategy:<name>`, `pin` or `failover`."""

    target: str
    strategy: str
    reason: str


@dataclass(slots=True)
class AttemptStarted(CallEvent):
    """A request is about to be sent. A listener may add to `headers`, to pass a trace on."""

    target: str
    attempt: int
    headers: dict[str, str] = field(default_factory=dict, repr=False)


@dataclass(slots=True)
class FirstTokenReceived(CallEvent):
    """A stream's first real output arrived, `seconds` after the call began."""

    target: str
    seconds: float


@dataclass(slots=True)
class UsageRecorded(CallEvent):
    """The server reported token counts."""

    target: str
    usage: Usage
    cost_usd: float | None


@dataclass(slots=True)
class TargetCooldown(CallEvent):
    """A target rests for `seconds`."""

    target: str
    seconds: float


@dataclass(slots=True)
class AttemptCompleted(CallEvent):
    """An attempt ended.

    Attributes:
        attempt: Counts from 1 for each target.
        status: The HTTP status of a failure, if it had one.
        finish_reason: As the server gave it for a chat, like `response_id` and `response_model`.
    """

    target: str
    attempt: int
    seconds: float
    success: bool
    error_type: str | None
    status: int | None = None
    finish_reason: str | None = None
    response_id: str | None = None
    response_model: str | None = None


@dataclass(slots=True)
class RequestCompleted(CallEvent):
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


@dataclass(slots=True)
class FuguTurnCompleted(Event):
    """A Fugu turn ended. Its own call's events have the run's id, a dot and a number."""

    turn: int
    target: str
    role: str
    seconds: float


@dataclass(slots=True)
class FuguCompleted(Event):
    """A Fugu run ended, with an answer or without."""

    turns: int
    seconds: float
    termination: str
    success: bool


@dataclass(slots=True)
class ShadowCompleted(Event):
    """A shadow answered or failed. It comes on a background thread, with the real call's id."""

    target: str
    seconds: float
    success: bool
    error_type: str | None


Listener: TypeAlias = Callable[[Event], object]
E = TypeVar("E", bound=Event)
_Handler: TypeAlias = Callable[[Any], object]


class EventBus:
    """Calls listeners on the caller's own thread or loop, so they should not block."""

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        self._handlers: dict[type[Event], tuple[_Handler, ...]] = {}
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

    def on(self, kind: type[E], handler: Callable[[E], object]) -> Callable[[], None]:
        """Like `subscribe`, for one class of event. These listeners run ahead of the others."""

        def unsubscribe() -> None:
            with self._lock:
                self._handlers[kind] = tuple(h for h in self._handlers[kind] if h is not handler)

        with self._lock:
            self._handlers[kind] = (*self._handlers.get(kind, ()), handler)
        return unsubscribe

    def emit(self, event: Event) -> None:
        """Hand an event to its handlers, and then to every listener."""
        for listener in self._handlers.get(type(event), ()) + self._listeners:
            try:
                listener(event)
            except Exception:
                logger.exception("A listener raised on %s", type(event).__name__)
