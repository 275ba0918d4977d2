"""Starts tracing once the program has a tracer provider, and until then imports nothing."""

import sys
import threading
from collections.abc import Mapping
from typing import TYPE_CHECKING

from llmrix_core import events
from llmrix_core.config.schema import Observability
from llmrix_core.providers.target import Target

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from llmrix_core.observability.spans import Spans


class Tracing:
    def __init__(
        self,
        targets: Mapping[str, Target],
        settings: Observability,
        provider: "TracerProvider | None",
    ) -> None:
        self._targets, self._settings, self._provider = targets, settings, provider
        self._spans: Spans | None = None
        self._waking = threading.RLock()

    def listen(self, bus: events.EventBus) -> None:
        self._bus = bus
        bus.on(events.RequestStarted, self._request_started)
        bus.on(events.CacheReleased, self._released)

    def _request_started(self, event: events.RequestStarted) -> None:
        if spans := self._spans or self._wake():
            spans.request_started(event)

    def _released(self, event: events.CacheReleased) -> None:
        if spans := self._spans or self._wake():
            spans.released(event)

    def _wake(self) -> "Spans | None":
        if (provider := self._provider or _global_provider()) is None:
            return None
        from llmrix_core.observability.spans import Spans

        with self._waking:
            if self._spans is None:
                spans = Spans(provider, self._targets, self._settings)
                spans.listen(self._bus)
                self._spans = spans
        return self._spans


def _global_provider() -> "TracerProvider | None":
    # No one can have set a provider without this module. Another thread may be importing it.
    trace = sys.modules.get("opentelemetry.trace")
    if trace is None or not hasattr(trace, "get_tracer_provider"):
        return None
    provider: TracerProvider = trace.get_tracer_provider()
    is_idle = type(provider) in (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    return None if is_idle else provider
