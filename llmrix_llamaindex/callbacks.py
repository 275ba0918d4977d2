"""Shows what was released, and brings release to other libraries' models."""

import threading
from contextlib import suppress
from typing import Any, Self

from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.callbacks.base_handler import BaseCallbackHandler
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.llm import LLM

from llmrix_core import (
    InferenceAffinityModel,
    InvalidRequestError,
    Release,
    Router,
    Turn,
    as_router,
)
from llmrix_llamaindex._bound import TaggedBody, bind
from llmrix_llamaindex._messages import reply_of, to_wire
from llmrix_llamaindex._session import scoped_session
from llmrix_llamaindex.llm import LLMRix

# A stream that is never read sends no end event.
_MAX_OPEN_TURNS = 1024


class KVCacheCallbackHandler(BaseCallbackHandler):
    """Lists a router's releases, and ties other libraries' models to its cache tracking.

        handler = KVCacheCallbackHandler(llm.router)
        other = handler.bind(OpenAILike(...), "t1")
        await FunctionAgent(llm=other, tools=tools).run("Hi", memory=memory)
        handler.releases

    Neither needs the handler to be in a `CallbackManager`. In one, it also reports as `untagged`
    each rewrite by an unbound model within `instrument_tags({"session_id": ...})`.
    """

    def __init__(self, router: Router | InferenceAffinityModel) -> None:
        others: list[CBEventType] = [kind for kind in CBEventType if kind is not CBEventType.LLM]
        super().__init__(event_starts_to_ignore=others, event_ends_to_ignore=others)
        self.router = as_router(router)
        self._releases = self.router.cache.watch()
        self._open: dict[str, Turn] = {}
        self._lock = threading.Lock()

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.router,)

    @property
    def releases(self) -> list[Release]:
        """The router's latest 256 releases since this handler was made, oldest first."""
        return list(self._releases.copy())

    def bind(self, llm: LLM, session_id: str, *, tenant: str | None = None) -> FunctionCallingLLM:
        """An LLM that calls `llm` for one conversation, and releases the cache that goes stale.

        `llm` is not changed. Its `api_base` and model must be those of one of the router's targets.
        """
        if isinstance(llm, LLMRix):
            return llm.with_session(session_id, tenant=tenant)
        return bind(self.router, llm, session_id, tenant)

    def on_event_start(
        self,
        event_type: CBEventType,
        payload: dict[str, Any] | None = None,
        event_id: str = "",
        parent_id: str = "",
        **kwargs: Any,
    ) -> str:
        """Compare an unbound model's window with its last one. This does no I/O."""
        session_id, tenant = scoped_session()
        if session_id and payload and _is_unbound_chat(payload):
            tools = payload.get(EventPayload.ADDITIONAL_KWARGS, {}).get("tools")
            # A window that we cannot read is no reason to fail another library's call.
            with suppress(InvalidRequestError):
                messages = to_wire(payload[EventPayload.MESSAGES], foreign=True)
                turn = self.router.cache.start_turn(session_id, messages, tools, tenant=tenant)
                with self._lock:
                    self._open[event_id] = turn
                    if len(self._open) > _MAX_OPEN_TURNS:
                        del self._open[next(iter(self._open))]
        return event_id

    def on_event_end(
        self,
        event_type: CBEventType,
        payload: dict[str, Any] | None = None,
        event_id: str = "",
        **kwargs: Any,
    ) -> None:
        """Record the window, if the model answered."""
        with self._lock:
            turn = self._open.pop(event_id, None)
        if turn is not None and payload and (response := payload.get(EventPayload.RESPONSE)):
            self.router.cache.finish_turn(turn, reply_of(response))

    def start_trace(self, trace_id: str | None = None) -> None:
        """Does nothing: a trace is not a conversation."""

    def end_trace(
        self, trace_id: str | None = None, trace_map: dict[str, list[str]] | None = None
    ) -> None:
        """Does nothing: a conversation outlives its traces."""


def _is_unbound_chat(payload: dict[str, Any]) -> bool:
    model = payload.get(EventPayload.SERIALIZED) or {}
    extra_body = payload.get(EventPayload.ADDITIONAL_KWARGS, {}).get("extra_body")
    return (
        EventPayload.MESSAGES in payload
        and "llmrix_route" not in model
        and not isinstance(extra_body, TaggedBody)
        # It sends nothing itself, and the model inside it has events of its own.
        and model.get("class_name") != "structured_llm"
    )
