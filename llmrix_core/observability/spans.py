"""A call's events, as OpenTelemetry spans.

Invariants:
- No span is ever made current. A stream hands control back to its caller between events, and an
  abandoned one ends on another thread, so an attached context could not be detached.
- A call is known by its `call_id`, and whoever takes it out of the table ends its spans.
- A failure shows as its class alone: a server's message may quote the prompt.
"""

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from time import monotonic, time_ns

from opentelemetry import propagate, trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode, TracerProvider

from llmrix_core import events
from llmrix_core.config.schema import Observability
from llmrix_core.observability import attributes
from llmrix_core.observability.labels import candidate_label, outcome_of
from llmrix_core.providers.target import Target

# A release carries no `call_id`, but it follows `AttemptStarted` in the same thread or task.
_sending = ContextVar("llmrix_sending", default="")


@dataclass(slots=True)
class _Call:
    started: events.RequestStarted
    request: Span
    context: Context
    selecting_since: int
    attempt: Span = trace.INVALID_SPAN
    attempt_started: float = 0.0


class Spans:
    def __init__(
        self, provider: TracerProvider, targets: Mapping[str, Target], settings: Observability
    ) -> None:
        self._tracer, self._settings = provider.get_tracer("llmrix"), settings
        self._targets = {t.id: attributes.of_target(t, settings) for t in targets.values()}
        self._calls: dict[str, _Call] = {}

    def listen(self, bus: events.EventBus) -> None:
        bus.on(events.RouteSelected, self._selected)
        bus.on(events.AttemptStarted, self._attempt_started)
        bus.on(events.FirstTokenReceived, self._first_token)
        bus.on(events.UsageRecorded, self._usage)
        bus.on(events.AttemptCompleted, self._attempt_completed)
        bus.on(events.TargetCooldown, self._cooldown)
        bus.on(events.RequestCompleted, self._request_completed)

    def request_started(self, event: events.RequestStarted) -> None:
        span = self._tracer.start_span(
            "llm.router.request", attributes=attributes.of_request(event)
        )
        self._calls[event.call_id] = _Call(event, span, trace.set_span_in_context(span), time_ns())

    def released(self, event: events.CacheReleased) -> None:
        call = self._calls.get(_sending.get()) if event.request_id else None
        span = call.request if call else trace.get_current_span()
        span.add_event("llm.router.release", attributes.of_release(event.release, self._settings))

    def _selected(self, event: events.RouteSelected) -> None:
        if call := self._calls.get(event.call_id):
            span = self._select_span(call)
            span.set_attributes(attributes.of_selection(event, self._settings))
            _end(span, None)

    def _select_span(self, call: _Call) -> Span:
        # Made in hindsight: after a failure it is not known whether a selection or a retry follows.
        return self._tracer.start_span(
            "llm.router.select", call.context, start_time=call.selecting_since
        )

    def _attempt_started(self, event: events.AttemptStarted) -> None:
        _sending.set(event.call_id)
        if (call := self._calls.get(event.call_id)) is None:
            return
        known: attributes.Attributes = {
            **self._targets[event.target],
            "gen_ai.operation.name": call.started.operation,
            "llm.router.attempt": event.attempt,
        }
        if call.started.streams:
            known["gen_ai.request.stream"] = True
        span = self._tracer.start_span("llm.router.attempt", call.context, SpanKind.CLIENT, known)
        call.attempt, call.attempt_started = span, monotonic()
        if self._settings.context_propagation_enabled and "traceparent" not in event.headers:
            # The span alone: the caller's baggage is not for a vendor's eyes.
            propagate.inject(event.headers, trace.set_span_in_context(span, Context()))

    def _first_token(self, event: events.FirstTokenReceived) -> None:
        if call := self._calls.get(event.call_id):
            seconds = monotonic() - call.attempt_started
            call.attempt.set_attribute("gen_ai.response.time_to_first_chunk", seconds)

    def _usage(self, event: events.UsageRecorded) -> None:
        if call := self._calls.get(event.call_id):
            call.attempt.set_attributes(attributes.of_usage(event, self._settings))

    def _attempt_completed(self, event: events.AttemptCompleted) -> None:
        if call := self._calls.get(event.call_id):
            span, call.attempt = call.attempt, trace.INVALID_SPAN
            span.set_attributes(attributes.of_response(event, self._settings))
            _end(span, event.error_type)
            call.selecting_since = time_ns()

    def _cooldown(self, event: events.TargetCooldown) -> None:
        if call := self._calls.get(event.call_id):
            call.request.add_event(
                "llm.router.cooldown",
                {
                    "llm.router.candidate": candidate_label(event.target, self._settings),
                    "llm.router.cooldown.seconds": event.seconds,
                },
            )

    def _request_completed(self, event: events.RequestCompleted) -> None:
        if (call := self._calls.pop(event.call_id, None)) is None:
            return
        if not event.attempts:
            _end(self._select_span(call), event.error_type)
        call.request.set_attribute("llm.router.attempts", event.attempts)
        if event.target is not None:
            candidate = candidate_label(event.target, self._settings)
            call.request.set_attribute("llm.router.candidate", candidate)
        _end(call.request, event.error_type)


def _end(span: Span, error_type: str | None) -> None:
    outcome = outcome_of(error_type)
    span.set_attribute("llm.router.outcome", outcome)
    if error_type is not None and outcome == "failure":
        span.set_attribute("error.type", error_type)
        span.set_status(StatusCode.ERROR)
    span.end()
