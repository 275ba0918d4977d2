"""Embedding and reranking models. Text past a model's limit is cut, as in sentence-transformers."""

import threading
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModel, AutoModelForSequenceClassification, AutoTokenizer

from llmrix_core.local._files import max_length, read_json, read_weights

# Each takes one text's token states, without padding.
_POOLING: dict[str, Callable[[Tensor], Tensor]] = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "max": lambda states: states.amax(0),
    "lasttoken": lambda states: states[-1],
}


class _Encoder:
    def __init__(self, auto_class: Any, name: str) -> None:
        self.max_length = max_length(name)
        self._tokenizer: Any = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        self._model = read_weights(auto_class, name)
        # Padding and truncation are state of the tokenizer, which replicas share.
        self._lock = threading.Lock()

    def _run(self, *texts: list[str]) -> tuple[Any, Tensor]:
        with self._lock:
            batch = self._tokenizer(
                *texts,
                padding=True,
                truncation=True,
                max_length=self.max_length,
                return_tensors="pt",
            )
        return self._model(**batch), batch["attention_mask"].bool()


class Embedder(_Encoder):
    def __init__(self, name: str) -> None:
        super().__init__(AutoModel, name)
        self._pool = _POOLING[_pooling_mode(name)]

    def embed(self, texts: list[str]) -> tuple[list[list[float]], int]:
        """Unit vectors, and the number of tokens read."""
        output, mask = self._run(texts)
        rows = zip(output.last_hidden_state, mask, strict=True)
        pooled = torch.stack([self._pool(states[real]) for states, real in rows])
        return torch.nn.functional.normalize(pooled).tolist(), int(mask.sum())


class Reranker(_Encoder):
    def __init__(self, name: str) -> None:
        super().__init__(AutoModelForSequenceClassification, name)
        if self._model.config.num_labels != 1:
            raise ValueError("it is a classifier, not a cross-encoder with one score")

    def score(self, query: str, documents: list[str]) -> tuple[list[float], int]:
        """Scores from 0 to 1, and the number of tokens read."""
        output, mask = self._run([query] * len(documents), documents)
        # Doubles keep very relevant documents from tying at 1.
        return output.logits[:, 0].double().sigmoid().tolist(), int(mask.sum())


def _pooling_mode(name: str) -> str:
    mode = "mean"
    for module in read_json(name, "modules.json") or ():
        kind = module["type"].rpartition(".")[2]
        if kind == "Pooling":
            config = read_json(name, f"{module['path']}/config.json")
            # Older files have a flag for each mode, such as pooling_mode_cls_token.
            flags = [key for key, on in config.items() if key.startswith("pooling_mode_") and on]
            mode = config.get("pooling_mode") or "+".join(flags).removeprefix("pooling_mode_")
            mode = str(mode).removesuffix("_tokens").removesuffix("_token")
        elif kind not in ("Transformer", "Normalize"):
            raise ValueError(f"its {kind} module is not supported")
    if mode not in _POOLING:
        raise ValueError(f"its pooling mode {mode!r} is not supported")
    return mode
