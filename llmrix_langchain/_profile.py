"""A model profile that holds whichever of a route's targets answers.

A key is `True` if every target is configured with it, `False` if one lacks it, and otherwise left
out. The router allows what a configuration does not mention, but that is no promise: an agent
that trusted it would ask for native structured output from a server that has none.
"""

from collections.abc import Sequence
from typing import Any, cast

from langchain_core.language_models import ModelProfile

from llmrix_core import Target
from llmrix_core.types.capabilities import MODALITIES, TRAITS

_CAPABILITY_OF = {
    "tool_calling": "tools",
    "tool_choice": "tools",
    "structured_output": "structured-output",
    "image_inputs": "vision",
    "audio_inputs": "audio",
    "video_inputs": "video",
    "pdf_inputs": "file",
}


def profile_of(targets: Sequence[Target]) -> ModelProfile:
    profile: dict[str, Any] = {"text_inputs": True, "text_outputs": True}
    declared = [_declared(target) for target in targets]
    for key, capability in _CAPABILITY_OF.items():
        if any(capability not in target.capabilities for target in targets):
            profile[key] = False
        elif all(capability in names for names in declared):
            profile[key] = True
    if all("reasoning" in names for names in declared):
        profile["reasoning_output"] = True
    if any(map(_cannot_force_tools, targets)):
        profile["tool_choice"] = False
    windows = [target.model.max_input_tokens or 0 for target in targets]
    if smallest := min(windows, default=0):
        profile["max_input_tokens"] = smallest
    return cast(ModelProfile, profile)


def _declared(target: Target) -> set[str]:
    model = target.model
    listed: set[str] = {*model.features, *model.input_modalities, *model.traits}
    # This is how `model=` and `base_url=` leave it to the server to refuse.
    return set() if listed == MODALITIES | TRAITS else listed


def _cannot_force_tools(target: Target) -> bool:
    cannot_honour = target.provider.cannot_honour
    return bool(cannot_honour and cannot_honour({"tool_choice": "required"}))
