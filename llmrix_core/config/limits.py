"""How large a configuration may be. Aliases and variables count as what they expand to."""

from collections.abc import Mapping
from typing import Any

from llmrix_core.errors import ConfigurationError

MAX_BYTES = 4 * 2**20
MAX_VALUES = 50_000
MAX_DEPTH = 32


class Allowance:
    """Stops a walk over a configuration at the first value that is past a limit."""

    def __init__(self) -> None:
        self._values = self._characters = 0

    def spend(self, depth: int = 0, characters: int = 0) -> None:
        self._values += 1
        self._characters += characters
        if depth > MAX_DEPTH:
            raise too_deep()
        if self._values > MAX_VALUES:
            raise ConfigurationError(f"holds more than the limit of {MAX_VALUES:,} values")
        if self._characters > MAX_BYTES:
            raise too_large()

    def spend_on(self, data: Any, depth: int = 0) -> None:
        self.spend(depth, len(data) if isinstance(data, str) else 0)
        if isinstance(data, Mapping):
            for key, value in data.items():
                self._characters += len(str(key))
                self.spend_on(value, depth + 1)
        elif isinstance(data, list | tuple | set | frozenset):
            for item in data:
                self.spend_on(item, depth + 1)


def too_deep() -> ConfigurationError:
    return ConfigurationError(f"nests deeper than the limit of {MAX_DEPTH} levels")


def too_large() -> ConfigurationError:
    return ConfigurationError(f"is larger than the limit of {MAX_BYTES // 2**20} MiB")
