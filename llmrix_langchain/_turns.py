"""Feeds a router's cache manager from the callbacks of another library's model."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from llmrix_core import Binding, Router, Turn
from llmrix_langchain._messages import to_wire
from llmrix_langchain._origin import Origin

# A run that is abandoned may never report its end.
_MAX_OPEN_TURNS = 4096


class TurnFeeder(BaseCallbackHandler):
    """Holds each turn from the start of its run until the reply is in."""

    # Otherwise every chunk of an async stream costs a hop to a thread, even with no token hook.
    run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, router: Router) -> None:
        self.router = router
        self._open: dict[UUID, Turn] = {}

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        """Forget the turn: a window counts only once a server has accepted it."""
        self._open.pop(run_id, None)

    def _start(
        self,
        run_id: UUID,
        caller: Binding | str,
        tenant: str | None,
        origin: Origin,
        messages: Sequence[BaseMessage],
        params: Mapping[str, Any],
    ) -> None:
        self._open[run_id] = self.router.cache.start_turn(
            caller,
            to_wire(messages, reasoning=False),
            params.get("tools"),
            tenant=tenant,
            chain=origin.lane(messages),
        )
        if len(self._open) > _MAX_OPEN_TURNS:
            # From a copy, since other threads add to it.
            self._open.pop(next(iter(self._open.copy())), None)

    def _finish(self, run_id: UUID, response: LLMResult) -> None:
        if (turn := self._open.pop(run_id, None)) is not None:
            first = next(iter(response.generations[0]), None)
            if isinstance(first, ChatGeneration):
                self.router.cache.finish_turn(turn, to_wire([first.message])[0])
