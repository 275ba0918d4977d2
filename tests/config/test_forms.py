"""However a configuration is written or saved, it makes the same router."""

import copy
import json
import subprocess
import sys

import pytest
import yaml

from llmrix_core import Router
from tests.config.samples import CLEAN, EXAMPLES, JAVA, SAME, SPRING, edited, under
from tests.configs import config, integration


def meaning(router):
    targets = [(t.id, t.provider.name, t.server.base_url) for t in router.targets.values()]
    as_written = {"integrations": {"__all__": {"provider", "base_url"}}, "routes": True}
    routes = [(repr(route), route.strategy_name) for route in router.routes.values()]
    return targets, routes, router.config.model_dump(exclude=as_written)


@pytest.mark.parametrize("form", SAME)
def test_each_form_means_the_same(load, form):
    assert meaning(load(SAME[form])) == meaning(load(CLEAN))


@pytest.mark.parametrize("form", SAME)
def test_each_form_means_the_same_in_a_dict_that_is_left_unchanged(load, form):
    data = yaml.safe_load(SAME[form])
    before = copy.deepcopy(data)
    with Router.from_dict(data) as router:
        assert meaning(router) == meaning(load(CLEAN))
    assert data == before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_encodings_and_line_ends_change_nothing(load, encoding, line_end):
    assert load(JAVA.replace("\n", line_end).encode(encoding)).config == load(JAVA).config


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_loads(load, encoding):
    content = json.dumps(yaml.safe_load(CLEAN), indent="\t").encode(encoding)
    assert meaning(load(content, "llmrix.json")) == meaning(load(CLEAN))


def test_other_documents_in_a_spring_file_are_ignored(load):
    text = f"---\n{SPRING}---\n{under('llmrix.model.router')}---\n"
    assert meaning(load(text)) == meaning(load(CLEAN))


def test_every_key_of_the_java_router_is_read(load, caplog):
    router = load(JAVA)
    settings, target = router.config, router.targets["openrouter/qwen/qwen3-32b"]

    assert router.routes.resolve(None).targets == (target,)
    assert target.capabilities == {
        *("chat", "embeddings", "streaming", "structured-output", "vision", "long-context")
    }
    assert target.model.metadata == {"tier": "1"}
    assert target.model.extensions == {"top_k": 20, "enable_thinking": False}
    assert (target.model.limits.max_concurrency, target.model.weight) == (4, 0)
    assert settings.integrations["OpenRouter"].app_name == "Café bot"
    assert settings.routes["support"].quota.tokens_per_minute == 200_000
    assert (settings.execution.retry_delay, settings.execution.cooldown) == (0.35, 120)
    assert (settings.execution.max_retries, settings.observability.include_cost) == (0, False)
    assert settings.state.redis.key_prefix == "shop:router"
    assert settings.http.auth.bootstrap_key.get_secret_value() == "gateway-key"
    assert not caplog.messages
    assert "sk-default" not in repr(settings)


def test_a_bare_duration_is_warned_of_only_where_spring_would_read_milliseconds(load, caplog):
    load(edited("30s", "30"))
    assert not caplog.messages
    assert load(edited("350ms", "350", JAVA)).config.execution.retry_delay == 350
    assert caplog.messages[0].startswith("retry-delay has no unit")


@pytest.mark.parametrize(
    ("written", "sent"),
    [
        ("${KEY}", "from-env"),
        ("${KEY:unused}", "from-env"),
        ("sk-${KEY}-${UNSET:a:b}", "sk-from-env-a:b"),
        ("${UNSET:${KEY}}", "from-env"),
        ("${my.api-key}", "${KEY}"),
        ("${UNSET:}", None),
        ("0123", "0123"),
        ("no", "no"),
        ("pa$$word", "pa$$word"),
    ],
)
def test_the_key_reaches_the_server_as_meant(load, upstream, monkeypatch, written, sent):
    monkeypatch.setenv("KEY", "from-env")
    monkeypatch.setenv("MY_API_KEY", "${KEY}\r\n")
    load(edited("sk-secret", written, edited("http://gpu.example:8000", upstream.root))).chat("Hi")
    assert upstream.requests[0].headers.get("authorization") == (sent and f"Bearer {sent}")


def test_request_fields_keep_their_types(load, upstream):
    fields = (
        "parameters.temperature: 0.5\n"
        "        extensions: {min_p: 1e-5, since: 2024-13-45, kw: {think: off}, id: '7'}"
    )
    text = edited("traits: [long-context]", fields)
    load(edited("http://gpu.example:8000", upstream.root, text)).chat("Hi")
    sent = {"temperature": 0.5, "min_p": 1e-5, "since": "2024-13-45", "kw": {"think": False}}
    assert upstream.chats[0].items() >= (sent | {"id": "7"}).items()


def test_names_stay_as_written(load):
    text = edited("general", "gpt-4.1", edited("sk-secret", "0123"))
    router = load(text.replace("gpu:", "options:").replace("gpu/", "options/"))
    assert router.routes.resolve(None).name == "gpt-4.1"
    assert router.config.integrations["options"].api_key.get_secret_value() == "0123"


@pytest.mark.parametrize(("provider", "is_sent"), [("OpenRouter", True), ("openai", False)])
def test_site_url_and_app_name_go_to_openrouter_only(upstream, caplog, provider, is_sent):
    entry = integration(upstream, provider=provider, site_url="https://a.example", app_name="Bot")
    with Router.from_dict(config({"a": entry})) as router:
        router.chat("Hi")
    headers = upstream.requests[0].headers
    expected = ("https://a.example", "Bot") if is_sent else (None, None)
    assert (headers.get("http-referer"), headers.get("x-title")) == expected
    assert ("for openrouter only" in caplog.text) != is_sent


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda text: text.partition(":")[0])
def test_the_manuals_examples_load(load, monkeypatch, caplog, example):
    monkeypatch.setenv("DEEPSEEK_API_KEY", "sk-test")
    assert load(example).explain("Hi").selected
    assert not caplog.messages


def test_importing_builds_no_schema_and_loads_no_yaml():
    code = (
        "import sys; from llmrix_core.config.schema import Config; "
        "print(Config.__pydantic_complete__, 'yaml' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False False\n"
