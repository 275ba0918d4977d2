"""The kinds of value in a configuration, each read as leniently as is unambiguous."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    StringConstraints,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    WithJsonSchema,
    model_validator,
)

from llmrix_core.config.keys import respelt, shown
from llmrix_core.config.limits import MAX_VALUES
from llmrix_core.types.capabilities import kebab_case

logger = logging.getLogger("llmrix")

T = TypeVar("T")

# The validation context of a configuration that has the Java router's root.
FROM_JAVA = "java"

_DURATION = re.compile(r"([0-9]++\.?[0-9]*+|\.[0-9]+)\s*(ms|s|m|h|d|)", re.IGNORECASE)
_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class Section(BaseModel):
    """A block of settings. Its keys may be in kebab-case, snake_case or camelCase."""

    model_config = ConfigDict(
        frozen=True,
        alias_generator=kebab_case,
        validate_by_name=True,
        extra="forbid",
        hide_input_in_errors=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _spell_keys_one_way(cls, data: Any) -> Any:
        return respelt(data, cls.key_names()) if isinstance(data, Mapping) else data

    @classmethod
    def key_names(cls) -> list[str]:
        """The section's keys, as a file spells them."""
        return [name.replace("_", "-") for name in cls.model_fields]


def _seconds(value: Any, info: ValidationInfo) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if isinstance(value, str) and (match := _DURATION.fullmatch(value.strip())):
        value, unit = float(match[1]), match[2].lower()
    elif isinstance(value, int | float) and not isinstance(value, bool):
        unit = ""
    else:
        return _iso_seconds(str(value).strip().upper())
    if value and not unit and info.context == FROM_JAVA:
        logger.warning(
            "%s has no unit and is read as seconds, where Spring reads milliseconds. Add s or ms",
            kebab_case(info.field_name or ""),
        )
    return value / 1000 if unit == "ms" else value * _SECONDS_IN[unit]


def _iso_seconds(text: str) -> float:
    # pydantic would also take `1:30`, which could be minutes or hours.
    if text.startswith("P"):
        with suppress(ValidationError):
            return TypeAdapter(timedelta).validate_python(text).total_seconds()
    raise ValueError("expected a duration such as 30s, 200ms or 2m")


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",", MAX_VALUES) if item.strip()]
    return [value] if isinstance(value, Mapping) else value


def _spelt(value: Any) -> Any:
    return kebab_case(value) if isinstance(value, str) else value


def _checked_url(url: str) -> str:
    if "@" in url.partition("://")[2].partition("/")[0]:
        raise ValueError("expected a URL without credentials; use api-key or headers for them")
    # urlsplit's own errors quote the URL.
    with suppress(ValueError):
        parts = urlsplit(url)
        is_one_word = url.isprintable() and " " not in url
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_one_word:
            return url
    raise ValueError("expected a URL such as http://localhost:8000/v1")


def check_header(name: str, value: str) -> None:
    """Refuse what would break out of a header. The value is never quoted: it may be a key."""
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError(f"{shown(name)!r} is not a valid header name")
    if name.lower() in ("content-length", "transfer-encoding"):
        # A wrong one would let a request's bytes run into the next call on its connection.
        raise ValueError(f"{name!r} is set by the router; leave it out")
    if not (isinstance(value, str) and value.isascii() and value.isprintable()):
        raise ValueError(f"the value for {name!r} must be one line of ASCII text")


def _checked_key(key: SecretStr) -> SecretStr:
    stripped = key.get_secret_value().strip()
    check_header("api-key", stripped)
    return SecretStr(stripped)


def _checked_headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in headers.items():
        check_header(name, value.get_secret_value())
    return headers


_DURATION_SCHEMA = WithJsonSchema({"format": "duration"})

Duration = Annotated[float, Field(gt=0), BeforeValidator(_seconds), _DURATION_SCHEMA]
Delay = Annotated[float, Field(ge=0), BeforeValidator(_seconds), _DURATION_SCHEMA]
Count = Annotated[int, Field(gt=0)]
Price = Annotated[float, Field(ge=0)]
Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
Url = Annotated[Text, AfterValidator(_checked_url)]
ApiKey = Annotated[SecretStr, AfterValidator(_checked_key)]
Headers = Annotated[dict[str, SecretStr], AfterValidator(_checked_headers)]
Choice = Annotated[T, BeforeValidator(_spelt)]
Many = Annotated[tuple[T, ...], BeforeValidator(_as_list)]
