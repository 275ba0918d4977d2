"""The callback handler that shows releases, and brings them to other libraries' models."""

from typing import Any
from uuid import UUID

from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from llmrix_core import InferenceAffinityModel, Release, Router, as_router
from llmrix_langchain._bound import BOUND, Model, bound_copy
from llmrix_langchain._origin import origin_of
from llmrix_langchain._replies import PROVIDER
from llmrix_langchain._turns import TurnFeeder


class KVCacheCallbackHandler(TurnFeeder):
    """Shows what a router released, and brings release to another library's chat model.

        handler = KVCacheCallbackHandler(llm.router)
        agent.invoke(inputs, {"configurable": {"thread_id": "t1"}, "callbacks": [handler]})
        handler.releases

        other = handler.bind(ChatOpenAI(model="qwen3", base_url=url, api_key=key), "t2")

    `ChatLLMRix` releases with or without it. A server releases by owner and a callback cannot add
    one to a request, so the rewrites of a model that is not bound are only reported, as `untagged`.

    The handler does no I/O, and one serves any number of sessions, threads and event loops.
    """

    def __init__(self, router: Router | InferenceAffinityModel) -> None:
        super().__init__(as_router(router))
        self._releases = self.router.cache.watch()

    @property
    def releases(self) -> list[Release]:
        """The router's latest 256 releases since this handler was made, oldest first."""
        return list(self._releases.copy())

    def bind(
        self, model: Model, session_id: str, *, tenant: str | None = None, name: str = ""
    ) -> Model:
        """Copy a model such as `ChatOpenAI`, so that it releases one session's stale cache.

        Its base URL and model name must be those of one of the router's targets. The server sees
        all the copy's calls as one owner's, so give a summariser a copy with a `name` of its own.
        """
        return bound_copy(self.router, model, session_id, tenant, name)

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        """Compare the window with the session's earlier ones, unless the model does so itself."""
        params = kwargs.get("invocation_params") or {}
        if params.get("_type") == PROVIDER or (metadata and BOUND in metadata):
            return
        origin = origin_of(None, metadata)
        if origin.session_id is not None:
            self._start(run_id, origin.session_id, origin.tenant, origin, messages[0], params)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        """Record the window with its reply."""
        self._finish(run_id, response)
