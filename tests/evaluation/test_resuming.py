import json
import signal
import subprocess
import sys

import pytest

from llmrix_core.evaluation import Custom, EvaluationError, Judge, Report, Sample, evaluate
from tests.configs import config, integration
from tests.evaluation.sets import PRICES, asked, echo, echoes, write
from tests.orchestration.test_onnx_policy import ACTIONS, manifest  # noqa: F401
from tests.upstream import answer, eventually, failure, hang


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_command_resumes(llmrix, upstream, tmp_path, stop):
    settings, out = config({"a": integration(upstream)}), tmp_path / "out"
    data = write(tmp_path / "d.jsonl", *({"input": c, "expected": c} for c in "abcde"))
    arguments = str(data), "--out", str(out), "--concurrency", "1"
    upstream.script(echo, echo, hang).always(echo)
    # A shell's background job would ignore SIGINT.
    program = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from llmrix_core.cli import app; app()"
    )
    command = [sys.executable, "-c", program, "eval", write(tmp_path / "c.json", settings)]
    with subprocess.Popen([*command, *arguments], stderr=subprocess.PIPE, text=True) as process:
        try:
            eventually(lambda: len(upstream.chats) == 3, 90)
        finally:
            process.send_signal(stop)
        said = process.communicate()[1]
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert said == "Interrupted. The same command resumes the run.\n"

    assert llmrix("eval", settings, *arguments).exit_code == 0
    assert asked(upstream) == list("abccde")
    assert [row.score for row in Report.load(out).rows] == [1] * 5


@pytest.mark.parametrize("lost", [1, 2, 30, "half a character"])
def test_a_line_cut_short_costs_that_answer_at_most(router, upstream, tmp_path, lost):
    upstream.always(echo)
    evaluate(router, echoes("a", "é"), out=tmp_path, concurrency=1)
    content = (tmp_path / "progress.jsonl").read_bytes()
    end = -lost if isinstance(lost, int) else content.index("é".encode()) + 1
    (tmp_path / "progress.jsonl").write_bytes(content[:end])
    for _ in range(2):
        assert evaluate(router, echoes("a", "é", "c"), out=tmp_path).summaries[0].quality == 1
    assert asked(upstream) == ["a", "c", "é"] + ["é"] * (lost != 1)


def test_only_changed_inputs_are_asked_and_expected_is_read_anew(router, upstream, tmp_path):
    upstream.always(echo)
    evaluate(router, [Sample(text, text, id=text) for text in "abc"], out=tmp_path)
    changed = [Sample("new", "new", id="a"), Sample("c", "other", id="c"), *echoes("b", "b")]
    report = evaluate(router, changed, out=tmp_path)
    assert [(r.answer.text, r.score) for r in report.rows] == [
        ("new", 1),
        ("c", 0),
        ("b", 1),
        ("b", 1),
    ]
    assert asked(upstream) == ["a", "b", "b", "c", "new"]


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize(
    ("change", "asks_again"),
    [
        ({"model": {"parameters": {"temperature": 1}}}, True),
        ({"model": PRICES}, True),
        ({"headers": {"x-revision": "2"}}, True),
        ({"base-url": "/other/v1"}, True),
        ({"api-key": "rotated"}, False),
        ({"model": {"limits": {"max-concurrency": 3}}}, False),
    ],
)
def test_a_changed_target_is_asked_again(router_of, upstream, tmp_path, change, asks_again, whole):
    if "base-url" in change:
        change = {"base-url": upstream.root + change["base-url"]}
    for settings in ({}, change):
        target = integration(upstream, **{"headers": {"x-revision": "1"}} | settings)
        evaluate(router_of(config({"a": target})), echoes("x"), out=tmp_path, whole=whole)
    assert len(upstream.chats) == 1 + asks_again


def test_a_policy_that_was_trained_again_is_asked_again(router_of, upstream, tmp_path, manifest):  # noqa: F811
    pool = {name.partition("/")[0]: integration(upstream) for name, _ in ACTIONS}
    calls = []
    for bias in (1, 1, 2):
        fugu = {"policy-manifest": str(manifest(bias=(bias, 0, 0, 0.5))), "max-turns": 1}
        router = router_of(config(pool, "fugu", route={"fugu": fugu}))
        evaluate(router, echoes("x"), out=tmp_path / "out")
        calls.append(len(upstream.chats))
    assert calls == [1, 1, 2]


def test_changed_params_are_asked_again(router, upstream, tmp_path):
    for params in ({}, {"seed": None}, {"seed": 1}):
        evaluate(router, echoes("x"), out=tmp_path, params=params)
    assert len(upstream.chats) == 2


def test_a_judge_is_paid_once_unless_it_failed_or_something_changed(router_of, upstreams, tmp_path):
    target, judge = upstreams(2)
    judge.script(failure(400), *(answer(f"Score: {n}") for n in (1, 2, 3, 4)))

    def score(expected="x", criteria=None, model=None):
        settings = config({"a": integration(target)})
        settings["integrations"]["j"] = integration(judge, model=model)
        settings["routes"]["judge"] = {"models": ["j/m"]}
        scorer, data = Judge("judge", criteria=criteria), [Sample("Hi", expected)]
        return evaluate(router_of(settings), data, scorer=scorer, out=tmp_path).rows[0].score

    assert [score(), score(), score()] == [None, 0.1, 0.1]
    assert [score(expected="y"), score(criteria="Short")] == [0.2, 0.3]
    assert score(model={"parameters": {"seed": 1}}) == 0.4
    assert len(target.chats) == 1


def test_your_own_scorer_runs_anew_unless_it_has_a_version(router, tmp_path):
    def score(value, version=None):
        scorer = Custom(lambda case: value, version=version)
        return evaluate(router, echoes("x"), scorer=scorer, out=tmp_path).rows[0].score

    assert [score(0.1), score(0.2)] == [0.1, 0.2]
    assert [score(0.3, "1"), score(0.4, "1"), score(0.5, "2")] == [0.3, 0.3, 0.5]


def test_running_again_does_not_wash_failures_away(router, upstream, tmp_path):
    upstream.script(failure(400)).always(echo)
    evaluate(router, echoes("x"), out=tmp_path)
    kept = evaluate(router, echoes("x"), out=tmp_path)
    assert kept.summaries[0].failures == 1
    assert "--retry-failed" in kept.notes[-1]

    retried = evaluate(router, echoes("x"), out=tmp_path, retry_failed=True)
    assert (retried.summaries[0].quality, retried.rows[0].answer.earlier_failures) == (1, 1)
    assert "earlier failures of 1 answer" in retried.notes[-1]


def test_a_later_format_is_refused(router, tmp_path):
    evaluate(router, echoes("x"), out=tmp_path)
    for name in ("progress.jsonl", "report.json"):
        write(tmp_path / name, json.loads((tmp_path / name).read_text()) | {"version": 2})
    with pytest.raises(EvaluationError, match="format version 2"):
        evaluate(router, echoes("x"), out=tmp_path)
    with pytest.raises(EvaluationError, match="format version 2"):
        Report.load(tmp_path)
