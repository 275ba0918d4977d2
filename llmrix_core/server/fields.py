"""Which of a body's fields may go on to an upstream.

Servers keep adding fields that choose a cache, a model, a template or a host, so no list of bad
ones stays whole. A field passes only if its endpoint or `http.extra-fields` lists it.
"""

from collections.abc import Collection, Set
from typing import Any, TypeVar

from llmrix_core.errors import ConfigurationError
from llmrix_core.server.failures import Refusal

T = TypeVar("T")

# Refused at any depth, and even under a field that the configuration allows.
_RESERVED = frozenset(
    {
        *("cache_salt", "cache_sharing", "cache_tenant", "extra_key", "user_id", "id_slot"),
        *("session_id", "session_params", "request_id", "rid", "llmrix_chain"),
        *("vllm_xargs", "kv_transfer_params", "bootstrap_host", "bootstrap_port", "bootstrap_room"),
        *("extra_body", "extra_headers", "extra_query", "headers"),
        *("api_base", "api_key", "base_url", "chat_template", "tokenize"),
    }
)
# The caller's own names, such as a schema's properties. No server reads settings from them.
_DATA = frozenset(
    {"tools", "response_format", "metadata", "guided_json", "structured_outputs", "json_schema"}
)
_KINDS: dict[type, str] = {
    str: "a string",
    int: "a whole number",
    bool: "true or false",
    list: "an array",
    dict: "an object",
}


class Fields:
    """A JSON object, or a form. An endpoint takes the fields that it reads, and passes the rest."""

    def __init__(self, values: Any, where: str = "") -> None:
        if not isinstance(values, dict):
            raise invalid(where.removesuffix("."), "must be an object")
        self._values = {name: value for name, value in values.items() if value is not None}
        self._where = where

    def take(self, name: str, kind: type[T]) -> T | None:
        value: T | None = self._values.pop(name, None)
        if value is not None and kind is not object and type(value) is not kind:
            raise invalid(self._where + name, f"must be {_KINDS.get(kind, 'a file')}")
        return value

    def require(self, name: str, kind: type[T]) -> T:
        if (value := self.take(name, kind)) is None:
            raise invalid(self._where + name, "is required")
        return value

    def rest(self, known: Set[str], extra: Collection[str]) -> dict[str, Any]:
        for name, value in self._values.items():
            if name in _RESERVED:
                raise _reserved(name)
            if name not in known and name not in extra:
                problem = (
                    "is not a field of this endpoint. The gateway's http.extra-fields can allow it"
                )
                raise invalid(name[:60], problem, "unknown_parameter")
            if isinstance(value, dict | list) and name not in _DATA:
                _refuse_reserved(value, name)
        return self._values


def invalid(param: str, problem: str, code: str | None = None) -> Refusal:
    return Refusal(400, f"{param!r} {problem}", param=param, code=code)


def check_extra_fields(names: Collection[str]) -> None:
    if reserved := _RESERVED.intersection(names):
        raise ConfigurationError(f"http.extra-fields: no caller may set {min(reserved)!r}")


def check_prompt(messages: list[Any], tools: list[Any] | None) -> None:
    """The router checks their form. This refuses what would reach past the caller's own prompt."""
    for index, message in enumerate(messages):
        if not isinstance(message, dict):
            raise invalid(f"messages[{index}]", "must be an object")
        if not _RESERVED.isdisjoint(message):
            raise _reserved(f"messages[{index}].{min(_RESERVED.intersection(message))}")
        if isinstance(content := message.get("content"), list):
            for part in content:
                # On vLLM a `uuid` names cached media, whoever sent it, and embeds are unpickled.
                for name in part if isinstance(part, dict) else ():
                    if name == "uuid" or name in _RESERVED or name.endswith("_embeds"):
                        raise _reserved(f"messages[{index}].content[].{name[:60]}")
    for index, tool in enumerate(tools or ()):
        # A hosted tool would run with the gateway's account, and could read its files.
        is_function = isinstance(tool, dict) and tool.get("type", "function") == "function"
        if not (is_function and isinstance(tool.get("function"), dict)):
            raise invalid(f"tools[{index}]", "must be a function tool")


def _refuse_reserved(value: dict[str, Any] | list[Any], param: str) -> None:
    if isinstance(value, dict) and (reserved := _RESERVED.intersection(value)):
        raise _reserved(f"{param}.{min(reserved)}")
    for inner in value.values() if isinstance(value, dict) else value:
        if isinstance(inner, dict | list):
            _refuse_reserved(inner, param)


def _reserved(param: str) -> Refusal:
    return invalid(param, "is not for a caller to set; leave it out", "unsupported_parameter")
