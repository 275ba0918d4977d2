"""Health, leases, quotas, pins and chains, behind one contract."""

from collections.abc import Collection

from llmrix_core.config.schema import State
from llmrix_core.errors import needs_extra
from llmrix_core.state.contract import Store
from llmrix_core.state.memory import MemoryStore


def open_store(settings: State, target_ids: Collection[str]) -> Store:
    if settings.mode == "local":
        return MemoryStore(settings, target_ids)
    with needs_extra("redis"):
        from llmrix_core.state.redis.store import RedisStore
    return RedisStore(settings, target_ids)
