"""Reranking over a route."""

from collections.abc import Sequence
from typing import Any, ClassVar

from langchain_core.callbacks import Callbacks
from langchain_core.documents import BaseDocumentCompressor, Document
from pydantic import PositiveInt

from llmrix_core import RerankReply
from llmrix_langchain._errors import StandardErrors
from llmrix_langchain._origin import origin_of
from llmrix_langchain._routed import Routed


class LLMRixRerank(Routed, BaseDocumentCompressor):
    """Keeps the documents that a reranking model finds most relevant, best first.

        reranker = LLMRixRerank(router=router, route="rerank", top_n=3)
        best = reranker.compress_documents(retriever.invoke(question), question)
        best[0].metadata["relevance_score"]

    It is told where to call as `ChatLLMRix` is. It returns copies, and leaves yours unchanged.

    Attributes:
        top_n: How many to keep. `None` keeps them all.
        query_prefix: Put before the query, for a model that was trained with one.
        document_prefix: Put before each document's text, in the request alone.
        chunk_size: The most documents in one request.
    """

    _operation: ClassVar[str] = "rerank"

    top_n: PositiveInt | None = 3
    query_prefix: str = ""
    document_prefix: str = ""
    chunk_size: PositiveInt | None = None

    def __init__(self, *, top_n: int | None = 3, **arguments: Any) -> None:
        super().__init__(top_n=top_n, **arguments)
        if top_n is None:  # Any other argument that is `None` takes its default.
            self.top_n = None

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        """The best documents, each with the server's score as `metadata["relevance_score"]`."""
        with StandardErrors():
            return _ranked(documents, self.router.rerank(**self._call(documents, query)))

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        """The async twin of `compress_documents`."""
        with StandardErrors():
            return _ranked(documents, await self.router.arerank(**self._call(documents, query)))

    def _call(self, documents: Sequence[Document], query: str) -> dict[str, Any]:
        request = {
            "query": self.query_prefix + query,
            "documents": [self.document_prefix + document.page_content for document in documents],
            "top_n": self.top_n,
            "batch_size": self.chunk_size,
        }
        return self._options(self.model_kwargs | request, origin_of())


def _ranked(documents: Sequence[Document], reply: RerankReply) -> list[Document]:
    ranked = []
    for position, score, _ in reply.results:
        metadata = documents[position].metadata | {"relevance_score": score}
        ranked.append(documents[position].model_copy(update={"metadata": metadata}))
    return ranked
