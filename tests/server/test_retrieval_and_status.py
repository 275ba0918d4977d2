"""Embeddings, rerank, models, health and metrics."""

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families


@pytest.mark.parametrize("encoding", [openai.omit, "float"], ids=["base64", "float"])
@pytest.mark.parametrize(
    ("given", "lengths"), [("abc", [3]), (["a", "bc"], [1, 2]), ([7, 8], [2]), ([[7], [8]], [1, 1])]
)
def test_embeddings(gateway, given, lengths, encoding):
    # The SDK's types know only floats, though it asks for base64 itself.
    sdk = gateway.sdk(_strict_response_validation=encoding == "float")
    reply = sdk.embeddings.create(model="vectors", input=given, encoding_format=encoding)
    assert [item.embedding for item in reply.data] == [[length, 1] for length in lengths]
    assert (reply.model, reply.usage.prompt_tokens) == ("vectors", len(lengths))


def test_rerank(gateway):
    documents = ["a", {"text": "ccc"}, "bb"]
    body = {"query": "q", "documents": documents, "top_n": 2, "return_documents": True}
    reply = gateway.post("/v1/rerank", body)
    assert reply.json()["results"] == [
        {"index": 1, "relevance_score": 3, "document": {"text": "ccc"}},
        {"index": 2, "relevance_score": 2, "document": {"text": "bb"}},
    ]
    assert reply.headers["x-llmrix-target"] == "vectors/m"


def test_models_are_the_callers_routes_and_what_they_can_do(gateway, sdk):
    general, limited = gateway.sdk("acme-key").models.list()
    assert (general.id, limited.id) == ("general", "limited")
    about = general.llmrix
    assert about["operations"] == about["default_for"] == ["chat"]
    assert {"tools", "vision"} <= set(about["capabilities"])
    assert (about["max_input_tokens"], limited.llmrix["max_input_tokens"]) == (1000, None)
    assert [target["id"] for target in about["targets"]] == ["one/m"]
    assert sdk.models.retrieve("team/plain").id == "team/plain"


def test_health_tells_a_stranger_only_the_status(gateway):
    assert gateway.get("/health", None).json() == {"status": "UP"}
    assert gateway.get("/health", "bob-key").json() == {
        "status": "UP",
        "routes": {"pair": True},
        "targets": {"two/m#1": "available", "two/m#2": "available"},
    }


def test_metrics_are_for_the_keys_that_may_read_them(gateway):
    def requests():
        families = text_string_to_metric_families(gateway.get("/metrics", "scraper-key").text)
        return next(f for f in families if f.name == "llm_router_requests").samples[0].value

    before = requests()
    gateway.chat()
    assert requests() == before + 1
    with pytest.raises(openai.PermissionDeniedError):
        gateway.sdk("acme-key").get(f"{gateway.root}/metrics", cast_to=str)
