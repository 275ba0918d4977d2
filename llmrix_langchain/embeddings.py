"""Embeddings over a route."""

from typing import Any, ClassVar

from langchain_core.embeddings import Embeddings
from pydantic import PositiveInt

from llmrix_langchain._errors import StandardErrors
from llmrix_langchain._origin import origin_of
from llmrix_langchain._routed import Routed


class LLMRixEmbeddings(Routed, Embeddings):
    """Embeds texts on a route's replicas, in batches, with failover.

        embeddings = LLMRixEmbeddings(router=router, route="embeddings")
        embeddings = LLMRixEmbeddings(
            model="e5", base_url=url, query_prefix="query: ", document_prefix="passage: "
        )
        store = InMemoryVectorStore.from_texts(texts, embeddings)

    It is told where to call as `ChatLLMRix` is. Texts are sent whole, and never as token ids.

    Attributes:
        query_prefix: Put before each query, for a model that was trained with one.
        document_prefix: Put before each document.
        dimensions: The vectors' length, for a model that can shorten them.
        chunk_size: The most texts in one request.
    """

    _operation: ClassVar[str] = "embeddings"

    query_prefix: str = ""
    document_prefix: str = ""
    dimensions: PositiveInt | None = None
    chunk_size: PositiveInt | None = None

    def __init__(self, **arguments: Any) -> None:
        super().__init__(**arguments)  # Spelt out, so that type checkers allow the aliases.

    def embed_documents(
        self, texts: list[str], chunk_size: int | None = None, **kwargs: Any
    ) -> list[list[float]]:
        """One vector for each text, in order. Keywords are those of `Router.embed`."""
        return self._embed(self.document_prefix, texts, chunk_size, kwargs)

    async def aembed_documents(
        self, texts: list[str], chunk_size: int | None = None, **kwargs: Any
    ) -> list[list[float]]:
        """The async twin of `embed_documents`."""
        return await self._aembed(self.document_prefix, texts, chunk_size, kwargs)

    def embed_query(self, text: str, **kwargs: Any) -> list[float]:
        """A query's vector."""
        return self._embed(self.query_prefix, [text], None, kwargs)[0]

    async def aembed_query(self, text: str, **kwargs: Any) -> list[float]:
        """The async twin of `embed_query`."""
        return (await self._aembed(self.query_prefix, [text], None, kwargs))[0]

    def _embed(self, *request: Any) -> list[list[float]]:
        with StandardErrors():
            return self.router.embed(**self._call(*request)).vectors

    async def _aembed(self, *request: Any) -> list[list[float]]:
        with StandardErrors():
            return (await self.router.aembed(**self._call(*request))).vectors

    def _call(
        self, prefix: str, texts: list[str], chunk_size: int | None, kwargs: dict[str, Any]
    ) -> dict[str, Any]:
        if prefix:
            texts = [prefix + text for text in ([texts] if isinstance(texts, str) else texts)]
        own = {"dimensions": self.dimensions, "batch_size": chunk_size or self.chunk_size}
        return self._options({**own, **self.model_kwargs, **kwargs, "texts": texts}, origin_of())
