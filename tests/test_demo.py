import re

from typer.testing import CliRunner

from llmrix_core.cli import app


def test_the_demo_shows_cache_growth_releases_and_a_failover():
    result = CliRunner().invoke(app, ["demo"])

    assert result.exit_code == 0, result.output
    turns = re.findall(
        r"geography \d.*?(replica \d) \| prompt \d+ \| cached (\d+)", result.output, re.S
    )
    replicas, cached = [turn[0] for turn in turns], [int(turn[1]) for turn in turns]
    assert cached[0] < cached[1] < cached[2]
    assert replicas[0] == replicas[3] != replicas[4] == replicas[-1]
    assert "Paris" in result.output
    assert result.output.count("failover from") == 1
    assert len(re.findall(r"from message 1 on replica \d: released", result.output)) >= 3
    assert len(re.findall(r"from message 0 on replica \d: released", result.output)) == 2


def test_the_demo_runs_on_the_users_own_server(upstream):
    options = ["--base-url", upstream.url, "--model", "qwen3", "--provider", "vllm"]
    result = CliRunner().invoke(app, ["demo", *options], env={"LLMRIX_API_KEY": "sk-test"})

    assert result.exit_code == 0, result.output
    assert "cached not reported" in result.output
    assert "delegated" in result.output
    assert {chat["model"] for chat in upstream.chats} == {"qwen3"}
    assert upstream.requests[0].headers["authorization"] == "Bearer sk-test"


def test_a_mistake_is_one_line(upstream):
    result = CliRunner().invoke(app, ["demo", "--base-url", upstream.url])
    assert (result.exit_code, result.output.count("\n"), "--model" in result.output) == (1, 1, True)
