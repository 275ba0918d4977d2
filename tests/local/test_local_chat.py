import json

import httpx
import pytest
import torch

from llmrix_core.local import _weights
from llmrix_core.local._chat_model import ChatModel
from llmrix_core.local._reply import Reply

from .client import (
    CHAT,
    EMBEDDER,
    before_each_step,
    chat_body,
    model_held,
    text,
    tool,
    user,
)

FRANCE = [user("What is the capital of France?")]
STORY = [user("Write a very long story about a dragon.")]
CALL = '<tool_call>{"name": "weather", "arguments": {"city": "Oslo"}}</tool_call>'


def deltas(chunks, field="content"):
    found = (choice["delta"].get(field) for chunk in chunks for choice in chunk["choices"])
    return [delta for delta in found if delta]


@pytest.fixture
def say(monkeypatch):
    """Makes the model's next reply this text, token by token: it is too small to be asked to."""
    tokenizer = _weights.load("chat", CHAT)._tokenizer
    script = []

    def advance(self, state, tokens):
        return torch.nn.functional.one_hot(torch.tensor(script.pop(0)), len(tokenizer))

    monkeypatch.setattr(ChatModel, "advance", advance)
    monkeypatch.setattr(ChatModel, "copy_block", staticmethod(lambda *_: torch.zeros(1)))
    monkeypatch.setattr(ChatModel, "resume", staticmethod(lambda blocks: blocks))
    return lambda reply: script.extend([*tokenizer.encode(reply), tokenizer.eos_token_id])


def test_a_stream_says_what_the_whole_reply_says(client, start):
    whole = client.chat(FRANCE, max_tokens=20, temperature=0, some_future_field=1)
    parts = [user([{"type": "text", "text": FRANCE[0]["content"]}])]
    chunks = start().stream(parts, max_tokens=20, stream_options={"include_usage": True})

    assert "Paris" in text(whole)
    assert "".join(deltas(chunks)) == text(whole)
    assert chunks[-2]["choices"][0]["finish_reason"] == whole["choices"][0]["finish_reason"]
    assert whole["choices"][0]["finish_reason"] == "stop"
    assert (chunks[-1]["choices"], chunks[-1]["usage"]) == ([], whole["usage"])


def test_max_completion_tokens_wins(client):
    reply = client.chat(FRANCE, max_tokens=9, max_completion_tokens=2)
    assert reply["usage"]["completion_tokens"] == 2
    assert reply["choices"][0]["finish_reason"] == "length"


def test_sampling(client):
    def sample(**fields):
        return text(client.chat(STORY, max_tokens=3, **fields))

    assert sample(temperature=2, seed=1) == sample(temperature=2, seed=1)
    assert sample(temperature=2, seed=1) != sample(temperature=2, seed=2)
    assert sample(temperature=2, top_p=1e-6) == sample(temperature=0)


def test_a_stop_string_that_spans_tokens_never_reaches_the_stream(client):
    chunks = client.stream(FRANCE, max_tokens=20, stop=["tal of Fr", "The end"])
    assert "".join(deltas(chunks)) == "The capi"
    assert chunks[-1]["choices"][0]["finish_reason"] == "stop"


def test_text_held_for_a_stop_string_is_sent_at_the_end():
    reply = Reply(["END"], calls_tools=False)
    assert [reply.update("the E", None), reply.update("the EN", "length")] == ["the ", "EN"]


def test_deltas_hold_whole_characters(client, say):
    say("鰯 and 🦩")
    chunks = client.stream(FRANCE, max_tokens=50)
    assert "".join(deltas(chunks)) == "鰯 and 🦩"


def test_tool_calls_are_parsed(client, say):
    say(CALL)
    choice = client.chat(FRANCE, max_tokens=99, tools=[tool("weather")])["choices"][0]
    function = choice["message"]["tool_calls"][0]["function"]
    assert (function["name"], json.loads(function["arguments"])) == ("weather", {"city": "Oslo"})
    assert (choice["message"]["content"], choice["finish_reason"]) == (None, "tool_calls")

    say(f"Let me look. {CALL}{CALL}")
    chunks = client.stream(FRANCE, max_tokens=99, tools=[tool("weather")])
    assert "".join(deltas(chunks)) == "Let me look. "
    calls = [(call["index"], call["function"]) for (call,) in deltas(chunks, "tool_calls")]
    assert calls == [(0, function), (1, function)]


@pytest.mark.parametrize(
    ("output", "choice"),
    [(CALL, "none"), ("<tool_call>{oops}</tool_call>", "auto"), (CALL[:30], "auto")],
)
def test_what_is_no_tool_call_stays_text(client, say, output, choice):
    say(output)
    chunks = client.stream(FRANCE, max_tokens=99, tools=[tool("weather")], tool_choice=choice)
    assert "".join(deltas(chunks)) == output


def test_tool_history_reaches_the_prompt(client):
    def prompt_tokens(arguments, result):
        call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": arguments}}
        history = [
            {"role": "assistant", "content": None, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "1", "content": result},
        ]
        return client.chat(FRANCE + history)["usage"]["prompt_tokens"]

    city = '{"city": "Oslo"}'
    assert prompt_tokens("{}", "") < prompt_tokens(city, "") < prompt_tokens(city, "Light rain")


def test_generation_ends_when_the_client_leaves(client):
    with model_held(), pytest.raises(httpx.ReadTimeout):
        client.http.post("/v1/chat/completions", json=chat_body(STORY, max_tokens=500), timeout=0.2)
    with client.open_stream(STORY, max_tokens=500) as response:
        next(line for line in response.iter_lines() if '"content":""' not in line and line)
    client.chat(FRANCE, max_tokens=3)

    # Requests take turns, so a generation that lived on would add steps of its own.
    steps = []
    with before_each_step(lambda: steps.append(1)):
        client.chat(FRANCE, max_tokens=3)
    assert len(steps) == 3


def test_a_failing_model_is_reported_without_the_prompt(client, caplog):
    def fail():
        raise ValueError("secret")

    with before_each_step(fail):
        whole = client.http.post("/v1/chat/completions", json=chat_body(FRANCE))
        with client.open_stream(FRANCE) as stream:
            last = [line for line in stream.iter_lines() if line][-1]
    assert whole.status_code == 500
    assert json.loads(last[6:]) == whole.json()
    assert "secret" not in whole.text + caplog.text


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"messages": [user("secret " * 9000)]}, 400, "maximum context length is 8192"),
        ({"messages": [user("secret " * 9000)], "stream": True}, 400, "maximum context length"),
        ({"max_tokens": 8190}, 400, "maximum context length"),
        ({"messages": [user([{"type": "image_url", "image_url": {}}])]}, 400, "only text"),
        ({"messages": [{"role": "secret", "content": "secret"}]}, 400, "messages.0.role"),
        ({"messages": []}, 400, "messages"),
        ({"tool_choice": "required"}, 400, "cannot force"),
        ({"tool_choice": tool("weather")}, 400, "cannot force"),
        ({"response_format": {"type": "json_object"}}, 400, "JSON"),
        ({"n": 2}, 400, "one choice"),
        ({"max_tokens": 0}, 400, "max_tokens"),
        ({"model": EMBEDDER}, 404, "does not exist"),
    ],
)
def test_refusals(client, fields, status, words):
    response = client.http.post("/v1/chat/completions", json=chat_body([user("secret")]) | fields)
    error = response.json()["error"]
    assert response.status_code == error["code"] == status
    assert words in error["message"]
    assert "secret" not in response.text
