import json

import pytest

from llmrix_core.evaluation import EvaluationError, Pattern, Sample, evaluate, read_samples
from tests.evaluation.sets import shadowed, write

GOOD = {"id": "a", "input": "Hi", "expected": "OK"}
CLEAN = '{"id": "a", "input": "Café\u2028?", "expected": "oui"}\n{"input": "2", "expected": "b"}\n'


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.rstrip().encode(),
        ("\n" + CLEAN.replace("\n", " \t\n\n")).encode(),
        CLEAN.replace("\n", "\n\ufeff").encode(),
    ],
    ids=["clean", "bom", "utf-16", "crlf", "cr", "no last newline", "blank lines", "joined"],
)
def test_a_file_reads_alike_however_it_was_saved(tmp_path, content):
    (tmp_path / "d.jsonl").write_bytes(content)
    assert read_samples(tmp_path / "d.jsonl") == [
        Sample("Café\u2028?", "oui", "a"),
        Sample("2", "b"),
    ]


def test_numbers_keep_their_spelling_and_other_keys_are_kept(tmp_path):
    line = (
        '{"id": 7, "input": "?", "expected": [1.50, 123456789012345678901234, true, {"a": 1}], '
        '"answers": ["x"], "version": 3}'
    )
    (sample,) = read_samples(write(tmp_path / "d.jsonl", line))
    assert sample.id == "7"
    assert sample.accepted == ("1.50", "123456789012345678901234", "true", '{"a": 1}')
    assert sample.fields == {"answers": ["x"], "version": 3}


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ('{"input": "secret', "is not JSON"),
        ("[1]", "is not a JSON object"),
        ({"prompt": "secret"}, 'has no "input"'),
        ({"input": ""}, '"input" must be some text'),
        ({"input": [{"content": "secret"}]}, r"input\[0\] must be a dict with a 'role'"),
        ({"input": [{"role": "User", "content": "secret"}]}, r"input\[0\].role must be"),
        ({"input": "secret"}, 'has no "expected"'),
        ({"input": "secret", "expected": []}, 'has no "expected"'),
        (GOOD, 'has the same "id" as line 1'),
        ('{"input": ' + "[" * 300 + "]" * 300 + "}", "nests deeper"),
        pytest.param("[" * 100_000, "is not JSON", id="endless nesting"),
        (shadowed("a", "b"), "keep a shadow log's lines and plain samples in two files"),
        (shadowed("a", "b", version=2), '.*"version" must be 1'),
        (shadowed("a", "b", answers=[{"role": "shadow", "seconds": -1}]), r"answers\[0\].seconds"),
    ],
)
def test_a_bad_line_is_named_before_any_call(router, upstream, tmp_path, line, problem):
    data = write(tmp_path / "d.jsonl", GOOD, "", line)
    with pytest.raises(EvaluationError, match=f"d.jsonl: line 3: {problem}") as raised:
        evaluate(router, data, out=tmp_path / "out")
    assert "secret" not in str(raised.value)
    assert upstream.requests == []
    assert not (tmp_path / "out").exists()


def test_a_bad_pattern_is_named_by_its_line(router, tmp_path):
    data = write(tmp_path / "d.jsonl", GOOD, {"input": "Hi", "expected": "(a"})
    with pytest.raises(EvaluationError, match=r"line 2: .* is not a regular expression"):
        evaluate(router, data, scorer=Pattern())


def test_bytes_that_are_not_utf8_are_named_by_their_line(tmp_path):
    (tmp_path / "d.jsonl").write_bytes(json.dumps(GOOD).encode() + b'\n{"input": "caf\xe9"}')
    with pytest.raises(EvaluationError, match="line 2: is not text in UTF-8"):
        read_samples(tmp_path / "d.jsonl")


def test_ten_bad_lines_are_listed_and_the_rest_is_not_read(tmp_path):
    with pytest.raises(EvaluationError) as raised:
        read_samples(write(tmp_path / "d.jsonl", *["nonsense"] * 50))
    *_, tenth, last = str(raised.value).splitlines()
    assert "line 10: " in tenth
    assert last.endswith("more lines are wrong")


def test_an_indented_json_array_gets_one_message(tmp_path):
    with pytest.raises(EvaluationError, match=r"line 1: JSONL has one whole object a line.*$"):
        read_samples(write(tmp_path / "d.json", json.dumps([GOOD], indent=2)))


def test_a_line_past_the_limit_is_refused(tmp_path):
    with pytest.raises(EvaluationError, match="line 1: is over 33,554,432 characters"):
        read_samples(write(tmp_path / "d.jsonl", "x" * (32 * 2**20 + 1)))


def test_a_missing_or_empty_file_is_refused(tmp_path):
    with pytest.raises(EvaluationError, match="cannot be read"):
        read_samples(tmp_path / "none.jsonl")
    with pytest.raises(EvaluationError, match="has no samples"):
        read_samples(write(tmp_path / "d.jsonl", ""))


def test_results_never_overwrite_the_data(router, tmp_path):
    with pytest.raises(EvaluationError, match="would overwrite"):
        evaluate(router, write(tmp_path / "results.jsonl", GOOD), out=tmp_path)
