"""Loads each model once a process, so that replicas share weights."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from llmrix_core.errors import ConfigurationError

Operation = Literal["chat", "embeddings", "rerank"]
Served = dict[Operation, Sequence[str]]

_models: dict[tuple[Operation, str], Any] = {}
_locks: dict[int, threading.Lock] = {}  # by process: a fork may copy a lock that is held


def loaded(operation: Operation, name: str) -> Any:
    """The model if it is ready, else None. Never waits."""
    return _models.get((operation, name))


def load(operation: Operation, name: str) -> Any:
    with _locks.setdefault(os.getpid(), threading.Lock()):
        if (operation, name) not in _models:
            with _explained(operation, name), _quiet():
                from llmrix_core.local._chat_model import ChatModel
                from llmrix_core.local._encoders import Embedder, Reranker

                kind = {"chat": ChatModel, "embeddings": Embedder, "rerank": Reranker}[operation]
                _models[operation, name] = kind(name)
        return _models[operation, name]


def context_length(operation: Operation, name: str) -> int:
    """Known without the weights, so that listing models does not download them."""
    from llmrix_core.local._files import max_length

    if (model := loaded(operation, name)) is not None:
        return int(model.max_length)
    with _explained(operation, name):
        return max_length(name)


@contextmanager
def _explained(operation: Operation, name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        raise ConfigurationError(
            f"Cannot load the {operation} model {name!r}: {reason}. "
            "Name a Hugging Face model that this machine can download, or a folder that holds one."
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence load reports and the weights bar. Download bars are the hub's own, and stay."""
    from transformers.utils.logging import set_tqdm_hook

    levels = {log: log.level for log in map(logging.getLogger, ("transformers", "huggingface_hub"))}
    for log in levels:
        log.setLevel(logging.ERROR)
    hook = set_tqdm_hook(lambda bar, args, kwargs: bar(*args, **{**kwargs, "disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(hook)
        for log, level in levels.items():
            log.setLevel(level)
