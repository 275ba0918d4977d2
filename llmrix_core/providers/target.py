"""A model on one server: the thing that a call is routed to."""

from typing import TYPE_CHECKING

from llmrix_core.config.schema import Integration, Model
from llmrix_core.providers.prices import Prices
from llmrix_core.providers.provider import Provider
from llmrix_core.providers.reasoning_models import fitted_to
from llmrix_core.providers.server import Server

if TYPE_CHECKING:
    from llmrix_core.providers.relay import Relay


class Target:
    """A model on one server.

    Attributes:
        id: `integration/model`, with `#1`, `#2` and so on when the integration has replicas.
        name: The id without a replica's number.
        model: The model's settings, as configured.
        capabilities: Its operations, features, input modalities and traits, in one set.
        relay: Set if the server is an LLMRix gateway.
    """

    def __init__(
        self,
        name: str,
        replica: int | None,
        model: Model,
        provider: Provider,
        server: Server,
        integration: Integration,
        relay: "Relay | None" = None,
    ) -> None:
        self.id = name if replica is None else f"{name}#{replica}"
        self.name = name
        self.model = model
        self.provider = fitted_to(model.name, provider)
        self.server = server
        self.relay = relay
        self.priority = model.priority
        self.prices = Prices(model)
        self.forwards_hints = integration.forward_routing_hints
        self.uses_responses = integration.api_mode == "responses"
        features, modalities = model.features or provider.features, set(model.input_modalities)
        if self.uses_responses:
            modalities -= {"audio", "video"}
        self.capabilities = frozenset[str]().union(
            model.operations, features, modalities, model.traits
        )

    def __repr__(self) -> str:
        return f"Target({self.id!r})"
