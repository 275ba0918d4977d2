"""Another library's chat model, tied to one session on one of a router's targets."""

import asyncio
from collections.abc import Mapping
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult

from llmrix_core import Binding, ConfigurationError, Router
from llmrix_langchain._origin import origin_of
from llmrix_langchain._turns import TurnFeeder

Model = TypeVar("Model", bound=BaseChatModel)

# In a bound model's metadata, so that a handler on the same run does not report it as well.
BOUND = "llmrix_bound"


def bound_copy(
    router: Router, model: Model, session_id: str, tenant: str | None, name: str
) -> Model:
    """A copy of `model` whose requests name their owner, and whose callback releases."""
    if not isinstance(model, BaseChatModel) or "extra_body" not in type(model).model_fields:
        raise ConfigurationError(
            f"expected a chat model with extra_body, such as ChatOpenAI, not {type(model).__name__}"
            ". Call bind_tools after bind. ChatLLMRix needs no binding: it takes session_id="
        )
    binding = router.cache.bind(
        session_id,
        base_url=_base_url(model),
        model=getattr(model, "model_name", None) or getattr(model, "model", None),
        tenant=tenant,
        name=name,
    )
    own = model.callbacks or []
    handlers = own.handlers if isinstance(own, BaseCallbackManager) else own
    if any(isinstance(handler, _BoundFeeder) for handler in handlers):
        raise ConfigurationError("this model is bound already; bind the original")
    body = _merged(getattr(model, "extra_body", None) or {}, binding.fields)
    return model.model_copy(
        update={
            "extra_body": body,
            "callbacks": [*handlers, _BoundFeeder(router, binding)],
            "metadata": {**(model.metadata or {}), BOUND: True},
        }
    )


class _BoundFeeder(TurnFeeder):
    """Its two hooks do I/O. LangChain waits for an async hook in sync and async runs alike."""

    def __init__(self, router: Router, binding: Binding) -> None:
        super().__init__(router)
        self._binding = binding

    async def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        binding, params = self._binding, kwargs.get("invocation_params") or {}
        # A call's own `extra_body` replaces the model's, and the owner's name with it.
        body = params.get("extra_body") or {}
        is_tagged = "extra_body" not in params or _merged(body, binding.fields) == body
        caller = binding if is_tagged else binding.session_id
        origin = origin_of(None, metadata)
        # A sync run awaits this on a loop made for the purpose, which could keep no connections.
        await asyncio.to_thread(
            self._start, run_id, caller, binding.tenant, origin, messages[0], params
        )

    async def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        await asyncio.to_thread(self._finish, run_id, response)


def _base_url(model: BaseChatModel) -> str:
    # The client knows the URL that came from the environment or from a default, too.
    client_url = getattr(getattr(model, "root_client", None), "base_url", None)
    fields = (getattr(model, name, None) for name in ("base_url", "api_base", "openai_api_base"))
    return str(client_url or next(filter(None, fields), ""))


def _merged(body: Mapping[str, Any], fields: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(body)
    for name, value in fields.items():
        own = body.get(name)
        merged[name] = own | value if isinstance(own, dict) and isinstance(value, dict) else value
    return merged
