"""Copies and pickles that leave the original whole.

LlamaIndex's own pickling deletes each field that it cannot pickle, from the original too.
"""

from copy import deepcopy
from typing import Any, Self

from llama_index.core.schema import BaseComponent
from pydantic import BaseModel

# They hold locks and connections, and are meant to be shared by all who use a model.
_SHARED = ("callback_manager", "rate_limiter", "embeddings_cache")


class Portable(BaseComponent):
    """A component that is rebuilt from its fields."""

    def __deepcopy__(self, memo: dict[int, Any] | None = None) -> Self:
        fields = self._portable_fields()
        shared = {name: fields.pop(name) for name in _SHARED if name in fields}
        return self.model_construct(**deepcopy(fields, memo), **shared)

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self._portable_fields()
        # Handlers collect for this process, and `Settings` may have put anyone's here.
        fields.pop("callback_manager", None)
        if isinstance(limiter := fields.get("rate_limiter"), BaseModel):
            fields["rate_limiter"] = Afresh(type(limiter), dict(limiter))
        return _construct, (type(self), fields)

    def _portable_fields(self) -> dict[str, Any]:
        return dict(self)


class Afresh:
    """Stands for an object that cannot be copied. Its copy is a new one, from these arguments."""

    def __init__(self, kind: type, arguments: dict[str, Any]) -> None:
        self._recipe = kind, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return _build, self._recipe


def _construct(kind: type[BaseModel], fields: dict[str, Any]) -> BaseModel:
    return kind.model_construct(**fields)


def _build(kind: type, arguments: dict[str, Any]) -> Any:
    return kind(**arguments)
