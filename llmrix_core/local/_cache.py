"""The KV cache: a tree of token blocks, and the claims that owners hold on them.

Invariants:
- Each block's tensor has its own storage, so dropping the block frees it.
- A claim holds a path from a root, so every block below an ownerless one is ownerless too.
- A block is more recent than all blocks below it, so eviction meets leaves first.
- The lock is never held while a model runs.
"""

from __future__ import annotations

import sys
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

BLOCK_TOKENS = 16
_MAX_CLAIMS = 4096


class Scope(NamedTuple):
    """Requests share blocks only if their scopes are equal."""

    model: str
    tenant: str | None
    isolating_salt: str | None


class Owner(NamedTuple):
    scope: Scope
    salt: str


@dataclass(eq=False, slots=True)
class Claim:
    """One chat request's hold on its blocks. An emptied claim stays, to date a late release."""

    owner: Owner
    window: bytes
    blocks: list[_Block] = field(default_factory=list)
    # Set by a release, so that a generation still running cannot store what was let go.
    limit: int = sys.maxsize


_Key = tuple["_Block | Scope", tuple[int, ...]]


@dataclass(eq=False, slots=True)
class _Block:
    key: _Key
    tensor: Tensor
    claims: set[Claim] = field(default_factory=set)

    @property
    def size(self) -> int:
        return self.tensor.untyped_storage().nbytes()


class KVCache:
    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._bytes = 0
        self._blocks: OrderedDict[_Key, _Block] = OrderedDict()  # least recently used first
        self._claims: list[Claim] = []  # oldest first
        self._lock = threading.Lock()

    def storage_bytes(self) -> int:
        with self._lock:
            return sum(block.size for block in self._blocks.values())

    def claim(self, owner: Owner, window: bytes) -> Claim:
        """Record that the owner sent this window, after all that it sent before."""
        with self._lock:
            claim = Claim(owner, window)
            self._claims.append(claim)
            if len(self._claims) > _MAX_CLAIMS:
                _shorten(self._claims.pop(0), 0)
            return claim

    def knows(self, owner: Owner) -> bool:
        with self._lock:
            return any(claim.owner == owner for claim in self._claims)

    def lookup(self, scope: Scope, tokens: Sequence[int], claim: Claim | None) -> list[Tensor]:
        """The tensors of the longest cached prefix, one a block."""
        with self._lock:
            path = self._path(scope, tokens)
            self._use(path, claim)
            return [block.tensor for block in path]

    def store(
        self,
        scope: Scope,
        tokens: Sequence[int],
        claim: Claim | None,
        copy: Callable[[int, int], Tensor],
    ) -> None:
        """Keep the whole blocks of `tokens`; `copy(start, end)` makes the missing tensors."""
        with self._lock:
            if claim is not None:
                tokens = tokens[: claim.limit * BLOCK_TOKENS]
            path = self._path(scope, tokens)
            held = sum(block.size for block in path)
            for start, chunk in _chunks(tokens, skip=len(path)):
                block = _Block(
                    (path[-1] if path else scope, chunk), copy(start, start + len(chunk))
                )
                held += block.size
                if held > self._max_bytes:
                    break
                self._blocks[block.key] = block
                self._bytes += block.size
                path.append(block)
            self._use(path, claim)
            self._evict()

    def release(self, owner: Owner, prefixes: Sequence[bytes], cut: int | None) -> int:
        """Let go of a window from token `cut` on, or with None, of all that the owner holds.

        `prefixes` are the ids of the window's beginnings, shortest first. What the owner sent
        after this window is spared. Returns how many blocks the owner no longer holds.
        """
        with self._lock:
            claims = [claim for claim in self._claims if claim.owner == owner]
            before = _held(claims)
            for claim in _stale(claims, prefixes, everything=cut is None):
                _shorten(claim, (cut or 0) // BLOCK_TOKENS)
            released = before - _held(claims)
            dead = {block for block in released if not block.claims}
            # Parents come first in this order, so blocks that became unreachable go as well.
            for block in reversed(list(self._blocks.values())):
                if block in dead or block.key[0] in dead:
                    dead.add(block)
                    self._drop(block)
            return len(released)

    def close(self) -> None:
        """Drop everything, and store nothing more."""
        with self._lock:
            self._max_bytes = 0
            self._evict()
            self._claims.clear()

    def _path(self, scope: Scope, tokens: Sequence[int]) -> list[_Block]:
        path: list[_Block] = []
        for _, chunk in _chunks(tokens):
            block = self._blocks.get((path[-1] if path else scope, chunk))
            if block is None:
                break
            path.append(block)
        return path

    def _use(self, path: list[_Block], claim: Claim | None) -> None:
        for block in reversed(path):
            self._blocks.move_to_end(block.key)
        if claim is not None:
            for block in path[len(claim.blocks) : claim.limit]:
                block.claims.add(claim)
                claim.blocks.append(block)

    def _evict(self) -> None:
        if self._bytes <= self._max_bytes:
            return
        for block in sorted(self._blocks.values(), key=lambda block: bool(block.claims)):
            self._drop(block)
            if self._bytes <= self._max_bytes:
                return

    def _drop(self, block: _Block) -> None:
        del self._blocks[block.key]
        self._bytes -= block.size
        for claim in block.claims:
            claim.blocks.pop()


def _stale(claims: list[Claim], prefixes: Sequence[bytes], *, everything: bool) -> list[Claim]:
    """The claims that a release of this window applies to."""
    latest = {claim.window: position for position, claim in enumerate(claims)}
    # The client may have appended the reply to the window that it sent.
    position = next((latest[window] for window in reversed(prefixes) if window in latest), None)
    if position is None:
        return claims if everything else []
    earlier = claims[: position + 1]
    if everything:
        return earlier
    # Earlier turns, and what earlier releases kept of this path. A side call is neither.
    turns, path = set(prefixes), set(claims[position].blocks)
    return [
        claim
        for claim in earlier
        if claim.window in turns or (claim.blocks and claim.blocks[-1] in path)
    ]


def _shorten(claim: Claim, length: int) -> None:
    claim.limit = min(claim.limit, length)
    for block in claim.blocks[length:]:
        block.claims.discard(claim)
    del claim.blocks[length:]


def _held(claims: list[Claim]) -> set[_Block]:
    return {block for claim in claims for block in claim.blocks}


def _chunks(tokens: Sequence[int], skip: int = 0) -> Iterator[tuple[int, tuple[int, ...]]]:
    for start in range(skip * BLOCK_TOKENS, len(tokens) - BLOCK_TOKENS + 1, BLOCK_TOKENS):
        yield start, tuple(tokens[start : start + BLOCK_TOKENS])
