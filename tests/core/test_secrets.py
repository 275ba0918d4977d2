"""Whatever a server repeats of a request, no key or prompt reaches an error or a log."""

import json
import re

import pytest

from llmrix_core import LLMRixError
from tests.configs import integration, system, user
from tests.upstream import ROLE, cut, delta, event, failure, stream

KEY = "sk-live-ZYXWVUTSRQPONMLK"
MESSAGES = [
    system("pin QRST"),
    user('My card number is\nWXYZ WXYZ WXYZ, "Ada". 我的密码是天王盖地虎宝塔镇河妖'),
]
PRIVATE = ("sk-li", "ZYXW", "NMLK", "WXYZ", "card", "Ada", "QRST", "天王", "5929")


@pytest.fixture
def shown(make_router, upstream, ask, caplog):
    """Everything that a failed call leaves for a person or an error tracker to read."""

    def fail(step, messages=MESSAGES, how=ask):
        caplog.set_level("DEBUG")
        router = make_router({"a": integration(upstream.always(step), **{"api-key": KEY})})
        with pytest.raises(LLMRixError) as caught:
            how(router, messages)
        error = caught.value
        text = f"{error} {(error, vars(error), error.__context__, error.__cause__)} {caplog.text}"
        # An id or a duration may hold a secret's few digits by chance.
        return re.sub(r"[0-9a-f]{32}|seconds=[0-9.e-]+", "", text)

    return fail


@pytest.mark.parametrize(
    "echo",
    [
        f"Bad header Bearer {KEY} (sk-li****NMLK)",
        f"无效的令牌{KEY}",
        f"Bearer%20{KEY}",
        f"key:\\n{KEY[:-2]}",
        f"{'word ' * 116}{KEY}",
        repr(MESSAGES),
        json.dumps(MESSAGES),
        json.dumps(repr(MESSAGES)),
    ],
    ids=range(8),
)
def test_an_echo_is_masked(shown, echo):
    text = shown(failure(500, f"Validation failed. {echo}"))
    assert "Validation failed" in text
    assert [secret for secret in PRIVATE if secret in text] == []


def test_an_echo_in_the_middle_of_a_stream_is_masked(shown):
    def drain(router, messages):
        with router.stream(messages) as chunks:
            list(chunks)

    step = stream(ROLE, delta(content="A"), event({"error": {"message": f"Lost {KEY} {MESSAGES}"}}))
    text = shown(step, how=drain)
    assert "Lost" in text
    assert [secret for secret in PRIVATE if secret in text] == []


@pytest.mark.parametrize("padding", [10**6, 5 * 10**6])
def test_an_echo_of_a_very_long_prompt_is_masked(shown, padding):
    text = shown(failure(400, f"Bad: {MESSAGES[1]['content']}"), [*MESSAGES, user("x" * padding)])
    assert [secret for secret in PRIVATE if secret in text] == []


def test_a_librarys_own_exception_is_not_kept(shown):
    def garbled(exchange):
        exchange.wfile.write(b"NOT HTTP\r\n\r\n")
        cut(exchange)

    assert KEY not in shown(garbled)
