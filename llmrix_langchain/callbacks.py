"""The callback handler that shows releases, and brings them to other libraries' models."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import ChatGeneration, LLMResult

from llmrix_core import InferenceAffinityModel, Release, Router, as_router
from llmrix_langchain._bound import BOUND, Model, bound_copy
from llmrix_langchain._content import PROVIDER
from llmrix_langchain._messages import to_wire
from llmrix_langchain._origin import origin_of

# A run that is abandoned may never report its end.
_MAX_OPEN_RUNS = 4096


class KVCacheCallbackHandler(BaseCallbackHandler):
    """Shows what a router released, and brings release to another library's chat model.

        handler = KVCacheCallbackHandler(llm.router)
        agent.invoke(inputs, {"configurable": {"thread_id": "t1"}, "callbacks": [handler]})
        handler.releases

        other = handler.bind(ChatOpenAI(model="qwen3", base_url=url, api_key=key), "t2")

    `ChatLLMRix` releases with or without it. A server releases by owner and a callback cannot add
    one to a request, so the rewrites of a model that is not bound are only reported, as `untagged`.

    The handler does no I/O, and one serves any number of sessions, threads and event loops.
    """

    # Otherwise every chunk of an async stream costs a hop to a thread, even with no token hook.
    run_inline = True
    ignore_chain = ignore_agent = ignore_retriever = ignore_retry = ignore_custom_event = True

    def __init__(self, router: Router | InferenceAffinityModel) -> None:
        self.router = as_router(router)
        self._releases = self.router.cache.watch()
        self._windows: dict[UUID, dict[str, Any]] = {}

    @property
    def releases(self) -> list[Release]:
        """The router's latest 256 releases since this handler was made, oldest first."""
        return list(self._releases.copy())

    def bind(self, model: Model, session_id: str, *, tenant: str | None = None) -> Model:
        """Copy a model such as `ChatOpenAI`, so that it releases one session's stale cache.

        Its base URL and model name must be those of one of the router's targets.
        """
        return bound_copy(self.router, model, session_id, tenant)

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Hold the window until its reply is in, unless the model follows its windows itself."""
        params = kwargs.get("invocation_params") or {}
        if params.get("_type") == PROVIDER or (metadata and BOUND in metadata):
            return
        origin = origin_of(None, metadata)
        if origin.session_id is None:
            return
        self._windows[run_id] = {
            "caller": origin.session_id,
            "messages": to_wire(messages[0], reasoning=False),
            "tools": params.get("tools"),
            "tenant": origin.tenant,
            "chain": origin.lane(messages[0]),
        }
        if len(self._windows) > _MAX_OPEN_RUNS:
            # From a copy, since other threads add to it.
            self._windows.pop(next(iter(self._windows.copy())), None)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        """Compare the window with the session's earlier ones, and record it with its reply."""
        if (window := self._windows.pop(run_id, None)) is None:
            return
        first = next(iter(response.generations[0]), None)
        if isinstance(first, ChatGeneration) and not _is_cache_hit(first.message):
            turn = self.router.cache.start_turn(**window)
            self.router.cache.finish_turn(turn, to_wire([first.message])[0])

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        """Forget the window: it counts only once a server has accepted it."""
        self._windows.pop(run_id, None)

    def __getstate__(self) -> tuple[Router, list[Release]]:
        return self.router, self.releases

    def __setstate__(self, state: tuple[Router, list[Release]]) -> None:
        KVCacheCallbackHandler.__init__(self, state[0])
        self._releases.extend(state[1])


def _is_cache_hit(message: BaseMessage) -> bool:
    # The one mark that LangChain leaves on an answer from its response cache.
    return (getattr(message, "usage_metadata", None) or {}).get("total_cost") == 0
