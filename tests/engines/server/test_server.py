"""One real vLLM server with a model, and with the plugin installed as an operator would."""

import itertools
import random
from pathlib import Path

import httpx
import pytest

from benchmarks.vllm_server import MODEL, serve
from llmrix_core import InferenceAffinityModel, Router, RoutingHints

# A first start installs vLLM, and compiles its bytecode.
pytestmark = pytest.mark.timeout(180, func_only=True)

KEY, SECOND_KEY = "first-key", "second-key"
BLOCK, POOL_BLOCKS = 32, 32
PATHS = ["/release_kv_cache", "/v1/release_kv_cache"]
TEMPLATE = Path(__file__).with_name("chat_template.jinja")
# Each is one token.
WORDS = ["red", "green", "blue", "cat", "dog", "tree", "house", "water", "stone", "bird"]

_seeds = itertools.count()


def words(blocks):
    return " ".join(random.Random(next(_seeds)).choices(WORDS, k=int(blocks * BLOCK)))


def said(role, blocks):
    return {"role": role, "content": words(blocks)}


def tool(name):
    return {"type": "function", "function": {"name": name, "description": words(2)}}


@pytest.fixture(scope="module")
def server():
    with serve(
        pool_tokens=POOL_BLOCKS * BLOCK,
        block_size=BLOCK,
        max_model_len=768,
        # In bfloat16, rounding alone can change a greedy answer.
        dtype="float32",
        arguments=["--chat-template", str(TEMPLATE), "--api-key", KEY, SECOND_KEY],
    ) as started:
        yield started
        assert "LLMRix plugin failed" not in started.log.read_text()


@pytest.fixture
def http(server):
    headers = {"Authorization": f"Bearer {KEY}"}
    with httpx.Client(base_url=server.url, headers=headers, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def model(server):
    settings = {"api_key": KEY, "max_tokens": 1, "release_timeout": 30}
    with InferenceAffinityModel(base_url=server.url, model=server.model, **settings) as client:
        yield client


@pytest.fixture
def router(server):
    with Router.for_model(server.model, server.url, provider="vllm", api_key=KEY) as client:
        yield client


def sharing(session):
    return {"session_id": session, "enable_cache_sharing": True}


def released(http, path=PATHS[0], **body):
    return http.post(path, json=body).raise_for_status().json()["block_released"]


def survives_pressure(router, then):
    """Whether an idle prompt stays cached. It does only if `then` leaves 12 dead blocks."""
    idle = [said("user", 10)]
    router.chat(idle, max_tokens=1)
    then()
    router.chat([said("user", 17)], max_tokens=1)
    return router.chat(idle, max_tokens=1).usage.cached_tokens == 10 * BLOCK


@pytest.mark.parametrize("path", PATHS)
def test_both_paths_need_a_key(http, model, path):
    model.invoke([said("user", 2)], **sharing(path))
    del http.headers["Authorization"]
    for wrong in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": f"Basic {KEY}"}):
        assert http.post(path, json={"session_id": path}, headers=wrong).status_code == 401
    http.headers["Authorization"] = f"Bearer {SECOND_KEY}"
    assert released(http, path, session_id=path) == 2


@pytest.mark.parametrize("index", [0, 1, None], ids=["index 0", "index 1", "no release"])
def test_the_affinity_model_saves_an_idle_prompt_by_a_release(router, model, index):
    session, window = f"ada+{index}@example.com", [said("system", 1), said("user", 11)]

    def converse():
        model.invoke(window, **sharing(session))
        if index is not None:
            assert model.release(session, window, index)

    assert survives_pressure(router, converse) == (index is not None)


@pytest.mark.parametrize("tenant", [None, "acme"])
def test_the_router_saves_an_idle_prompt_by_ending_a_session(router, tenant):
    def converse():
        for chain in ("main", "side"):
            options = {"session_id": "t1", "chain": chain, "hints": RoutingHints(tenant=tenant)}
            router.chat([said("user", 6)], max_tokens=1, **options)
        releases = router.end_session("t1", tenant=tenant)
        assert {(each.outcome, each.blocks) for each in releases} == {("released", 12)}

    assert survives_pressure(router, converse)


@pytest.mark.parametrize("chain", ["main", "side"])
def test_the_router_saves_an_idle_prompt_by_rewriting_a_chain(router, chain):
    def converse():
        router.chat([said("user", 12)], max_tokens=1, session_id=chain, chain="main")
        router.chat([said("user", 1)], max_tokens=1, session_id=chain, chain=chain)

    assert survives_pressure(router, converse) == (chain == "main")


def test_sharing_conversations_share_a_system_prompt_and_tenants_do_not(http, model, server):
    system = said("system", 4)
    model.invoke([system, said("user", 2)], **sharing("one"))
    assert model.invoke([system, said("user", 2)], **sharing("two")).usage.cached_tokens == 128
    assert released(http, session_id="one") == 2

    body = {"model": server.model, "messages": [system], "max_tokens": 1}
    salted = body | {"cache_salt": "acme", "cache_sharing": False}
    usage = http.post("/v1/chat/completions", json=salted).json()["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 0


@pytest.mark.parametrize(
    ("message_index", "tool_index", "blocks"),
    [(5, None, 0), (99, 2, 0), (4, 2, 2), (2, None, 5), (5, 1, 10), (2, 0, 13), (0, None, 14)],
)
def test_indexes_count_from_the_first_stale_item(http, model, message_index, tool_index, blocks):
    function = {"name": "look", "arguments": "{}"}
    call = {"id": "c1", "type": "function", "index": None, "function": function}
    messages = [
        said("system", 1),
        said("user", 2),
        {"role": "assistant", "content": None, "tool_calls": [call]},
        said("tool", 2) | {"tool_call_id": "c1"},
        said("user", 2),
    ]
    session, tools = f"indexes {message_index} {tool_index}", [tool("look"), tool("book")]
    model.invoke(messages, tools=tools, **sharing(session))
    body = {"model": model.model, "cache_salt": session, "cache_sharing": True}
    body |= {"messages": messages, "messages_released_index": message_index}
    body |= {"tools": tools, "tools_released_index": tool_index}
    reply = http.post(PATHS[0], json=body).json()
    assert reply == {"cache_salt": session, "block_released": blocks}
    assert released(http, **body) == 0


def test_the_affinity_models_router_releases_changed_tools_by_itself(model):
    messages, look = [said("system", 1), said("user", 2)], tool("look")
    for tools in ([look, tool("book")], [look]):
        reply = model.router.chat(messages, tools=tools, session_id="tools", chain="main")
    (release,) = model.router.cache.releases
    assert (release.tool_index, release.outcome, release.blocks) == (1, "released", 5)
    assert reply.usage.cached_tokens == 3 * BLOCK


def test_a_greedy_answer_is_the_models_own_whatever_is_released(http, model):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    messages = [said("system", 3), {"role": "user", "content": "What is the capital of France?"}]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    prompt = tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, return_tensors="pt"
    )
    reference = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
    (tokens,) = reference.generate(**prompt, max_new_tokens=16, do_sample=False)
    expected = tokenizer.decode(tokens[prompt["input_ids"].shape[1] :], skip_special_tokens=True)
    greedy = {"temperature": 0, "max_tokens": 16, **sharing("greedy")}

    assert model.invoke(messages, **greedy).text == expected
    assert model.release("greedy", messages, 0)
    with model.stream(messages, **greedy) as chunks:
        next(chunks)
        released(http, session_id="greedy")
        *_, last = chunks
    assert (last.reply.text, last.reply.usage.cached_tokens) == (expected, 3 * BLOCK)
    model.invoke([said("user", 5)])
    assert model.invoke(messages, **greedy).text == expected


WINDOW = {"session_id": "a", "messages": [{"role": "user", "content": "private"}]}
FROM_START = {"session_id": "a", "messages_released_index": 0}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"{", "expected a JSON object"),
        (b"[" * 100_000, "expected a JSON object"),
        (b'{"session_id": "\\ud800"}', "session_id: expected text"),
        ({}, "expected session_id"),
        ({"session_id": 7}, "session_id: expected text"),
        (FROM_START, "an index needs the old window"),
        (WINDOW, "expected messages_released_index"),
        (WINDOW | {"messages_released_index": -1}, "a whole number from 0"),
        (FROM_START | {"messages": "private"}, "messages: expected a list"),
        (FROM_START | {"messages": [{"content": "private"}]}, "not a chat that this server takes"),
        (FROM_START | {"messages": [{"role": "user", "content": "private " * 800}]}, "context"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_explained_and_not_quoted(http, server, body, message):
    response = http.post(PATHS[0], **{"content" if isinstance(body, bytes) else "json": body})
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
    assert "private" not in response.text + server.log.read_text()
