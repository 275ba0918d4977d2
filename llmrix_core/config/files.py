"""Reading a YAML or JSON file into plain data."""

import json
import re
from pathlib import Path
from typing import Any

import yaml

from llmrix_core.config.keys import NAMED_ENTRIES, has_java_root, shown
from llmrix_core.config.limits import MAX_BYTES, Allowance, too_deep, too_large
from llmrix_core.errors import ConfigurationError

# Under these keys the schema names no types, so YAML's own apply.
_FREE_FORM = ("extensions", "parameters", "options")
_HOLDS_NAMES = (*NAMED_ENTRIES, "headers", "metadata")
_NOT_TEXT = "is not plain text in UTF-8; save it as UTF-8"
_TAG = "tag:yaml.org,2002:"
_NULL = f"{_TAG}null"
_JSON_TYPES = (f"{_TAG}bool", f"{_TAG}int", f"{_TAG}float")


def read_file(path: Path) -> Any:
    """Load a file. YAML's scalars stay text, so a key `0123` or a route `no` means what it says."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"cannot be read: {error.strerror}. Check the path") from None
    if len(content) > MAX_BYTES:
        raise too_large()
    return _from_json(content) if path.suffix.lower() == ".json" else _from_yaml(content)


def _from_json(content: bytes) -> Any:
    """JSON is not quite YAML: it may be indented with tabs."""
    try:
        return json.loads(content, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise ConfigurationError(f"line {error.lineno}: {error.msg}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(_NOT_TEXT) from None
    except RecursionError:
        raise too_deep() from None


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    mapping: dict[str, Any] = {}
    for key, value in pairs:
        if key in mapping:
            raise ConfigurationError(f"{shown(key)!r} is given twice")
        mapping[key] = value
    return mapping


def _from_yaml(content: bytes) -> Any:
    try:
        documents = _Loader(content).documents()
    except yaml.MarkedYAMLError as error:
        raise ConfigurationError(_syntax_problem(error)) from None
    except yaml.YAMLError:
        raise ConfigurationError(_NOT_TEXT) from None
    ours = list(filter(has_java_root, documents)) or documents
    if len(ours) > 1:
        raise ConfigurationError(
            "has settings in several '---' documents. Profiles are not supported; keep one"
        )
    return ours[0] if ours else None


def _syntax_problem(error: yaml.MarkedYAMLError) -> str:
    """PyYAML's own message quotes the line, and takes a secret after `*` for an alias's name."""
    line = error.problem_mark.line + 1 if error.problem_mark else "?"
    problem = ", ".join(filter(None, (error.context, error.problem)))
    problem = re.sub(r"(undefined alias|duplicate anchor|tag handle) .*", r"\1", problem)
    if "flow" in problem and problem.endswith("'{'"):
        problem += '. Inside [] or {}, put "${NAME}" in quotes'
    elif "'\\t'" in problem:
        problem += ". Use spaces, not tabs"
    elif error.problem_mark and ":\xa0" in (error.problem_mark.buffer or ""):
        problem += ". A colon in the file is followed by a no-break space; use a plain one"
    return f"line {line}: {problem}"


class _Loader(yaml.SafeLoader):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._parsed, self._expanded, self._depth = Allowance(), Allowance(), 0

    def documents(self) -> list[Any]:
        documents = []
        while self.check_node() and (root := self.get_node()):
            documents.append(self._plain(root, "", False, 0))
        return [document for document in documents if document is not None]

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        # Counted as it is parsed, so that a huge file is refused before it is read to the end.
        if index is not None or parent is None:
            self._parsed.spend(self._depth)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def _plain(self, node: yaml.Node, under: str, typed: bool, depth: int) -> Any:
        self._expanded.spend(depth)
        if not node.tag.startswith(_TAG):
            raise _at(node, "YAML tags are not supported. Quote a value that starts with '!'")
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, under, typed, depth + 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, under, typed, depth)
        if node.tag == _NULL or (typed and node.tag in _JSON_TYPES):
            try:
                return self.construct_object(node)
            except (LookupError, ValueError):
                raise _at(node, "expected a number, true or false; put text in quotes") from None
        return node.value

    def _mapping(self, node: yaml.MappingNode, under: str, typed: bool, depth: int) -> Any:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _at(key, "expected a key. Write a variable as ${NAME}, and quote braces")
            if key.value in own:
                raise _at(key, f"{shown(key.value)!r} is given twice")
            if key.value == "<<":
                bases = self._plain(child, under, typed, depth + 1)
                for base in bases if isinstance(bases, list) else [bases]:
                    if not isinstance(base, dict):
                        raise _at(key, "'<<' merges mappings only")
                    merged = base | merged
                continue
            parent, name = [under, *key.value.split(".")][-2:]
            is_free = parent in _FREE_FORM and "." in key.value
            is_free |= name in _FREE_FORM and parent not in _HOLDS_NAMES
            own[key.value] = self._plain(child, name, typed or is_free, depth + 1)
        return merged | own


# YAML 1.1 takes JSON's `1e-5` for text.
_Loader.add_implicit_resolver(
    f"{_TAG}float", re.compile(r"-?[0-9]+(\.[0-9]+)?[eE][-+]?[0-9]+$"), list("-0123456789")
)


def _at(node: yaml.Node, problem: str) -> ConfigurationError:
    return ConfigurationError(f"line {node.start_mark.line + 1}: {problem}")
