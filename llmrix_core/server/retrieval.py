"""Embeddings and rerank."""

from struct import pack
from typing import Any

from pybase64 import b64encode_as_string

from llmrix_core.server.fields import invalid
from llmrix_core.server.replies import Json, answer, input_usage
from llmrix_core.server.visit import Visit

_MAX_INPUTS = 10_000
_EMBEDDING_FIELDS = frozenset({"dimensions", "user", "input_type", "truncate_prompt_tokens"})
_RERANK_FIELDS = frozenset({"max_tokens_per_doc", "user", "truncate_prompt_tokens"})


async def embed(visit: Visit) -> Json:
    fields = visit.json()
    inputs = fields.require("input", object)
    if isinstance(inputs, str) or (isinstance(inputs, list) and inputs and type(inputs[0]) is int):
        inputs = [inputs]
    encoding = fields.take("encoding_format", str) or "float"
    if encoding not in ("float", "base64"):
        raise invalid("encoding_format", "must be 'float' or 'base64'")
    options = visit.options(fields, "embeddings", _EMBEDDING_FIELDS)
    reply = await visit.router.aembed(_listed("input", inputs), **options)
    vectors = reply.vectors if encoding == "float" else map(_in_base64, reply.vectors)
    data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(vectors)]
    usage = input_usage(reply.usage)
    return answer(
        {"object": "list", "model": options["route"], "data": data, "usage": usage}, reply
    )


async def rerank(visit: Visit) -> Json:
    fields = visit.json()
    query, top_n = fields.require("query", str), fields.take("top_n", int)
    given = _listed("documents", fields.require("documents", list))
    documents: list[Any] = [one.get("text") if isinstance(one, dict) else one for one in given]
    with_text = fields.take("return_documents", bool)
    options = visit.options(fields, "rerank", _RERANK_FIELDS)
    reply = await visit.router.arerank(query, documents, top_n=top_n, **options)
    results = [
        {"index": position, "relevance_score": score}
        | ({"document": {"text": text}} if with_text else {})
        for position, score, text in reply.results
    ]
    document = {"id": visit.request_id, "model": options["route"], "results": results}
    return answer(document | {"usage": input_usage(reply.usage)}, reply)


def _listed(param: str, inputs: object) -> list[Any]:
    if not isinstance(inputs, list) or not 1 <= len(inputs) <= _MAX_INPUTS:
        raise invalid(param, f"must hold from 1 to {_MAX_INPUTS:,} texts")
    return inputs


def _in_base64(vector: list[float]) -> str:
    return b64encode_as_string(pack(f"<{len(vector)}f", *vector))
