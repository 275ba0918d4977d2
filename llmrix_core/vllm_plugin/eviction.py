"""Moves dead blocks ahead in vLLM's eviction order. The only change that the plugin makes."""

from typing import Any


class Demoter:
    def __init__(self, pool: Any, groups: int) -> None:
        from vllm.v1.core.kv_cache_utils import make_block_hash_with_group_id

        # `get_cached_block` costs twice as much, and finds nothing if one group has lost a block.
        self._find = pool.cached_block_hash_to_block.get_one_block
        self._suffixes = [make_block_hash_with_group_id(b"", group) for group in range(groups)]
        self._remove = pool.free_block_queue.remove
        # Only newer versions can leave the empty blocks ahead of the dead ones.
        self._insert = getattr(
            pool.free_block_queue, "insert_before_cached", pool.free_block_queue.prepend_n
        )

    def __call__(self, hashes: bytes, width: int) -> int:
        """Demote the cached blocks that no request is using, and count them."""
        find, remove = self._find, self._remove
        moved = []
        try:
            # Last block first: a prefix is still of use without its end.
            for at in range(len(hashes) - width, -1, -width):
                for suffix in self._suffixes:
                    block = find(hashes[at : at + width] + suffix)
                    # A block in use is not in the queue, and nor is one that was just taken out.
                    if block is not None and block.prev_free_block is not None:
                        remove(block)
                        moved.append(block)
        finally:
            self._insert(moved)
        return len(moved)
