"""vLLM's real scheduler, with a view of its eviction order that owes nothing to the plugin."""

import itertools

from vllm import SamplingParams
from vllm.v1.request import Request

from benchmarks.vllm_scheduler import Replica

BLOCK = 16

_tokens = itertools.count(1)


def text(blocks=0, tokens=0):
    """Tokens that no other text has."""
    return list(itertools.islice(_tokens, blocks * BLOCK + tokens))


class Watched(Replica):
    """Its oldest block is a marker. Only a demotion puts a cached block ahead of it."""

    def __init__(self, blocks=1024, **options):
        super().__init__(blocks * BLOCK, BLOCK, **options)
        self.pool = self.scheduler.kv_cache_manager.block_pool
        self.run(marker := text(1, 1))
        (self._marker,) = self.blocks_of(marker)

    def blocks_of(self, tokens, salt=None):
        """The id of each whole block of `tokens`, or `None` where it is not cached."""
        hasher = self.engine.request_block_hasher
        request = Request("", tokens, SamplingParams(), None, cache_salt=salt, block_hasher=hasher)
        found = [self.pool.get_cached_block(each, [0]) for each in request.block_hashes]
        return [blocks and blocks[0].block_id for blocks in found]

    def demoted_ids(self):
        queue = self.pool.free_block_queue.get_all_free_blocks()
        ahead = itertools.takewhile(lambda block: block.block_id != self._marker, queue)
        return {block.block_id for block in ahead if block.block_hash is not None}

    def demoted(self, tokens, salt=None):
        """A character a block: `x` demoted, `.` left alone, `-` not cached."""
        ids = self.demoted_ids()
        blocks = self.blocks_of(tokens, salt)
        return "".join("-" if each is None else "x" if each in ids else "." for each in blocks)
