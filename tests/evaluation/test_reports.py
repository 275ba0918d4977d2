import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import httpx
import pytest

from llmrix_core.evaluation import EvaluationError, Judge, Report, Sample, Score, evaluate
from tests.configs import config, integration
from tests.evaluation.sets import PRICES, echo, echoes, shadowed, write

# Written by format version 1. Never regenerate it: every later version must open it.
STORED = Path(__file__).parent / "stored" / "v1"
HOSTILE = '</div></title></svg><script>alert(1)</script><img src=x onerror="a">&lt;\x1b[2J\u202e'


class Page(HTMLParser):
    def __init__(self, report):
        super().__init__()
        self.elements, self.text = [], ""
        self.feed(report.to_html())

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data

    @property
    def dots(self):
        """Each subject's (x, y) in percent, from the top left, the best subject first."""
        circles = [found for tag, found in reversed(self.elements) if tag == "circle"]
        return [(float(c["cx"][:-1]), float(c["cy"][:-1])) for c in circles]


def test_the_files_hold_the_report_and_no_key(router_of, upstream, tmp_path):
    router = router_of(config({"a": integration(upstream.always(echo), **{"api-key": "sk-hush"})}))
    report = evaluate(router, echoes("é", "fail"), out=tmp_path)
    assert Report.load(tmp_path) == report
    rows = [json.loads(line) for line in (tmp_path / "results.jsonl").read_bytes().splitlines()]
    assert [(r["version"], r["id"], r["score"], r["answer"]["text"]) for r in rows] == [
        (1, "1", 1, "é"),
        (1, "2", 0, None),
    ]
    assert len(list(tmp_path.iterdir())) == 4
    assert not any(b"sk-hush" in path.read_bytes() for path in tmp_path.iterdir())


def test_what_is_no_report_is_refused(tmp_path):
    write(tmp_path / "report.json", {"version": 1, "rows": 3})
    with pytest.raises(EvaluationError, match="is not the report of an evaluation"):
        Report.load(tmp_path)


def test_everything_from_outside_stays_text_and_nothing_is_fetched(router, tmp_path):
    line = shadowed(HOSTILE, HOSTILE, id=HOSTILE, input=HOSTILE, expected=HOSTILE)
    line["answers"][0] |= {"target": HOSTILE, "error": HOSTILE}
    log = write(tmp_path / "log.jsonl", line)
    page = Page(evaluate(router, log, scorer=lambda case: Score(1, HOSTILE)))
    assert not {tag for tag, _ in page.elements} & {"script", "img", "link", "a"}
    assert not {name for _, found in page.elements for name in found} & {"src", "href", "onerror"}
    assert HOSTILE.replace("\x1b", r"\x1b").replace("\u202e", r"\u202e") in page.text
    assert not {"\x1b", "\u202e"} & set(page.text)
    assert "url(" not in page.text


@pytest.mark.parametrize(
    ("prices", "words", "places"),
    [
        ((3, 1), "USD for 1,000 answers", [75, 25]),
        ((1, 0), "USD for 1,000 answers", [66.67, 0]),
        ((1000, 1), "(log scale)", [100, 0]),
        ((3, None), "unknown", [51, 90]),
    ],
)
def test_the_chart_places_cost_against_quality(router_of, upstreams, prices, words, places):
    right, wrong = upstreams(2)
    pool = {
        name: integration(u, model={"input-cost-per-million": usd, "output-cost-per-million": 0})
        for name, u, usd in zip("ab", (right.always(echo), wrong), prices, strict=True)
    }
    page = Page(evaluate(router_of(config(pool)), echoes("x")))
    assert words in page.text
    assert page.dots == list(zip(places, (0, 100), strict=True))


def test_without_any_cost_the_chart_shows_latency(router):
    page = Page(evaluate(router, echoes("OK")))
    assert "No cost is known" in page.text
    assert len(page.dots) == 1


def test_without_any_answer_there_is_no_chart(router, upstream):
    upstream.always(echo)
    assert "nothing to draw" in Page(evaluate(router, echoes("fail"))).text


def test_a_long_run_shows_its_worst_samples(router, tmp_path):
    lines = [shadowed("a", "a")] * 300 + [shadowed("a", "wrong " * 1000)]
    page = Page(evaluate(router, write(tmp_path / "log.jsonl", *lines)))
    assert sum(tag == "details" for tag, _ in page.elements) == 200
    assert "200 of 301" in page.text
    assert "wrong wron [and 2,000 characters]" in page.text


def stored_run(router_of, out, respond):
    model = {"name": "m", "operations": ["chat"], **PRICES}
    target = {"provider": "vllm", "base-url": "http://gpu.invalid/v1", "models": [model]}
    client = httpx.AsyncClient(transport=httpx.MockTransport(respond))
    router = router_of(config({"gpu": target}), http_async_client=client)
    samples = [Sample("Capital of France?", "Paris", "fr"), Sample("fail", "x", "bad")]
    return evaluate(router, samples, scorer=Judge("general"), out=out)


def test_a_stored_report_opens():
    report = Report.load(STORED)
    (summary,) = report.summaries
    assert (summary.subject, summary.quality, summary.failures) == ("gpu/m", 0.45, 1)
    assert [(row.id, row.answer.text, row.score) for row in report.rows] == [
        ("fr", "Paris", 0.9),
        ("bad", None, 0),
    ]
    assert "Capital of France?" in report.to_html()


def test_a_stored_run_resumes_without_a_call(router_of, tmp_path):
    shutil.copy(STORED / "progress.jsonl", tmp_path)
    calls = []
    assert stored_run(router_of, tmp_path, calls.append).rows == Report.load(STORED).rows
    assert calls == []
