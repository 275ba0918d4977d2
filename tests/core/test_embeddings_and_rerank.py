import threading

import pytest

import llmrix_core as llmrix
from llmrix_core import Router
from tests.configs import integration
from tests.upstream import embed_by_length, eventually, failure, hang, whole

TEXTS = ["x" * length for length in (3, 1, 5, 2, 4)]


def serving(upstream, name="m", **model):
    return integration(
        upstream, model={"name": name, "operations": ["embeddings", "rerank"], **model}
    )


def lengths(reply):
    return [int(vector[0]) for vector in reply.vectors]


@pytest.mark.parametrize("encoding", [None, "float"])
def test_texts_are_sent_as_text_and_vectors_come_back(make_router, upstream, encoding):
    router = make_router({"a": serving(upstream, **{"input-cost-per-million": 2})})
    reply = router.embed(["a\nb", "c"], dimensions=2, encoding_format=encoding)
    assert reply.vectors == [[3.0, 1.0], [1.0, 1.0]]
    assert (reply.target, reply.usage.input_tokens, reply.cost_usd) == (
        "a/m",
        2,
        pytest.approx(4e-6),
    )
    assert upstream.requests[0].body == {
        "model": "m",
        "input": ["a\nb", "c"],
        "dimensions": 2,
        "encoding_format": encoding or "base64",
    }


def test_nothing_to_do_makes_no_call(make_router, upstream):
    router = make_router({"a": serving(upstream)})
    assert (router.embed([]).vectors, router.rerank("q", []).results, upstream.requests) == (
        [],
        [],
        [],
    )


def test_token_ids_are_refused(make_router, upstream):
    with pytest.raises(llmrix.InvalidRequestError, match=r"texts\[0\] must be text"):
        make_router({"a": serving(upstream)}).embed([[1, 2]])


def vectors(*pairs):
    return whole({"data": [{"index": index, "embedding": vector} for index, vector in pairs]})


def test_vectors_are_placed_by_index(make_router, upstream):
    upstream.on("/embeddings", vectors((1, [2.0]), (0, [1.0])))
    assert make_router({"a": serving(upstream)}).embed(["a", "b"]).vectors == [[1.0], [2.0]]


@pytest.mark.parametrize(
    "step",
    [
        vectors((0, [1.0])),
        vectors((0, [1.0]), (0, [2.0])),
        vectors((0, [1.0]), (1, [1.0, 2.0])),
        vectors((0, []), (1, [])),
        vectors((0, "not base64"), (1, "AAA=")),
        vectors((0, [1.0, 2.0]), (1, [1.0, None])),
        vectors((0, None), (1, None)),
        whole({"error": "busy"}),
    ],
)
def test_a_wrong_set_of_vectors_fails_over(make_router, upstreams, step):
    a, b = upstreams(2)
    a.on("/embeddings", step)
    reply = make_router({"a": serving(a), "b": serving(b)}).embed(["a", "bb"])
    assert (reply.target, lengths(reply)) == ("b/m", [1, 2])


def test_embeddings_never_fall_back_to_another_model(make_router, upstreams, caplog):
    a, b = upstreams(2)
    a.on("/embeddings", failure(500))
    router = make_router({"a": serving(a), "b": serving(b, "other", priority=1)})
    assert "Only 'm' is used" in caplog.text
    with pytest.raises(llmrix.ModelUnavailableError):
        router.embed("Hi")
    assert b.requests == []


def test_batches_are_split_by_count_and_run_together(make_router, upstream):
    all_there = threading.Barrier(3, timeout=10)
    upstream.on("/embeddings", lambda exchange: (all_there.wait(), embed_by_length(exchange)))
    texts = ["x" * (1 + number % 7) for number in range(600)]
    reply = make_router({"a": serving(upstream)}).embed(iter(texts))
    assert lengths(reply) == list(map(len, texts))
    assert sorted(len(body["input"]) for body in upstream.bodies("/embeddings")) == [88, 256, 256]
    assert (reply.usage.input_tokens, reply.attempts) == (600, 3)


def test_batches_are_split_by_tokens(make_router, upstream):
    make_router({"a": serving(upstream, **{"max-input-tokens": 40_000})}).embed(["x" * 160_000] * 5)
    assert sorted(len(body["input"]) for body in upstream.bodies("/embeddings")) == [1, 2, 2]


def test_batches_wait_for_each_other_under_a_limit(make_router, upstream):
    router = make_router({"a": serving(upstream, limits={"max-concurrency": 1})})
    assert lengths(router.embed(TEXTS, batch_size=1)) == [3, 1, 5, 2, 4]


def test_a_failed_batch_fails_the_call_and_stops_the_others(make_router, upstream):
    def refuse_one(exchange):
        eventually(lambda: len(upstream.requests) >= 4)
        (failure(400) if exchange.received.body["input"] == ["xx"] else hang)(exchange)

    upstream.on("/embeddings", refuse_one)
    router = make_router({"a": serving(upstream)})
    seen = []
    router.subscribe(lambda event: seen.append(type(event).__name__))
    with pytest.raises(llmrix.InvalidRequestError):
        router.embed(TEXTS * 3, batch_size=1)
    assert 4 <= seen.count("RequestCompleted") == seen.count("RequestStarted") <= 5


@pytest.mark.parametrize("batch_size", [None, 2])
def test_rerank_keeps_the_best_across_batches(make_router, upstream, batch_size):
    reply = make_router({"a": serving(upstream)}).rerank("q", TEXTS, top_n=3, batch_size=batch_size)
    assert reply.results == [(2, 5, "xxxxx"), (4, 4, "xxxx"), (0, 3, "xxx")]


@pytest.mark.parametrize(
    "body",
    [
        {"results": [{"index": 0, "relevance_score": -7.5}, {"index": 1, "relevance_score": 3.25}]},
        [{"index": 0, "score": -7.5}, {"index": 1, "score": 3.25}],
    ],
)
def test_each_shape_of_ranking_is_read_and_scores_pass_unchanged(make_router, upstream, body):
    upstream.on("/rerank", whole(body))
    assert make_router({"a": serving(upstream)}).rerank("q", ["a", "b"]).results == [
        (1, 3.25, "b"),
        (0, -7.5, "a"),
    ]


@pytest.mark.parametrize(
    "results", [[], [{"index": 0, "score": 1}, {"index": 9, "score": 1}], [{"index": 0}]]
)
def test_a_wrong_ranking_is_a_provider_failure(make_router, upstream, results):
    upstream.on("/rerank", whole({"results": results}))
    with pytest.raises(llmrix.ModelUnavailableError):
        make_router({"a": serving(upstream)}).rerank("q", ["a", "b"])


def test_one_model_scores_all_of_a_calls_batches(make_router, upstreams):
    a, b = upstreams(2)
    router = make_router({"a": serving(a), "b": serving(b, "other")}, "round-robin")
    router.rerank("q", TEXTS, batch_size=1)
    assert (len(a.requests), len(b.requests)) == (5, 0)


def test_real_models_find_the_right_document(either):
    embedder, reranker = (
        "sentence-transformers/all-MiniLM-L6-v2",
        "cross-encoder/ms-marco-MiniLM-L6-v2",
    )
    models = [
        {"name": embedder, "operations": "embeddings"},
        {"name": reranker, "operations": "rerank"},
    ]
    data = {
        "default-route": "rerank",
        "integrations": {"local": {"provider": "local", "models": models}},
        "routes": {
            "embeddings": {"models": [f"local/{embedder}"]},
            "rerank": {"models": [f"local/{reranker}"]},
        },
    }
    query = "What do bees make?"
    documents = [
        "Paris is in France.",
        "Honey is produced in hives from nectar.",
        "Rust is a language.",
    ]
    with Router.from_dict(data) as router:
        wanted, *found = either(router).embed([query, *documents]).vectors
        ranking = either(router).rerank(query, documents, top_n=1).results
    similarity = [sum(a * b for a, b in zip(wanted, vector, strict=True)) for vector in found]
    assert (similarity.index(max(similarity)), ranking[0].position, len(wanted)) == (1, 1, 384)
