"""The editors' schema and the manual both follow the code."""

import json
from typing import Annotated, get_args, get_origin

import pytest
import yaml
from jsonschema import Draft7Validator
from pydantic import TypeAdapter

from llmrix_core.config.fields import Section
from llmrix_core.config.json_schema import documented_keys, editor_schema
from llmrix_core.config.schema import Config
from llmrix_core.providers.catalog import BUILT_IN as PROVIDERS
from llmrix_core.selection.strategies import BUILT_IN as STRATEGIES
from tests.config.samples import CLEAN, EXAMPLES, JAVA, MANUAL, ROOT, SAME, edited

REGENERATE = "python -m llmrix_core.config.json_schema docs/configuration.md llmrix.schema.json"
PUBLISHED = json.loads((ROOT / "llmrix.schema.json").read_text(encoding="utf-8"))
ROWS = documented_keys(MANUAL)


def fields_of(section, prefix=""):
    for key, field in zip(section.key_names(), section.model_fields.values(), strict=True):
        yield prefix + key, field
        step = {dict: ".<name>.", tuple: "[]."}.get(get_origin(field.annotation), ".")
        for inner in (field.annotation, *get_args(field.annotation)):
            if isinstance(inner, type) and issubclass(inner, Section):
                yield from fields_of(inner, prefix + key + step)


def default_cell(field):
    if field.is_required():
        return "required"
    if isinstance(field.default, bool):
        return f"`{str(field.default).lower()}`"
    return "" if field.default_factory or not (field.default or field.default == 0) else None


def test_the_manual_lists_every_key_with_its_default():
    fields = dict(fields_of(Config))
    edits = [f"remove the row of {path}" for path in ROWS.keys() - fields.keys()]
    for path, field in fields.items():
        cell = default_cell(field)
        wanted = f"`{field.default}`" if cell is None else cell
        if path not in ROWS:
            table = max((key for key in ("", *ROWS) if has_table(key, path)), key=len)
            key = path.removeprefix(table).lstrip(".[]")
            edits.append(f"add to the table of `{table}`: | `{key}` | {wanted} | Its meaning |")
        elif ROWS[path].default != wanted and not reads_as_default(ROWS[path].default, field):
            edits.append(f"change the default of {path} to {wanted or 'a blank'}")
    assert not edits, "\n".join(["In docs/configuration.md:", *edits, f"Then run: {REGENERATE}"])


def has_table(key, path):
    return not key or (path.startswith(key) and f"### `{key}" in MANUAL)


def reads_as_default(cell, field):
    if not cell.startswith("`"):
        return False
    adapter = TypeAdapter(Annotated[field.annotation, None, *field.metadata])
    return adapter.validate_python(cell.strip("`")) == field.default


def test_the_manual_names_every_provider_and_strategy():
    for provider in PROVIDERS:
        assert f"`{provider.name}`" in ROWS["integrations.<name>.provider"].meaning
    for strategy in STRATEGIES:
        assert f"`{strategy}`" in ROWS["routes.<name>.strategy"].meaning


def test_the_published_schema_is_current():
    is_current = editor_schema(ROWS) == PUBLISHED
    assert is_current, f"Run: {REGENERATE}"
    Draft7Validator.check_schema(PUBLISHED)


GOOD = {"java": JAVA, **SAME, **{f"example {n}": text for n, text in enumerate(EXAMPLES)}}


@pytest.mark.parametrize("form", GOOD)
def test_an_editor_accepts_what_the_router_accepts(form):
    Draft7Validator(PUBLISHED).validate(yaml.safe_load(GOOD[form]))


@pytest.mark.parametrize("form", ["clean", "nested root", "dotted root", "snake case"])
@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("execution", "executon"),
        ("strategy", "stratgy"),
        ("traits", "trait"),
        ("rerank", "rerenk"),
        ("32000", "0"),
        ("30s", "soon"),
        ("true", "maybe"),
        ("gpu/qwen3", "qwen3"),
        ("provider: vllm", ""),
    ],
)
def test_an_editor_marks_a_mistake(form, old, new):
    text = edited(old, new, SAME.get(form, CLEAN))
    assert not Draft7Validator(PUBLISHED).is_valid(yaml.safe_load(text))
