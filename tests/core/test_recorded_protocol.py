"""The InferenceAffinity protocol against replies recorded from the embedded engine.

A request must equal the recorded one to get its reply. To record again, delete the cassette.
"""

import contextlib
import json
from pathlib import Path

import vcr

from llmrix_core import DEFAULT_CHAT_MODEL, InferenceAffinityModel, LocalEngine
from tests.configs import system, user

CASSETTE = Path(__file__).with_name("cassettes") / "inference_affinity.yaml"
SESSION = {"session_id": "t1", "enable_cache_sharing": True}


def same_json(one, other):
    assert json.loads(one.body) == json.loads(other.body)


@contextlib.contextmanager
def recorded_model(upstream):
    recorder = vcr.VCR(match_on=["method", "path", "json"], filter_headers=["authorization"])
    recorder.register_matcher("json", same_json)
    with contextlib.ExitStack() as stack:
        # On replay nothing is sent. If something were, it would reach only the scripted upstream.
        url, key = upstream.url, None
        if not CASSETTE.exists():
            engine = stack.enter_context(LocalEngine(chat=[DEFAULT_CHAT_MODEL]))
            engine.load()
            url, key = engine.url, engine.api_key
        cassette = stack.enter_context(recorder.use_cassette(str(CASSETTE)))
        settings = {"model": DEFAULT_CHAT_MODEL, "temperature": 0, "max_tokens": 12}
        yield InferenceAffinityModel(base_url=url, api_key=key, **settings), cassette


def test_chat_stream_and_release(either, upstream):
    window = [
        system("You are a geography teacher. Answer in one short, plain sentence."),
        user("What is the capital of France?"),
    ]
    with recorded_model(upstream) as (model, cassette):
        model = either(model)
        first = model.invoke(window, **SESSION)
        window += [first.message, user("And of Italy?")]
        with model.stream(window, **SESSION) as chunks:
            text = "".join(chunk.text for chunk in chunks)
        released = model.release("t1", window, messages_released_index=1)
        trimmed = model.invoke([window[0], window[-1]], **SESSION)

    assert ("Paris" in first.text, first.usage.cached_tokens) == (True, 0)
    assert ("Rome" in text, chunks.reply.usage.cached_tokens) == (True, 32)
    assert (released, trimmed.usage.cached_tokens) == (True, 16)
    assert (len(cassette), upstream.requests) == (4, [])
