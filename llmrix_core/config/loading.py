"""From plain data to a checked `Config`, with errors that name the key and the remedy."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from llmrix_core.config.fields import FROM_JAVA, Section
from llmrix_core.config.keys import JAVA_ROOT, has_java_root, respelt, value_at
from llmrix_core.config.limits import Allowance
from llmrix_core.config.mistakes import describe
from llmrix_core.config.schema import Config, Integration, RouteSettings
from llmrix_core.config.variables import Variables
from llmrix_core.errors import ConfigurationError

logger = logging.getLogger("llmrix")

S = TypeVar("S", bound=Section)


def load_config(data: Any) -> Config:
    """Check a configuration, with or without the Java router's root, and fill in its variables."""
    Allowance().spend_on(data)
    from_java = has_java_root(data)
    written = value_at(data, JAVA_ROOT) if from_java else data
    if not isinstance(written, Mapping):
        under = f" under {JAVA_ROOT}" if from_java else ""
        raise ConfigurationError(f"expected the keys 'integrations' and 'routes'{under}")
    settings = respelt({k: v for k, v in written.items() if k != "$schema"}, Config.key_names())
    if isinstance(routes := settings.get("routes"), Mapping) and len(routes) == 1:
        settings.setdefault("default-route", *routes)
    variables = Variables(data)
    if not _fails_fast(variables.fill(settings.get("fail-fast"), "fail-fast")):
        settings |= _good_entries(settings, variables)
    filled = variables.fill(settings, "")
    return validate(Config, filled, context=FROM_JAVA if from_java else None)


def validate(section: type[S], data: Any, where: str = "", context: str | None = None) -> S:
    """Build one section of the schema, or raise with a line for each mistake."""
    try:
        return section.model_validate(data, context=context)
    except ValidationError as error:
        mistakes = error.errors(include_url=False)
    # Raised out here, so that pydantic's error and the values in it are not chained.
    raise ConfigurationError(describe(mistakes, where))


@contextmanager
def skipped_if_bad(where: str, *, fail_fast: bool) -> Iterator[None]:
    """Name the entry that a mistake is in. Without `fail-fast`, log it and go on."""
    try:
        yield
    except ConfigurationError as error:
        lines = error.message.splitlines()
        message = "\n".join(line if line.startswith(where) else f"{where}.{line}" for line in lines)
        if fail_fast:
            raise ConfigurationError(message) from None
        logger.warning("Skipping %s", message, extra={"skipped": where})


def _fails_fast(value: Any) -> bool:
    try:
        return value is None or TypeAdapter(bool).validate_python(value)
    except ValidationError:
        return True  # The schema reports it.


def _good_entries(settings: Mapping[str, Any], variables: Variables) -> dict[str, Any]:
    default = variables.fill(settings.get("default-route"), "default-route")
    must_survive = f"routes.{default or Config.model_fields['default_route'].default}"
    kept: dict[str, Any] = {}
    for key, section in (("integrations", Integration), ("routes", RouteSettings)):
        if isinstance(entries := settings.get(key), Mapping):
            kept[key] = {}
            for name, entry in entries.items():
                where = f"{key}.{name}"
                with skipped_if_bad(where, fail_fast=where == must_survive):
                    kept[key][name] = validate(section, variables.fill(entry, where), where)
    return kept
