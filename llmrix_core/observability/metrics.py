"""A router's metrics, as a collector that Prometheus's client can scrape."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from llmrix_core.config.schema import Observability
from llmrix_core.errors import needs_extra
from llmrix_core.observability.tallies import Tallies
from llmrix_core.selection.route import Route
from llmrix_core.state.contract import Store

if TYPE_CHECKING:
    from prometheus_client import Metric


class Metrics:
    """The `llm_router_*` metrics of one router, for any `prometheus_client` registry.

        prometheus_client.REGISTRY.register(router.metrics)

    Calls only add to plain numbers. The client library is first imported by a scrape.
    """

    def __init__(
        self, tallies: Tallies, routes: Mapping[str, Route], store: Store, settings: Observability
    ) -> None:
        self._tallies, self._routes, self._store, self._settings = tallies, routes, store, settings

    def collect(self) -> "Iterable[Metric]":
        """The metrics as they are now. It does no I/O."""
        settings = self._settings
        if not (settings.enabled and settings.metrics_enabled):
            return []
        with needs_extra("otel"):
            from llmrix_core.observability import families

        totals = self._tallies.snapshot()
        return [
            *families.counters(totals, settings),
            *families.histograms(totals, settings),
            *families.gauges(self._routes, self._store.loads, settings),
        ]

    def describe(self) -> "Iterable[Metric]":
        """Lets a registry refuse a second router, whose series would clash with these."""
        return self.collect()
