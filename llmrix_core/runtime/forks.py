"""What a forked child must redo: it has none of its parent's threads, and may have their locks."""

import os
import weakref
from collections.abc import Callable
from typing import Any

_resets = weakref.WeakKeyDictionary[Any, Callable[[Any], None]]()


def after_fork(method: Callable[[], None]) -> None:
    """Call a bound method in each child, for as long as its object lives."""
    _resets[method.__self__] = method.__func__  # type: ignore[attr-defined]


def _reset_all() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_all)
