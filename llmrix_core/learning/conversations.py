"""What a route has decided for a conversation, so that its next turn stays on its cache.

A note is kept as one more of the session's pins, so it is shared, expires and ends as they do.
Without a session, it is kept under a hash of the history up to the user's latest message. The
opening alone would not do: every prompt that starts with the same worked examples has it.
"""

import json
from time import monotonic
from typing import NamedTuple

from xxhash import xxh3_64_intdigest, xxh3_128_hexdigest

from llmrix_core.engine.chat import Chat
from llmrix_core.kvcache.session import identity_of
from llmrix_core.runtime.base import Runtime
from llmrix_core.state.contract import Admission, SessionUpdate, Store
from llmrix_core.types.hints import Lane
from llmrix_core.wire.json import encode

# Each agent of a session has a note of its own. Callers name them, so their number needs a bound.
_NOTES_IN_A_SESSION = 256


class Note(NamedTuple):
    """`model` is a bandit's choice, and holds for as long as `context`, a hash, stays the same.
    A `topic` that `is_settled` is not looked for again.
    """

    topic: str | None = None
    context: int | None = None
    model: str | None = None
    is_settled: bool = False


class Conversation:
    def __init__(self, store: Store, route: str, chat: Chat, tenant: str | None) -> None:
        self._store, self._began, self.note = store, monotonic(), Note()
        self._earlier_key: str | None
        if chat.session is not None:
            lane = chat.chain.name if isinstance(chat.chain, Lane) else str(chat.chain or "")
            self._name = f"{route}\n{digest(lane) % _NOTES_IN_A_SESSION}"
            self._key = self._earlier_key = chat.session.key
            return

        def key_up_to(index: int) -> str:
            return xxh3_128_hexdigest(identity_of(tenant, "") + encode(chat.messages[: index + 1]))

        last = len(chat.messages) - 1
        asked = [i for i, message in enumerate(chat.messages) if message["role"] == "user"] or [0]
        earlier = [index for index in asked if index < last]
        self._name, self._key = f"{route}\n", key_up_to(asked[-1])
        self._earlier_key = key_up_to(earlier[-1]) if earlier else None

    async def recall(self, runtime: Runtime) -> Note:
        if self._earlier_key is not None:
            question = Admission("", (), 0, session=self._earlier_key, pin=self._name)
            if stored := (await self._store.inspect(runtime, question)).pinned:
                self.note = Note(*json.loads(stored)[: len(Note._fields)])
        return self.note

    async def keep(self, runtime: Runtime, note: Note) -> None:
        if note != (self.note if self._key == self._earlier_key else Note()):
            update = SessionUpdate(self._key, (self._name, json.dumps(note)), began=self._began)
            await self._store.remember(runtime, update)


def digest(text: str) -> int:
    return xxh3_64_intdigest(text.encode(errors="surrogatepass"))
