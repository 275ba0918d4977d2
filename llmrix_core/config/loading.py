"""From plain data to a checked `Config`, with errors that name the key and the remedy."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from pydantic_core import ErrorDetails

from llmrix_core.config.fields import Section
from llmrix_core.config.schema import Config, Integration, RouteSettings
from llmrix_core.errors import ConfigurationError, unknown_name
from llmrix_core.types.capabilities import kebab_case

logger = logging.getLogger("llmrix")

S = TypeVar("S", bound=Section)

_JAVA_ROOT = ("llmrix", "model", "router")
# A default may itself hold a variable.
_VARIABLE = re.compile(r"\$\{([A-Za-z_][\w.-]*)(?::((?:[^${}]|\$(?!\{)|\$\{[^{}]*\})*))?\}")


def load_config(data: Any) -> Config:
    """Check a configuration, with or without the Java router's root, and fill in its variables."""
    if not isinstance(data, Mapping):
        raise ConfigurationError("expected a mapping with the keys 'integrations' and 'routes'")
    settings = _without_root(data)
    if not _fails_fast(settings):
        settings = _without_bad_entries(settings)
    return validate(Config, _filled(settings, ""))


def validate(section: type[S], data: Any, where: str = "") -> S:
    """Build one section of the schema, or raise with a line for each mistake."""
    try:
        return section.model_validate(data)
    except ValidationError as error:
        mistakes = error.errors(include_url=False)
    # A list whose only item is bad is also reported as empty, which would mislead.
    causes = [m for m in mistakes if m["type"] != "too_short" or not m["input"]]
    raise ConfigurationError("\n".join(_describe(mistake, where) for mistake in causes))


@contextmanager
def skipped_if_bad(where: str, *, fail_fast: bool) -> Iterator[None]:
    """Name the entry that a mistake is in. Without `fail-fast`, log it and go on."""
    try:
        yield
    except ConfigurationError as error:
        message = error.message if error.message.startswith(where) else f"{where}.{error.message}"
        if fail_fast:
            raise ConfigurationError(message) from None
        logger.warning("Skipping %s", message)


def _without_root(data: Mapping[Any, Any], root: tuple[str, ...] = _JAVA_ROOT) -> dict[Any, Any]:
    for length in range(1, len(root) + 1):
        inner = data.get(".".join(root[:length]))
        if isinstance(inner, Mapping):
            return _without_root(inner, root[length:])
    return dict(data)


def _fails_fast(settings: Mapping[Any, Any]) -> bool:
    value = next((v for k, v in settings.items() if kebab_case(str(k)) == "fail-fast"), True)
    try:
        return TypeAdapter(bool).validate_python(_filled(value, "fail-fast"))
    except ValidationError:
        return True  # The schema reports it.


def _without_bad_entries(settings: Mapping[Any, Any]) -> dict[Any, Any]:
    kept = dict(settings)
    for key, section in (("integrations", Integration), ("routes", RouteSettings)):
        if isinstance(entries := settings.get(key), Mapping):
            kept[key] = {}
            for name, entry in entries.items():
                where = f"{key}.{name}"
                with skipped_if_bad(where, fail_fast=False):
                    kept[key][name] = validate(section, _filled(entry, where), where)
    return kept


def _filled(value: Any, where: str) -> Any:
    if isinstance(value, Mapping):
        return {k: _filled(v, f"{where}.{k}".lstrip(".")) for k, v in value.items()}
    if isinstance(value, list | tuple):
        return [_filled(item, f"{where}[{index}]") for index, item in enumerate(value)]
    if not isinstance(value, str):
        return value

    def look_up(match: re.Match[str]) -> str:
        name, default = match.groups()
        if name in os.environ:
            return os.environ[name]
        if default is None:
            raise ConfigurationError(
                f"{where}: the environment variable {name} is not set. "
                f"Set it, or give a default: ${{{name}:default}}"
            )
        return _VARIABLE.sub(look_up, default)

    return _VARIABLE.sub(look_up, value)


def _describe(mistake: ErrorDetails, where: str) -> str:
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in mistake["loc"])
    path = f"{where}{''.join(steps)}".lstrip(".")
    if mistake["type"] == "literal_error":
        choices = re.findall(r"'([^']+)'", mistake["ctx"]["expected"])
        problem = unknown_name("value", str(mistake["input"]), choices)
    elif mistake["type"] == "missing":
        problem = "is required"
    elif mistake["type"] in ("model_type", "dict_type"):
        problem = "expected a mapping of keys to values"
    elif mistake["type"] in ("too_short", "tuple_type"):
        problem = "expected at least one entry"
    else:
        problem = (
            mistake["msg"].removeprefix("Value error, ").replace("Input should be", "expected")
        )
    return f"{path}: {problem}" if path else problem
