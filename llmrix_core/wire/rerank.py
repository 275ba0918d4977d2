"""Rerank replies, as Cohere's `results` or as a bare list."""

from collections.abc import Sequence

from llmrix_core.errors import ModelUnavailableError
from llmrix_core.types.replies import RankedDocument, RerankReply
from llmrix_core.wire import failures
from llmrix_core.wire.json import WRONG_SHAPE, decode, malformed
from llmrix_core.wire.usage import read_usage


def decode_rerank(body: bytes, documents: Sequence[str], offset: int, wanted: int) -> RerankReply:
    """`offset` is where this batch starts in the caller's list."""
    document = decode(body)
    if isinstance(document, list):
        document = {"results": document}
    try:
        if document.get("error"):
            raise failures.from_document(document)
        scores = {
            item["index"]: float(item.get("relevance_score", item.get("score")))
            for item in document["results"]
        }
        if len(scores) < wanted or not scores.keys() <= set(range(len(documents))):
            raise ModelUnavailableError(f"the reply does not score {wanted} of the documents sent")
        results = [RankedDocument(offset + i, score, documents[i]) for i, score in scores.items()]
    except WRONG_SHAPE:
        raise malformed("ranking") from None
    return RerankReply(results=results, usage=read_usage(document.get("usage")))
