"""Moves dead blocks ahead in vLLM's eviction order. The only change that the plugin makes."""

from itertools import pairwise
from operator import attrgetter
from struct import unpack
from typing import Any


class Demoter:
    def __init__(self, pool: Any, groups: int) -> None:
        from vllm.v1.core.kv_cache_utils import make_block_hash_with_group_id

        # `get_cached_block` costs twice as much, and finds nothing if one group has lost a block.
        self._find = pool.cached_block_hash_to_block.get_one_block
        self._suffixes = [make_block_hash_with_group_id(b"", group) for group in range(groups)]
        self._queue = pool.free_block_queue
        self._remove = self._queue.remove
        self._insert = getattr(self._queue, "insert_before_cached", self._insert_behind_unused)
        # A new pool is used in order, so it has room while this block is empty.
        self._last_block = pool.blocks[-1]
        attrgetter("num_free_blocks", "prepend_n")(self._queue)
        attrgetter("prev_free_block", "next_free_block", "block_hash")(pool.null_block)

    def __call__(self, hashes: bytes, width: int) -> int:
        """Demote the cached blocks that no request is using, and count them."""
        # Last block first: a prefix is still of use without its end.
        dead = unpack(f"{width}s" * (len(hashes) // width), hashes)[::-1]
        moved, find, remove = [], self._find, self._remove
        try:
            for suffix in self._suffixes:
                block = None
                for block_hash in dead:
                    key = block_hash + suffix
                    # They were freed in this order, so the queue mostly saves a look-up.
                    if block is None or block.block_hash != key:
                        block = find(key)
                    # A block in use is not in the queue, and nor is one that was just taken out.
                    if block is not None and block.prev_free_block is not None:
                        following = block.next_free_block
                        remove(block)
                        moved.append(block)
                        block = following
        finally:
            self._insert(moved)
        return len(moved)

    def _insert_behind_unused(self, blocks: list[Any]) -> None:
        """For a vLLM that can only prepend, which would evict while the pool still has room."""
        anchor = self._last_block
        if anchor.block_hash is not None or anchor.prev_free_block is None:
            self._queue.prepend_n(blocks)
            return
        for before, after in pairwise([anchor, *blocks, anchor.next_free_block]):
            before.next_free_block, after.prev_free_block = after, before
        self._queue.num_free_blocks += len(blocks)
