"""A memory that names its session to the LLM, and trims in steps."""

import asyncio
import json
from itertools import takewhile
from typing import Any, Self

from llama_index.core.async_utils import asyncio_run
from llama_index.core.base.llms.types import ChatMessage
from llama_index.core.memory import FactExtractionMemoryBlock, Memory
from llama_index.core.memory.memory import generate_chat_store_key
from llama_index.core.storage.chat_store.base_db import AsyncDBChatStore, MessageStatus
from llama_index.core.storage.chat_store.sql import SQLAlchemyChatStore
from llama_index.core.utils import get_tokenizer
from pydantic import Field, PrivateAttr

from llmrix_core import ConfigurationError, ContextWindowError, Router, as_router
from llmrix_llamaindex._history import LocalChatStore
from llmrix_llamaindex._messages import ROLES, SYSTEM_ROLES
from llmrix_llamaindex._portable import Afresh, Portable
from llmrix_llamaindex._recall import Reading, mark
from llmrix_llamaindex._scope import (
    Conversation,
    Served,
    current_scope,
    follow_turns,
    working_for,
)
from llmrix_llamaindex._trimmer import Trimmer

# What a chat template adds around each message.
_TOKENS_PER_MESSAGE = 4


class SessionMemory(Portable, Memory):
    """LlamaIndex's `Memory`, tied to the conversation's KV cache.

        memory = SessionMemory.from_defaults(session_id="t1", token_limit=8000, tenant="acme")
        await FunctionAgent(llm=llm, tools=tools).run("Hi", memory=memory)
        await memory.areset()                       # ends the session too

    `LLMRix` takes the session from the messages that this memory gives. Past `token_limit`, the
    window is cut deeply and then left alone, so its prefix stays cached. The store keeps every
    message, and memory blocks get those that leave the window.

    Attributes:
        keep: The share of the limit that a cut leaves.
        router: Where a reset ends the session, besides the routers that this object has met.
    """

    session_id: str = Field(default_factory=generate_chat_store_key, min_length=1, repr=False)
    tenant: str | None = Field(default=None, repr=False)
    keep: float = Field(default=0.5, ge=0, le=1)
    router: Router | None = Field(default=None, exclude=True)
    # Its URI may hold a password.
    sql_store: AsyncDBChatStore = Field(default_factory=LocalChatStore, exclude=True, repr=False)
    _served: Served = PrivateAttr(default_factory=set)
    _text_tokens: dict[int, int] = PrivateAttr(default_factory=dict)

    def model_post_init(self, context: Any) -> None:
        """Start to follow engines and agents, whose calls do not all hold a memory's messages."""
        follow_turns()

    @classmethod
    def class_name(cls) -> str:
        """The name that LlamaIndex knows this class by."""
        return "SessionMemory"

    @classmethod
    def from_defaults(
        cls,
        *args: Any,
        tenant: str | None = None,
        keep: float = 0.5,
        router: Router | None = None,
        **kwargs: Any,
    ) -> Self:
        """Takes the arguments of `Memory.from_defaults` too, but for `token_flush_size`."""
        if "token_flush_size" in kwargs:
            raise ConfigurationError("token_flush_size does not apply; keep= sets a cut's depth")
        if (engine := kwargs.get("async_engine")) is not None:
            # A copy cannot take the engine along, and reconnects by this.
            kwargs["async_database_uri"] = engine.url.render_as_string(hide_password=False)
        if not (kwargs.get("async_database_uri") or kwargs.get("chat_store")):
            kwargs["chat_store"] = LocalChatStore()
        fields = dict(Memory.from_defaults(*args, **kwargs))
        return cls(**fields, tenant=tenant, keep=keep, router=router and as_router(router))

    async def aget(
        self, input: str | ChatMessage | None = None, **block_kwargs: Any
    ) -> list[ChatMessage]:
        """The window to send, with what the memory blocks add to it."""
        history, conversation = await self.aget_all(), self._conversation()
        trimmer = self._trimmer(history)
        question = ChatMessage(input) if isinstance(input, str) else input
        kept = trimmer.kept(self._count(question) if question else 0)
        # Copies, since marks and memory blocks are written into them and a store may lend its own.
        messages = window = [_own_copy(history[index]) for index in kept]
        if self.memory_blocks:
            size = sum(trimmer.tokens[index] for index in kept)
            with working_for(conversation):
                messages = await self._with_blocks(window, size, input, block_kwargs)

        scope = current_scope.get()
        by_engine = scope is not None and scope.is_engine
        prompts = _count_system(window)
        if scope is not None and scope.awaits_memory:
            scope.conversation, scope.awaits_memory = conversation, False
            scope.first_question = question.content if question and not window[prompts:] else None
        opening = messages[0].content if _count_system(messages) else None
        mark(window[prompts:], Reading(conversation, trimmer, kept[prompts:], opening, by_engine))
        return messages

    def reset(self) -> None:
        """Forget the conversation, and release all of its cache."""
        asyncio_run(super().areset())
        for router, session_id, tenant in self._sessions_to_end():
            router.end_session(session_id, tenant=tenant)

    async def areset(self, status: MessageStatus | None = None) -> None:
        """The async twin of `reset`. With a `status`, it deletes only those messages."""
        await super().areset(status)
        for router, session_id, tenant in self._sessions_to_end() if status is None else ():
            await router.aend_session(session_id, tenant=tenant)

    async def _manage_queue(self) -> None:
        """Give the blocks what has left the window. A message that they have had is archived."""
        if not self.memory_blocks:
            return
        history = await self.aget_all()
        try:
            kept = self._trimmer(history).kept()
        except ContextWindowError:
            return  # Storing must not fail. The read that follows says what does not fit.
        prompts = _count_system(history)
        cut = kept[prompts] if len(kept) > prompts else len(history)
        if not (leaving := history[max(prompts, await self._archived()) : cut]):
            return
        with working_for(self._conversation()):
            await asyncio.gather(*(self._hand_to(block, leaving) for block in self.memory_blocks))
        if (count := cut - await self._archived()) > 0:
            await self.sql_store.archive_oldest_messages(self.session_id, count)

    async def _archived(self) -> int:
        return await self.sql_store.count_messages(self.session_id, MessageStatus.ARCHIVED)

    async def _hand_to(self, block: Any, messages: list[ChatMessage]) -> None:
        # A block writes the id into the messages, and this one's would reach its LLM's traces.
        session_id = None if isinstance(block, FactExtractionMemoryBlock) else self.session_id
        own = [message.model_copy(deep=True) for message in messages]
        await block.aput(own, from_short_term_memory=True, session_id=session_id)

    async def _with_blocks(
        self, window: list[ChatMessage], size: int, input: Any, block_kwargs: dict[str, Any]
    ) -> list[ChatMessage]:
        contents = await self._get_memory_blocks_content(window, input, **block_kwargs)
        added = sum(map(self._estimate_token_count, contents.values()))
        contents = await self._truncate_memory_blocks(contents, added, size)
        named, messages = await self._format_memory_blocks(contents)
        written = self.memory_blocks_template.format_messages(memory_blocks=named) if named else []
        return self._insert_memory_content(window, written[0].blocks if written else [], messages)

    def _trimmer(self, history: list[ChatMessage]) -> Trimmer:
        share = self.chat_history_token_ratio if self.memory_blocks else 1
        roles = [ROLES[message.role] for message in history]
        tokens, limit = list(map(self._count, history)), max(1, int(self.token_limit * share))
        return Trimmer(roles, tokens, limit, self.keep, self._count)

    def _count(self, message: ChatMessage) -> int:
        text, tokens = "", _TOKENS_PER_MESSAGE
        for block in message.blocks:
            if block.block_type == "text":
                text += block.text
            elif block.block_type == "thinking":
                text += block.content or ""
            elif block.block_type == "tool_call":
                given = block.tool_kwargs
                text += block.tool_name + (given if isinstance(given, str) else json.dumps(given))
            elif block.block_type == "citable":
                tokens += self._count(ChatMessage(list(block.content)))
            else:
                tokens += getattr(self, f"{block.block_type}_token_size_estimate", 0)
        # The whole history is replayed at each read, so a text is tokenised only once.
        known, key = self._text_tokens, hash(text)
        if (size := known.get(key)) is None:
            size = known[key] = len(self.tokenizer_fn(text))
        return tokens + size

    def _conversation(self) -> Conversation:
        return Conversation(self.session_id, self.tenant, self._served)

    def _sessions_to_end(self) -> Served:
        sessions = self._served.copy()
        self._served.difference_update(sessions)
        self._text_tokens.clear()
        if self.router is not None:
            sessions.add((self.router, self.session_id, self.tenant))
        return sessions

    def _portable_fields(self) -> dict[str, Any]:
        fields = dict(self)
        # Unpickled, tiktoken would download the vocabulary that LlamaIndex has on disk.
        if self.tokenizer_fn is get_tokenizer():
            del fields["tokenizer_fn"]
        if isinstance(store := self.sql_store, SQLAlchemyChatStore):
            settings = store.model_dump()
            rows = [row for row in settings.pop("db_data", ()) if row["key"] == self.session_id]
            fields["sql_store"] = Afresh(type(store), settings | {"db_data": rows})
        return fields


def _own_copy(message: ChatMessage) -> ChatMessage:
    return message.model_copy(update={"blocks": list(message.blocks)})


def _count_system(messages: list[ChatMessage]) -> int:
    return len(list(takewhile(lambda message: ROLES[message.role] in SYSTEM_ROLES, messages)))
