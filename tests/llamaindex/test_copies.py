"""Every class, copied, pickled, and used from other threads, loops and processes."""

import asyncio
import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from llama_index.core.callbacks import CallbackManager
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.extractors import KeywordExtractor
from llama_index.core.ingestion import IngestionPipeline
from llama_index.core.memory import FactExtractionMemoryBlock
from llama_index.core.rate_limiter import TokenBucketRateLimiter
from llama_index.core.schema import TextNode

from llmrix_llamaindex import (
    KVCacheCallbackHandler,
    LLMRix,
    LLMRixEmbedding,
    LLMRixRerank,
    SessionMemory,
)
from tests.llamaindex.conftest import openai_like, talk
from tests.llamaindex.test_retrieval import nodes_of


def chats(llm):
    return llm.chat(talk("Hi")).message.content == "OK"


async def achats(llm):
    return (await llm.achat(talk("Hi"))).message.content == "OK"


def embeds(model):
    return model.get_query_embedding("a") == [4, 1]


async def aembeds(model):
    return await model.aget_query_embedding("a") == [4, 1]


def reranks(reranker):
    return [n.text for n in reranker.postprocess_nodes(nodes_of("a", "bb"), query_str="?")] == [
        "bb"
    ]


async def areranks(reranker):
    best = await reranker.apostprocess_nodes(nodes_of("a", "bb"), query_str="?")
    return [node.text for node in best] == ["bb"]


def remembers(memory):
    return (memory.get(), memory.session_id, memory.tenant) == (talk("Hi"), "t1", "acme")


async def aremembers(memory):
    return await memory.aget() == talk("Hi")


@pytest.fixture(params=["llm", "bound", "embedding", "reranker", "memory"])
def case(request, full_router, upstream):
    """An object, and a sync and an async check that it works."""
    handler = KVCacheCallbackHandler(full_router)
    shared = {"router": full_router, "callback_manager": CallbackManager([handler])}
    match request.param:
        case "llm":
            limiter = TokenBucketRateLimiter(requests_per_minute=6000)
            return LLMRix(**shared, rate_limiter=limiter).with_session("t1"), chats, achats
        case "bound":
            return handler.bind(openai_like(upstream.url, reuse_client=False), "t1"), chats, achats
        case "embedding":
            return LLMRixEmbedding(**shared, query_prefix="q: "), embeds, aembeds
        case "reranker":
            return LLMRixRerank(**shared, top_n=1), reranks, areranks
    blocks = [FactExtractionMemoryBlock(llm=LLMRix(**shared))]
    memory = SessionMemory.from_defaults("t1", talk("Hi"), memory_blocks=blocks, tenant="acme")
    return memory, remembers, aremembers


def unpickled(subject):
    return pickle.loads(pickle.dumps(subject))


@pytest.mark.parametrize("duplicate", [unpickled, copy.deepcopy, copy.copy])
def test_a_copy_works_and_the_original_is_unharmed(case, duplicate, caplog):
    subject, works, _ = case
    assert works(subject)
    before = dict(subject.__dict__)
    assert works(duplicate(subject))
    assert subject.__dict__.keys() == before.keys()
    assert all(getattr(subject, name) is value for name, value in before.items())
    assert works(subject)
    assert not caplog.text


def test_a_deep_copy_shares_the_router_and_nothing_that_can_change(full_router):
    llm = LLMRix(router=full_router, additional_kwargs={"stop": ["."]})
    twin = copy.deepcopy(llm)
    twin.additional_kwargs["stop"].append("!")
    assert (twin.router, llm.additional_kwargs) == (full_router, {"stop": ["."]})


@pytest.mark.parametrize("duplicate", [unpickled, copy.deepcopy])
def test_a_memorys_copy_has_a_history_of_its_own(duplicate):
    memory = SessionMemory.from_defaults(chat_history=talk("Hi"))
    duplicate(memory).reset()
    assert memory.get_all() == talk("Hi")


@pytest.mark.parametrize("duplicate", [unpickled, copy.deepcopy])
def test_a_bound_model_keeps_its_open_client(handler, upstream, duplicate):
    bound = handler.bind(openai_like(upstream.url), "t1")
    assert chats(bound)
    assert chats(duplicate(bound))
    assert chats(bound)
    assert all("cache_salt" in chat for chat in upstream.chats)


@pytest.mark.parametrize("duplicate", [unpickled, copy.deepcopy])
def test_a_handlers_copy_follows_its_router(handler, duplicate):
    twin = duplicate(handler)
    twin.router.chat("Hi", session_id="t1")
    assert twin.router.end_session("t1") == twin.releases != []


def test_threads_share_one_object(case):
    subject, works, _ = case
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(works, [subject] * 12))


def test_each_call_may_have_a_new_loop(case):
    subject, _, works = case
    assert all(asyncio.run(works(subject)) for _ in range(3))


async def test_sync_calls_work_within_a_running_loop_as_in_jupyter(case):
    subject, works, async_works = case
    assert works(subject)
    assert await async_works(subject)


async def test_a_sync_chat_engine_within_a_running_loop_has_its_session(llm, handler):
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=SessionMemory.from_defaults("t1"))
    engine.chat("Hi")
    engine.reset()
    assert [release.session_id for release in handler.releases] == ["t1"]


def test_an_ingestion_pipeline_with_two_workers(either, full_router, upstream):
    model, llm = LLMRixEmbedding(router=full_router), LLMRix(router=full_router)
    steps = [KeywordExtractor(llm=llm, show_progress=False), model]
    texts = [TextNode(text="word " * count) for count in range(1, 5)]
    nodes = either(IngestionPipeline(transformations=steps)).run(nodes=texts, num_workers=2)
    assert [node.metadata["excerpt_keywords"] for node in nodes] == ["OK"] * 4
    assert len({node.embedding[0] for node in nodes}) == 4
    assert len(upstream.bodies("/embeddings")) == 2
    assert model.get_text_embedding("a") == [1, 1]


@pytest.mark.parametrize("duplicate", [unpickled, copy.deepcopy])
def test_a_memorys_copy_reconnects_to_its_database(duplicate, tmp_path):
    uri = f"sqlite+aiosqlite:///{tmp_path}/chats.db"
    memory = SessionMemory.from_defaults(chat_history=talk("Hi"), async_database_uri=uri)
    duplicate(memory).put(talk("Hi", "Hello")[-1])
    assert memory.get_all() == talk("Hi", "Hello")
