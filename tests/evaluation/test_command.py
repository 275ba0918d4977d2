import re
import sys

import pytest

from tests.configs import config, integration
from tests.evaluation.sets import PRICES, echo, shadowed, write
from tests.upstream import failure

LINES = {"input": "Paris", "expected": "paris"}, {"input": "fail", "expected": "x"}


@pytest.fixture
def run(llmrix, upstream, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    upstream.always(echo)
    settings = config({"a": integration(upstream, model=PRICES), "b": integration(upstream)})

    def run(*options, lines=LINES):
        write(tmp_path / "d.jsonl", *lines)
        return llmrix("eval", settings, "d.jsonl", "--out", "out", *options)

    return run


def test_the_table(run, upstream, tmp_path):
    result = run("--route", "general", "--ignore-case", "--max-tokens", "7")
    lines = [re.sub(r"[\d.]+ m?s", "T", line) for line in result.lines]
    assert result.exit_code == 0
    assert "a/m 0.500 T T 0.0200 1 of 2" in lines
    assert "b/m 0.500 T T unknown 1 of 2" in lines
    assert lines[-1] == "Report: out/report.html"
    assert (tmp_path / "out/report.html").exists()
    assert {chat["max_tokens"] for chat in upstream.chats} == {7}


def test_a_terminal_gets_a_progress_bar(run, monkeypatch):
    assert run().stderr == ""
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert re.search(r"Asking.*4/4", run().stderr)


def test_a_bad_line_is_one_message(run):
    result = run(lines=[LINES[0], "{"])
    assert result.exit_code == 1
    assert result.stderr.startswith("error: d.jsonl: line 2: is not JSON")


def test_a_subject_with_no_answer_fails_the_command(run, upstream):
    upstream.always(failure(400, "[red]no\x1b[2J"))
    result = run("--whole")
    assert result.exit_code == 1
    assert "route general 0.000 unknown unknown unknown 2 of 2" in result.lines
    assert "[red]no" in result.output
    assert "\x1b" not in result.output


def test_a_shadow_log_cannot_drive_the_terminal(run):
    line = shadowed("a", "a")
    line["answers"][1]["target"] = "[bold]\x1b]0;x\x07"
    result = run(lines=[line])
    assert "gpu/qwen3#1 (primary) reference 400 ms 400 ms 1.00 0 of 1" in result.lines
    assert r"[bold]\x1b]0;x\x07 (shadow) 1.000" in "\n".join(result.lines)
    assert "compared with the primary answer" in result.output


@pytest.mark.parametrize(
    "scorer", ["python:mine.py:fifth", "python:mine:fifth", "python:mine.py:wrapped"]
)
def test_your_own_scorer(run, tmp_path, scorer):
    write(
        tmp_path / "mine.py",
        "from llmrix_core.evaluation import Custom",
        "def fifth(case): return 1 / len(case.text)",
        "wrapped = Custom(fifth)",
    )
    result = run("--scorer", scorer, lines=LINES[:1])
    assert result.lines[0] == "1 sample, scored by fifth"
    assert any(line.startswith("a/m 0.200") for line in result.lines)


@pytest.mark.parametrize(
    ("options", "status", "problem"),
    [
        (["--scorer", "bleu"], 2, "expected exact"),
        (["--scorer", "judge"], 2, "expected exact"),
        (["--criteria", "Short"], 2, "judge:ROUTE"),
        (["--scorer", "pattern:("], 1, "not a regular expression"),
        (["--scorer", "python:none.py:f"], 1, "none.py: FileNotFoundError"),
        (["--scorer", "python:json:nothing"], 1, "defines no 'nothing'"),
        (["--out", "d.jsonl"], 1, "results need a folder"),
    ],
)
def test_wrong_options_cost_no_call(run, upstream, options, status, problem):
    result = run(*options)
    assert (result.exit_code, upstream.requests) == (status, [])
    assert problem in result.output
