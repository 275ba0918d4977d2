"""What a router releases, where, and in which dialect."""

import json

import pytest

from llmrix_core import RoutingHints
from tests.configs import integration, system, tool, user
from tests.core.conversations import OK, OLD, TRIMMED
from tests.upstream import cut, delta, failure, hang, stream, whole


@pytest.fixture
def router(make_router, upstream):
    return make_router({"a": integration(upstream, provider="inference-affinity")})


def trim(router, ask=None, **options):
    for window in (OLD, TRIMMED):
        (ask or (lambda r, m, **o: r.chat(m, **o)))(
            router, window, session_id="ada@example.com", **options
        )


def outcomes(router):
    return [(release.reason, release.outcome) for release in router.cache.releases]


def test_a_trim_releases_the_old_window_before_the_chat(router, upstream, ask):
    trim(router, ask, tools=[tool("f")])

    first, release, second = upstream.requests
    assert release.path == "/release_kv_cache"
    assert release.body == {
        "model": "m",
        "cache_salt": first.body["cache_salt"],
        "cache_sharing": True,
        "messages": OLD,
        "messages_released_index": 1,
        "tools": [tool("f")],
    }
    assert (second.body["cache_salt"], second.body["cache_sharing"]) == (
        first.body["cache_salt"],
        True,
    )
    (record,) = router.cache.releases
    assert (record.session_id, record.target, record.message_index) == ("ada@example.com", "a/m", 1)
    assert (record.outcome, record.blocks) == ("released", 3)


def test_appends_and_repeats_release_nothing(router, upstream, ask):
    for window in (OLD[:2], OLD, OLD, [*OLD, OK, user("three")]):
        ask(router, window, session_id="t1")
    assert upstream.releases == []
    assert len({chat["cache_salt"] for chat in upstream.chats}) == 1


def test_without_a_session_nothing_is_labelled_or_released(router, upstream):
    router.chat(OLD)
    router.chat(TRIMMED)
    assert [set(request.body) for request in upstream.requests] == [{"model", "messages"}] * 2


def test_the_release_goes_to_the_holder_with_its_own_key(make_router, upstreams, ask):
    a, b = upstreams(2)
    router = make_router(
        {
            n: integration(u, provider="inference-affinity", **{"api-key": f"key-{n}"})
            for n, u in (("a", a), ("b", b))
        }
    )
    ask(router, OLD, session_id="t1")
    a.always(failure(500))

    assert ask(router, TRIMMED, session_id="t1").target == "b/m"
    router.end_session("t1")

    def releases(upstream):
        sent = (r for r in upstream.requests if "release" in r.path)
        return [
            (r.headers["authorization"], r.body["messages"], r.body["messages_released_index"])
            for r in sent
        ]

    assert releases(a) == [("Bearer key-a", OLD, 1), ("Bearer key-a", OLD, 0)]
    assert releases(b) == [("Bearer key-b", TRIMMED, 0)]


@pytest.mark.parametrize("chain", [None, "main"])
def test_a_chain_that_wanders_keeps_one_owner_on_each_target(make_router, upstreams, chain):
    a, b = upstreams(2)
    pool = {name: integration(u, provider="vllm") for name, u in (("a", a), ("b", b))}
    router, history = make_router(pool, "round-robin"), [system()]
    for turn in range(6):
        history.append(user(f"Question {turn}"))
        history.append(router.chat(history, session_id="t1", chain=chain).message)

    assert [len({str(chat["vllm_xargs"]) for chat in u.chats}) for u in (a, b)] == [1, 1]
    assert sorted(release.target for release in router.end_session("t1")) == ["a/m", "b/m"]


@pytest.mark.parametrize(
    ("step", "outcome"),
    [
        (hang, "timeout"),
        (cut, "failed"),
        (failure(500), "failed"),
        (whole({"block_released": 0}), "nothing-held"),
        (whole(b"fine"), "requested"),
    ],
)
def test_a_release_never_fails_the_chat(make_router, upstream, ask, step, outcome):
    upstream.on("/release_kv_cache", step)
    limits = {"release-timeout": "200ms", "failure-threshold": 1}
    router = make_router({"a": integration(upstream, provider="local")}, execution=limits)
    trim(router, ask)
    assert outcomes(router) == [("rewrite", outcome)]
    assert (len(upstream.chats), router.explain("Hi").excluded) == (2, {})


def test_a_server_without_release_is_asked_once(router, upstream, caplog):
    upstream.on("/release_kv_cache", whole({"detail": "Not Found"}, 404))
    trim(router)
    router.end_session("ada@example.com")
    assert outcomes(router) == [("rewrite", "unsupported"), ("end", "unsupported")]
    assert len(upstream.releases) == caplog.text.count("LLMRix plugin") == 1


def test_a_window_that_no_server_accepted_is_not_recorded(router, upstream):
    upstream.script(failure(400))
    with pytest.raises(Exception, match="scripted failure"):
        router.chat(OLD, session_id="t1")
    assert router.end_session("t1") == []


def test_a_window_whose_stream_broke_is_still_released(router, upstream):
    upstream.script(stream(delta(content="A"), then=cut))
    with pytest.raises(Exception, match="cut off"), router.stream(OLD, session_id="t1") as chunks:
        list(chunks)
    assert [release.outcome for release in router.end_session("t1")] == ["released"]


def test_a_window_is_sent_and_released_in_the_callers_own_key_order(make_router, upstream):
    router = make_router({"a": integration(upstream, provider="local")})
    call = {"id": "c1", "function": {"name": "f", "arguments": {"z": 1, "a": 2}}}
    window = [user("Hi") | {"tool_calls": 1}, {"role": "assistant", "tool_calls": [call]}]
    router.chat(window, session_id="t1")
    router.end_session("t1")
    assert [json.dumps(r.body["messages"]) for r in upstream.requests] == [json.dumps(window)] * 2


def test_ending_a_session_releases_each_chain_once(router, upstream):
    router.chat(OLD, session_id="t1")
    router.chat("Summarise", session_id="t1")
    assert [release.message_index for release in router.end_session("t1")] == [0, 0]
    assert router.end_session("t1") == []
    released = {body["cache_salt"]: body["messages"] for body in upstream.releases}
    assert released == {chat["cache_salt"]: chat["messages"] for chat in upstream.chats}


def test_a_window_past_the_byte_bound_is_not_kept(make_router, upstream):
    state = {"local": {"max-window-bytes": 50}}
    router = make_router({"a": integration(upstream, provider="local")}, state=state)
    trim(router)
    assert (outcomes(router), upstream.releases) == ([("rewrite", "stale")], [])


@pytest.mark.parametrize(
    ("provider", "tenant", "fields", "paths", "results"),
    [
        (
            "inference-affinity",
            None,
            "cache_salt cache_sharing",
            ["/release_kv_cache"] * 2,
            "released released",
        ),
        ("inference-affinity", "acme", "cache_salt cache_sharing", [], "isolated isolated"),
        (
            "local",
            "acme",
            "cache_salt cache_sharing cache_tenant",
            ["/release_kv_cache"] * 2,
            "released released",
        ),
        ("vllm", None, "session_id vllm_xargs", ["/v1/release_kv_cache"], "delegated released"),
        (
            "vllm",
            "acme",
            "cache_salt session_id vllm_xargs",
            ["/v1/release_kv_cache"],
            "delegated released",
        ),
        ("sglang", None, "session_id", ["/close_session"] * 2, "requested requested"),
        ("sglang", "acme", "cache_salt session_id", ["/close_session"] * 2, "requested requested"),
        ("openai", "acme", "prompt_cache_key", [], "unsupported unsupported"),
        ("openrouter", None, "session_id", [], "unsupported unsupported"),
        ("deepseek", "acme", "user_id", [], "unsupported unsupported"),
        ("deepseek", None, "", [], "unsupported unsupported"),
        ("ollama", "acme", "", [], "unsupported unsupported"),
        ("llamacpp", None, "", [], "unsupported unsupported"),
        ("openai-compatible", "acme", "", [], "unsupported unsupported"),
    ],
)
def test_each_provider_speaks_its_dialect(
    make_router, upstream, provider, tenant, fields, paths, results
):
    router = make_router({"a": integration(upstream, provider=provider)})
    trim(router, hints=RoutingHints(tenant=tenant))
    router.end_session("ada@example.com", tenant=tenant)

    assert sorted(upstream.chats[0].keys() - {"model", "messages"}) == fields.split()
    assert [r.path for r in upstream.requests if "chat" not in r.path] == paths
    assert [outcome for _, outcome in outcomes(router)] == results.split()
    sent = json.dumps([request.body for request in upstream.requests])
    assert "example.com" not in sent
    assert "acme" not in sent


def test_on_vllm_the_salt_is_the_tenants_and_one_call_ends_all_chains(make_router, upstream):
    router = make_router({"a": integration(upstream, provider="vllm")})
    for tenant, session, text in (
        ("x", "t1", "A"),
        ("x", "t1", "B"),
        ("x", "t2", "A"),
        ("y", "t1", "A"),
    ):
        hints = RoutingHints(tenant=tenant)
        router.chat(text, session_id=session, hints=hints, cache_salt="mine", vllm_xargs={"k": 1})
    router.end_session("t1", tenant="x")

    def groups(values):
        values = list(values)
        return [values.index(value) for value in values]

    assert groups(chat["cache_salt"] for chat in upstream.chats) == [0, 0, 0, 3]
    assert groups(chat["session_id"] for chat in upstream.chats) == [0, 0, 2, 3]
    assert groups(chat["vllm_xargs"]["llmrix_chain"] for chat in upstream.chats) == [0, 1, 2, 3]
    assert upstream.chats[0]["vllm_xargs"]["k"] == 1
    assert upstream.releases == [{"session_id": upstream.chats[0]["session_id"]}]


def test_with_a_tenant_inference_affinity_isolates(router, upstream):
    router.chat("Hi", session_id="t1", hints=RoutingHints(tenant="acme"), cache_sharing=True)
    assert upstream.chats[0]["cache_sharing"] is False


def test_a_callers_own_salt_is_kept_and_nothing_is_released(router, upstream):
    trim(router, cache_salt="mine")
    assert [(chat["cache_salt"], chat.get("cache_sharing")) for chat in upstream.chats] == [
        ("mine", None)
    ] * 2
    assert (outcomes(router), upstream.releases) == ([("rewrite", "untagged")], [])


def test_workers_name_a_session_alike_unless_their_keys_differ(make_router, upstream):
    for state in ({}, {}, {"session-key": "other"}):
        make_router({"a": integration(upstream, provider="vllm")}, state=state).chat(
            "Hi", session_id="t1"
        )
    one, two, three = (chat["session_id"] for chat in upstream.chats)
    assert one == two != three
