"""The conversation that a call is working for, when it holds none of the memory's messages.

An engine condenses and queries, an agent's tools ask questions, and a memory block extracts facts.
So the span of an engine's or an agent's turn opens a scope, the memory that it reads fills it, and
the span's end closes it. A stream that outlives the span runs in a copy of the context, which still
holds the scope.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.span_handlers import NullSpanHandler

from llmrix_core import Router

Served = set[tuple[Router, str, str | None]]


@dataclass(slots=True, repr=False)
class Conversation:
    """A memory's session. `served` gets each router, id and tenant that it was sent under."""

    session_id: str
    tenant: str | None
    served: Served


@dataclass(slots=True, repr=False)
class Scope:
    """One turn.

    Attributes:
        awaits_memory: Whether the next memory to be read is the turn's own.
        first_question: What an engine will ask with no history, and so with no marked message.
    """

    span_id: str | None = None
    outer: "Scope | None" = None
    conversation: Conversation | None = None
    is_engine: bool = False
    awaits_memory: bool = False
    first_question: str | None = None


current_scope = ContextVar[Scope | None]("llmrix_scope", default=None)


def scoped_conversation() -> Conversation | None:
    """For a call to the model. A sub-agent with no session of its own works for its caller's."""
    scope = current_scope.get()
    if scope is not None and not scope.is_engine:
        scope.awaits_memory = False  # An agent reads its own first. A tool may read anyone's.
    while scope is not None and scope.conversation is None:
        scope = scope.outer
    return scope.conversation if scope else None


@contextmanager
def working_for(conversation: Conversation) -> Iterator[None]:
    token = current_scope.set(Scope(conversation=conversation))
    try:
        yield
    finally:
        current_scope.reset(token)


@cache
def follow_turns() -> None:
    """Only programs that make a `SessionMemory` pay for these imports, and at each span."""
    from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
    from llama_index.core.chat_engine.types import BaseChatEngine

    takers = frozenset({BaseChatEngine, BaseWorkflowAgent, AgentWorkflow})

    class TurnSpans(NullSpanHandler):
        def span_enter(
            self, id_: str, bound_args: Any, instance: Any = None, *_: Any, **__: Any
        ) -> None:
            # This runs for every span, and `isinstance` on abstract models is slow when it misses.
            if not takers.isdisjoint(type(instance).__mro__):
                outer, is_engine = current_scope.get(), isinstance(instance, BaseChatEngine)
                current_scope.set(Scope(id_, outer, is_engine=is_engine, awaits_memory=True))

        def span_exit(self, id_: str, *_: Any, **__: Any) -> None:
            if (scope := current_scope.get()) is not None and scope.span_id == id_:
                current_scope.set(scope.outer)

        def span_drop(self, id_: str, *_: Any, **__: Any) -> None:
            self.span_exit(id_)

    get_dispatcher().add_span_handler(TurnSpans())
