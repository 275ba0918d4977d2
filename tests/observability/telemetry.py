"""Reads a router as a monitoring system does: by Prometheus's text format and an SDK exporter."""

from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.configs import assistant, system, user

PRICES = {"input-cost-per-million": 1e6, "output-cost-per-million": 2e6}
DETAILED_USAGE = {
    "prompt_tokens": 10,
    "completion_tokens": 5,
    "prompt_tokens_details": {"cached_tokens": 4, "cache_write_tokens": 3},
    "completion_tokens_details": {"reasoning_tokens": 2},
}
OLD = [system(), user("one"), assistant("OK"), user("two")]
TRIMMED = [system(), user("two"), assistant("OK"), user("three")]


def exposition(router):
    registry = CollectorRegistry()
    registry.register(router.metrics)
    return generate_latest(registry).decode()


def scrape(router, name):
    """One metric's samples, by their label values in the order of the labels' names."""
    samples = [
        (tuple(value for _, value in sorted(sample.labels.items())), sample.value)
        for family in text_string_to_metric_families(exposition(router))
        for sample in family.samples
        if sample.name == f"llm_router_{name}"
    ]
    assert len(dict(samples)) == len(samples), "Prometheus refuses a repeated series"
    return dict(samples)


class Traces:
    def __init__(self, **options):
        self._exporter = InMemorySpanExporter()
        self.provider = TracerProvider(shutdown_on_exit=False, **options)
        self.provider.add_span_processor(SimpleSpanProcessor(self._exporter))
        self.tracer = self.provider.get_tracer("test")
        self.extensions = {"tracer_provider": self.provider}

    @property
    def ended(self):
        return self._exporter.get_finished_spans()

    def named(self, name):
        return [span for span in self.ended if span.name == f"llm.router.{name}"]

    def outcomes(self):
        return [
            (span.name.removeprefix("llm.router."), span.attributes["llm.router.outcome"])
            for span in self.ended
        ]

    def text(self):
        return "".join(span.to_json() for span in self.ended)
