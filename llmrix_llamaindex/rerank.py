"""The routed reranker."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from llama_index.core.callbacks import CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events.rerank import ReRankEndEvent, ReRankStartEvent
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.schema import MetadataMode, NodeWithScore, QueryBundle
from pydantic import Field

from llmrix_core import InvalidRequestError, RerankReply
from llmrix_llamaindex._routed import Routed

_dispatcher = get_dispatcher(__name__)


class LLMRixRerank(Routed, BaseNodePostprocessor):
    """Keeps the nodes that a routed reranking model scores highest, best first.

        index.as_query_engine(similarity_top_k=20, node_postprocessors=[
            LLMRixRerank(router=router, route="rerank", top_n=3)])

    The nodes that it is given keep their order and their scores.

    Attributes:
        top_n: How many to keep. `None` keeps all.
    """

    operation: ClassVar[str] = "rerank"

    top_n: int | None = Field(default=3, gt=0)

    @classmethod
    def class_name(cls) -> str:
        """The name that LlamaIndex knows this class by."""
        return "LLMRixRerank"

    def _postprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        with self._reranking(nodes, query_bundle) as (request, best):
            best += _ranked(nodes, self.router.rerank(**request))
        return best

    async def _apostprocess_nodes(
        self, nodes: list[NodeWithScore], query_bundle: QueryBundle | None = None
    ) -> list[NodeWithScore]:
        with self._reranking(nodes, query_bundle) as (request, best):
            best += _ranked(nodes, await self.router.arerank(**request))
        return best

    @contextmanager
    def _reranking(
        self, nodes: list[NodeWithScore], query: QueryBundle | None
    ) -> Iterator[tuple[dict[str, Any], list[NodeWithScore]]]:
        """Gives the request and a list for its results, and tells the callbacks of both."""
        if query is None:
            raise InvalidRequestError("reranking needs a query_str or a query_bundle")
        texts = [node.node.get_content(metadata_mode=MetadataMode.EMBED) for node in nodes]
        request = {"query": query.query_str, "documents": texts, "top_n": self.top_n}
        model, top_n = self.model, self.top_n or len(nodes)
        _dispatcher.event(ReRankStartEvent(query=query, nodes=nodes, top_n=top_n, model_name=model))
        payload: dict[str, Any] = {
            EventPayload.NODES: nodes,
            EventPayload.MODEL_NAME: model,
            EventPayload.QUERY_STR: query.query_str,
            EventPayload.TOP_K: top_n,
        }
        best: list[NodeWithScore] = []
        with self.callback_manager.event(CBEventType.RERANKING, payload=payload) as event:
            yield self._options({}, request), best
            event.on_end(payload={EventPayload.NODES: best})
        _dispatcher.event(ReRankEndEvent(nodes=best))


def _ranked(nodes: list[NodeWithScore], reply: RerankReply) -> list[NodeWithScore]:
    return [NodeWithScore(node=nodes[one.position].node, score=one.score) for one in reply.results]
