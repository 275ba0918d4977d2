"""Which tenants have called a model under each thread's id, in the whole process.

LangGraph gives a sub-agent with its own thread none of its parent's `configurable`, but leaves the
parent's `thread_id` in the metadata. That shows a lost tenant, though not whose: ids are shared.
"""

from functools import lru_cache


@lru_cache(maxsize=16_384)
def _seen(thread_id: str) -> set[str | None]:
    return set()


def note_tenant(thread_id: str, tenant: str | None) -> None:
    seen = _seen(thread_id)
    if len(seen) < 2:  # Two are enough to know that the id does not tell.
        seen.add(tenant)


def tenants_of(thread_id: str) -> list[str | None]:
    """Who has used this thread's id. `None` is a caller with no tenant."""
    return list(_seen(thread_id).copy())
