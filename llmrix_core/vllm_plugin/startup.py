"""The operator's settings, and what to tell them when the plugin cannot work."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

NAME = "llmrix"
SCHEDULER_FLAG = "--scheduler-cls llmrix_core.vllm_plugin.Scheduler"
# The method that the scheduler adds to `EngineCore`, and the route calls.
RELEASE_METHOD = "llmrix_release"

# vLLM shows only the loggers under its own.
logger = logging.getLogger("vllm.llmrix")


class SetupError(RuntimeError):
    """Stops the server from starting, and says what to change."""


class Limits(NamedTuple):
    max_prompts: int
    ttl: int


def limits() -> Limits:
    return Limits(_positive("LLMRIX_VLLM_MAX_PROMPTS", 16384), _positive("LLMRIX_VLLM_TTL", 3600))


def _positive(name: str, default: int) -> int:
    text = os.environ.get(name) or str(default)
    if not text.isdecimal() or not int(text):
        raise SetupError(f"{name}: expected a whole number above 0, not {text!r}")
    return int(text)


@contextmanager
def reaching_into_vllm() -> Iterator[None]:
    """Explains a missing or changed part of vLLM. The parts that we need are not public."""
    try:
        yield
    except (AttributeError, ImportError, TypeError) as error:
        raise unsupported(str(error)) from error


def unsupported(reason: str) -> SetupError:
    from vllm import __version__

    return SetupError(
        f"The LLMRix plugin cannot work with vLLM {__version__}: {reason}. It is tested with 0.32 "
        f"and 0.36. Install one of those, or remove {SCHEDULER_FLAG} and take {NAME} out of "
        "VLLM_PLUGINS"
    )
