"""`${NAME}` and `${NAME:default}`, as Spring fills them in."""

import os
import re
from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from llmrix_core.config.keys import shown, value_at
from llmrix_core.config.limits import Allowance
from llmrix_core.errors import ConfigurationError

# A default may itself hold a variable.
_VARIABLE = re.compile(r"\$\{([A-Za-z_][\w.-]*)(?::((?:[^${}]|\$(?!\{)|\$?\{[^{}]*\})*+))?\}")
_SHELL_DEFAULT = re.compile(r"-(?![0-9]+$)")


class Variables:
    """Looks in the environment, and then at the file's own keys: `${spring.application.name}`."""

    def __init__(self, document: Mapping[Any, Any]) -> None:
        self._own = cache(partial(value_at, document))
        self._allowance = Allowance()

    def fill(self, value: Any, where: str) -> Any:
        """A copy with every variable replaced. An error lists all those that are unset."""
        mistakes: list[str] = []
        filled = self._walk(value, where, mistakes)
        if mistakes:
            raise ConfigurationError("\n".join(mistakes))
        return filled

    def _walk(self, value: Any, where: str, mistakes: list[str]) -> Any:
        if isinstance(value, Mapping):
            return {
                key: self._walk(inner, f"{where}.{shown(str(key))}".lstrip("."), mistakes)
                for key, inner in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._walk(item, f"{where}[{i}]", mistakes) for i, item in enumerate(value)]
        try:
            return self._text(value) if isinstance(value, str) else value
        except LookupError as error:
            mistakes.append(f"{where}: {error.args[0]}")
            return None

    def _text(self, text: str, within: tuple[str, ...] = ()) -> str:
        return _VARIABLE.sub(lambda match: self._look_up(match[1], match[2], within), text)

    def _look_up(self, name: str, default: str | None, within: tuple[str, ...]) -> str:
        if default and _SHELL_DEFAULT.match(default):
            raise LookupError(f"expected ${{{name}:default}}, with no '-' after the colon")
        found = os.environ.get(name, os.environ.get(re.sub(r"[.-]", "_", name).upper()))
        if found is not None:
            self._allowance.spend(characters=len(found))
            return found
        own = self._own(name) if "." in name and name not in within else None
        text = str(own) if isinstance(own, str | int | float) else default
        if text is None:
            raise LookupError(
                f"the environment variable {name} is not set. "
                f"Set it, or give a default: ${{{name}:default}}"
            )
        self._allowance.spend(len(within), len(text))
        return self._text(text, (*within, name))
