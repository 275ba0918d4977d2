import re
import threading

import pytest

from tests.configs import config, integration
from tests.local.client import CHAT, EMBEDDER, RERANKER
from tests.upstream import USAGE, answer, failure, hang


def cached(tokens):
    return answer("OK", usage=USAGE | {"prompt_tokens_details": {"cached_tokens": tokens}})


def findings(result):
    """The rows of the live table, without their timings."""
    rows = result.lines[result.lines.index("Target Operation Answers Cached tokens Release") + 2 :]
    return [re.sub(r", [\d.]+ s", "", row) for row in rows[: rows.index("")]]


def test_a_file_is_summarised_without_its_secrets_or_a_request(llmrix, upstreams):
    a, b = upstreams(2)
    entry = integration(provider="vLLM", api_key="sk-secret")
    settings = config({"gpu": entry | {"base-url": [a.root, f"{b.url}?key=sk-secret"]}})
    settings["integrations"]["spare"] = integration(a)
    result = llmrix("check", settings)

    assert result.exit_code == 0
    assert result.lines[0].endswith("1 route, 3 targets, local state")
    assert "general (default) priority gpu/m#1, gpu/m#2" in result.lines
    assert f"gpu/m#1 vllm chat 100 {a.url}" in result.lines
    assert "In no route: spare/m" in result.lines
    assert "sk-secret" not in result.output
    assert a.connections == b.connections == 0


def test_a_mistake_is_one_line(llmrix, upstream):
    result = llmrix("check", config({"a": integration(upstream, provider="vlm")}))
    assert (result.exit_code, len(result.lines)) == (1, 1)
    assert "llmrix.json: integrations.a.provider: unknown provider. Did you" in result.stderr


def test_a_skipped_entry_fails_the_check_and_the_rest_is_still_tried(llmrix, upstream):
    integrations = {"a": integration(upstream), "b": integration(upstream, provider="vlm")}
    result = llmrix("check", config(integrations, fail_fast=False), "--live")
    assert result.exit_code == 1
    assert result.output.count("Skipping integrations.b.provider") == 1
    assert findings(result) == ["a/m chat yes not reported not offered"]


def test_live_shows_the_cache_hit_and_releases_its_own_session(llmrix, upstream):
    upstream.script(cached(0), cached(8))
    tight = {"limits": {"requests-per-minute": 1}, "max-input-tokens": 5}
    entry = integration(
        upstream, provider="inference-affinity", model=tight, forward_routing_hints=True
    )
    result = llmrix("check", config({"a": entry}), "--live")

    assert (result.exit_code, findings(result)) == (0, ["a/m chat yes 8 of 10 yes, 3 blocks"])
    first, second = upstream.chats
    (release,) = upstream.releases
    assert first["cache_salt"] == second["cache_salt"] == release["cache_salt"]
    assert (first["max_tokens"], release["messages_released_index"]) == (16, 0)
    assert "x-llmrix-routing-hints" not in upstream.requests[0].headers


def test_live_tries_the_targets_at_the_same_time(llmrix, upstreams):
    everyone = threading.Barrier(3, timeout=10)

    def answer_together(exchange):
        everyone.wait()
        answer("OK")(exchange)

    replicas = [upstream.script(answer_together) for upstream in upstreams(3)]
    assert llmrix("check", config({"a": integration(*replicas)}), "--live").exit_code == 0


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (failure(500, "\x1b[2J [/red]"), r"HTTP 500: \x1b[2J [/red]. See the server's log."),
        (failure(401, "bad key sk-secret"), "Check the API key."),
        (failure(404), "Check the model's name and the base URL."),
        (failure(429, headers={"retry-after": "1"}), "Try again later."),
        (hang, "timed out after 2 s. If the server is only slow, raise --timeout."),
    ],
)
def test_a_failing_replica_is_neither_retried_nor_covered_for(llmrix, upstreams, fault, words):
    bad, good = upstreams(2)
    settings = config({"a": integration(bad.always(fault), good, api_key="sk-secret")})
    result = llmrix("check", settings, "--live", "--timeout", "2")

    assert result.exit_code == 1
    assert findings(result) == ["a/m#1 chat no - -", "a/m#2 chat yes not reported not offered"]
    assert (len(bad.chats), len(good.chats)) == (1, 2)
    assert re.search(f"problem: a/m#1: chat: .*{re.escape(words)}", result.output)
    assert "sk-secret" not in result.output


def test_a_server_that_is_down_gets_its_remedy(llmrix, upstreams):
    (stopped,) = upstreams(1)
    stopped.stop()
    result = llmrix("check", config({"a": integration(stopped)}), "--live")
    assert result.exit_code == 1
    assert "refused. Check the base URL, and that the server is running.\n" in result.output


def test_the_session_is_released_when_the_second_request_fails(llmrix, upstream):
    upstream.script(answer("OK"), failure(500))
    result = llmrix("check", config({"a": integration(upstream, provider="vllm")}), "--live")
    assert (result.exit_code, len(upstream.releases)) == (1, 1)


@pytest.mark.parametrize(
    ("provider", "chat", "release_status", "status", "words"),
    [
        ("vllm", answer("OK"), None, 0, "Start the server with --enable-prompt-tokens-details"),
        ("vllm", cached(0), None, 0, "Turn on prefix caching"),
        ("vllm", cached(8), 404, 0, "needs a server plugin"),
        ("vllm", cached(8), 500, 1, "the release failed"),
        ("sglang", answer("OK"), None, 0, "Start the server with --enable-cache-report"),
        ("sglang", cached(8), None, 0, "--enable-session-radix-cache"),
        ("inference-affinity", cached(8), 404, 1, "use provider vllm"),
        ("openai", answer(""), None, 0, "not offered"),
    ],
)
def test_what_a_server_cannot_do_comes_with_its_remedy(
    llmrix, upstream, provider, chat, release_status, status, words
):
    if release_status:
        upstream.on("/release_kv_cache", failure(release_status))
    entry = integration(upstream.always(chat), provider=provider)
    result = llmrix("check", config({"a": entry}), "--live")
    assert (result.exit_code, words in result.output) == (status, True), result.output


def test_every_operation_of_every_model_is_tried(llmrix, upstream):
    upstream.on("/rerank", failure(404))
    models = [
        {"name": "small", "operations": ["embeddings"]},
        {"name": "large", "operations": ["embeddings", "rerank", "image-edit"]},
    ]
    result = llmrix("check", config({"a": integration(upstream, models=models)}), "--live")
    assert result.exit_code == 1
    assert findings(result) == [
        "a/small embeddings yes, 2 dimensions - -",
        "a/large embeddings yes, 2 dimensions - -",
        "a/large rerank no - -",
        "a/large image-edit not checked - -",
    ]


def test_live_on_the_embedded_engine(llmrix):
    served = {CHAT: "chat", EMBEDDER: "embeddings", RERANKER: "rerank"}
    models = [{"name": name, "operations": operation} for name, operation in served.items()]
    result = llmrix("check", config({"local": {"provider": "local", "models": models}}), "--live")

    assert result.exit_code == 0, result.output
    chat, embeddings, rerank = findings(result)
    assert re.search(r"chat yes [1-9]\d+ of \d+ yes, [1-9]\d* blocks", chat)
    assert embeddings.endswith("embeddings yes, 384 dimensions - -")
    assert rerank.endswith("rerank yes - -")
    assert f"local/{CHAT} local chat 100 embedded" in result.lines
