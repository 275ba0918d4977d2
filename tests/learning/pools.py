"""Configurations that learn, over scripted upstreams."""

import json
import re

from llmrix_core import RoutingHints
from tests.configs import config, integration

TOPICS = {
    "code": {"models": ["coder/m"], "examples": ["python", "python, please"]},
    "food": {"models": ["Cook/m"], "examples": ["soup"]},
}


def embed_by_words(exchange):
    """One axis for each topic's words, and one for a text with none of them."""
    counts = [
        [len(re.findall(words, text)) for words in ("code|python", "food|soup")]
        for text in exchange.received.body["input"]
    ]
    exchange.send_whole({"data": [{"embedding": [*c, int(not any(c))]} for c in counts]})


def with_embeddings(data, embedder, **route):
    data["integrations"]["vectors"] = integration(embedder, model={"operations": ["embeddings"]})
    data["routes"]["embeddings"] = {"models": ["vectors/m"], **route}
    return data


def semantic_config(upstream, embedder, coders=(), state=None, **semantic):
    """`plain/m` has the best priority and no topic, so `balanced` alone would always choose it."""
    pool = {
        "plain": integration(upstream, model={"priority": 1}),
        "coder": integration(*coders or [upstream]),
        "cook": integration(upstream),
    }
    route = {"semantic": {"topics": TOPICS, "timeout": 20, **semantic}}
    return with_embeddings(config(pool, "semantic", route=route, state=state), embedder)


def bandit_config(*upstreams, state=None, execution=None, **bandit):
    """Models `a/m`, `b/m` and so on, whose priorities settle ties in that order."""
    pool = {
        "abcd"[index]: integration(upstream, model={"priority": index})
        for index, upstream in enumerate(upstreams)
    }
    return config(pool, "bandit", execution, {"bandit": bandit}, state=state)


def within(context, **attributes):
    return RoutingHints(attributes={"context": context, **attributes})


def learnt(router):
    """Each context's records, as (answers, failures, rewards, reward sum) by model."""
    contexts = json.loads(router.export_learning())["routes"]["general"]
    return {
        context: {model: tuple(arm.values()) for model, arm in arms.items()}
        for context, arms in contexts.items()
    }
