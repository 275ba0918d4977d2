"""What the engine needs to know about a kind of request."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

from llmrix_core.config.schema import Execution
from llmrix_core.engine.advice import Advisor
from llmrix_core.errors import LLMRixError
from llmrix_core.events import EventBus
from llmrix_core.kvcache.session import Session
from llmrix_core.kvcache.tracker import Tracker
from llmrix_core.observability.prompts import PromptCapture
from llmrix_core.providers.server import Item
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Response, Runtime
from llmrix_core.selection.filter import Needs
from llmrix_core.selection.route import Route
from llmrix_core.state.contract import Chain, SessionUpdate, Store
from llmrix_core.types.messages import Messages
from llmrix_core.types.replies import Reply

R = TypeVar("R", bound=Reply)
R_co = TypeVar("R_co", bound=Reply, covariant=True)


@dataclass(frozen=True, slots=True)
class Engine:
    """What all of a router's calls share."""

    targets: dict[str, Target]
    store: Store
    tracker: Tracker
    bus: EventBus
    execution: Execution
    prompts: PromptCapture
    janitor_runtime: Runtime
    advisors: dict[Route, Advisor] = field(default_factory=dict)


class Reader(Protocol[R_co]):
    """Reads one reply. A whole reply is a stream whose first output is all of it."""

    async def advance(self, deadline: float) -> bool:
        """Wait for more output. `False` once the reply is complete."""

    def reply(self) -> R_co:
        """All that has been read."""

    def output_tokens(self) -> int:
        """An estimate, for a server that reports no usage."""


class Operation(ABC, Generic[R]):
    """One request, as a value that can be sent to any target."""

    path: str
    item: Item | None = None
    needs: Needs
    streams = False
    messages: Messages = ()
    session: Session | None = None

    @abstractmethod
    def encode(self, target: Target, chains: Sequence[Chain]) -> bytes:
        """The body for a target, given the chains that its session has so far."""

    @abstractmethod
    def reader(self, response: Response, limit: int) -> Reader[R]: ...

    @abstractmethod
    def texts(self) -> Iterable[str]:
        """What the user wrote, to keep out of errors."""

    def affinity(self) -> str | None:
        """The key that its conversation is pinned under."""
        return None

    async def before_send(self, runtime: Runtime, deadline: float, request_id: str) -> None:
        """Work that must reach the servers ahead of the request."""

    def judge(self, error: LLMRixError, response: Response | None) -> LLMRixError:
        """What a failed attempt means for this kind of request."""
        return error

    def accepted(self, reply: R) -> SessionUpdate | None:
        """What to remember, now that a target has answered."""
        return None


def body_for(target: Target, params: Mapping[str, Any], *, chat: bool = True) -> dict[str, Any]:
    """A call's parameters over its target's defaults. A chat model's defaults are for chats."""
    model = target.model
    if not chat and "chat" in model.operations:
        return {"model": model.name, **params}
    return {"model": model.name, **model.parameters, **model.extensions, **params}
