"""What is true of a route, whichever of its targets answers."""

import logging
from dataclasses import dataclass
from weakref import WeakKeyDictionary

from llama_index.core.constants import DEFAULT_CONTEXT_WINDOW

from llmrix_core import ConfigurationError, Route, Target

logger = logging.getLogger("llmrix")


@dataclass(slots=True)
class RouteFacts:
    route: str
    model_name: str
    has_tools: bool
    has_schemas: bool
    max_output_tokens: int | None
    max_input_tokens: int | None
    warned: bool = False

    def context_window(self) -> int:
        """LlamaIndex needs a number, and silently trims memory to fit it."""
        if self.max_input_tokens is None and not self.warned:
            self.warned = True
            logger.warning(
                "The context size of %s is unknown, so LlamaIndex will fit prompts into %d "
                "tokens. Pass context_window= to LLMRix, or set max-input-tokens on the model",
                self.model_name,
                DEFAULT_CONTEXT_WINDOW,
            )
        return self.max_input_tokens or DEFAULT_CONTEXT_WINDOW


_FACTS = WeakKeyDictionary[Route, dict[str, RouteFacts]]()


def facts_of(route: Route, operation: str) -> RouteFacts:
    known = _FACTS.get(route) or _FACTS.setdefault(route, {})
    if (facts := known.get(operation)) is None:
        facts = known[operation] = _read(route, operation)
    return facts


def _read(route: Route, operation: str) -> RouteFacts:
    if not (targets := route.offering(operation)):
        raise ConfigurationError(f"route {route.name!r} has no {operation} model")
    if operation == "embeddings":
        targets = [target for target in targets if target.model.name == route.embedding_model]
    names = {target.model.name for target in targets}
    return RouteFacts(
        route=route.name,
        model_name=names.pop() if len(names) == 1 else route.name,
        # One is enough: the router sends a call with tools only to a target that has them.
        has_tools=any("tools" in target.capabilities for target in targets),
        # All, so that a schema never draws a call away from the target that the route prefers.
        has_schemas=all("structured-output" in target.capabilities for target in targets),
        max_output_tokens=max(filter(None, map(_output_limit, targets)), default=None),
        max_input_tokens=min(
            filter(None, (target.model.max_input_tokens for target in targets)), default=None
        ),
    )


def _output_limit(target: Target) -> int | None:
    parameters = target.model.parameters
    limit = parameters.get("max_completion_tokens") or parameters.get("max_tokens")
    return limit if isinstance(limit, int) else None
