import asyncio
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from llmrix_core import RoutingHints, events
from tests.configs import assistant, system, user
from tests.learning.pools import embed_by_words, semantic_config
from tests.upstream import eventually, failure, hang, whole

EXAMPLES = ["code", "python", "python, please", "food", "soup"]
BARE_TOPICS = {"code": {"models": ["coder/m"]}, "food": {"models": ["cook/m"]}}


def embedded(embedder):
    return [body["input"] for body in embedder.bodies("/embeddings")]


def slowly(seconds):
    def step(exchange):
        if len(exchange.received.body["input"]) > 1:
            time.sleep(seconds)
        embed_by_words(exchange)

    return step


@pytest.fixture
def router(build, upstream, embedder):
    return build(semantic_config(upstream, embedder))


def test_a_request_goes_to_its_topic_and_low_confidence_to_balanced(router, embedder, ask):
    targets = [ask(router, text).target for text in ("python?", "soup?", "Hello")]
    assert targets == ["coder/m", "cook/m", "plain/m"]
    assert embedded(embedder) == [EXAMPLES, ["python?"], ["soup?"], ["Hello"]]


def test_only_the_ends_of_the_users_latest_text_are_embedded(router, embedder):
    long = {"role": "user", "content": [{"type": "text", "text": f"A{'x' * 9000} soup"}]}
    assert router.chat([system("python"), user("python"), assistant("OK"), long]).target == "cook/m"
    (text,) = embedded(embedder)[-1]
    assert (text[0], len(text)) == ("A", 999)


def test_a_request_without_text_embeds_nothing(router, embedder):
    assert router.chat([system("python")]).target == "plain/m"
    assert embedded(embedder) == []


def test_examples_are_embedded_once_by_threads_and_tasks_together(open_router, upstream, embedder):
    router = open_router(semantic_config(upstream, embedder.on("/embeddings", slowly(0.3))))

    async def burst():
        return await asyncio.gather(*(router.achat("soup") for _ in range(8)))

    with ThreadPoolExecutor(10) as threads:
        loops = [threads.submit(asyncio.run, burst()) for _ in range(2)]
        replies = list(threads.map(router.chat, ["soup"] * 8))
        replies += [reply for loop in loops for reply in loop.result()]
    assert Counter(reply.target for reply in replies) == {"cook/m": 24}
    assert embedded(embedder).count(EXAMPLES) == 1


def test_examples_that_failed_are_embedded_again(router, embedder, caplog):
    embedder.on("/embeddings", failure(400))
    assert [router.chat("soup").target for _ in range(2)] == ["plain/m"] * 2
    assert sum("without a topic" in r.message for r in caplog.records) == 1
    embedder.on("/embeddings", embed_by_words)
    assert router.chat("soup").target == "cook/m"


def test_slow_examples_outlast_the_call_that_gave_up_on_them(build, upstream, embedder):
    router = build(semantic_config(upstream, embedder.on("/embeddings", slowly(1.5)), timeout=0.5))
    assert router.chat("soup").target == "plain/m"
    eventually(lambda: router.chat("soup").target == "cook/m")
    assert embedded(embedder).count(EXAMPLES) == 1


@pytest.mark.parametrize(
    "fault",
    [
        failure(500),
        hang,
        whole({"data": [{"embedding": [0, 0, 0]}]}),
        whole({"data": [{"embedding": [1, 0]}]}),
    ],
    ids=["error", "hang", "zero vector", "other length"],
)
def test_a_failed_embedding_falls_back(build, upstream, embedder, fault):
    router = build(semantic_config(upstream, embedder, timeout=0.5))
    eventually(lambda: router.chat("soup").target == "cook/m")
    embedder.on("/embeddings", fault)
    assert router.chat("soup", timeout=20).target == "plain/m"


def test_a_hung_embedder_leaves_a_short_deadline_time_for_the_answer(router, embedder):
    router.chat("soup")
    embedder.on("/embeddings", hang)
    assert router.chat("soup", timeout=2).target == "plain/m"


def test_the_embedding_is_charged_to_the_callers_tenant(build, upstream, embedder):
    data = semantic_config(upstream, embedder)
    data["routes"]["embeddings"]["tenant-quota"] = {"requests-per-minute": 1}
    data["execution"]["wait-for-quota"] = True
    router = build(data)
    tenants = [RoutingHints(tenant=name) for name in ("acme", "acme", "globex")]
    assert [router.chat("soup", hints=h).target for h in tenants] == ["cook/m", "plain/m", "cook/m"]


def test_a_denied_embedder_never_sees_the_prompt(router, embedder):
    assert router.chat("soup!", hints=RoutingHints(denied_models="vectors/m")).target == "plain/m"
    assert ["soup!"] not in embedded(embedder)


def test_a_topic_whose_model_cannot_serve_falls_back(build, upstreams, embedder):
    healthy, broken = upstreams(2)
    router = build(semantic_config(healthy, embedder, coders=[broken.always(failure(500))]))
    assert router.chat("python").target == "plain/m"
    assert router.chat("soup", hints=RoutingHints(denied_models="cook/m")).target == "plain/m"


@pytest.mark.parametrize("session_id", ["t1", None])
def test_a_conversation_moves_once_and_then_pays_for_no_embedding(
    build, upstreams, embedder, state, session_id
):
    plain, *coders = upstreams(3)
    router = build(semantic_config(plain, embedder, coders, state))
    history, targets = [system()], []
    for text in ("Hello", "python", "soup", "Thanks", "soup again"):
        history.append(user(text))
        reply = router.chat(history, session_id=session_id)
        history.append(reply.message)
        targets.append(reply.target)
    assert targets[0] == "plain/m"
    assert set(targets[1:]) in ({"coder/m#1"}, {"coder/m#2"})
    assert embedded(embedder) == [EXAMPLES, ["Hello"], ["python"]]


def test_a_topic_belongs_to_one_tenants_session_and_agent_until_it_ends(router):
    router.chat("python", session_id="t1")
    assert router.chat("soup", session_id="t1", hints=RoutingHints(tenant="a")).target == "cook/m"
    assert router.chat("soup", session_id="t1", chain="chef").target == "cook/m"
    assert router.chat("soup", session_id="t1").target == "coder/m"
    router.end_session("t1")
    assert router.chat("soup", session_id="t1").target == "cook/m"


def test_prompts_that_open_with_the_same_examples_are_not_one_conversation(router):
    opening = [system(), user("An example"), assistant("Its answer")]
    targets = [router.chat([*opening, user(text)]).target for text in ("python", "soup", "python")]
    assert targets == ["coder/m", "cook/m", "coder/m"]


def test_the_replicas_of_a_topics_model_share_its_conversations(build, upstreams, embedder):
    plain, *coders = upstreams(3)
    router = build(semantic_config(plain, embedder, coders))
    shares = Counter(router.chat("python", session_id=n).target for n in map(str, range(20)))
    assert shares.keys() == {"coder/m#1", "coder/m#2"}
    assert min(shares.values()) >= 8


def test_explain_shows_the_scores_and_fixes_no_topic(router):
    explained = router.explain("python python soup", session_id="t1")
    assert (explained.selected, explained.insight.topic) == ("coder/m", "code")
    assert explained.insight.topic_scores == pytest.approx(
        {"code": 0.7947, "food": -0.7947}, abs=1e-4
    )
    assert router.chat("soup", session_id="t1").target == "cook/m"


def test_the_embedding_is_traced_under_the_callers_request_id(router):
    router.chat("soup")
    started = []
    router.subscribe(lambda e: isinstance(e, events.RequestStarted) and started.append(e))
    router.chat("soup", hints=RoutingHints(attributes={"request_id": "r1"}))
    assert [(e.request_id, e.route) for e in started] == [
        ("r1", "general"),
        ("r1.topic", "embeddings"),
    ]


def by_name(request):
    return "food" if "soup" in request.messages[-1]["content"] else None


async def by_scores(request):
    await asyncio.sleep(0)
    return {"code": float("nan"), "food": 0.9 if by_name(request) else 0.05}


class ByObject:
    async def __call__(self, request):
        return by_name(request)


@pytest.fixture
def classified_by(build, upstream, embedder):
    def make(classifier, timeout=20):
        settings = {"topics": BARE_TOPICS, "classifier": "mine", "timeout": timeout}
        data = semantic_config(upstream, embedder, **settings)
        return build(data, classifiers={"mine": classifier})

    return make


@pytest.mark.parametrize("classifier", [by_name, by_scores, ByObject()])
def test_a_users_classifier_takes_the_embedders_place(classified_by, embedder, classifier):
    router = classified_by(classifier)
    assert [router.chat(text).target for text in ("soup", "Hello")] == ["cook/m", "plain/m"]
    assert embedded(embedder) == []


def test_a_weak_topic_neither_settles_a_conversation_nor_moves_it(classified_by):
    scores = iter([{"food": 0.15}, {"code": 0.15}, None, {"code": 0.25}, {"food": 1}])
    router = classified_by(lambda request: next(scores))
    targets = [router.chat("Hi", session_id="t1").target for _ in range(5)]
    assert targets == ["cook/m"] * 3 + ["coder/m"] * 2


def raises(request):
    raise ValueError(request.messages)


async def sleeps(request):
    await asyncio.sleep(600)


@pytest.mark.parametrize(
    ("classifier", "logged"),
    [
        (raises, "ValueError"),
        (sleeps, "semantic.timeout"),
        (lambda request: threading.Event().wait(5), "semantic.timeout"),
        (lambda request: request.messages[0]["content"], "a topic that semantic.topics lacks"),
        (lambda request: ["food"], "must return a topic"),
    ],
)
def test_a_classifier_that_fails_is_logged_without_the_prompt(
    classified_by, caplog, classifier, logged
):
    assert classified_by(classifier, timeout=0.3).chat("secret soup").target == "plain/m"
    assert logged in caplog.text
    assert "secret" not in caplog.text
