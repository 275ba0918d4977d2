"""Embeddings replies."""

from array import array
from typing import Any

from pybase64 import b64decode

from llmrix_core.errors import ModelUnavailableError
from llmrix_core.types.replies import EmbeddingsReply
from llmrix_core.wire import failures
from llmrix_core.wire.json import WRONG_SHAPE, decode, malformed
from llmrix_core.wire.usage import read_usage


def decode_embeddings(body: bytes, expected: int) -> EmbeddingsReply:
    document = decode(body)
    try:
        if document.get("error"):
            raise failures.from_document(document)
        items = document["data"]
        by_index = {item.get("index", i): item["embedding"] for i, item in enumerate(items)}
        if len(items) != expected or by_index.keys() != set(range(expected)):
            raise ModelUnavailableError(
                f"the reply has {len(by_index)} distinct vectors for {expected} texts"
            )
        vectors = [_vector(by_index[index]) for index in range(expected)]
        if len(set(map(len, vectors))) != 1 or not vectors[0]:
            raise ValueError
    except WRONG_SHAPE:
        raise malformed("list of embeddings") from None
    return EmbeddingsReply(vectors=vectors, usage=read_usage(document.get("usage")))


def _vector(embedding: Any) -> Any:
    if isinstance(embedding, str):
        return memoryview(b64decode(embedding, validate=True)).cast("f").tolist()
    return array("d", embedding).tolist()
