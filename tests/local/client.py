import json
import threading
from contextlib import contextmanager

import httpx

from llmrix_core.local import DEFAULT_CHAT_MODEL, _weights

CHAT = DEFAULT_CHAT_MODEL
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
# Keys and values of 30 layers, 3 heads, 16 tokens and 64 dimensions, in float32.
BLOCK_BYTES = 2 * 30 * 3 * 16 * 64 * 4


def user(text):
    return {"role": "user", "content": text}


def tool(name):
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def owner(salt, **fields):
    return {"cache_salt": salt, "cache_sharing": True, **fields}


def text(reply):
    return reply["choices"][0]["message"]["content"]


def cached(reply):
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def whole_prompt(reply):
    """The most that the cache can give: whole blocks, and never the last token."""
    return (reply["usage"]["prompt_tokens"] - 1) // 16 * 16


def chat_body(messages, **fields):
    return {"model": CHAT, "messages": messages, "max_tokens": 1, **fields}


@contextmanager
def before_each_step(action):
    hook = _weights.load("chat", CHAT).network.register_forward_pre_hook(lambda *_: action())
    try:
        yield
    finally:
        hook.remove()


@contextmanager
def model_held():
    """Holds the model inside its next step. One event says it is there, one lets it go on."""
    entered, go_on = threading.Event(), threading.Event()

    def hold():
        entered.set()
        go_on.wait()

    with before_each_step(hold):
        try:
            yield entered, go_on
        finally:
            go_on.set()


class Client:
    def __init__(self, engine):
        self.engine = engine
        self.http = httpx.Client(
            base_url=engine.url.removesuffix("/v1"),
            headers={"Authorization": f"Bearer {engine.api_key}"},
            timeout=300,
            trust_env=False,
            verify=False,  # plain HTTP: skips loading certificates for every client
        )

    def post(self, path, body):
        response = self.http.post(path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def chat(self, messages, **fields):
        return self.post("/v1/chat/completions", chat_body(messages, **fields))

    def open_stream(self, messages, **fields):
        body = chat_body(messages, stream=True, **fields)
        return self.http.stream("POST", "/v1/chat/completions", json=body)

    def stream(self, messages, **fields):
        with self.open_stream(messages, **fields) as response:
            *events, done = [line[6:] for line in response.iter_lines() if line]
        assert done == "[DONE]"
        return [json.loads(event) for event in events]

    def release(self, messages, index, **fields):
        body = {"model": CHAT, "messages": messages, "messages_released_index": index, **fields}
        reply = self.post("/release_kv_cache", body)
        assert reply["cache_salt"] == fields["cache_salt"]
        return reply["block_released"]
