"""The router's chat, embedding and rerank calls."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from llmrix_core.config.schema import Config
from llmrix_core.engine import embeddings, rerank
from llmrix_core.engine.call import Call
from llmrix_core.engine.chat import Chat
from llmrix_core.engine.operation import Engine
from llmrix_core.engine.options import Options, read_options
from llmrix_core.engine.placement import Explanation, explain
from llmrix_core.engine.stream import AsyncChatStream, ChatStream
from llmrix_core.kvcache.session import session_of
from llmrix_core.orchestration.conductor import Conductor
from llmrix_core.runtime.asynchronous import AsyncRuntime
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.blocking import BlockingRuntime
from llmrix_core.selection.table import RouteTable
from llmrix_core.types.hints import Lane
from llmrix_core.types.messages import Messages, Tools
from llmrix_core.types.replies import ChatReply, EmbeddingsReply, RerankReply
from llmrix_core.wire.prompt import read_prompt

if TYPE_CHECKING:
    from llmrix_core.remote.gateways import Gateways


class TextCalls:
    """Part of `Router`. Each method takes the keywords of every call."""

    config: Config
    routes: RouteTable
    _engine: Engine
    _conductor: Conductor
    _blocking: BlockingRuntime
    _async: AsyncRuntime
    _gateways: "Gateways | None"

    def chat(self, messages: str | Messages, **options: Any) -> ChatReply:
        """Get a whole answer to a string or to messages in OpenAI's format.

        Besides the keywords of every call, a chat takes `tools`, and:

        - `session_id`: keeps the conversation on one replica, and releases its stale cache.
        - `chain`: names one line of prompts within the session, where it need not be guessed.
        """
        return drive(self._chat(self._blocking, messages, False, **options)[0].run())

    async def achat(self, messages: str | Messages, **options: Any) -> ChatReply:
        """The async twin of `chat`."""
        return await self._chat(self._async, messages, False, **options)[0].run()

    def stream(self, messages: str | Messages, **options: Any) -> ChatStream:
        """Like `chat`, chunk by chunk. Use it in a `with` block."""
        return ChatStream(*self._chat(self._blocking, messages, True, **options))

    def astream(self, messages: str | Messages, **options: Any) -> AsyncChatStream:
        """The async twin of `stream`. Use it in an `async with` block."""
        return AsyncChatStream(*self._chat(self._async, messages, True, **options))

    def embed(
        self, texts: str | Iterable[str], *, batch_size: int | None = None, **options: Any
    ) -> EmbeddingsReply:
        """Embed any number of texts, in as many requests as the targets' limits call for."""
        read = self._options("embeddings", options)
        return drive(embeddings.embed(self._engine, self._blocking, read, texts, batch_size))

    async def aembed(
        self, texts: str | Iterable[str], *, batch_size: int | None = None, **options: Any
    ) -> EmbeddingsReply:
        """The async twin of `embed`."""
        read = self._options("embeddings", options)
        return await embeddings.embed(self._engine, self._async, read, texts, batch_size)

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        top_n: int | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> RerankReply:
        """Order documents by their relevance to a query, and keep the best `top_n`."""
        request = self._options("rerank", options), query, documents, top_n, batch_size
        return drive(rerank.rerank(self._engine, self._blocking, *request))

    async def arerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        top_n: int | None = None,
        batch_size: int | None = None,
        **options: Any,
    ) -> RerankReply:
        """The async twin of `rerank`."""
        request = self._options("rerank", options), query, documents, top_n, batch_size
        return await rerank.rerank(self._engine, self._async, *request)

    def explain(
        self, messages: str | Messages, *, stream: bool = False, **options: Any
    ) -> Explanation:
        """Say where `chat` would send this, and why not elsewhere. It changes no state."""
        return drive(self._explain(self._blocking, messages, stream, options))

    async def aexplain(
        self, messages: str | Messages, *, stream: bool = False, **options: Any
    ) -> Explanation:
        """The async twin of `explain`."""
        return await self._explain(self._async, messages, stream, options)

    def _options(self, operation: str, options: Mapping[str, Any]) -> Options:
        return read_options(self.routes, self.config.execution, operation, **options)

    def _chat_operation(
        self,
        messages: str | Messages,
        streams: bool,
        /,
        tools: Tools | None = None,
        session_id: str | None = None,
        chain: str | Lane | None = None,
        **options: Any,
    ) -> tuple[Chat, Options]:
        read = self._options("chat", options)
        prompt = read_prompt(messages, read.params.pop("tools", tools))
        session = session_of(session_id, read.hints.tenant)
        tracker = self._engine.tracker
        return Chat(tracker, prompt, read.params, read.hints, session, chain, streams=streams), read

    def _chat(
        self, runtime: Runtime, messages: str | Messages, streams: bool, /, **options: Any
    ) -> tuple[Call[ChatReply], Chat]:
        chat, read = self._chat_operation(messages, streams, **options)
        return self._conductor.call(runtime, chat, read), chat

    async def _explain(
        self, runtime: Runtime, messages: str | Messages, streams: bool, options: Mapping[str, Any]
    ) -> Explanation:
        chat, read = self._chat_operation(messages, streams, **options)
        if self._gateways and (theirs := await self._gateways.explain(runtime, chat, read)):
            return theirs
        route = self._conductor.first_pool(read.route)
        return await explain(self._engine, runtime, route, chat, read.hints)
