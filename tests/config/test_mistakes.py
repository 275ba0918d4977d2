"""What is refused at start-up, and in which words."""

import logging
import traceback

import pytest
import yaml

from llmrix_core import ConfigurationError, Router
from tests.config.samples import CLEAN, JAVA, edited, under

GPU, MODEL = "integrations.gpu", "integrations.gpu.models[0]"
KEY, TRAITS, TIMEOUT = "api-key: sk-secret", "traits: [long-context]", "timeout: 30s"
INTEGRATIONS, ROUTES = CLEAN.partition("routes:")[0], "routes:" + CLEAN.partition("routes:")[2]
OTHER_ROUTE = "routes:\n  other:\n    models: [gpu/qwen3]\n"

# What is written, in place of what, and how the message starts.
MISTAKES = [
    ("base-url", "base-ulr", f"{GPU}: unknown key 'base-ulr'. Did you mean 'base-url'?"),
    ("execution", "executon", "unknown key 'executon'. Did you mean 'execution'?"),
    ("vllm", "vlm", f"{GPU}.provider: unknown provider. Did you mean 'vllm'?"),
    (KEY, "authenticator: barer", f"{GPU}.authenticator: unknown authenticator. Did you mean 'be"),
    ("round-robin", "robin", "routes.general.strategy: unknown strategy. Did you mean 'round-"),
    ("gpu/qwen3", "gpu/qwen", "routes.general.models[0]: unknown model. Did you mean 'gpu/qwen3'"),
    ("name: qwen3", 'name: "a\\nb"', "routes.general.models[0]: unknown model."),
    ("gpu/qwen3", "qwen3", "routes.general.models[0]: expected integration/model"),
    ("gpu/qwen3", "gpu/qwen3, GPU/qwen3", "routes.general.models[1]: is listed twice"),
    ("[gpu/qwen3]", "[]", "routes.general.models: expected at least one entry"),
    ("chat,", "chatt,", f"{MODEL}.operations[0]: unknown value. Did you mean 'chat'?"),
    ("[chat, rerank]", "[]", f"{MODEL}.operations: expected at least one entry"),
    ("[chat, rerank]", "", f"{MODEL}.operations: is required"),
    ("vllm", "ollama", f"{MODEL}.operations: ollama has no 'rerank'. Expected one of: chat, emb"),
    ("vllm", "", f"{GPU}.provider: is required"),
    ("http://gpu.example:8000/v1", "", f"{GPU}.base-url: is required for vllm"),
    ("http://", "", f"{GPU}.base-url[0]: expected a URL such as"),
    ("8000/v1", "8000/v1, http://gpu.example:8000", f"{GPU}.base-url: the same replica"),
    (KEY, "api-mode: response", f"{GPU}.api-mode: "),
    (KEY, "ca-file: missing.pem", f"{GPU}.ca-file: cannot load"),
    (KEY, "api-key: ${UNSET}", f"{GPU}.api-key: the environment variable UNSET is not set"),
    (KEY, "api-key: ${UNSET:-x}", f"{GPU}.api-key: expected ${{UNSET:default}}, with no '-'"),
    (KEY, f"{KEY}\n    api_key: other", f"{GPU}: 'api-key' is given twice"),
    (KEY, f"{KEY}\n    {KEY}", "line 6: 'api-key' is given twice"),
    (KEY, "api-key: !ENV KEY", "line 5: YAML tags are not supported"),
    (KEY, "api-key: {{ key }}", "line 5: expected a key"),
    ("true", "maybe", f"{GPU}.forward-routing-hints: expected true or false"),
    ("32000", "32,000", f"{MODEL}.max-input-tokens: expected a whole number"),
    ("32000", "0", f"{MODEL}.max-input-tokens: must be greater than 0"),
    ("32000", "1\n      - {name: qwen3, operations: chat}", f"{GPU}.models: [0] and [1] have the"),
    (TRAITS, "weight: -1", f"{MODEL}.weight: must be greater than or equal to 0"),
    (TRAITS, "input-cost-per-million: 0,5", f"{MODEL}.input-cost-per-million: expected a number"),
    (TRAITS, "input-cost-per-million: nan", f"{MODEL}.input-cost-per-million: must be a finite"),
    (TRAITS, "limits: 5", f"{MODEL}.limits: expected a mapping"),
    (TRAITS, "limits.max-concurrency: 0", f"{MODEL}.limits.max-concurrency: must be greater"),
    (TRAITS, "extensions: {temperature: 1}", f"{MODEL}: 'temperature' is a standard field"),
    (TRAITS, "parameters: {stream: true}", f"{MODEL}: 'stream' is set by the router"),
    ("30s", "0s", "execution.timeout: must be greater than 0"),
    ("30s", "1:30", "execution.timeout: expected a duration"),
    (TIMEOUT, "max-retries: -1", "execution.max-retries: must be greater than or equal to 0"),
    (TIMEOUT, "failure-threshold: 0", "execution.failure-threshold: must be greater than 0"),
    (TIMEOUT, f"{TIMEOUT}\nexecution.timeout: 1s", "'timeout' is given twice"),
    (TIMEOUT, "\nstate.mode: redis", "state: mode 'redis' needs redis.uri"),
    (TIMEOUT, "\nstate.local.quota-idle-timeout: 59s", "state.local.quota-idle-timeout: must be"),
    (TIMEOUT, "\nenabled: false", "enabled: is false"),
    (TIMEOUT, "\ndefault-route: genral", "default-route: unknown route. Did you mean 'general'?"),
    ("routes:\n  general", f"{OTHER_ROUTE}  chat", "default-route: is required, as no route is"),
    (ROUTES, "routes: {}", "routes: expected at least one entry"),
    (INTEGRATIONS, "integrations: {}\n", "integrations: expected at least one entry"),
    (INTEGRATIONS, "", "integrations: is required"),
    ("  gpu:", "  a/b:", "integrations.a/b: expected a name without '/'"),
    (CLEAN, "# nothing\n", "expected the keys 'integrations' and 'routes'"),
    (CLEAN, under("llmrix.router"), "expected the keys 'integrations' and 'routes' under llmrix."),
    (CLEAN, f"{CLEAN}---\n{CLEAN}", "has settings in several '---' documents"),
]


@pytest.mark.parametrize(("old", "new", "message"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_is_one_line_that_names_its_key(refusal, old, new, message):
    said = refusal(edited(old, new))
    assert said.startswith(message)
    assert "\n" not in said


def test_a_feature_that_the_provider_lacks_is_refused(refusal):
    text = edited(TRAITS, "features: prompt-cache", edited("vllm", "ollama"))
    assert "features: ollama has no 'prompt-cache'" in refusal(edited(", rerank", "", text))


def test_syntax_errors_come_with_their_remedy(refusal):
    assert 'put "${NAME}" in quotes' in refusal(edited("[gpu/qwen3]", "[${MODEL}]"))
    assert "Use spaces" in refusal(edited("  timeout", "\ttimeout"))
    assert "no-break space" in refusal(edited("provider: ", "provider:\xa0"))
    assert "save it as UTF-8" in refusal(JAVA.encode("cp1252"))


def test_bad_json_is_refused(refusal):
    assert refusal('{\n"routes": }', "a.json").startswith("line 2: ")
    assert refusal('{"routes": 1, "routes": 2}', "a.json") == "'routes' is given twice"
    assert "32 levels" in refusal("[" * 1_000_000, "a.json")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigurationError, match=r"absent\.yaml: cannot be read"):
        Router.from_file(tmp_path / "absent.yaml")


@pytest.mark.parametrize("value", ["many", "${UNSET}"])
def test_several_mistakes_are_listed_together(refusal, value):
    lines = refusal(edited("32000", value, edited("30s", value))).splitlines()
    keys = [line.partition(":")[0] for line in lines]
    assert keys == [f"{MODEL}.max-input-tokens", "execution.timeout"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        *((old, "hunter2") for old in ("vllm", "true", "32000", "30s", "round-robin", "rerank")),
        ("gpu/qwen3", "hunter2"),
        ("gpu/qwen3", "gpu/hunter2"),
        ("8000", "hunter2"),
        ("http://", "http://user:hunter2@"),
        (KEY, "authenticator: hunter2"),
        (KEY, "api_kee: hunter2"),
        (KEY, "api-key: *hunter2"),
        (KEY, "api-key: !hunter2"),
        (KEY, 'api-key: "hunter2'),
        (KEY, "api-key: [hunter2]"),
        (KEY, "api-key: hunter2é"),
        (KEY, "headers: {x-key:hunter2}"),
        (KEY, "options: {pin: !!int hunter2}"),
        (TRAITS, "limits: {api-key:hunter2}"),
        (TIMEOUT, "\ndefault-route: hunter2"),
    ],
)
def test_no_value_is_quoted(load, old, new):
    with pytest.raises(ConfigurationError) as raised:
        load(edited(old, new))
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("bad", ["provider: vlm", "provdier: vllm", "provider: ${UNSET}"])
def test_without_fail_fast_bad_entries_are_logged_and_skipped(load, refusal, caplog, bad):
    entry = f"  bad:\n    {bad}\n    models: [{{name: m, operations: chat}}]\n"
    routes = "  only-bad:\n    models: [bad/m]\n  empty:\n    models: []\n"
    text = edited("routes:\n", f"{entry}routes:\n{routes}", edited("[gpu/", "[bad/m, gpu/"))
    assert refusal(text).startswith(("integrations.bad", "routes.empty"))

    router = load(text + "fail_fast: ${UNSET:OFF}\n")

    assert (list(router.targets), list(router.routes)) == (["gpu/qwen3"], ["general"])
    skipped = {record.skipped for record in caplog.records if record.levelno == logging.WARNING}
    assert skipped >= {"integrations.bad", "routes.only-bad", "routes.empty"}


@pytest.mark.parametrize(
    ("old", "new"), [("strategy", "stratgy"), ("round-robin", "robin"), ("gpu/qwen3", "gpu/none")]
)
def test_without_fail_fast_no_other_route_stands_in_for_the_default(refusal, old, new):
    text = edited("routes:\n", OTHER_ROUTE, edited(old, new))
    assert refusal(text + "fail-fast: false\n").startswith("routes.general")


def doubling(first, line):
    return f"{first}\n" + "".join(line.format(n=n, last=n - 1) + "\n" for n in range(1, 25))


TOO_BIG = {
    "bytes": ("#" * (4 * 2**20 + 1), "4 MiB"),
    "values": ("a: [" + "1," * 1_000_000 + "1]", "50,000 values"),
    "brackets": ("a: " + "[" * 1_000_000, "32 levels"),
    "cycle": ("a: &a [*a]", "32 levels"),
    "aliases": (doubling("a0: &a0 x", "a{n}: &a{n} [*a{last}, *a{last}]"), "50,000 values"),
    "long aliases": (f"a: &a {'x' * 10_000}\nb: [{'*a,' * 1000}]", "4 MiB"),
    "variables": (
        doubling("v.0: x", "v.{n}: ${{v.{last}}}${{v.{last}}}")
        + edited("sk-secret", "${v.24}", under("llmrix.model.router")),
        "50,000 values",
    ),
}


@pytest.mark.parametrize("kind", TOO_BIG)
def test_a_file_past_a_limit_is_refused(refusal, kind):
    text, limit = TOO_BIG[kind]
    assert f"the limit of {limit}" in refusal(text)


def test_a_dict_past_a_limit_is_refused():
    cycle, wide = {}, ["x"]
    cycle["again"] = cycle
    for _ in range(25):
        wide = [wide, wide]
    for value, limit in ((cycle, "32 levels"), (wide, "50,000 values"), ("x" * 2**23, "4 MiB")):
        data = yaml.safe_load(CLEAN)
        data["integrations"]["gpu"]["options"] = {"a": value}
        with pytest.raises(ConfigurationError, match=f"the limit of {limit}"):
            Router.from_dict(data)


def test_a_flood_of_mistakes_is_cut_short(refusal):
    lines = refusal(edited("chat, rerank", "x," * 500)).splitlines()
    assert (len(lines), lines[-1]) == (21, "and 480 more")
