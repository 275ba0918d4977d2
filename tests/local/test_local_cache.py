import weakref

import pytest

from llmrix_core.local._chat_model import ChatModel

from .client import (
    BLOCK_BYTES,
    cached,
    model_held,
    owner,
    text,
    tool,
    user,
    whole_prompt,
)

SYSTEM = {
    "role": "system",
    "content": "You are the guide of a small harbour town. Answer in one short sentence, stay "
    "polite, and never make up opening hours, prices or the names of streets.",
}
FERRY = user("Tell me about the ferry that leaves for the islands early on every Sunday morning.")
MUSEUM = user("Which museum would you suggest to a family with three children on a rainy day?")
OLD = [SYSTEM, FERRY, {"role": "assistant", "content": "It leaves from the north pier."}, MUSEUM]
NEW = [SYSTEM, MUSEUM]
SYSTEM_TOKENS = 32  # in whole blocks
A, B = owner("a"), owner("b")


def test_release_frees_the_tail_and_keeps_the_prefix(client, start):
    client.chat(OLD, max_tokens=17, **A)
    before = client.engine.cache_bytes

    released = client.release(OLD, 1, **A)

    assert client.engine.cache_bytes == 2 * BLOCK_BYTES == before - released * BLOCK_BYTES < before
    warm, cold = client.chat(NEW, max_tokens=8, **A), start().chat(NEW, max_tokens=8)
    assert (cached(warm), cached(cold)) == (SYSTEM_TOKENS, 0)
    assert text(warm) == text(cold)


@pytest.mark.parametrize("ending", ["release", "stop"])
def test_dropped_tensors_are_really_gone(client, monkeypatch, ending):
    tensors, copy_block = [], ChatModel.copy_block

    def watched(*args):
        tensors.append(weakref.ref(block := copy_block(*args)))
        return block

    monkeypatch.setattr(ChatModel, "copy_block", staticmethod(watched))
    client.chat(NEW, **A)
    assert any(tensor() is not None for tensor in tensors)

    client.release(NEW, 0, **A) if ending == "release" else client.engine.stop()

    assert all(tensor() is None for tensor in tensors)


def test_the_next_turn_reuses_the_reply(client):
    first = client.chat([SYSTEM, FERRY], max_tokens=17)
    reply = first["choices"][0]["message"]
    assert cached(client.chat([SYSTEM, FERRY, reply, MUSEUM])) > first["usage"]["prompt_tokens"]


@pytest.mark.parametrize(
    ("first", "second", "shared"),
    [
        ({}, {}, True),
        (A, B, True),
        (A, {}, True),
        ({"cache_salt": "a"}, {"cache_salt": "a"}, True),
        ({"cache_salt": "a"}, {"cache_salt": "b"}, False),
        ({"cache_salt": "a"}, A, False),
        (owner("a", cache_tenant="x"), owner("b", cache_tenant="x"), True),
        (owner("a", cache_tenant="x"), owner("a", cache_tenant="y"), False),
        ({"cache_tenant": "x"}, {}, False),
        ({"cache_tenant": "x"}, {"cache_salt": "x"}, False),
    ],
)
def test_who_shares_a_prefix(client, first, second, shared):
    client.chat([user("Hi")], **first)
    assert cached(client.chat([user("Hi")], **second)) == (16 if shared else 0)


def test_a_tenant_releases_only_its_own_blocks(client):
    client.chat(NEW, **owner("a", cache_tenant="x"))
    assert client.release(NEW, 0, **owner("a", cache_tenant="y")) == 0
    assert client.release(NEW, 0, **A) == 0
    assert client.release(NEW, 0, **owner("a", cache_tenant="x")) > 0
    assert client.engine.cache_bytes == 0


def test_shared_blocks_survive_until_their_last_owner_leaves(client):
    client.chat([SYSTEM, FERRY], **A)
    client.chat(NEW, **B)
    client.release([SYSTEM, FERRY], 0, **A)
    reply = client.chat(NEW, **B)
    assert cached(reply) == whole_prompt(reply)
    client.release(NEW, 0, **B)
    assert client.engine.cache_bytes == 0


def test_blocks_that_a_release_makes_unreachable_go_too(client):
    client.chat([SYSTEM, FERRY], **A)
    client.chat(OLD)
    client.release([SYSTEM, FERRY], 0, **A)
    assert client.engine.cache_bytes == 0


def test_releasing_a_side_call_spares_the_conversation(client):
    client.chat([SYSTEM, FERRY], **A)
    client.chat(NEW, **A)
    assert client.release(NEW, 1, **A) > 0
    reply = client.chat([SYSTEM, FERRY], **A)
    assert cached(reply) == whole_prompt(reply)


def test_a_release_covers_earlier_turns_whose_replies_were_rewritten(client):
    client.chat(OLD[:2], max_tokens=17, **A)
    client.chat(OLD, **A)
    client.release([*OLD, {"role": "assistant", "content": "The"}], 1, **A)
    assert client.engine.cache_bytes == 2 * BLOCK_BYTES


def test_a_second_release_can_cut_deeper_than_the_first(client):
    edited = [*OLD[:3], user("Thanks!")]
    client.chat(OLD, **A)
    client.release(OLD, 3, **A)
    client.chat(edited, **A)
    client.release(edited, 1, **A)
    assert client.engine.cache_bytes == 2 * BLOCK_BYTES


@pytest.mark.parametrize("window", [NEW, []])
def test_index_zero_releases_all_that_the_owner_holds(client, window):
    client.chat([user("Hi")], **A)
    client.chat(NEW, **A)
    client.release(window, 0, **A)
    assert client.engine.cache_bytes == 0


def test_releases_that_free_nothing(client):
    assert client.release(NEW, 1, **A) == 0
    client.chat(NEW, max_tokens=17, **A)
    before = client.engine.cache_bytes
    assert client.release(NEW, 2, **A) == 0
    assert client.release(NEW, 9, **A) == 0
    assert client.release(NEW, 1, **B) == 0
    assert client.release([SYSTEM, FERRY], 1, **A) == 0
    assert client.engine.cache_bytes == before


@pytest.mark.parametrize("index", [0, 1])
def test_a_late_or_repeated_release_spares_the_newer_window(client, index):
    # The two windows still have blocks in common after the cut.
    newer = [SYSTEM, user(FERRY["content"] + " Is it ever late?")]
    client.chat(OLD, **A)
    client.chat(newer, **A)
    assert client.release(OLD, index, **A) > 0
    assert client.release(OLD, index, **A) == 0
    reply = client.chat(newer, **A)
    assert cached(reply) == whole_prompt(reply)


def test_a_tools_index_cuts_at_that_tool(client):
    tools = [tool("weather"), tool("tides")]
    first = client.chat(NEW, tools=tools, **A)
    assert client.release(NEW, 2, tools=tools, tools_released_index=2, **A) == 0
    assert client.release(NEW, 2, tools=tools, tools_released_index=1, **A) > 0
    assert SYSTEM_TOKENS < cached(client.chat(NEW, tools=tools, **A)) < whole_prompt(first) - 16


def test_a_release_overtakes_a_running_generation(client):
    client.chat(NEW, **A)
    with model_held() as (entered, go_on), client.open_stream(OLD, max_tokens=2, **A) as response:
        assert entered.wait(60)
        assert client.release(OLD, 0, **A) > 0
        assert client.engine.cache_bytes == 0
        go_on.set()
        assert response.read().endswith(b"[DONE]\n\n")
    assert client.engine.cache_bytes == 0


def test_a_prompt_larger_than_the_cap_keeps_its_beginning(start):
    client = start(max_cache_bytes=2 * BLOCK_BYTES + 1)
    client.chat(NEW, **A)
    assert client.engine.cache_bytes == 2 * BLOCK_BYTES
    assert cached(client.chat(NEW, **A)) == 32


def test_the_cap_evicts_ownerless_blocks_first_and_then_the_oldest(start):
    client = start(max_cache_bytes=2 * BLOCK_BYTES)

    def hits(tenant, **fields):
        reply = client.chat([user("Hi")], cache_tenant=tenant, **fields)  # one block
        assert client.engine.cache_bytes <= 2 * BLOCK_BYTES
        return cached(reply) > 0

    hits("old", **A), hits("ownerless"), hits("new", **A)
    assert hits("old", **A)
    hits("newest", **A)
    assert hits("old", **A)
    assert not hits("new", **A)
