"""Semantic routing with the real MiniLM embedder. `pytest -s` prints the figures."""

import contextlib
from collections import Counter
from pathlib import Path

import pytest
import yaml

from llmrix_core import Router
from tests.configs import config, integration
from tests.upstream import Upstream

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def read(name):
    return yaml.safe_load(Path(__file__).with_name(name).read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def router(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        upstream, examples = Upstream(), read("topics.yaml")["examples"]
        stack.callback(upstream.stop)
        # The fallback is a model of no topic, so that it is never right by luck.
        pool = {"fallback": integration(upstream, model={"priority": 1})}
        pool |= {topic: integration(upstream) for topic in examples}
        topics = {t: {"models": [f"{t}/m"], "examples": own} for t, own in examples.items()}
        data = config(pool, "semantic", route={"semantic": {"topics": topics, "timeout": "2m"}})
        embedder = {"name": EMBEDDER, "operations": ["embeddings"]}
        data["integrations"]["local"] = {"provider": "local", "models": [embedder]}
        data["routes"]["embeddings"] = {"models": [f"local/{EMBEDDER}"]}
        path = tmp_path_factory.mktemp("semantic") / "llmrix.yaml"
        path.write_text(yaml.safe_dump(data))
        yield stack.enter_context(Router.from_file(path))


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("name", "least"), [("topics.yaml", 0.9), ("held_out.yaml", 0.8)])
def test_requests_reach_their_topics_model(router, name, least):
    def outcome(text, topic):
        target = router.chat(text).target
        return {f"{topic}/m": "right", "fallback/m": "fell back"}.get(target, "wrong")

    data = read(name)
    routed = Counter(outcome(text, t) for t, texts in data["requests"].items() for text in texts)
    unrelated = Counter(outcome(text, None) for text in data["unrelated"])
    print(f"\n{name}: on a topic {dict(routed)}, unrelated {dict(unrelated)}")
    assert routed["right"] >= least * routed.total()
    assert unrelated["fell back"] >= unrelated.total() / 4
