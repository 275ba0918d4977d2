"""The scripted upstream embeds a text as [its length, 1], and ranks the longest first."""

import asyncio
import threading

import pytest
from llama_index.core import Document, SummaryIndex
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.ingestion import IngestionCache, IngestionPipeline
from llama_index.core.schema import NodeWithScore, TextNode
from llama_index.core.storage.kvstore import SimpleKVStore

from llmrix_core import ConfigurationError, InvalidRequestError
from llmrix_llamaindex import LLMRixEmbedding, LLMRixRerank
from tests.upstream import (
    answer,
    delta,
    embed_by_length,
    eventually,
    rank_by_length,
    repeat,
    stream,
)

PREFIXES = {"query_prefix": "q: ", "text_prefix": "passage: "}


def nodes_of(*texts):
    return [NodeWithScore(node=TextNode(text=text), score=0.5) for text in texts]


def inputs(upstream):
    return [body["input"] for body in upstream.bodies("/embeddings")]


def test_texts_are_sent_whole_with_their_prefixes(either, full_router, upstream):
    model = either(LLMRixEmbedding(router=full_router, embed_batch_size=2, **PREFIXES))
    assert model.get_query_embedding("a") == [4, 1]
    assert model.get_text_embedding("a\nb") == [12, 1]
    assert model.get_text_embedding_batch(["a", "bb", "ccc"]) == [[10, 1], [11, 1], [12, 1]]
    assert inputs(upstream)[:2] == [["q: a"], ["passage: a\nb"]]
    assert sorted(map(len, inputs(upstream)[2:])) == [1, 2]


def test_a_cached_query_is_not_taken_for_a_document(either, full_router, upstream):
    model = LLMRixEmbedding(router=full_router, embeddings_cache=SimpleKVStore(), **PREFIXES)
    for _ in range(2):
        assert either(model).get_query_embedding("a") == [4, 1]
        assert either(model).get_text_embedding("a") == [10, 1]
    assert len(inputs(upstream)) == 2


def test_a_pipelines_cache_tells_models_apart(full_router, upstream):
    cache = IngestionCache()
    for settings in ({}, {}, {"text_prefix": "p"}, {"additional_kwargs": {"task": "code"}}):
        steps = [LLMRixEmbedding(router=full_router, **settings)]
        IngestionPipeline(transformations=steps, cache=cache).run(nodes=[TextNode(text="a")])
    assert len(inputs(upstream)) == 3


def test_the_arguments_of_openai_like_embedding(upstream):
    model = LLMRixEmbedding(
        model_name="e5",
        api_base=upstream.url,
        api_key="sk-secret",
        dimensions=2,
        additional_kwargs={"user": "ann"},
        default_headers={"x-key": "sk-secret"},
        timeout=5,
        max_retries=1,
    )
    with model.router:
        model.get_text_embedding("a")
        LLMRixEmbedding.from_dict(model.to_dict(), router=model.router).get_text_embedding("a")
    first, second = upstream.bodies("/embeddings")
    assert first == second
    assert first.items() >= {"model": "e5", "dimensions": 2, "user": "ann"}.items()
    assert "sk-secret" not in f"{model!r} {model.to_json()}"


def test_the_best_nodes_come_back_and_the_callers_stay(either, full_router):
    debug, nodes = LlamaDebugHandler(print_trace_on_end=False), nodes_of("bb", "a", "ccc")
    reranker = LLMRixRerank(router=full_router, top_n=2, callback_manager=CallbackManager([debug]))
    best = either(reranker).postprocess_nodes(nodes, query_str="Which?")
    assert [(node.text, node.score) for node in best] == [("ccc", 3), ("bb", 2)]
    assert [(node.text, node.score) for node in nodes] == [("bb", 0.5), ("a", 0.5), ("ccc", 0.5)]
    assert len(debug.get_event_pairs(CBEventType.RERANKING)) == 1


def test_reranking_nothing_sends_nothing_and_needs_a_query(either, full_router, upstream):
    reranker = either(LLMRixRerank(router=full_router))
    assert reranker.postprocess_nodes([], query_str="Which?") == []
    with pytest.raises(InvalidRequestError, match="query_str"):
        reranker.postprocess_nodes(nodes_of("a"))
    assert upstream.requests == []


@pytest.mark.parametrize("kind", [LLMRixEmbedding, LLMRixRerank])
def test_a_route_that_only_chats_is_refused(router, kind):
    with pytest.raises(ConfigurationError, match="has no"):
        kind(router=router)


async def test_async_calls_wait_together_and_take_no_thread(full_router, upstream, monkeypatch):
    together = threading.Barrier(4, timeout=20)
    for path, step in (("/embeddings", embed_by_length), ("/rerank", rank_by_length)):
        upstream.on(path, lambda exchange, step=step: (together.wait(), step(exchange)))
    model, reranker = LLMRixEmbedding(router=full_router), LLMRixRerank(router=full_router)
    with monkeypatch.context() as patch:
        patch.setattr(asyncio.get_running_loop(), "run_in_executor", None)
        *vectors, (best,) = await asyncio.gather(
            model.aget_query_embedding("a"),
            model.aget_text_embedding("bb"),
            model.aget_text_embedding_batch(["ccc"]),
            reranker.apostprocess_nodes(nodes_of("a"), query_str="Which?"),
        )
    assert (vectors, best.score) == ([[1, 1], [2, 1], [[3, 1]]], 1)


def streaming_engine(llm):
    index = SummaryIndex.from_documents([Document(text="Oslo is cold.")])
    return index.as_query_engine(llm=llm, streaming=True)


async def test_a_streaming_query_engine_keeps_a_bound_session(llm, upstream):
    upstream.always(answer("Very cold"))
    engine = streaming_engine(llm.with_session("t1"))
    assert list(engine.query("Oslo?").response_gen)[:2] == ["Very ", "cold"]
    response = await engine.aquery("Oslo?")
    assert [text async for text in response.async_response_gen()][:2] == ["Very ", "cold"]
    assert all("cache_salt" in chat for chat in upstream.chats)


async def test_leaving_a_query_engines_stream_stops_the_upstream(llm, upstream):
    upstream.script(stream(then=repeat(delta(content="more"))))
    response = streaming_engine(llm).query("Oslo?")
    assert next(response.response_gen) == "more"
    response.response_gen.close()
    await asyncio.to_thread(eventually, lambda: not upstream.sockets)
