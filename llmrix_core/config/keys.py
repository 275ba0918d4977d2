"""The ways to write a key: in any case style, dotted or nested, under the Java root or not."""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from llmrix_core.errors import ConfigurationError, unknown_name
from llmrix_core.types.capabilities import kebab_case

JAVA_ROOT = "llmrix.model.router"
# The keys under these are names that the user chose.
NAMED_ENTRIES = ("integrations", "routes")


def respelt(data: Mapping[Any, Any], known: Collection[str]) -> dict[str, Any]:
    """One section's keys in kebab-case, with `a.b: 1` as `a: {b: 1}` and blank ones left out."""
    spelt: dict[str, Any] = {}
    for key, value in data.items():
        head, dot, rest = str(key).partition(".")
        name = kebab_case(head)
        if name not in known:
            raise ConfigurationError(unknown_name("key", shown(head), known))
        if dot:
            entry, dot, inner = rest.partition(".")
            value = {entry: {inner: value}} if dot and name in NAMED_ENTRIES else {rest: value}
        if value is not None and value != "":
            _merge(spelt, name, value)
    return spelt


def has_java_root(data: Any) -> bool:
    return isinstance(data, Mapping) and any(str(k).partition(".")[0] == "llmrix" for k in data)


def value_at(data: Any, path: str) -> Any:
    """What a dotted path holds, however the file splits it into levels. `None` if nothing."""
    if not isinstance(data, Mapping):
        return None
    found: dict[str, Any] = {}
    for key, value in data.items():
        if path.startswith(f"{key}."):
            value = value_at(value, path.removeprefix(f"{key}."))
        elif str(key).startswith(f"{path}."):
            value = {str(key).removeprefix(f"{path}."): value}
        elif key != path:
            continue
        if value is not None:
            _merge(found, path, value)
    return found.get(path)


def shown(key: str) -> str:
    """A key as an error quotes it. With no space after its colon, a key includes its value."""
    return re.sub(r"(?s)([:=\s]).+", r"\1...", key[:60])


def unknown_value(kind: str, value: object, known: Iterable[str]) -> str:
    """Say that a value is not a known name. It is not quoted: it may be a misplaced secret."""
    names = {name.lower(): name for name in sorted(known)}
    nearest = get_close_matches(str(value)[:200].lower(), names, n=1, cutoff=0.5)
    guess = f" Did you mean {names[nearest[0]]!r}?" if nearest else ""
    listed = (name if name.isprintable() else repr(name) for name in list(names.values())[:20])
    choices = ", ".join(listed) + (", ..." if len(names) > 20 else "")
    return f"unknown {kind}.{guess} Expected one of: {choices or '(none)'}"


def _merge(into: dict[Any, Any], name: Any, value: Any) -> None:
    if name not in into:
        into[name] = value
    elif isinstance(into[name], Mapping) and isinstance(value, Mapping):
        into[name] = dict(into[name])  # The caller's own is never changed.
        for key, inner in value.items():
            _merge(into[name], key, inner)
    else:
        raise ConfigurationError(f"{shown(str(name))!r} is given twice")
