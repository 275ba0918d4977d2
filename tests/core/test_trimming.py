import copy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from llmrix_core import ContextWindowError, InvalidRequestError, kept_in_steps, trim_in_steps
from tests.configs import assistant, system, user

sizes = st.integers(1, 30)
steps = st.one_of(
    st.just(["user"]),
    st.just(["assistant"]),
    st.integers(1, 3).map(lambda results: ["assistant"] + ["tool"] * results),
)


@st.composite
def histories(draw):
    roles = ["system"] * draw(st.integers(0, 2)) + sum(draw(st.lists(steps, max_size=25)), [])  # noqa: RUF017
    tokens = [draw(sizes) for _ in roles]
    return roles, tokens, draw(st.integers(20, 250)), draw(st.sampled_from([0, 0.3, 0.5, 1]))


def kept_or_none(*arguments):
    try:
        return kept_in_steps(*arguments)
    except ContextWindowError:
        return None


def essential(roles):
    """The system prompt, the newest user message, and the last message with the call it answers."""
    last = max((i for i, role in enumerate(roles) if role != "tool"), default=0)
    users = [i for i, role in enumerate(roles) if role == "user"]
    systems = [i for i, role in enumerate(roles) if role == "system"]
    return {*systems, *users[-1:], *range(last, len(roles))}


@given(histories())
def test_a_window_fits_and_is_a_valid_conversation(history):
    roles, tokens, max_tokens, _ = history
    kept = kept_or_none(*history)

    assert (kept is None) == (sum(tokens[i] for i in essential(roles)) > max_tokens)
    if kept is None:
        return
    assert kept == sorted(set(kept))
    assert sum(tokens[i] for i in kept) <= max_tokens
    assert essential(roles) <= set(kept)
    for index, role in enumerate(roles):
        if role == "tool":
            assert (index in kept) == (index - 1 in kept)
    opening = [i for i in kept if roles[i] != "system"][:1]
    assert all(roles[i] == "user" or "user" not in roles[:i] for i in opening)


@given(histories())
def test_appending_moves_the_cut_only_on_overflow_and_then_deeply(history):
    roles, tokens, max_tokens, keep = history
    system_tokens = sum(size for role, size in zip(roles, tokens, strict=True) if role == "system")
    before = []
    for length in range(1, len(roles) + 1):
        after = kept_or_none(roles[:length], tokens[:length], max_tokens, keep)
        if before is not None and after is not None:
            grown = [*before, length - 1]
            if sum(tokens[i] for i in grown) <= max_tokens:
                assert after == grown
            else:
                assert set(after) < set(grown)
                left = sum(tokens[i] for i in after) - system_tokens
                is_minimal = set(after) == essential(roles[:length])
                assert is_minimal or left <= keep * (max_tokens - system_tokens)
        before = after


def test_a_long_tool_loop_loses_its_oldest_calls():
    roles = ["system", "user", *["assistant", "tool"] * 5]
    assert kept_in_steps(roles, [10] * 12, max_tokens=110) == [0, 1, 8, 9, 10, 11]


class Counted(list):
    reads = 0

    def __getitem__(self, index):
        self.reads += 1
        return super().__getitem__(index)


@pytest.mark.parametrize("keep", [0.5, 1])
def test_the_work_is_linear_in_the_history(keep):
    roles = Counted(["user", "assistant", "tool", "assistant"] * 5000)
    tokens = Counted([7] * len(roles))
    kept_in_steps(roles, tokens, 10_000, keep)
    assert roles.reads + tokens.reads < 10 * len(roles)


def test_messages_are_trimmed_and_the_history_is_left_alone():
    history = [system()]
    for number in range(6):
        history += [user(f"Question {number}"), assistant("x" * 40)]
    before = copy.deepcopy(history)

    assert trim_in_steps(history, max_tokens=1000) == history
    assert trim_in_steps(history, max_tokens=100) == [system(), *history[7:]]
    assert trim_in_steps(history, max_tokens=5, token_counter=lambda _: 1) == [
        system(),
        *history[-4:],
    ]
    assert history == before


@pytest.mark.parametrize("limits", [{"max_tokens": 0}, {"max_tokens": 9, "keep": 50}])
def test_senseless_limits_are_refused(limits):
    with pytest.raises(InvalidRequestError, match=list(limits)[-1]):
        trim_in_steps([user("Hi")], **limits)
