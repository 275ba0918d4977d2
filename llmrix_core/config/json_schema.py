"""The JSON Schema for editors: pydantic's, widened to the forms that the loader also reads.

    python -m llmrix_core.config.json_schema docs/configuration.md llmrix.schema.json

The descriptions come from the manual's tables, so that each is written once and none is
loaded with the package.
"""

import json
import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from llmrix_core.config.keys import JAVA_ROOT
from llmrix_core.config.schema import Config

Schema = dict[str, Any]

_ROUTER = "#/definitions/router"
_UNCHECKED = {"$ref": "#/definitions/blank-or-variable"}
_NUMBER = r"[-+]?[0-9_]*\.?[0-9]+([eE][-+]?[0-9]+)?"
_DURATION = r"[0-9]*\.?[0-9]+ *([mM][sS]|[sSmMhHdD])?|[pP][0-9.dDtThHmMsS]+"


class Row(NamedTuple):
    default: str
    meaning: str


def documented_keys(manual: str) -> dict[str, Row]:
    """The rows of the `Key | Default | Meaning` tables. A heading in code is their prefix."""
    rows: dict[str, Row] = {}
    prefix = ""
    for block in manual.split("\n\n"):
        if heading := re.fullmatch(r"#+ (?:`(.+)`|.+)", block):
            prefix = f"{heading[1]}." if heading[1] else ""
        elif block.startswith("| Key | Default | Meaning |"):
            for key, default, meaning in re.findall(
                r"(?m)^\| `(.+?)` \| (.*?) ?\| (.+) \|$", block
            ):
                rows[prefix + key] = Row(default, meaning)
    return rows


def editor_schema(rows: Mapping[str, Row]) -> Schema:
    strict = Config.model_json_schema()
    router = _Widener(strict["$defs"], rows).section(strict, "", _ROUTER)
    # Either may be written in dotted form, which `required` cannot see.
    del router["required"]
    router["properties"]["$schema"] = {"type": "string", "description": "For editors only."}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "LLMRix configuration",
        "if": {"propertyNames": {"not": {"pattern": r"^llmrix(\.|$)"}}},
        "then": {"$ref": _ROUTER},
        "else": _under(JAVA_ROOT.split(".")),
        "definitions": {
            "blank-or-variable": {"type": ["null", "string"], "pattern": r"^$|\$\{.+\}"},
            "router": router,
        },
    }


class _Widener:
    def __init__(self, definitions: Mapping[str, Schema], rows: Mapping[str, Row]) -> None:
        self._definitions, self._rows = definitions, rows

    def section(self, strict: Schema, prefix: str, pointer: str) -> Schema:
        properties: Schema = {}
        patterns: Schema = {}
        for key, field in strict["properties"].items():
            path, inner = prefix + key, f"{pointer}/properties/{key}"
            if path not in self._rows:
                raise LookupError(f"the manual has no row for {path}")
            described: Schema = {"description": self._rows[path].meaning}
            if field.get("default") not in (None, "", [], {}):
                described["default"] = field["default"]
            properties[key] = described | self._value(field, path, inner)
            spelling = re.sub("-(.)", lambda m: f"([-_]{m[1]}|{m[1].upper()})", key)
            if spelling != key:
                patterns[f"^{spelling}$"] = {"$ref": inner}
            if "object" in properties[key].get("type", ()):
                patterns[rf"^{spelling}\."] = {}
        required = {"required": strict["required"]} if "required" in strict else {}
        keys = {"properties": properties, "patternProperties": patterns}
        return {"type": ["object", "null"], **required, **keys, "additionalProperties": False}

    def _value(self, strict: Schema, path: str, pointer: str) -> Schema:
        # Our only unions are `X | None`, and None is allowed everywhere.
        strict = strict.get("anyOf", [strict])[0]
        name = strict.get("$ref", "").rpartition("/")[2]
        strict = self._definitions.get(name, strict)
        if "properties" in strict:
            section = self.section(strict, f"{path}.", pointer)
            as_text = {"type": ["object", "string"], "pattern": r"/|\$\{"}
            return section | as_text if name == "ModelReference" else section
        if strict.get("type") == "object":
            values, inner = strict["additionalProperties"], f"{pointer}/additionalProperties"
            entry = True if values is True else self._value(values, f"{path}.<name>", inner)
            return {"type": ["object", "null"], "additionalProperties": entry}
        if strict.get("type") == "array":
            inner = f"{pointer}/anyOf/0/items"
            items = self._value(strict["items"], f"{path}[]", inner)
            listed = {"type": "array", "items": items, "minItems": strict.get("minItems", 0)}
            return {"anyOf": [listed, {"$ref": inner}, _matching(".+,.+"), _UNCHECKED]}
        return _scalar(strict)


def _scalar(strict: Schema) -> Schema:
    forms: list[Schema]
    if choices := strict.get("enum") or ("const" in strict and [strict["const"]]):
        forms = [{"enum": choices}, _matching(_in_any_case(choices))]
    elif strict.get("format") == "duration":
        forms = [{"type": "number", "minimum": 0}, _matching(_DURATION)]
    elif strict["type"] == "boolean":
        words = _in_any_case(["true", "false", "on", "off", "yes", "no"])
        forms = [{"type": "boolean"}, {"enum": [0, 1]}, _matching(words)]
    elif strict["type"] == "string":
        # The loader keeps `0123` and `no` as text, where an editor sees a number or a boolean.
        return {"type": ["string", "number", "boolean", "null"]}
    else:
        bounds = {k: v for k, v in strict.items() if k not in ("title", "default")}
        forms = [bounds, _matching(_NUMBER)]
    return {"anyOf": [*forms, _UNCHECKED]}


def _matching(pattern: str) -> Schema:
    return {"type": "string", "pattern": f"^({pattern})$"}


def _in_any_case(names: Iterable[str]) -> str:
    """JSON Schema's patterns take no flags."""
    either = re.sub("[a-z]", lambda m: f"[{m[0]}{m[0].upper()}]", "|".join(names))
    return either.replace("-", "[-_]?")


def _under(root: list[str]) -> Schema:
    """The router below a root, split into levels in any way. Other keys are Spring's."""
    if not root:
        return {"$ref": _ROUTER}
    return {"properties": {".".join(root[:n]): _under(root[n:]) for n in range(1, len(root) + 1)}}


if __name__ == "__main__":
    manual, output = map(Path, sys.argv[1:])
    schema = editor_schema(documented_keys(manual.read_text(encoding="utf-8")))
    output.write_text(json.dumps(schema, indent=2) + "\n", encoding="utf-8")
