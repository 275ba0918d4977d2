"""Embedding texts, as an operation."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from llmrix_core.engine import batches
from llmrix_core.engine.operation import Engine, Operation, Reader, body_for
from llmrix_core.engine.options import Options
from llmrix_core.engine.readers import WholeReader
from llmrix_core.errors import InvalidRequestError
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Response, Runtime
from llmrix_core.selection.filter import Needs
from llmrix_core.state.contract import Chain
from llmrix_core.types.replies import EmbeddingsReply
from llmrix_core.wire.embeddings import decode_embeddings
from llmrix_core.wire.json import encode


class Embed(Operation[EmbeddingsReply]):
    path = "/embeddings"

    def __init__(self, texts: list[Any], tokens: list[int], options: Options) -> None:
        self._texts, self._params = texts, options.params
        # A fallback to another model would silently mix two vector spaces in one index.
        model = options.route.embedding_model
        self.needs = Needs("embeddings", frozenset(), sum(tokens), max(tokens), model=model)

    def encode(self, target: Target, chains: Sequence[Chain]) -> bytes:
        body = body_for(target, self._params, chat=False)
        return encode({"encoding_format": "base64", **body, "input": self._texts})

    def reader(self, response: Response, limit: int) -> Reader[EmbeddingsReply]:
        return WholeReader(response, limit, partial(decode_embeddings, expected=len(self._texts)))

    def texts(self) -> Iterable[str]:
        return [text for text in self._texts if isinstance(text, str)]


async def embed(
    engine: Engine,
    runtime: Runtime,
    options: Options,
    texts: str | Iterable[str],
    batch_size: int | None,
) -> EmbeddingsReply:
    if isinstance(texts, list) and texts and all(map(_is_token_ids, texts)):
        if any(t.provider.name != "openai" for t in options.route.offering("embeddings")):
            # Clients make them with OpenAI's tokenizer, and another model would embed nonsense.
            raise InvalidRequestError(
                "texts[0] must be text: only provider 'openai' takes token ids. "
                "Give LangChain's OpenAIEmbeddings check_embedding_ctx_length=False"
            )
        listed, tokens = texts, [len(ids) for ids in texts]
    else:
        listed = batches.checked_texts("texts", texts)
        tokens = batches.tokens_of(listed)
    spans = batches.split(options, "embeddings", tokens, batch_size)
    operations = [Embed(listed[span], tokens[span], options) for span in spans]
    parts = await batches.run_all(engine, runtime, options, operations)
    vectors = [vector for part in parts for vector in part.vectors]
    return batches.summed(EmbeddingsReply(vectors=vectors), parts)


def _is_token_ids(text: object) -> bool:
    """OpenAI's API takes these in place of a text."""
    return isinstance(text, list) and set(map(type, text)) == {int}
