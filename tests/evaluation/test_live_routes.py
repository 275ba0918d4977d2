"""An evaluation of routes that shadow or learn sees what a user sees, and leaves no trace."""

import pytest

from llmrix_core.evaluation import Judge, evaluate
from tests.configs import config, integration
from tests.evaluation.sets import echoes
from tests.learning.pools import bandit_config, embed_by_words, learnt, semantic_config
from tests.upstream import answer


@pytest.mark.parametrize("settings", [{"whole": True}, {"scorer": Judge("general")}])
def test_nothing_is_shadowed(router_of, upstream, tmp_path, settings):
    upstream.always(answer("Score: 10"))
    log = tmp_path / "shadow.jsonl"
    pool = {"a": integration(upstream), "b": integration(upstream)}
    shadow = {"models": "b/m", "file": log, "sample-rate": 1}
    with router_of(config(pool, route={"shadow": shadow})) as router:
        evaluate(router, echoes("x", "y"), **settings)
        router.chat("A user's")
    (line,) = log.read_text().splitlines()
    assert "A user's" in line


@pytest.mark.parametrize("whole", [True, False])
def test_a_bandit_learns_nothing(router_of, upstream, whole):
    router = router_of(bandit_config(upstream, upstream))
    evaluate(router, echoes("x", "y"), whole=whole)
    assert learnt(router) == {}


def test_a_semantic_route_goes_by_topic(router_of, upstreams):
    chats, embedder = upstreams(2)
    router = router_of(semantic_config(chats, embedder.on("/embeddings", embed_by_words)))

    evaluate(router, echoes("python"))
    assert embedder.requests == []  # It would count in the latency of a target asked alone.

    report = evaluate(router, echoes("python", "soup"), whole=True)
    assert [row.answer.target for row in report.rows] == ["coder/m", "cook/m"]
