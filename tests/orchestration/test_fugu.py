import pytest

from llmrix_core import (
    BudgetExceededError,
    ConfigurationError,
    FuguStep,
    ModelUnavailableError,
    NoCandidateError,
    Router,
    RoutingHints,
    events,
)
from llmrix_langchain import ChatLLMRix
from llmrix_llamaindex import LLMRix
from tests.configs import assistant, config, integration, system, tool, user
from tests.learning.pools import with_embeddings
from tests.orchestration.conftest import PRICES, story
from tests.upstream import answer, failure, hang, tool_call, whole

HISTORY = [system(), user("Hi"), assistant("Hello"), user("2 + 2?")]


def test_a_rejected_answer_is_revised_with_the_history_and_the_notes(fugu, pair, ask):
    a, b = pair
    a.script(answer("5"), answer("4"))
    b.script(answer("REJECT: count again"), answer("ACCEPT"))

    reply = ask(fugu(), HISTORY)

    assert story(reply) == ("worker:a verifier:b worker:a verifier:b", "verifier-accept", "4")
    assert [chat["messages"][:4] for chat in a.chats + b.chats] == [HISTORY] * 4
    first_answer, notes = a.chats[1]["messages"][4:]
    assert (first_answer, "count again" in notes["content"]) == (assistant("5"), True)
    assert b.chats[1]["messages"][4] == assistant("4")
    assert (reply.usage.input_tokens, reply.usage.output_tokens, reply.attempts) == (40, 20, 4)
    assert (reply.target, reply.cost_usd) == ("a/m", pytest.approx(0.06))


def test_a_thinker_advises_after_a_rejection(fugu, pair):
    a, b = pair
    b.script(answer("Wrong"), answer("Use your fingers"), answer("Accepted."))
    reply = fugu(thinker="B/m").chat("2 + 2?")
    assert story(reply)[0] == "worker:a verifier:b thinker:b worker:a verifier:b"
    assert "Wrong" in b.chats[1]["messages"][-1]["content"]
    assert "fingers" in a.chats[1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("verdict", "accepted"),
    [
        (" accept", True),
        ("**ACCEPT**", True),
        ("<think>\nIs it 4?\n</think>\n\nACCEPT", True),
        ("<think>Accept?</think>REJECT", False),
        ("Acceptable ones differ", False),
        ("", False),
    ],
)
def test_the_verdict_is_its_first_word(fugu, pair, verdict, accepted):
    pair[1].always(answer(verdict))
    assert (story(fugu(max_turns=2).chat("Hi"))[1] == "verifier-accept") is accepted


@pytest.mark.parametrize(
    ("settings", "options", "verifier", "termination"),
    [
        ({"max_turns": 1}, {}, None, "max-turns"),
        ({"token_budget": 20}, {}, None, "token-budget"),
        ({"max_cost_usd": 0.03}, {"max_tokens": 5}, None, "cost-budget"),
        ({}, {"max_tokens": 5, "hints": RoutingHints(max_cost_usd=0.03)}, None, "cost-budget"),
        ({"timeout": "1s"}, {}, hang, "timeout"),
        ({}, {"timeout": 1}, hang, "timeout"),
        ({"route": {"quota": {"requests-per-minute": 1}}}, {}, None, "quota"),
        ({"fallbacks": {"b/m": []}}, {}, failure(500), "error"),
    ],
)
def test_a_spent_budget_gives_the_answer_so_far(
    fugu, pair, ask, settings, options, verifier, termination
):
    pair[0].always(answer("4"))
    pair[1].always(verifier or answer("ACCEPT"))
    assert story(ask(fugu(**settings), **options)) == ("worker:a", termination, "4")


def test_with_no_answer_the_error_is_raised(fugu, pair, ask):
    with pytest.raises(BudgetExceededError, match="token-budget"):
        ask(fugu(token_budget=1), "A long question")
    with pytest.raises(NoCandidateError, match="a/m: denied; b/m: denied"):
        ask(fugu(), hints=RoutingHints(denied_models={"a/m", "b/m"}))
    for upstream in pair:
        upstream.always(failure(500))
    with pytest.raises(ModelUnavailableError) as caught:
        ask(fugu())
    assert len(caught.value.attempts) == 4


@pytest.mark.parametrize(("text", "reason"), [("", "stop"), ("The ans", "length")])
def test_a_worse_revision_does_not_replace_the_answer(fugu, pair, text, reason):
    revision = {"choices": [{"message": assistant(text), "finish_reason": reason}]}
    pair[0].script(answer("4"), whole(revision))
    reply = fugu(max_turns=3).chat("Hi")
    assert (story(reply)[1:], reply.usage, reply.cost_usd) == (("max-turns", "4"), None, None)


def test_a_failing_candidate_is_retried_and_then_stood_in_for(fugu, pair):
    a, b = pair
    a.script(failure(500), failure(500))
    b.always(answer("ACCEPT"))
    router = fugu()
    first, second = (router.chat("Hi", session_id="t1") for _ in range(2))
    assert (story(first)[0], first.attempts) == ("worker:b verifier:b", 4)
    assert story(second)[0] == "worker:a verifier:b"


def test_hints_hold_for_every_turn(fugu, pair):
    reply = fugu(verifier="b/m", max_turns=2).chat("Hi", hints=RoutingHints(denied_models="b/m"))
    assert (story(reply)[0], pair[1].chats) == ("worker:a verifier:a", [])


def test_a_tool_call_ends_the_run_and_only_the_worker_gets_the_format(fugu, pair, ask):
    a, b = pair
    a.script(answer(tool_calls=[tool_call("weather", {})]))
    b.always(answer("ACCEPT"))
    router, options = fugu(), {"tools": [tool("weather")], "stop": ["x"], "temperature": 0}

    called = ask(router, **options)
    ask(router, response_format={"type": "json_object"}, json_schema={}, grammar="x", **options)

    assert (story(called)[:2], len(called.tool_calls)) == (("worker:a", "tool-calls"), 1)
    for_the_worker = a.chats[1].keys() - b.chats[0].keys()
    assert for_the_worker == {"response_format", "stop", "json_schema", "grammar"}
    assert (b.chats[0]["tool_choice"], b.chats[0]["temperature"]) == ("none", 0)


def test_a_verifier_on_the_same_server_never_releases_the_conversation(fugu, pair):
    router, history = fugu(provider="inference-affinity", verifier="a/m", max_turns=2), [system()]
    for turn in range(3):
        history.append(user(f"Question {turn}"))
        history.append(router.chat(history, session_id="t1").message)

    (worker_salt,) = {chat["cache_salt"] for chat in pair[0].chats[::2]}
    assert [release["messages_released_index"] for release in pair[0].releases] == [3, 5]
    assert worker_salt not in {release["cache_salt"] for release in pair[0].releases}


def test_a_stream_needs_no_model_that_streams(make_router, upstream):
    router = make_router({"a": integration(upstream, model={"features": ["tools"]})}, "fugu")
    with router.stream("Hi") as chunks:
        assert next(chunks).text == "OK"


def test_the_answer_adds_to_a_prompt_whose_size_was_given(fugu, pair):
    pair[0].always(answer("4" * 400))
    reply = fugu(token_budget=100).chat("Hi", hints=RoutingHints(input_tokens=1))
    assert story(reply)[:2] == ("worker:a", "token-budget")


def test_the_embedding_obeys_denials_and_needs_no_price(either, pair):
    pool = {"a": integration(pair[0], model=PRICES)}
    settings = {"embeddings-route": "embeddings", "max-turns": 1, "max-cost-usd": 1}
    data = with_embeddings(config(pool, "fugu", route={"fugu": settings}), pair[1])
    with Router.from_dict(data) as router:
        with pytest.raises(NoCandidateError, match="vectors/m: denied"):
            either(router).chat("Hi", hints=RoutingHints(denied_models="vectors/m"))
        assert pair[1].requests == []
        reply = either(router).chat("Hi")
    assert (reply.cost_usd, reply.usage.total_tokens) == (pytest.approx(0.015), 15)


@pytest.mark.parametrize(
    "mistake",
    [
        {"strategy": "fugu", "fugu": {"worker": "a/n"}},
        {"shadow": {"models": "a/n", "file": "shadow.jsonl"}},
    ],
)
def test_without_fail_fast_a_bad_route_is_skipped(upstream, mistake):
    data = config({"a": integration(upstream)}, fail_fast=False)
    data["routes"]["bad"] = {"models": ["a/m"], **mistake}
    with Router.from_dict(data) as router:
        assert list(router.routes) == ["general"]


def test_a_policy_of_ones_own(fugu, pair):
    def policy(state):
        return "enough" if state.answer else FuguStep(state.candidates[-1], "verifier")

    router = fugu(policy="mine", extensions={"fugu_policies": {"mine": policy}})
    assert story(router.chat("Hi")) == ("worker:b", "enough", "OK")
    wrong = {"fugu_policies": {"mine": lambda state: FuguStep("c/m", "worker")}}
    with pytest.raises(ConfigurationError, match="chose 'c/m'"):
        fugu(policy="mine", extensions=wrong).chat("Hi")


def test_a_run_is_reported(fugu, pair):
    pair[1].always(answer("ACCEPT"))
    router, seen = fugu(), []
    router.subscribe(seen.append)
    router.chat("Hi", hints=RoutingHints(attributes={"request_id": "r"}))

    kinds = events.RequestStarted, events.FuguTurnCompleted, events.FuguCompleted
    assert [e.request_id for e in seen if isinstance(e, kinds)] == ["r.1", "r", "r.2", "r", "r"]
    samples = [sample for family in router.metrics.collect() for sample in family.samples]
    (runs,) = (s for s in samples if s.name == "llm_fugu_orchestration_duration_seconds_count")
    assert (runs.labels, runs.value) == (
        {"outcome": "success", "termination": "verifier-accept"},
        1,
    )


def test_explain_shows_the_workers_turn(fugu):
    assert fugu(worker="b/m").explain("Hi").eligible == ["b/m", "a/m"]


@pytest.mark.parametrize(
    ("strategy", "settings", "message"),
    [
        ("fugu", {"worker": "a/n"}, "fugu.worker: .* Did you mean 'a/m'"),
        ("fugu", {"fallbacks": {"a/m": "b/m"}}, "fugu.fallbacks: "),
        ("fugu", {"policy": "mine"}, "fugu.policy: "),
        ("fugu", {"max-cost-usd": 1}, "fugu.max-cost-usd: a/m has no prices"),
        ("fugu", {"embeddings-route": "general"}, "fugu.embeddings-route: "),
        ("balanced", {"max-turns": 2}, "fugu: needs 'strategy: fugu'"),
    ],
)
def test_a_mistake_is_named_at_start_up(upstream, strategy, settings, message):
    with pytest.raises(ConfigurationError, match=f"routes.general.{message}"):
        Router.from_dict(config({"a": integration(upstream)}, strategy, route={"fugu": settings}))


async def test_it_answers_through_both_frameworks(pair):
    a, b = pair
    a.always(answer("4"))
    b.always(answer("ACCEPT"))
    async with Router.from_dict(
        config({"a": integration(a), "b": integration(b)}, "fugu")
    ) as router:
        chat, llm = ChatLLMRix(router=router), LLMRix(router=router, context_window=1000)
        first, *rest = [chunk async for chunk in chat.astream("Hi")]
        for message in (chat.invoke("Hi"), sum(rest, first)):
            assert (message.text, message.usage_metadata["total_tokens"]) == ("4", 30)
            assert message.response_metadata["fugu.termination"] == "verifier-accept"
            assert message.response_metadata["token_usage"]["total_tokens"] == 30
        for completion in (await llm.acomplete("Hi"), list(llm.stream_complete("Hi"))[-1]):
            assert (completion.text, len(completion.additional_kwargs["fugu.turns"])) == ("4", 2)
            assert completion.raw["usage"]["prompt_tokens"] == 20
