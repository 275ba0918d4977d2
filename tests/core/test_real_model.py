"""The main job on a real model, with real KV tensors."""

import pytest

from llmrix_core import DEFAULT_CHAT_MODEL, LocalEngine, Router, events
from tests.configs import system, user

SYSTEM = system("You are a travel guide. Answer in one short sentence. " * 6)
GREEDY = {"temperature": 0, "max_tokens": 10}


def router_over(engine):
    return Router.for_model(
        DEFAULT_CHAT_MODEL, engine.url, provider="local", api_key=engine.api_key
    )


@pytest.fixture
def engine():
    with LocalEngine(chat=[DEFAULT_CHAT_MODEL]) as engine:
        yield engine


def test_a_trim_frees_tensors_keeps_the_prefix_and_changes_no_answer(either, engine, ask):
    router = either(router_over(engine))
    history, replies = [SYSTEM], []
    for question in (
        "Name a sight in Paris, and say why you chose it.",
        "Now one in Rome, please.",
    ):
        history.append(user(question))
        replies.append(ask(router, history, session_id="t1", **GREEDY))
        history.append(replies[-1].message)
    assert replies[0].usage.cached_tokens == 0 < replies[1].usage.cached_tokens
    held_before, held_after_release = engine.cache_bytes, []
    router.subscribe(
        lambda e: (
            isinstance(e, events.CacheReleased) and held_after_release.append(engine.cache_bytes)
        )
    )

    trimmed = [SYSTEM, *history[3:], user("And one in Berlin?")]
    warm = ask(router, trimmed, session_id="t1", **GREEDY)

    assert 0 < held_after_release[0] < held_before
    assert 64 <= warm.usage.cached_tokens < replies[1].usage.cached_tokens
    with LocalEngine(chat=[DEFAULT_CHAT_MODEL]) as other:
        cold = router_over(other).chat(trimmed, **GREEDY)
    assert (cold.usage.cached_tokens, cold.text) == (0, warm.text)
    router.end_session("t1")
    assert engine.cache_bytes == 0


def test_provider_local_starts_replicas_and_close_stops_them(either):
    local = {
        "provider": "local",
        "options": {"replicas": 2},
        "models": [{"name": DEFAULT_CHAT_MODEL, "operations": ["chat"]}],
    }
    data = {
        "integrations": {"local": local},
        "routes": {"general": {"models": [f"local/{DEFAULT_CHAT_MODEL}"]}},
    }
    router = either(Router.from_dict(data))
    replies = [router.chat("What is the capital of France?", session_id=s, **GREEDY) for s in "ab"]
    assert {reply.target[-2:] for reply in replies} == {"#1", "#2"}
    assert all("Paris" in reply.text for reply in replies)

    router.close()

    with pytest.raises(Exception, match="refused"):
        router.chat("Hi")
