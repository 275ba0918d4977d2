import json
import math
import random
import subprocess
import sys
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmrix_core import Arm, InvalidRequestError, ModelUnavailableError, RoutingHints
from llmrix_langchain import ChatLLMRix
from llmrix_llamaindex import LLMRix
from tests.configs import config, integration, tool, user
from tests.learning.pools import TOPICS, bandit_config, learnt, with_embeddings, within
from tests.upstream import ROLE, cut, delta, eventually, failure, hang, stream

NEVER_COOLS = {"failure-threshold": 10**6, "max-retries": 0}
# The chance that each model's answer is good, in each context.
QUALITY = {
    "code": {"a/m": 0.8, "b/m": 0.5, "c/m": 0.4},
    "legal": {"a/m": 0.45, "b/m": 0.75, "c/m": 0.5},
    "chat": {"a/m": 0.5, "b/m": 0.55, "c/m": 0.7},
}


def regret(router, requests, delay=0, share=1):
    """The expected reward that was lost, beside always choosing each context's best model."""
    chance, pending, lost = random.Random(7), deque(), 0
    for number in range(requests):
        context = chance.choice(list(QUALITY))
        reply, quality = router.chat("Hi", hints=within(context)), QUALITY[context]
        lost += max(quality.values()) - quality[reply.target]
        reward, is_rated = chance.random() < quality[reply.target], chance.random() < share
        if is_rated:
            pending.append((number + delay, reply.request_id, reward))
        while pending and pending[0][0] <= number:
            assert router.feedback(*pending.popleft()[1:]) == "counted"
    return lost


@pytest.mark.parametrize(("delay", "share"), [(0, 1), (200, 0.2)], ids=["prompt", "late and rare"])
def test_contexts_more_than_halve_the_regret_of_plain_ucb(open_router, upstream, delay, share):
    plain, contextual = (
        regret(open_router(bandit_config(*[upstream] * 3, context=context)), 5000, delay, share)
        for context in ([], ["hint"])
    )
    print(f"\nRegret: plain UCB {plain:.0f}, contextual {contextual:.0f}")
    assert contextual < plain / 2


def test_one_context_is_plain_ucb(build, upstream):
    router = build(bandit_config(*[upstream] * 3, exploration=0.7))
    chance, rewards = random.Random(1), {"a/m": [], "b/m": [], "c/m": []}
    for total in range(150):
        bounds = {
            model: sum(seen) / len(seen) + 0.7 * math.sqrt(math.log(total + 1) / len(seen))
            if seen
            else math.inf
            for model, seen in rewards.items()
        }
        reply = router.chat("Hi")
        assert reply.target == max(bounds, key=bounds.get)
        rewards[reply.target].append(chance.random() * QUALITY["chat"][reply.target])
        router.feedback(reply.request_id, rewards[reply.target][-1])


def test_models_take_turns_until_feedback_comes(build, upstream):
    router = build(bandit_config(upstream, upstream))
    assert Counter(router.chat("Hi").target for _ in range(20)) == {"a/m": 10, "b/m": 10}


def test_the_model_that_answered_gets_the_credit(build, upstreams, ask):
    broken, healthy = upstreams(2)
    router = build(bandit_config(broken.always(failure(500)), healthy))
    assert router.feedback(ask(router).request_id, 0.5) == "counted"
    assert learnt(router) == {"": {"a/m": (0, 2, 0, 0), "b/m": (1, 0, 1, 0.5)}}


def test_a_stream_that_broke_is_a_failure_and_takes_no_feedback(build, upstream):
    router = build(bandit_config(upstream.script(stream(ROLE, delta(content="Hel"), then=cut))))
    with pytest.raises(ModelUnavailableError) as raised, router.stream("Hi") as chunks:
        list(chunks)
    assert router.feedback(raised.value.request_id, 1) == "unknown"
    assert learnt(router) == {"": {"a/m": (0, 1, 0, 0)}}


@pytest.mark.parametrize("reward", [None, 0.5])
def test_a_model_that_always_fails_is_seldom_tried(open_router, upstreams, reward):
    broken, healthy = upstreams(2)
    router = open_router(bandit_config(broken.always(failure(500)), healthy, execution=NEVER_COOLS))
    for _ in range(200):
        reply = router.chat("Hi")
        if reward is not None:
            router.feedback(reply.request_id, reward)
    assert 1 <= len(broken.chats) <= 6


def test_an_untried_model_that_hangs_does_not_take_every_call(open_router, upstreams):
    hung, healthy = upstreams(2)
    router = open_router(bandit_config(hung.always(hang), healthy, execution=NEVER_COOLS))
    with ThreadPoolExecutor() as threads:
        threads.submit(router.chat, "Hi")
        eventually(lambda: hung.chats)
        assert router.explain("Hi").selected == "b/m"
        hung.stop()


@pytest.mark.parametrize("session_id", ["t1", None])
def test_a_conversation_keeps_its_model_and_replica(build, upstreams, session_id):
    replicas = upstreams(2)
    router = build(config({name: integration(*replicas) for name in "ab"}, "bandit"))
    history, targets = [], set()
    for _ in range(5):
        history.append(user("More"))
        reply = router.chat(history, session_id=session_id)
        history.append(reply.message)
        targets.add(reply.target)
        assert router.feedback(reply.request_id, 0) == "counted"
    (target,) = targets
    assert router.chat("More", session_id="t2").target[0] != target[0]


def test_replicas_share_one_record_and_the_load(build, upstreams):
    router = build(config({"a": integration(*upstreams(2))}, "bandit"))
    shares = Counter(router.chat(f"Question {n}").target for n in range(20))
    assert min(shares["a/m#1"], shares["a/m#2"]) >= 8
    assert learnt(router) == {"": {"a/m": (20, 0, 0, 0)}}


def test_a_context_is_made_of_the_topic_the_traits_and_the_hint(build, upstream, embedder):
    data = bandit_config(upstream, context=["hint", "traits", "topic"], hint="team")
    data["integrations"]["a"]["models"][0]["traits"] = ["code"]
    topics = {name: {"examples": topic["examples"]} for name, topic in TOPICS.items()}
    data["routes"]["general"]["semantic"] = {"topics": topics, "timeout": 20}
    router = build(with_embeddings(data, embedder))
    hints = RoutingHints(require="code", attributes={"team": "ops"})
    router.chat("python", tools=[tool("run")], hints=hints)
    router.chat("Hello")
    assert list(learnt(router)) == ["topic=code traits=code,tools hint=ops", "topic= traits= hint="]


def test_a_hint_past_the_limit_is_refused(build, upstream):
    with pytest.raises(InvalidRequestError, match="limit of 256"):
        build(bandit_config(upstream, context="hint")).chat("Hi", hints=within("x" * 257))


def test_explain_shows_the_records_and_changes_none(build, upstream):
    router = build(bandit_config(upstream, upstream, context="hint"))
    router.feedback(router.chat("Hi", hints=within("x")).request_id, 1)
    before = router.export_learning()
    router.explain("Hi", hints=within("new"))
    explained = router.explain("Hi", hints=within("x"))
    assert (explained.selected, explained.insight.context) == ("b/m", "hint=x")
    assert explained.insight.arms == {"a/m": Arm(1, 0, 1, 1)}
    assert router.export_learning() == before


@pytest.mark.parametrize("reward", [-0.1, 1.1, math.nan, "1", None])
def test_a_reward_is_a_number_from_0_to_1(build, upstream, reward):
    router = build(bandit_config(upstream))
    with pytest.raises(InvalidRequestError, match="from 0 to 1"):
        router.feedback(router.chat("Hi").request_id, reward)


def test_feedback_without_a_bandit_names_the_remedy(make_router, upstream):
    with pytest.raises(InvalidRequestError, match="strategy: bandit"):
        make_router({"a": integration(upstream)}).feedback("r1", 1)


def test_feedback_from_other_processes_counts_once(open_router, upstream, deploy):
    data = bandit_config(upstream, state=deploy("standalone").state())
    router = open_router(data)
    program = (
        "import json, sys; from llmrix_core import Router\n"
        "print(Router.from_dict(json.loads(sys.argv[1])).feedback(sys.argv[2], 0.25))"
    )
    command = [sys.executable, "-c", program, json.dumps(data), router.chat("Hi").request_id]
    with ThreadPoolExecutor() as threads:
        printed = threads.map(lambda _: subprocess.check_output(command, text=True), range(2))
    assert sorted(printed) == ["counted\n", "duplicate\n"]
    assert learnt(router) == {"": {"a/m": (1, 0, 1, 0.25)}}


def test_both_frameworks_carry_the_id_that_feedback_takes(open_router, upstream):
    router = open_router(bandit_config(upstream))
    langchain, llamaindex = ChatLLMRix(router=router), LLMRix(router=router)
    first, *rest = langchain.stream("Hi")
    for metadata in (
        langchain.invoke("Hi").response_metadata,
        sum(rest, first).response_metadata,
        llamaindex.complete("Hi").additional_kwargs,
        list(llamaindex.stream_complete("Hi"))[-1].additional_kwargs,
    ):
        assert router.feedback(metadata["request_id"], 1) == "counted"
