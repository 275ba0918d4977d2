"""Dumps, cache keys, pickles and copies, and one object in many threads and event loops."""

import asyncio
import copy
import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import methodcaller

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.documents import Document
from langchain_core.language_models import FakeListChatModel
from langchain_core.load import dumps, loads
from langgraph.checkpoint.base import BaseCheckpointSaver

from llmrix_core import ConfigurationError, Execution, RoutingHints
from llmrix_langchain import (
    ChatLLMRix,
    KVCacheCallbackHandler,
    LLMRixEmbeddings,
    LLMRixRerank,
    ReleasingSaver,
)
from tests.upstream import answer

from .agents import Caller, KeepLast, Person, Recorder, agent_over, thread

pytestmark = pytest.mark.filterwarnings("ignore::langchain_core._api.LangChainBetaWarning")

KEY = "sk-very-secret"
ALLOWED = {"allowed_objects": [ChatLLMRix], "valid_namespaces": ["llmrix_langchain"]}


@pytest.fixture
def secretive(upstream):
    llm = ChatLLMRix(
        model="m",
        base_url=upstream.url,
        provider="vllm",
        api_key=KEY,
        default_query={"key": KEY},
        model_kwargs={"extra_headers": {"x-key": KEY}, "user": "ann"},
        hints=RoutingHints(tenant=KEY),
        timeout=(5, 30),
        execution=Execution(retry_delay=0),
        temperature=0,
        cache=InMemoryCache(),
    )
    with llm.router:
        yield llm


def test_no_key_reaches_a_trace_a_dump_or_the_cache(call, secretive, upstream):
    llm, recorder = secretive, Recorder()
    call(llm, "Hi", thread("t1", recorder), extra_headers={"x-other": KEY})
    assert upstream.requests[0].headers["x-other"] == upstream.requests[0].headers["x-key"] == KEY
    shown = recorder.starts, llm, dumps(llm), llm.model_dump(), llm.asdict(), vars(llm.cache)
    assert KEY not in repr(shown)
    ((_, start),) = recorder.starts
    assert (start["metadata"]["ls_provider"], start["metadata"]["ls_model_name"]) == ("llmrix", "m")
    assert "_llmrix" not in str(start)


def test_a_dump_loads_back_given_its_secrets(secretive, upstream):
    secrets = {
        "LLMRIX_API_KEY": KEY,
        "LLMRIX_BASE_URL": f"{upstream.url}?key={KEY}",
        "LLMRIX_DEFAULT_HEADERS": f'{{"x-key": "{KEY}"}}',
        "LLMRIX_HINTS": secretive.hints,
    }
    with pytest.raises(ConfigurationError, match=", ".join(secrets)):
        loads(dumps(secretive), **ALLOWED)
    loaded = loads(dumps(secretive), secrets_map=secrets, **ALLOWED)
    with loaded.router:
        for llm in secretive, loaded:
            llm.invoke("Hi")
    assert upstream.requests[0] == upstream.requests[1]
    assert (loaded.timeout, loaded.execution.model_fields_set) == ((5, 30), {"retry_delay"})


def test_a_dump_refers_to_a_given_router_by_name(router):
    dumped = dumps(ChatLLMRix(router=router, route="general", seed=7))
    loaded = loads(dumped, secrets_map={"LLMRIX_ROUTER": router}, **ALLOWED)
    assert (loaded.router, loaded.route, loaded.seed) == (router, "general", 7)


def test_the_response_cache_is_shared_by_sessions_and_a_hit_costs_nothing(either, router, upstream):
    llm = either(ChatLLMRix(router=router, cache=InMemoryCache()))
    first, hit = llm.invoke("Hi", thread("t1")), llm.invoke("Hi", session_id="t2", timeout=9)
    assert len(upstream.chats) == 1
    assert (first.response_metadata["attempts"], hit.response_metadata["attempts"]) == (1, 0)
    assert hit.response_metadata["cost_usd"] == 0


def test_the_response_cache_keeps_tenants_settings_and_servers_apart(router_over, upstreams):
    (a, b), cache = upstreams(2), InMemoryCache()
    llm = ChatLLMRix(router=router_over(a), cache=cache)
    llm.invoke("Hi")
    llm.invoke("Hi", thread("t1", tenant="acme"))
    llm.invoke("Hi", extra_body={"top_k": 5})
    llm.model_copy(update={"temperature": 1}).invoke("Hi")
    ChatLLMRix(router=router_over(b), cache=cache).invoke("Hi")
    assert (len(a.chats), len(b.chats)) == (4, 1)


def test_the_response_cache_keeps_default_headers_apart(upstream):
    cache = InMemoryCache()
    for deployment in "blue", "green", "blue":
        headers = {"x-deployment": deployment}
        llm = ChatLLMRix(model="m", base_url=upstream.url, default_headers=headers, cache=cache)
        with llm.router:
            llm.invoke("Hi")
    assert [request.headers["x-deployment"] for request in upstream.requests] == ["blue", "green"]


# Each class, with the method that calls the server, its arguments and a test of its result.
USES = {
    ChatLLMRix: ("invoke", ["Hi"], lambda message: message.text == "OK"),
    LLMRixEmbeddings: ("embed_query", ["Hi"], lambda vector: vector == [2, 1]),
    LLMRixRerank: ("compress_documents", [[Document("Hi")], "Hi"], lambda best: len(best) == 1),
}


@pytest.fixture(params=USES)
def used(request, upstream):
    subject = request.param(model="m", base_url=upstream.url, api_key=KEY, timeout=30)
    with subject.router:
        yield subject, *USES[request.param]


@pytest.fixture(scope="module")
def workers():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield pool


def test_a_copy_shares_the_router_and_a_pickle_has_its_own(used, upstream):
    subject, method, arguments, is_right = used
    getattr(subject, method)(*arguments)
    copied, loaded = copy.deepcopy(subject), pickle.loads(pickle.dumps(subject))
    assert copied.router is subject.router is not loaded.router
    with loaded.router:
        assert all(is_right(getattr(one, method)(*arguments)) for one in (copied, loaded, subject))
    assert {request.headers["authorization"] for request in upstream.requests} == {f"Bearer {KEY}"}


def test_one_object_serves_threads_and_one_event_loop_after_another(used):
    subject, method, arguments, is_right = used

    def work(_):
        in_loops = [asyncio.run(getattr(subject, f"a{method}")(*arguments)) for _ in range(3)]
        return all(map(is_right, [*in_loops, getattr(subject, method)(*arguments)]))

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))


def test_sync_and_async_calls_mix_inside_a_running_loop_as_in_jupyter(used):
    subject, method, arguments, is_right = used

    async def cell():
        return getattr(subject, method)(*arguments), await getattr(subject, f"a{method}")(
            *arguments
        )

    assert all(map(is_right, asyncio.run(cell())))


def test_a_sync_agent_streams_and_releases_inside_a_running_loop(llm, upstream):
    async def cell():
        Caller("stream", None).converse(agent_over(llm, KeepLast(3)), thread("t1"), *"123")
        return llm.end_session("t1")

    assert len(asyncio.run(cell())) == 1
    assert (len(upstream.chats), len(upstream.releases)) == (3, 2)


def test_one_object_works_in_other_processes(used, workers):
    subject, method, arguments, is_right = used
    use = methodcaller(method, *arguments)
    assert all(map(is_right, [use(subject), *workers.map(use, [subject] * 2), use(subject)]))


class Foreign(FakeListChatModel):
    """`ChatOpenAI` itself can be neither pickled nor deep-copied."""

    base_url: str
    extra_body: dict | None = None


class Empty(BaseCheckpointSaver):
    """Nor can `InMemorySaver` be pickled."""

    serde = None

    def __init__(self):
        self.deleted = []

    def get_tuple(self, config):
        return None

    def delete_thread(self, thread_id):
        self.deleted.append(thread_id)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda whole: pickle.loads(pickle.dumps(whole))])
def test_the_handler_and_the_rest_survive_together(llm, upstream, clone):
    handler = KVCacheCallbackHandler(llm.router)
    llm.invoke("Hi", session_id="t0")
    llm.end_session("t0")
    saver = ReleasingSaver(Empty(), llm.router)
    bound = handler.bind(Foreign(responses=["OK"], base_url=upstream.url), "t2")
    structured = llm.with_structured_output(Person, include_raw=True)

    llm, copied, saver, bound, structured = clone((llm, handler, saver, bound, structured))
    upstream.script(answer('{"name": "Ann", "age": 31}'))
    with llm.router:
        assert structured.invoke("Hi")["parsed"].age == 31
        llm.invoke("Hi", thread("t1"))
        saver.delete_thread("t1")
        asyncio.run(bound.ainvoke("Hi"))
        llm.end_session("t2")
    assert [release.session_id for release in copied.releases] == ["t0", "t1", "t2"]
    assert saver.deleted == ["t1"]
    assert handler.releases[0].session_id == "t0"
