"""Affinity and release for a client that only adds a header."""

import pytest

from tests.configs import assistant, system, user

LONG = [system(), user("One"), assistant("OK"), user("Two")]
TRIMMED = [system(), user("Two"), assistant("OK"), user("Three")]


def end(gateway, session_id, key="root-key"):
    return gateway.post("/v1/sessions/end", {"session_id": session_id}, key).json()["data"]


def test_a_session_stays_put_is_released_and_ends(gateway, a, b):
    name = "zoë@example.com/1"
    headers = {"x-session-id": name.encode(), "x-llmrix-chain": "main"}
    target = gateway.chat(model="pair", messages=LONG, headers=headers).headers["x-llmrix-target"]
    reply = gateway.chat(model="pair", messages=TRIMMED, session_id=name, chain="main").json()
    holder, other = (a, b) if target == "two/m#1" else (b, a)
    assert (len(holder.chats), other.requests) == (2, [])
    [release] = holder.releases
    assert (release["messages"], release["messages_released_index"]) == (LONG, 1)
    assert [r["outcome"] for r in reply["llmrix"]["releases"]] == ["released"]
    [last] = end(gateway, name)
    assert (last["target"], last["reason"], last["blocks"]) == (target, "end", 3)
    assert end(gateway, name) == []
    assert "example.com" not in str(holder.requests)


@pytest.mark.parametrize("chains", [("main", "side"), ({"lane": "main"}, {"lane": "side"})])
def test_a_side_chain_releases_nothing_of_the_main_one(gateway, a, b, chains):
    for chain, messages in zip(chains, (LONG, TRIMMED), strict=True):
        gateway.chat(model="pair", messages=messages, session_id=str(chains), chain=chain)
    assert a.releases + b.releases == []
    assert len(end(gateway, str(chains))) == 2


@pytest.mark.parametrize(
    ("owner", "other", "is_shared"),
    [
        ("ann", "dodger", False),
        ("ann", "root", False),
        ("acme", "globex", False),
        ("acme", "ann", False),
        ("acme", "acme-2", True),
    ],
)
def test_only_a_tenants_keys_share_sessions(gateway, a, owner, other, is_shared):
    name = f"{owner} and {other}"
    gateway.chat(f"{owner}-key", session_id=name)
    assert len(end(gateway, name, f"{other}-key")) == len(a.releases) == is_shared
    gateway.chat(f"{other}-key", session_id=name)
    assert (a.chats[0]["session_id"] == a.chats[1]["session_id"]) == is_shared


def test_a_cache_key_gives_affinity_and_no_release(gateway, a, b):
    for number in range(8):
        gateway.chat(model="pair", messages=[system(), user(str(number))], prompt_cache_key="k")
    assert sorted([len(a.requests), len(b.requests)]) == [0, 8]
    assert not any("cache_salt" in chat for chat in a.chats + b.chats)


def test_a_cache_key_is_its_callers_own_and_excludes_no_target(gateway, a):
    for key in ("ann-key", "ann-key", "dodger-key"):
        gateway.chat(key, prompt_cache_key="k")
    first, second, others = (chat["prompt_cache_key"] for chat in a.chats)
    assert first == second != others
    assert gateway.chat(model="team/plain", prompt_cache_key="k").status_code == 200


def test_unfit_names_are_refused(gateway):
    assert gateway.chat(headers={"x-session-id": "x"}, session_id="y").status_code == 400
    assert gateway.chat(session_id="x" * 1025).status_code == 400
    assert gateway.post("/v1/sessions/end").json()["error"]["param"] == "session_id"
