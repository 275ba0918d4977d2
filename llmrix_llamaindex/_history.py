"""Where a memory with no database keeps its messages.

LlamaIndex's default is SQLite in memory behind one async connection, and threads that use it at
the same time wait for each other for ever.
"""

import threading

from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from pydantic import Field

# As JSON, so that a message is stored as a database would store it, and no reader can change it.
_Row = tuple[MessageStatus, str]
_ACTIVE = MessageStatus.ACTIVE
# One for all stores, so that a store holds nothing that cannot be copied.
_lock = threading.Lock()


class LocalChatStore(AsyncDBChatStore):
    """A list of messages for each key, in this process."""

    rows: dict[str, list[_Row]] = Field(default_factory=dict, repr=False)

    async def get_messages(
        self,
        key: str,
        status: MessageStatus | None = _ACTIVE,
        limit: int | None = None,
        offset: int | None = None,
    ) -> list[ChatMessage]:
        return _messages(self._having(key, status)[offset:][:limit])

    async def count_messages(self, key: str, status: MessageStatus | None = _ACTIVE) -> int:
        return len(self._having(key, status))

    async def add_message(
        self, key: str, message: ChatMessage, status: MessageStatus = _ACTIVE
    ) -> None:
        await self.add_messages(key, [message], status)

    async def add_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = _ACTIVE
    ) -> None:
        added = _rows(messages, status)
        with _lock:
            self.rows.setdefault(key, []).extend(added)

    async def set_messages(
        self, key: str, messages: list[ChatMessage], status: MessageStatus = _ACTIVE
    ) -> None:
        rows = _rows(messages, status)
        with _lock:
            self.rows[key] = rows

    async def delete_message(self, key: str, idx: int) -> ChatMessage | None:
        with _lock:
            rows = self.rows.get(key, [])
            return _messages([rows.pop(idx)])[0] if 0 <= idx < len(rows) else None

    async def delete_messages(self, key: str, status: MessageStatus | None = None) -> None:
        with _lock:
            if rest := [row for row in self.rows.pop(key, ()) if status not in (None, row[0])]:
                self.rows[key] = rest

    async def delete_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        return self._retire(key, n, archive=False)

    async def archive_oldest_messages(self, key: str, n: int) -> list[ChatMessage]:
        return self._retire(key, n, archive=True)

    async def get_keys(self) -> list[str]:
        return list(self.rows)

    def _having(self, key: str, status: MessageStatus | None) -> list[_Row]:
        with _lock:
            return [row for row in self.rows.get(key, ()) if status in (None, row[0])]

    def _retire(self, key: str, count: int, *, archive: bool) -> list[ChatMessage]:
        with _lock:
            rows = self.rows.get(key, [])
            places = [place for place, row in enumerate(rows) if row[0] == _ACTIVE][:count]
            oldest = [rows[place] for place in places]
            for place in reversed(places):
                if archive:
                    rows[place] = MessageStatus.ARCHIVED, rows[place][1]
                else:
                    del rows[place]
        return _messages(oldest)


def _rows(messages: list[ChatMessage], status: MessageStatus) -> list[_Row]:
    return [(status, message.model_dump_json()) for message in messages]


def _messages(rows: list[_Row]) -> list[ChatMessage]:
    return [ChatMessage.model_validate_json(text) for _, text in rows]
