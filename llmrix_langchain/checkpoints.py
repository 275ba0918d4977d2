"""A checkpointer that ends a thread's session when the thread is deleted."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple

from llmrix_core import InferenceAffinityModel, Router, as_router
from llmrix_langchain._tenants import tenants_of


class ReleasingSaver(BaseCheckpointSaver[Any]):
    """Wraps a checkpointer, so that deleting a thread releases its KV cache.

        saver = ReleasingSaver(InMemorySaver(), llm.router)
        agent = create_agent(llm, tools, checkpointer=saver)
        saver.delete_thread("t1")

    The thread's tenant is read from its last checkpoint. Give `tenant` if the calls name theirs in
    `hints` instead. Everything else is the wrapped `saver`'s own.
    """

    def __init__(
        self,
        saver: BaseCheckpointSaver[Any],
        router: Router | InferenceAffinityModel,
        *,
        tenant: str | None = None,
    ) -> None:
        self.saver, self.router, self.tenant = saver, as_router(router), tenant

    def delete_thread(self, thread_id: str) -> None:
        """Delete a thread's checkpoints, and end its session."""
        tenant = self._tenant_of(thread_id, self.saver.get_tuple(_latest(thread_id)))
        self.saver.delete_thread(thread_id)
        self.router.end_session(str(thread_id), tenant=tenant)

    async def adelete_thread(self, thread_id: str) -> None:
        """The async twin of `delete_thread`."""
        tenant = self._tenant_of(thread_id, await self.saver.aget_tuple(_latest(thread_id)))
        await self.saver.adelete_thread(thread_id)
        await self.router.aend_session(str(thread_id), tenant=tenant)

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """The saver's own, but the `delete` strategy goes through `delete_thread`."""
        if strategy != "delete":
            self.saver.prune(thread_ids, strategy=strategy)
            return
        for thread_id in thread_ids:
            self.delete_thread(thread_id)

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """The async twin of `prune`."""
        if strategy != "delete":
            await self.saver.aprune(thread_ids, strategy=strategy)
            return
        for thread_id in thread_ids:
            await self.adelete_thread(thread_id)

    def with_allowlist(self, extra_allowlist: Collection[tuple[str, ...]]) -> "ReleasingSaver":
        """The same wrapper, around the saver's copy that may load more types."""
        saver = self.saver.with_allowlist(extra_allowlist)
        return ReleasingSaver(saver, self.router, tenant=self.tenant)

    def __getattr__(self, name: str) -> Any:
        # While it is being unpickled, there is no saver to ask.
        if name == "saver" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.saver, name)

    def _tenant_of(self, thread_id: str, last: CheckpointTuple | None) -> str | None:
        if self.tenant or last is None:
            return self.tenant
        if (stored := last.metadata.get("tenant")) is not None:
            return str(stored)
        # A checkpoint's metadata leaves out a tenant that is no plain value, such as a UUID.
        seen = tenants_of(str(thread_id))
        return seen[0] if len(seen) == 1 else None


def _latest(thread_id: str) -> RunnableConfig:
    return {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}


# The base class's defaults would hide the saver's own, whatever LangGraph adds to them.
for _name in vars(BaseCheckpointSaver).keys() - vars(ReleasingSaver).keys():
    if not _name.startswith("_"):
        setattr(ReleasingSaver, _name, property(attrgetter(f"saver.{_name}")))
