"""Which conversation a call belongs to, and where in the program it was made."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import BaseMessage
from langchain_core.runnables.config import (
    RunnableConfig,
    ensure_config,
    var_child_runnable_config,
)

from llmrix_core import AsyncChatStream, InvalidRequestError, Lane
from llmrix_langchain._tenants import note_tenant, tenants_of

# In `tools:<id>|model:<id>` the ids change with every step of one conversation.
_TASK_IDS = re.compile(r":[^|]*")
# How a LangGraph node reads its graph's state. It is not public, so nothing may fail without it.
_READ_STATE = "__pregel_read"


@dataclass(slots=True, repr=False)
class Origin:
    """What a call's config says about it. `stream` is the call's async stream, once it is open."""

    session_id: str | None
    tenant: str | None
    metadata: Mapping[str, Any]
    read_state: Callable[[str], Any] | None
    stream: AsyncChatStream | None = None
    tenant_in_doubt: bool = False

    def sure_tenant(self) -> str | None:
        """The tenant. A guess could put one tenant's prompt into another's cache."""
        if self.tenant_in_doubt:
            raise InvalidRequestError(
                "this sub-agent has a thread_id of its own, so LangGraph did not pass it its "
                "parent's configurable.tenant. Put the tenant in the parent's metadata, which is "
                "inherited, or in the sub-agent's configurable"
            )
        return self.tenant

    def lane(self, messages: Sequence[BaseMessage]) -> Lane:
        """Keeps an agent apart from its summariser, its sub-agents and its guards."""
        get = self.metadata.get
        node = _TASK_IDS.sub("", str(get("langgraph_checkpoint_ns", "")))
        name = f"{node}\n{get('lc_agent_name')}\n{get('lc_source')}\n{self._is_aside(messages)}"
        return Lane(name, _summary_at(messages))

    def _is_aside(self, messages: Sequence[BaseMessage]) -> bool:
        """A guard has its agent's metadata, but ends on a question that the state does not hold."""
        if self.read_state is None or not messages:
            return False
        last = messages[-1].id
        try:
            return all(held.id != last for held in reversed(self.read_state("messages")))
        except Exception:
            return False  # This graph keeps its history in some other way.


def origin_of(
    config: RunnableConfig | None = None, run_metadata: Mapping[str, Any] | None = None
) -> Origin:
    """Read a call's own config over the ambient one, and then the metadata of its run."""
    merged = ensure_config(config)
    configurable, metadata = merged["configurable"], merged["metadata"]
    # A call's own `configurable` or `metadata` replaces the ambient one whole.
    if config and (ambient := var_child_runnable_config.get()):
        configurable = {**(ambient.get("configurable") or {}), **configurable}
        metadata = {**(ambient.get("metadata") or {}), **metadata}
    if isinstance(callbacks := merged["callbacks"], BaseCallbackManager):
        metadata = {**callbacks.inheritable_metadata, **metadata}
    if run_metadata:
        metadata = {**metadata, **run_metadata}
    # `configurable` first: a sub-agent with its own thread keeps its parent's in the metadata.
    sources = configurable, metadata
    session_id, tenant = _first(sources, "thread_id", "session_id"), _first(sources, "tenant")
    origin = Origin(session_id, tenant, metadata, configurable.get(_READ_STATE))
    if origin.read_state and session_id and (outermost := _first([metadata], "thread_id")):
        if outermost != session_id and tenant is None and "tenant" not in configurable:
            origin.tenant_in_doubt = any(tenants_of(outermost))
        else:
            note_tenant(outermost, tenant)
    return origin


def _first(sources: Sequence[Mapping[str, Any]], *keys: str) -> str | None:
    for source in sources:
        for key in keys:
            if (value := source.get(key)) is not None and (text := str(value)):
                return text
    return None


def _summary_at(messages: Sequence[BaseMessage]) -> int | None:
    for index, message in enumerate(messages):
        if message.additional_kwargs.get("lc_source") == "summarization":
            return index
    return None
