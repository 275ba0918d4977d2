import pytest

from benchmarks.vllm_scheduler import Replica
from llmrix_core.vllm_plugin import ledger
from tests.engines.scheduler.watched import BLOCK, Watched, text

KEYED_ID = "5f" * 16


@pytest.fixture(params=[False, True], ids=["sync", "async"])
def replica(request):
    return Watched(async_scheduling=request.param)


@pytest.mark.parametrize(("plugin", "cached_blocks"), [(False, 2), (True, 10)])
def test_an_idle_conversation_outlives_an_ended_one(plugin, cached_blocks):
    replica, idle = Replica(24 * BLOCK, plugin=plugin), text(10, 1)
    replica.run(idle, session="idle")
    replica.run(text(10, 1), session="ended")
    replica.release("ended")
    replica.run(text(11, 1))
    assert replica.run(idle, session="idle") == cached_blocks * BLOCK


def test_released_blocks_stay_cached_while_the_pool_has_room(replica):
    replica.run(prompt := text(4, 1), session="a")
    assert replica.release("a") == 4
    replica.run(text(100))
    assert replica.run(prompt) == 4 * BLOCK


def test_a_shared_prefix_goes_only_with_its_last_owner(replica):
    system = text(2)
    replica.run(a := system + text(2, 1), session="a")
    replica.run(b := system + text(1, 1), session="b")
    assert replica.release("a") == 2
    assert (replica.demoted(a), replica.demoted(b)) == ("..xx", "...")
    assert replica.release("b") == 3
    assert replica.demoted(a) == "xxxx"


def test_blocks_in_use_wait_for_their_request(replica):
    replica.run(prompt := text(4, 1), session="a")
    replica.submit(prompt[: 2 * BLOCK] + text(1), text(8))
    replica.submit(running := text(2), reply := text(1, 2), session="a")
    replica.step()
    assert replica.release("a") == 2
    assert (replica.demoted(prompt), replica.demoted(running)) == ("..xx", "..")
    replica.drain()
    assert replica.demoted(running + reply) == "xxx"


def test_a_rewrite_drops_the_rest_of_its_own_chain_only(replica):
    system = text(1)
    replica.run(main := system + text(3, 1), session="a", chain="main")
    replica.run(side := system + text(2, 1), session="a", chain="side")
    assert replica.demoted_ids() == set()
    replica.run(trimmed := main[: 2 * BLOCK] + text(1, 1), session="a", chain="main")
    assert [replica.demoted(each) for each in (main, side, trimmed)] == ["..xx", "...", "..."]
    replica.release("a")
    assert [replica.demoted(each) for each in (side, trimmed)] == ["xxx", "xxx"]


def test_without_a_chain_a_side_call_drops_nothing(replica):
    system, cue = text(2), text(tokens=5)
    for question in (text(tokens=3), text(tokens=3), text(tokens=6), text(4)):
        replica.run(system + question + cue, text(2), session="a")
    assert replica.demoted_ids() == set()


@pytest.mark.parametrize("chain", ["main", None])
@pytest.mark.parametrize("cue_tokens", [0, 2], ids=["model opens it", "template opens it"])
def test_reasoning_that_the_next_turn_strips_is_dropped(replica, chain, cue_tokens):
    history, cue, thought, answer = text(2), text(tokens=cue_tokens), text(3), text(tokens=8)
    replica.run(history + cue, thought + answer, session="a", chain=chain)
    replica.run(following := history + answer + text(1), session="a", chain=chain)
    assert replica.demoted(history + cue + thought) == "..xxx"
    assert replica.demoted(following) == "..."


def test_a_window_takes_its_stale_forks_with_it(replica):
    opening, question = text(1), text(2)
    replica.run(fork := opening + question + text(2, 1), session="a")
    replica.run(side := opening + text(2, 1), session="a")
    replica.run(window := opening + question + text(1, 1), session="a")
    assert replica.release("a", window=window, cut=BLOCK + 3) == 5
    assert [replica.demoted(each) for each in (window, fork, side)] == [".xxx", ".xxxx", "..."]


@pytest.mark.parametrize("kept", [0, 2])
@pytest.mark.parametrize("late", [False, True], ids=["on time", "late"])
@pytest.mark.parametrize("goes_back", [False, True], ids=["rewritten", "gone back"])
def test_a_late_or_repeated_release_spares_the_new_window(replica, kept, late, goes_back):
    replica.run(old := text(5, 1), session="a")
    new = old[: 3 * BLOCK + 1] if goes_back else old[: 2 * BLOCK] + text(1, 1)
    if not late:
        replica.release("a", window=old, cut=kept * BLOCK)
    replica.run(new, reply := text(1), session="a")
    for _ in range(2):
        replica.release("a", window=old, cut=kept * BLOCK)
    assert replica.demoted(new + reply) == "...."
    assert replica.demoted(old) == ("...xx" if goes_back else "..xxx")


def test_a_window_may_end_with_the_reply(replica):
    replica.run(prompt := text(2), reply := text(1, 2), session="a")
    assert replica.release("a", window=prompt + reply + text(tokens=4)) == 3


def test_tenants_with_one_id_and_one_prompt_stay_apart(replica):
    prompt = text(3, 1)
    for tenant in ("acme", "globex"):
        assert replica.run(prompt, session="t1", chain="main", salt=tenant) == 0
    assert replica.release("t1") == replica.release("t1", window=prompt) == 0
    replica.run(text(1), session="t1", chain="main", salt="acme")
    assert (replica.demoted(prompt, "acme"), replica.demoted(prompt, "globex")) == ("xxx", "...")
    assert replica.release("t1", salt="globex", window=prompt, cut=BLOCK) == 2


def test_a_keyed_id_needs_no_salt_but_heeds_one(replica):
    replica.run(text(3, 1), session=KEYED_ID, salt="acme")
    assert replica.release(KEYED_ID, salt="globex") == 0
    assert replica.release(KEYED_ID) == 3


def test_past_the_cap_the_idlest_session_is_forgotten_and_not_demoted(monkeypatch):
    monkeypatch.setenv("LLMRIX_VLLM_MAX_PROMPTS", "2")
    replica = Watched()
    for session in "abac":
        replica.run(text(2, 1), session=session, chain="main")
    assert len(replica.demoted_ids()) == 2  # The first prompt of "a".
    assert [replica.release(session) for session in "abc"] == [2, 0, 2]


def test_one_session_cannot_fill_the_table(replica):
    for chain in range(70):
        replica.run(text(1, 1), session="a", chain=f"call {chain}")
    assert replica.release("a") == 64


def test_an_idle_session_expires(replica, monkeypatch):
    for now, session in ((0, "idle"), (2, "recent"), (3601, "new")):
        monkeypatch.setattr(ledger, "monotonic", lambda now=now: now)
        replica.run(text(2, 1), session=session)
    assert replica.demoted_ids() == set()
    assert (replica.release("idle"), replica.release("recent")) == (0, 2)
