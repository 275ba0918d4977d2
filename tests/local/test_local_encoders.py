import base64
import json
import struct

import pytest
from huggingface_hub import hf_hub_download

from llmrix_core.errors import ConfigurationError
from llmrix_core.local import LocalEngine

from .client import EMBEDDER, RERANKER

QUERY = "How do I bake bread?"
# More than one batch, with the answer in the second.
DOCUMENTS = [f"Train {n} leaves from platform {n}." for n in range(17)]
DOCUMENTS += ["Knead the dough, let it rise and bake the loaf in a hot oven.", "Cats sleep a lot."]


def embed(client, texts, model=EMBEDDER, **fields):
    reply = client.post("/v1/embeddings", {"model": model, "input": texts, **fields})
    return [item["embedding"] for item in reply["data"]], reply["usage"]["prompt_tokens"]


def dot(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


def copy_with_pooling(folder, pooling):
    for file in ("config.json", "model.safetensors", "tokenizer.json", "modules.json"):
        (folder / file).symlink_to(hf_hub_download(EMBEDDER, file))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    return str(folder)


def test_embeddings_find_the_right_document(client):
    (query, *documents), _ = embed(client, [QUERY, *DOCUMENTS])
    scores = [dot(query, document) for document in documents]
    assert scores.index(max(scores)) == 17
    assert (len(query), dot(query, query)) == (384, pytest.approx(1))


def test_padding_and_base64_do_not_change_a_vector(client):
    (padded, _), _ = embed(client, [QUERY, DOCUMENTS[17]])
    (packed,), tokens = embed(client, QUERY, encoding_format="base64")
    assert struct.unpack("<384f", base64.b64decode(packed)) == pytest.approx(padded, abs=1e-5)
    assert tokens == 9


def test_long_text_is_cut_to_the_models_limit(client):
    assert embed(client, "bread " * 1000)[1] == 256


def test_a_folder_is_pooled_as_its_config_says(start, tmp_path):
    folder = copy_with_pooling(tmp_path, {"pooling_mode_cls_token": True})
    client = start(embeddings=[EMBEDDER, folder])
    ((mean,), _), ((first,), _) = embed(client, QUERY), embed(client, QUERY, folder)
    assert 0.1 < dot(mean, first) < 0.9


def test_unknown_pooling_is_refused(tmp_path):
    folder = copy_with_pooling(tmp_path, {"pooling_mode": "weightedmean"})
    with pytest.raises(ConfigurationError, match="weightedmean"):
        LocalEngine(embeddings=[folder]).load()


@pytest.mark.parametrize("fields", [{"input": []}, {"input": [[1, 2]]}, {"dimensions": 8}])
def test_embeddings_refusals(client, fields):
    body = {"model": EMBEDDER, "input": QUERY, **fields}
    assert client.http.post("/v1/embeddings", json=body).status_code == 400


def test_rerank_puts_the_right_document_first(client):
    documents = [*DOCUMENTS[:17], {"text": DOCUMENTS[17]}]
    body = {"model": RERANKER, "query": QUERY, "documents": documents, "return_documents": True}
    reply = client.post("/v1/rerank", {**body, "top_n": 2})
    best, second = reply["results"]
    assert (best["index"], best["document"]["text"]) == (17, DOCUMENTS[17])
    assert 1 > best["relevance_score"] > second["relevance_score"] > 0
    assert reply["usage"]["total_tokens"] > 8 * len(documents)
    assert len(client.post("/v1/rerank", body)["results"]) == len(documents)
