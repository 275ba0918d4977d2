import asyncio
import threading

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.load import dumpd
from langchain_openai import ChatOpenAI

from llmrix_core import (
    DEFAULT_CHAT_MODEL,
    ConfigurationError,
    Execution,
    InferenceAffinityModel,
    LocalEngine,
    Router,
)
from llmrix_langchain import KVCacheCallbackHandler
from tests.configs import assistant, system, user
from tests.upstream import answer, eventually, failure, hang, tool_call, whole

from .agents import KeepLast, Person, agent_over, cuts, numbered, thread, weather

LONG = [system(), user("Q1"), assistant("Earlier"), user("Q2")]
TRIMMED = [system(), user("Q2"), assistant("OK"), user("Q3")]


@pytest.fixture
def handler(router):
    return KVCacheCallbackHandler(router)


@pytest.fixture
def other(upstream):
    return openai_at(upstream.url)


def openai_at(url, model="m", api_key="k", **options):
    return ChatOpenAI(model=model, base_url=url, api_key=api_key, max_retries=0, **options)


def test_an_unbound_models_rewrites_are_reported_and_not_sent(caller, handler, other, upstream):
    numbered(upstream)
    config = thread("t1", handler, tenant="acme")
    caller.converse(agent_over(other, KeepLast(3)), config, "Q1", "Q2", "Q3")
    assert cuts(handler.releases) == [("t1", 1, "untagged")]
    assert handler.releases[0].tenant == "acme"
    assert upstream.releases == []


def test_a_call_with_no_session_is_not_followed(handler, other, caplog):
    for metadata in {}, {"thread_id": "t1"}:
        for window in LONG, TRIMMED:
            other.invoke(window, {"callbacks": [handler], "metadata": metadata})
    assert cuts(handler.releases) == [("t1", 1, "untagged")]
    assert not caplog.records


def test_a_bound_model_releases_once_in_an_agent_with_tools(caller, handler, other, upstream):
    numbered(upstream).script(answer(tool_calls=[tool_call("weather", {"city": "Zürich"})]))
    agent = agent_over(handler.bind(other, "t1"), KeepLast(5), tools=[weather])
    caller.converse(agent, thread("t1", handler), "Q1", "Q2", "Q3")

    assert cuts(handler.releases) == [("t1", 1, "released")]
    *_, old, release, new = (request.body for request in upstream.requests)
    for call in release["messages"][2]["tool_calls"]:
        del call["index"]  # This provider's own field.
    for key in "messages", "tools", "cache_salt", "model":
        assert release[key] == old[key]
    assert new["cache_salt"] == old["cache_salt"] != "t1"


def test_binding_keeps_the_models_own_fields_and_leaves_it_unchanged(router_over, upstream):
    handler = KVCacheCallbackHandler(router_over(upstream, provider="vllm"))
    other = openai_at(upstream.url, extra_body={"top_k": 5, "vllm_xargs": {"mine": 1}})
    bound = handler.bind(other, "t1", tenant="acme")
    bound.invoke("Hi")
    other.invoke("Hi")

    tagged, plain = upstream.chats
    assert (tagged["top_k"], tagged["vllm_xargs"].keys()) == (5, {"mine", "llmrix_chain"})
    assert ["cache_salt" in body for body in upstream.chats] == [True, False]
    assert plain["vllm_xargs"] == {"mine": 1}
    assert isinstance(bound, ChatOpenAI)
    assert dumpd(bound) == dumpd(other)


def test_a_bound_models_side_call_has_an_owner_of_its_own(call, handler, other, upstream):
    bound = handler.bind(other, "t1")
    for window in LONG, "Summarise this.", [*LONG, assistant("OK"), user("Q3")]:
        call(bound, window)
    main, side, main_again = (body["cache_salt"] for body in upstream.chats)
    assert main == main_again != side


def test_a_calls_own_extra_body_keeps_the_owner(handler, other, upstream):
    bound = handler.bind(other, "t1")
    for window in LONG, TRIMMED:
        bound.invoke(window, extra_body={"top_k": 5}, chain="main")
    assert cuts(handler.releases) == [("t1", 1, "released")]
    assert upstream.chats[1]["top_k"] == 5


def test_a_bound_model_keeps_its_own_structured_output(either, handler, other, upstream):
    upstream.script(answer('{"name": "Ann", "age": 31}'))
    structured = handler.bind(other, "t1").with_structured_output(Person)
    assert either(structured).invoke("Hi") == Person(name="Ann", age=31)
    assert len(handler.router.end_session("t1")) == 1


@pytest.mark.parametrize("bound", [True, False])
def test_a_response_cache_hit_is_no_rewrite(either, handler, upstream, bound):
    other = openai_at(upstream.url, cache=InMemoryCache())
    other.invoke(TRIMMED)
    model = either(handler.bind(other, "t1") if bound else other)
    for window in LONG, TRIMMED:
        model.invoke(window, {"callbacks": [handler], "metadata": {"thread_id": "t1"}})
    assert len(upstream.chats) == 2
    assert handler.releases == []


def test_a_window_that_the_server_refused_is_not_recorded(call, handler, other, upstream):
    upstream.script(failure(400))
    with pytest.raises(Exception, match="scripted failure"):
        call(handler.bind(other, "t1"), LONG)
    assert handler.router.end_session("t1") == []


@pytest.mark.parametrize(("fault", "outcome"), [(failure(500), "failed"), (hang, "timeout")])
def test_a_failed_release_does_not_fail_the_chat(call, router_over, upstream, fault, outcome):
    upstream.on("/release_kv_cache", fault)
    timeout = "200ms" if fault is hang else "30s"
    handler = KVCacheCallbackHandler(router_over(upstream, execution={"release-timeout": timeout}))
    bound = handler.bind(openai_at(upstream.url), "t1")
    call(bound, LONG)
    assert call(bound, TRIMMED).content == "OK"
    assert cuts(handler.releases) == [("t1", 1, outcome)]


def test_the_event_loop_runs_while_a_release_waits(router_over, upstream, other, loop):
    handler = KVCacheCallbackHandler(router_over(upstream, execution={"release-timeout": "10s"}))
    bound, loop_ran = handler.bind(other, "t1"), threading.Event()
    confirm = whole({"block_released": 1})
    upstream.on("/release_kv_cache", lambda exchange: loop_ran.wait(20) and confirm(exchange))

    async def trim():
        await bound.ainvoke(LONG)
        chat = asyncio.create_task(bound.ainvoke(TRIMMED))
        await asyncio.to_thread(eventually, lambda: upstream.releases)
        loop_ran.set()
        await chat

    loop.run(trim())
    assert cuts(handler.releases) == [("t1", 1, "released")]


def test_a_handler_takes_an_affinity_model_and_sees_only_later_releases(upstream, other):
    with InferenceAffinityModel(base_url=upstream.root, model="m") as model:
        early = KVCacheCallbackHandler(model)
        bound = early.bind(other, "t1")
        bound.invoke(LONG)
        bound.invoke(TRIMMED)
        late = KVCacheCallbackHandler(model)
        model.router.end_session("t1")
    assert [release.reason for release in early.releases] == ["rewrite", "end"]
    assert [release.reason for release in late.releases] == ["end"]


def test_what_cannot_be_bound(handler, other, llm, upstreams, upstream):
    for model, problem in [
        (openai_at(upstreams(1)[0].url), "one of the router's"),
        (openai_at(upstream.url, model="another"), "one of the router's"),
        (other.bind_tools([weather]), "bind_tools after bind"),
        (llm, "needs no binding"),
        (handler.bind(other, "t0"), "bound already"),
    ]:
        with pytest.raises(ConfigurationError, match=problem):
            handler.bind(model, "t1")


@pytest.mark.parametrize("caller", ["astream"], indirect=True)
def test_chat_openai_frees_real_tensors_on_the_embedded_engine(caller):
    prompt = "You are a careful geography teacher. " * 6
    questions = [
        f"I am planning a long trip with my family next summer. What is the capital of {country}?"
        for country in ("France", "Japan", "Peru")
    ]
    with (
        LocalEngine(chat=[DEFAULT_CHAT_MODEL]) as engine,
        Router.for_model(
            DEFAULT_CHAT_MODEL,
            engine.url,
            provider="local",
            api_key=engine.api_key,
            execution=Execution(release_timeout=30),
        ) as router,
    ):
        handler, held = KVCacheCallbackHandler(router), []
        router.subscribe(lambda event: held.append(engine.cache_bytes))
        other = openai_at(
            engine.url, DEFAULT_CHAT_MODEL, engine.api_key, max_tokens=6, stream_usage=True
        )
        agent = agent_over(handler.bind(other, "t1"), KeepLast(3), prompt=prompt, tools=[weather])
        config = thread("t1", handler)

        caller.converse(agent, config, *questions[:2])
        before = engine.cache_bytes
        caller.converse(agent, config, questions[2])

        assert cuts(handler.releases) == [("t1", 1, "released")]
        assert 0 < held[0] < before
        usage = agent.get_state(config).values["messages"][-1].usage_metadata
        assert 0 < usage["input_token_details"]["cache_read"] < usage["input_tokens"]
        router.end_session("t1")
        assert engine.cache_bytes == 0
