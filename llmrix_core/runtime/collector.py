"""Tells whether code was called by the cyclic garbage collector.

The collector closes generators and coroutines at any allocation, so under any lock of its thread.
"""

import gc
import threading
from functools import partial


class _Latest:
    """`start` and `stop` are one slot, which so holds the latest phase's `info`."""

    __slots__ = ("start",)


_Latest.stop = _Latest.start  # type: ignore[attr-defined]
_latest, _this_thread = _Latest(), threading.local()
# Each is called with (phase, info). A Python function here would swallow a Ctrl-C that hit it.
gc.callbacks.extend([partial(setattr, _latest), partial(setattr, _this_thread)])


def is_collecting() -> bool:
    """Whether the latest phase is the start of a collection on this thread."""
    return getattr(_this_thread, "start", False) is getattr(_latest, "start", None)
