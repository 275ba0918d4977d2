"""Puts on a router's bus the listeners that its settings call for."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from llmrix_core.config.schema import Observability
from llmrix_core.events import EventBus
from llmrix_core.observability.tallies import Tallies
from llmrix_core.observability.tracing import Tracing
from llmrix_core.providers.target import Target

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider


def observe(
    bus: EventBus,
    targets: Mapping[str, Target],
    settings: Observability,
    tracer_provider: "TracerProvider | None",
) -> Tallies:
    tallies = Tallies(targets)
    tallies.listen(bus)  # `router.stats()` reads them, whatever the settings say.
    if settings.enabled and settings.tracing_enabled:
        Tracing(targets, settings, tracer_provider).listen(bus)
    return tallies
