"""Who owns which blocks, and when they stop.

Every turn in a session holds its path. So does every running turn, even one that was released:
its blocks are demoted when it finishes. What is forgotten, by age or by the caps, is not demoted,
because nothing says that it is dead.
"""

import re
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple, TypeAlias

from llmrix_core.vllm_plugin.holdings import Holdings, shared_blocks

MAX_ID_LENGTH = 256
MAX_TURNS_A_SESSION = 64
MAX_HASH_BYTES = 2**28
# So that the first request after a quiet night does not pay for all of it.
_EXPIRIES_A_REQUEST = 4
# Templates end a prompt with a cue such as `<think>\n\n</think>\n\n`, and leave it out of history.
_CUE_TOKENS = 4
_KEYED_HASH = re.compile("[0-9a-f]{32}")

_Key: TypeAlias = tuple[str | None, str]


class Prompt(NamedTuple):
    hashes: Sequence[bytes]
    tokens: Sequence[int]


@dataclass(slots=True, eq=False, repr=False)
class _Turn:
    """One request's blocks. Its prompt is the first `prompt_blocks` of them, and then `tail`."""

    salt: str | None
    chain: str | None
    path: bytes
    prompt_blocks: int
    tail: Sequence[int]
    running_as: str | None
    kept_blocks: int | None = None


@dataclass(slots=True, repr=False)
class _Session:
    used_at: float = 0
    turns: list[_Turn] = field(default_factory=list)


class Ledger:
    """`demote` takes dead hashes, joined, and the length of one. It counts the blocks it moved."""

    def __init__(
        self, demote: Callable[[bytes, int], int], block_size: int, max_turns: int, ttl: float
    ) -> None:
        self._demote = demote
        self._block_size = block_size
        self._max_turns = max_turns
        self._ttl = ttl
        self._width = 1
        self._holdings = Holdings()
        self._sessions: OrderedDict[_Key, _Session] = OrderedDict()
        self._running: dict[str, _Turn] = {}
        self._turns = 0
        self._released: OrderedDict[int, None] = OrderedDict()

    def begin(
        self, request_id: str, session_id: str, salt: str | None, chain: str | None, prompt: Prompt
    ) -> None:
        """Own a new prompt, and release the turns that it supersedes."""
        if max(len(session_id), len(chain or "")) > MAX_ID_LENGTH:
            return
        path = self._joined(prompt.hashes)
        blocks = max(len(prompt.tokens) - _CUE_TOKENS, 0) // self._block_size
        tail = prompt.tokens[blocks * self._block_size :]
        new = _Turn(salt, chain, path, blocks, tail, request_id)
        self._holdings.add(path)
        self._running[request_id] = new
        session = self._touch(_key(session_id, salt))
        for old in [t for t in session.turns if self._supersedes(new, prompt.tokens, t)]:
            self._cut(session, old, 0)
        session.turns.append(new)
        self._turns += 1
        self._prune(session)

    def finish(self, request_id: str, hashes: Sequence[bytes]) -> None:
        """Own what a request generated too. Call it once the request has let go of its blocks."""
        if (turn := self._running.pop(request_id, None)) is None:
            return
        turn.running_as = None
        if len(hashes) * self._width != len(turn.path):
            self._holdings.remove(turn.path)
            turn.path = self._joined(hashes)
            self._holdings.add(turn.path)
        if turn.kept_blocks is not None:
            self._shorten(turn, turn.kept_blocks)

    def release_session(self, session_id: str, salt: str | None) -> int:
        if (session := self._sessions.get(key := _key(session_id, salt))) is None:
            return 0
        ended = [turn for turn in session.turns if salt in (None, turn.salt)]
        return self._release(key, session, ended, 0)

    def release_window(self, session_id: str, salt: str | None, window: Prompt, cut: int) -> int:
        """Release an old window from token `cut` on, with the stale forks of its earlier turns.

        The window is found by its hashes, so a late or repeated call leaves its successor alone.
        """
        if (session := self._sessions.get(key := _key(session_id, salt))) is None:
            return 0
        path, kept = self._joined(window.hashes), cut // self._block_size
        own = [turn for turn in session.turns if turn.salt == salt]
        repeated = self._seen_before(hash((key, path, cut, *window.tokens[-self._block_size :])))

        def is_window(turn: _Turn) -> bool:
            # A window may run on into the reply. But where its own turn may be gone already, a
            # shorter prompt is more likely a successor that went back to an earlier message.
            exactly = repeated or turn.chain is not None
            fits = not exactly or self._prompt_length(turn) == len(window.tokens)
            return fits and self._starts_with(path, window.tokens, turn)

        found = list(filter(is_window, own))
        if not found:
            return 0
        latest = max(reversed(found), key=self._prompt_length)
        if self._prompt_length(latest) <= cut and self._shared(path, latest) <= kept:
            return 0

        def is_fork(turn: _Turn) -> bool:
            if turn.chain != latest.chain or self._shared(path, turn) <= kept:
                return False
            # Side calls share the opening blocks, so those alone prove no kinship.
            return kept > 0 or self._starts_with(path, window.tokens, turn, _CUE_TOKENS)

        earlier = own[: own.index(latest)]
        return self._release(key, session, [*filter(is_fork, earlier), latest], kept)

    def _seen_before(self, release: int) -> bool:
        seen = release in self._released
        self._released[release] = None
        if len(self._released) > self._max_turns:
            self._released.popitem(last=False)
        return seen

    def _supersedes(self, new: _Turn, tokens: Sequence[int], old: _Turn) -> bool:
        if (old.salt, old.chain) != (new.salt, new.chain):
            return False
        growth = len(tokens) - self._prompt_length(old)
        if growth == 0 and self._starts_with(new.path, tokens, old):
            # Samples of one prompt run side by side, and the client may go on from any of them.
            return old.running_as is None
        # Side calls share a session's id, so without a chain only a continuation supersedes.
        return new.chain is not None or (
            growth > 0 and self._starts_with(new.path, tokens, old, _CUE_TOKENS)
        )

    def _starts_with(self, path: bytes, tokens: Sequence[int], turn: _Turn, less: int = 0) -> bool:
        """Whether a prompt starts with a turn's, `less` that many tokens at its end."""
        at, tail = turn.prompt_blocks * self._block_size, turn.tail[: -less or None]
        return tokens[at : at + len(tail)] == tail and path.startswith(
            turn.path[: turn.prompt_blocks * self._width]
        )

    def _prompt_length(self, turn: _Turn) -> int:
        return turn.prompt_blocks * self._block_size + len(turn.tail)

    def _shared(self, path: bytes, turn: _Turn) -> int:
        return shared_blocks(path, turn.path, self._width)

    def _joined(self, hashes: Sequence[bytes]) -> bytes:
        if hashes:
            self._width = len(hashes[0])
        return b"".join(hashes)

    def _release(self, key: _Key, session: _Session, turns: list[_Turn], kept: int) -> int:
        demoted = sum(self._cut(session, turn, kept) for turn in turns)
        if not session.turns:
            del self._sessions[key]
        return demoted

    def _cut(self, session: _Session, turn: _Turn, kept: int) -> int:
        if not kept:
            session.turns.remove(turn)
            self._turns -= 1
        turn.prompt_blocks = min(turn.prompt_blocks, kept)
        turn.tail = turn.tail[: (kept - turn.prompt_blocks) * self._block_size]
        if turn.running_as is None:
            return self._shorten(turn, kept)
        turn.kept_blocks = kept if turn.kept_blocks is None else min(kept, turn.kept_blocks)
        return 0

    def _shorten(self, turn: _Turn, kept: int) -> int:
        whole, turn.path = turn.path, turn.path[: kept * self._width]
        self._holdings.remove(whole)
        if kept:
            self._holdings.add(turn.path)
        dead = self._holdings.unowned(whole, self._width)
        return self._demote(dead, self._width) if dead else 0

    def _touch(self, key: _Key) -> _Session:
        session = self._sessions.get(key) or self._sessions.setdefault(key, _Session())
        session.used_at = monotonic()
        self._sessions.move_to_end(key)
        return session

    def _prune(self, current: _Session) -> None:
        if len(current.turns) > MAX_TURNS_A_SESSION:
            self._forget(current.turns.pop(0))
        expiries = _EXPIRIES_A_REQUEST
        while (oldest := next(iter(self._sessions.values()))) is not current:
            if self._turns <= self._max_turns and self._holdings.size <= MAX_HASH_BYTES:
                if not expiries or current.used_at - oldest.used_at < self._ttl:
                    return
                expiries -= 1
            self._sessions.popitem(last=False)
            for turn in oldest.turns:
                self._forget(turn)

    def _forget(self, turn: _Turn) -> None:
        self._turns -= 1
        self._holdings.remove(turn.path)
        if turn.running_as is not None:
            del self._running[turn.running_as]


def _key(session_id: str, salt: str | None) -> _Key:
    """An id that others could guess or reuse names a session only together with its salt.

    A keyed hash, such as the router sends, is as secret as a salt, and so is enough alone.
    """
    return None if _KEYED_HASH.fullmatch(session_id) else salt, session_id
