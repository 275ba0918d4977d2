"""What a target can do, and a request can need."""

from typing import Literal, TypeAlias, get_args

Operation: TypeAlias = Literal[
    "chat",
    "embeddings",
    "rerank",
    "audio-transcription",
    "audio-translation",
    "text-to-speech",
    "image-generation",
    "image-edit",
    "video-generation",
]
Feature: TypeAlias = Literal["streaming", "tools", "structured-output", "prompt-cache"]
Modality: TypeAlias = Literal["vision", "video", "audio", "file"]
Trait: TypeAlias = Literal["code", "reasoning", "long-context"]

OPERATIONS: frozenset[str] = frozenset(get_args(Operation))
FEATURES: frozenset[str] = frozenset(get_args(Feature))
MODALITIES: frozenset[str] = frozenset(get_args(Modality))
TRAITS: frozenset[str] = frozenset(get_args(Trait))
CAPABILITIES = OPERATIONS | FEATURES | MODALITIES | TRAITS


def kebab_case(name: str) -> str:
    """The one spelling of a name: `LongContext` and `LONG_CONTEXT` are `long-context`."""
    name = name.strip()
    breaks = (
        f"-{letter}" if letter.isupper() and before.islower() else letter
        for before, letter in zip(f" {name}", name, strict=False)
    )
    return "".join(breaks).lower().replace("_", "-")
