"""Reading a YAML file into plain data."""

from pathlib import Path
from typing import Any

import yaml

from llmrix_core.errors import ConfigurationError

MAX_FILE_BYTES = 4 * 2**20
MAX_VALUES = 200_000
MAX_DEPTH = 32

# Under these keys the schema names no types, so YAML's own apply.
_FREE_FORM = frozenset({"extensions", "parameters", "options"})
_NULL = "tag:yaml.org,2002:null"


def read_file(path: Path) -> Any:
    """Load a file. Scalars stay text, so a key `0123` or a route `no` means what it says."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ConfigurationError(f"cannot be read: {error.strerror}") from None
    if len(content) > MAX_FILE_BYTES:
        raise ConfigurationError(f"is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB")
    try:
        return _Loader(content).load()
    except yaml.MarkedYAMLError as error:
        # PyYAML's own message quotes the line, which may hold a key.
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        problem = ", ".join(filter(None, (error.context, error.problem)))
        raise ConfigurationError(f"line {line}: {problem}") from None
    except yaml.YAMLError as error:
        raise ConfigurationError(f"is not UTF-8 or UTF-16 text: {error}") from None
    except RecursionError:
        raise ConfigurationError(f"nests deeper than {MAX_DEPTH} levels") from None


class _Loader(yaml.SafeLoader):
    _values = 0

    def load(self) -> Any:
        root = self.get_single_node()
        return None if root is None else self._plain(root, typed=False, depth=0)

    def _plain(self, node: yaml.Node, *, typed: bool, depth: int) -> Any:
        self._values += 1
        if self._values > MAX_VALUES or depth > MAX_DEPTH:
            raise ConfigurationError(
                f"expands to more than {MAX_VALUES:,} values or {MAX_DEPTH} levels"
            )
        if isinstance(node, yaml.SequenceNode):
            return [self._plain(item, typed=typed, depth=depth + 1) for item in node.value]
        if not isinstance(node, yaml.MappingNode):
            return self.construct_object(node) if typed or node.tag == _NULL else node.value
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, child in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in own:
                raise ConfigurationError(f"line {line}: {name!r} is given twice")
            value = self._plain(child, typed=typed or name in _FREE_FORM, depth=depth + 1)
            if name != "<<":
                own[name] = value
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, dict):
                    raise ConfigurationError(f"line {line}: '<<' merges mappings only")
                merged = base | merged
        return merged | own
