"""Carries a tenant to a sub-agent that runs under a thread of its own.

LangGraph gives such an agent none of its parent's `configurable`, but it does leave the parent's
`thread_id` in the metadata. So the tenant of each thread that calls a model is noted here, for the
whole process, since the two agents need not share a router.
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
