import copy

import pytest
from langchain_core.documents import Document
from langchain_core.exceptions import ModelAuthenticationError
from langchain_core.runnables import RunnableLambda

from llmrix_core import ConfigurationError, Router
from llmrix_langchain import LLMRixEmbeddings, LLMRixRerank
from tests.configs import config, integration
from tests.upstream import failure

from .agents import thread

PREFIXES = {"query_prefix": "q: ", "document_prefix": "doc: "}
BOTH = {"operations": ["embeddings", "rerank"]}


@pytest.fixture
def router(router_over, upstream):
    return router_over(upstream, provider="vllm", model=BOTH)


def test_queries_and_documents_get_their_own_prefixes(either, router, upstream):
    embeddings = either(LLMRixEmbeddings(router=router, dimensions=2, **PREFIXES))
    assert embeddings.embed_documents(["a", "b\nc"]) == [[6, 1], [8, 1]]
    assert embeddings.embed_query("a") == [4, 1]
    sent = [(body["input"], body["dimensions"]) for body in upstream.bodies("/embeddings")]
    assert sent == [(["doc: a", "doc: b\nc"], 2), (["q: a"], 2)]


def test_texts_go_in_chunks_and_none_needs_no_request(either, router, upstream):
    embeddings = either(LLMRixEmbeddings(router=router, chunk_size=2))
    assert embeddings.embed_documents([]) == []
    assert [size for size, _ in embeddings.embed_documents(["a", "bb", "ccc"])] == [1, 2, 3]
    embeddings.embed_documents(["a", "bb", "ccc"], chunk_size=3)
    assert sorted(len(request.body["input"]) for request in upstream.requests) == [1, 2, 3]


def test_arguments_for_cutting_texts_are_taken_only_when_off(router):
    LLMRixEmbeddings(router=router, check_embedding_ctx_length=False, tiktoken_enabled=False)
    with pytest.raises(ConfigurationError, match="check_embedding_ctx_length is not supported"):
        LLMRixEmbeddings(router=router, check_embedding_ctx_length=True)


@pytest.mark.parametrize(("top_n", "ids"), [(2, "31"), (None, "3102")])
def test_reranking_returns_scored_copies(either, router, upstream, top_n, ids):
    documents = [
        Document(text, id=str(place), metadata={"page": place})
        for place, text in enumerate(["bb", "ccc", "a", "dddd"])
    ]
    before = copy.deepcopy(documents)
    reranker = either(LLMRixRerank(router=router, top_n=top_n, **PREFIXES))
    best = reranker.compress_documents(documents, "Which?")

    assert "".join(document.id for document in best) == ids
    assert best[0] == Document("dddd", id="3", metadata={"page": 3, "relevance_score": 9})
    assert documents == before
    assert reranker.compress_documents([], "Which?") == []
    (sent,) = upstream.bodies("/rerank")
    assert (sent["query"], sent["documents"][0]) == ("q: Which?", "doc: bb")


def test_errors_are_langchains(either, router, upstream):
    upstream.on("/embeddings", failure(401)).on("/rerank", failure(401))
    with pytest.raises(ModelAuthenticationError):
        either(LLMRixEmbeddings(router=router)).embed_query("a")
    with pytest.raises(ModelAuthenticationError):
        either(LLMRixRerank(router=router)).compress_documents([Document("a")], "a")


def test_a_chains_tenant_has_its_own_quota(upstream):
    quota = {"tenant-quota": {"requests-per-minute": 1}}
    with Router.from_dict(config({"a": integration(upstream, model=BOTH)}, route=quota)) as router:
        chain = RunnableLambda(LLMRixEmbeddings(router=router).embed_query)
        configs = [thread("t1", tenant=tenant) | {"max_concurrency": 1} for tenant in "aba"]
        results = chain.batch(["x"] * 3, configs, return_exceptions=True)
    assert [type(result).__name__ for result in results] == ["list", "list", "QuotaExceededError"]
