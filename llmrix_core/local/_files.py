"""Reads a model's files, from a folder or the hub."""

from pathlib import Path
from typing import Any

import orjson
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError


def read_json(name: str, file: str) -> Any:
    """The file's content, or None if the model has no such file."""
    try:
        path = Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))
        return orjson.loads(path.read_bytes())
    except (EntryNotFoundError, FileNotFoundError):
        return None


def max_length(name: str) -> int:
    """The most tokens that the model takes: the lowest limit that any of its files states."""
    config = read_json(name, "config.json")
    if config is None:
        raise FileNotFoundError("its config.json was not found")
    limits = (
        config.get("max_position_embeddings"),
        config.get("n_positions"),
        (read_json(name, "tokenizer_config.json") or {}).get("model_max_length"),
        (read_json(name, "sentence_bert_config.json") or {}).get("max_seq_length"),
    )
    # Tokenizers write 1e30 for "no limit".
    return int(min((limit for limit in limits if limit and limit < 2**31), default=2048))


def read_weights(auto_class: Any, name: str) -> Any:
    # In float32 a cached prefix gives the cold answer; half precision rounds too coarsely for that.
    model, report = auto_class.from_pretrained(
        name, dtype="float32", trust_remote_code=False, output_loading_info=True
    )
    # transformers fills missing weights at random. Only BERT's unused pooler may be absent.
    if any(not key.startswith("pooler.") for key in report["missing_keys"]):
        raise ValueError("it has no weights for this operation")
    return model.eval().requires_grad_(False)
