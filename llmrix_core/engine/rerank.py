"""Ranking documents against a query, as an operation."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

from llmrix_core.engine import batches
from llmrix_core.engine.operation import Engine, Operation, Reader, body_for
from llmrix_core.engine.options import Options
from llmrix_core.engine.readers import WholeReader
from llmrix_core.errors import InvalidRequestError
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Response, Runtime
from llmrix_core.selection.filter import Needs
from llmrix_core.state.contract import Chain
from llmrix_core.types.replies import RerankReply
from llmrix_core.wire.json import encode
from llmrix_core.wire.rerank import decode_rerank


class Rerank(Operation[RerankReply]):
    path = "/rerank"

    def __init__(
        self,
        query: str,
        documents: list[str],
        tokens: list[int],
        offset: int,
        top_n: int | None,
        options: Options,
    ) -> None:
        self._query, self._documents, self._offset = query, documents, offset
        self._wanted = min(top_n or len(documents), len(documents))
        self._params = options.params
        self.needs = Needs("rerank", frozenset(), sum(tokens), max(tokens))

    def encode(self, target: Target, chains: Sequence[Chain]) -> bytes:
        request = {"query": self._query, "documents": self._documents, "top_n": self._wanted}
        return encode(body_for(target, self._params, chat=False) | request)

    def reader(self, response: Response, limit: int) -> Reader[RerankReply]:
        decode = partial(
            decode_rerank, documents=self._documents, offset=self._offset, wanted=self._wanted
        )
        return WholeReader(response, limit, decode)

    def texts(self) -> Iterable[str]:
        return [self._query, *self._documents]


async def rerank(
    engine: Engine,
    runtime: Runtime,
    options: Options,
    query: str,
    documents: Iterable[str],
    top_n: int | None,
    batch_size: int | None,
) -> RerankReply:
    if not isinstance(query, str):
        raise InvalidRequestError(f"query must be text, not {type(query).__name__}")
    batches.check_count("top_n", top_n)
    listed = batches.checked_texts("documents", documents)
    query_tokens, *document_tokens = batches.tokens_of([query, *listed])
    tokens = [query_tokens + size for size in document_tokens]
    operations = [
        Rerank(query, listed[span], tokens[span], span.start, top_n, options)
        for span in batches.split(options, "rerank", tokens, batch_size)
    ]

    def keep_to_one_model(first: RerankReply) -> None:
        # Scores from two models cannot be sorted together.
        for operation in operations:
            operation.needs.model = engine.targets[first.via or first.target].model.name
            operation.needs.remote_model = first.via and re.sub(r"#\d+$", "", first.target)

    route = options.route
    may_mix = len(route.models("rerank")) > 1 or any(target.relay for target in route.targets)
    after_first = keep_to_one_model if may_mix else None
    parts = await batches.run_all(engine, runtime, options, operations, after_first)
    results = [result for part in parts for result in part.results]
    results.sort(key=lambda result: (-result.score, result.position))
    return batches.summed(RerankReply(results=results[:top_n]), parts)
