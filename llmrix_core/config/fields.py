"""The kinds of value in a configuration, each read as leniently as is unambiguous."""

import re
from collections.abc import Mapping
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
    WithJsonSchema,
    model_validator,
)

from llmrix_core.errors import unknown_name
from llmrix_core.types.capabilities import kebab_case

T = TypeVar("T")

_DURATION = re.compile(r"([0-9]*\.?[0-9]+)\s*(ms|s|m|h|d|)", re.IGNORECASE)
_SECONDS_IN = {"ms": 0.001, "": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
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
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _spell_keys_one_way(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        known = set(map(kebab_case, cls.model_fields))
        spelt: dict[str, Any] = {}
        for key, value in data.items():
            name = kebab_case(str(key))
            if name not in known:
                raise ValueError(unknown_name("key", str(key), known))
            if name in spelt:
                raise ValueError(f"{name!r} is given twice")
            spelt[name] = value
        # A key with nothing after it means the same as no key.
        return {name: value for name, value in spelt.items() if value is not None and value != ""}


def _seconds(value: Any) -> Any:
    if isinstance(value, timedelta):
        return value.total_seconds()
    if not isinstance(value, str):
        return value
    if match := _DURATION.fullmatch(value.strip()):
        return float(match[1]) * _SECONDS_IN[match[2].lower()]
    try:
        return TypeAdapter(timedelta).validate_python(value.strip().upper()).total_seconds()
    except ValidationError:
        raise ValueError(f"expected a duration such as 30s, 200ms or 2m, not {value!r}") from None


def _as_list(value: Any) -> Any:
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, Mapping) else value


def _spelt(value: Any) -> Any:
    return kebab_case(value) if isinstance(value, str) else value


def _checked_url(url: str) -> str:
    parts = urlsplit(url)
    if "@" in url.partition("?")[0].removesuffix(parts.path):
        raise ValueError("expected a URL without credentials; use api-key or headers for them")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or " " in url:
        raise ValueError("expected a URL that starts with http:// or https:// and names a host")
    return url


def check_header(name: str, value: str) -> None:
    """Refuse what would break out of a header. The value is never quoted: it may be a key."""
    if not _HEADER_NAME.fullmatch(name):
        raise ValueError(f"{name!r} is not a valid header name")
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


_DURATION_SCHEMA = WithJsonSchema({"type": ["string", "number"], "examples": ["30s", "200ms"]})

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
