import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from llmrix_core import ConfigurationError, OnnxPolicy, Router, RoutingHints
from tests.configs import config, integration
from tests.orchestration.conftest import story
from tests.upstream import answer, embed_by_length

ACTIONS = [("b/m", "THINKER"), ("b/m", "WORKER"), ("a/m", "VERIFIER"), ("a/m", "WORKER")]
HAS_ANSWER, HAS_NOTES = 1, 2


@pytest.fixture
def manifest(tmp_path):
    """Writes a linear policy: `weights` maps (feature, action) to its weight."""

    def write(weights=None, bias=(1, 0, 0, 0.5), features=8, **changes):
        matrix = np.zeros((features, len(bias)), np.float32)
        for place, weight in (weights or {(HAS_NOTES, 1): 3, (HAS_ANSWER, 2): 2}).items():
            matrix[place] = weight
        graph = helper.make_graph(
            [helper.make_node("Gemm", ["x", "w", "b"], ["scores"])],
            "policy",
            [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, features])],
            [helper.make_tensor_value_info("scores", TensorProto.FLOAT, [1, len(bias)])],
            [numpy_helper.from_array(matrix, "w"), numpy_helper.from_array(np.float32(bias), "b")],
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        onnx.save(model, tmp_path / "policy.onnx")
        fields = {"version": 1, "model": "policy.onnx", "inputName": "x", "featureCount": features}
        actions = [{"candidateId": name, "role": role} for name, role in ACTIONS]
        path = tmp_path / "policy.json"
        path.write_text(json.dumps(fields | {"actions": actions} | changes), encoding="utf-8-sig")
        return path

    return write


def test_a_model_steers_the_run(fugu, pair, manifest):
    pair[0].always(answer("ACCEPT"))
    pair[1].script(answer("A plan"), answer("4"))
    reply = fugu(policy_manifest=manifest()).chat("2 + 2?")
    assert story(reply) == ("thinker:b worker:b verifier:a", "verifier-accept", "4")
    assert "A plan" in pair[1].chats[1]["messages"][-1]["content"]


def test_only_finite_scores_of_fitting_models_count(fugu, manifest):
    router = fugu(policy_manifest=manifest(bias=(1, 0, np.inf, 0.5)), max_turns=2)
    reply = router.chat("Hi", hints=RoutingHints(denied_models="b/m"))
    assert story(reply)[0] == "worker:a worker:a"


def test_the_requests_embedding_is_among_the_features(either, pair, upstream, manifest):
    upstream.on("/embeddings", embed_by_length)
    embedder = integration(upstream, model={"operations": ["embeddings"]})
    data = config({"a": integration(pair[0]), "b": integration(pair[1]), "e": embedder}, "fugu")
    data["routes"]["vectors"] = {"models": ["e/m"]}
    with Router.from_dict(data) as router:
        size = len(router.embed("x", route="vectors").vectors[0])
    path = manifest({(8, 1): 1}, bias=(0, 0, 0, 10), features=8 + size)
    settings = {"policy-manifest": path, "embeddings-route": "vectors", "max-turns": 1}
    data["routes"]["general"]["fugu"] = settings
    with Router.from_dict(data) as router:
        assert [either(router).chat(text).target for text in ("Hi", "Hi" * 20)] == ["a/m", "b/m"]


def test_loading_a_policy_starts_no_telemetry(manifest, tmp_path, upstream):
    home = tmp_path / "home"
    home.mkdir()
    # Were it on, it would leave a device id in the home folder, and reach only our own proxy.
    variables = {"HOME": str(home), "https_proxy": upstream.root, "http_proxy": upstream.root}
    program = f"from llmrix_core import OnnxPolicy; OnnxPolicy({str(manifest())!r})"
    subprocess.run([sys.executable, "-c", program], env=variables, check=True)
    assert list(home.iterdir()) == []


def seven_features(state):
    return [0] * 7


def test_features_of_ones_own_survive_pickling_and_are_checked(fugu, manifest):
    policy = pickle.loads(pickle.dumps(OnnxPolicy(manifest(), seven_features)))
    router = fugu(policy="learnt", extensions={"fugu_policies": {"learnt": policy}})
    with pytest.raises(ConfigurationError, match="8 finite features, not 7"):
        router.chat("Hi")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "version"),
        ({"model": "missing.onnx"}, "cannot be loaded"),
        ({"inputName": "y"}, "does not fit"),
        ({"featureCount": 9}, "does not fit"),
        ({"bias": (0, 0, 0)}, "3 scores for 4 actions"),
        ({"actions": [{"candidateId": "a/m", "role": "WORKER"}] * 4}, "listed twice"),
        (
            {"actions": [{"candidateId": f"{n}/m", "role": "WORKER"} for n in "abcd"]},
            "unknown model",
        ),
    ],
)
def test_a_misfit_is_refused_at_start_up(fugu, manifest, changes, message):
    with pytest.raises(ConfigurationError, match=f"(?s)fugu.policy-manifest: .*{message}"):
        fugu(policy_manifest=manifest(**changes))
