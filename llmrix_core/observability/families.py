"""Tallies and loads, as Prometheus metric families.

Rows with the same labels are added up, which is what hiding the candidates makes of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from time import monotonic
from typing import TypeAlias

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily

from llmrix_core.config.schema import Observability
from llmrix_core.observability.labels import candidate_label, outcome_of
from llmrix_core.observability.tallies import BUCKETS, Durations, TargetTally, Totals
from llmrix_core.selection.route import Route
from llmrix_core.state.contract import Load, Seat

Row: TypeAlias = tuple[tuple[str, ...], float | None]

_PREFIX = "llm_router_"
_BOUNDS = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]


def counters(totals: Totals, settings: Observability) -> Iterator[Metric]:
    def by_target(
        name: str, about: str, labels: Sequence[str], rows: Callable[[TargetTally], Iterable[Row]]
    ) -> Metric:
        return _filled(
            CounterMetricFamily(_PREFIX + name, about, labels=["candidate", *labels]),
            (
                ((candidate_label(target_id, settings), *values), count)
                for target_id, tally in totals.targets.items()
                for values, count in rows(tally)
            ),
        )

    yield CounterMetricFamily(f"{_PREFIX}requests", "Calls begun.", totals.requests)
    yield by_target("attempts", "Attempts ended.", ["outcome", "error_type"], _attempts)
    yield by_target("retries", "Repeated attempts of a call.", [], lambda t: [((), t.retries)])
    yield by_target("cooldowns", "Cooldowns begun.", [], lambda t: [((), t.cooldowns)])
    yield by_target("tokens", "Tokens, as servers reported them.", ["type"], _tokens)
    yield by_target("cache", "Replies that reported cached tokens.", ["outcome"], _cache)
    yield by_target("releases", "KV-cache releases.", ["outcome"], _releases)
    if settings.include_cost:
        yield by_target("cost", "Cost in US dollars.", [], lambda t: [((), t.cost_usd)])


def histograms(totals: Totals, settings: Observability) -> Iterator[Metric]:
    about = "From a call's start to its end."
    requests = (((outcome,), durations) for outcome, durations in totals.durations.items())
    yield _histogram(f"{_PREFIX}request_duration", about, ["outcome"], requests)
    first_tokens = (
        ((candidate_label(target_id, settings),), tally.first_token)
        for target_id, tally in totals.targets.items()
    )
    about = "From a streamed call's start to its first output."
    yield _histogram(f"{_PREFIX}first_token", about, ["candidate"], first_tokens)
    if totals.fugu_runs:
        turns = (
            ((candidate_label(target_id, settings), role), durations)
            for (target_id, role), durations in totals.fugu_turns.items()
        )
        yield _histogram("llm_fugu_turn_duration", "Fugu turns.", ["candidate", "role"], turns)
        runs, labels = totals.fugu_runs.items(), ["outcome", "termination"]
        yield _histogram("llm_fugu_orchestration_duration", "Fugu runs.", labels, runs)


def gauges(
    routes: Mapping[str, Route], loads: Mapping[str, Load], settings: Observability
) -> Iterator[Metric]:
    def by_seat(name: str, about: str, value: Callable[[Seat, Load], float]) -> Metric:
        return _filled(
            GaugeMetricFamily(_PREFIX + name, about, labels=["route", "candidate"]),
            (
                ((route.name, candidate_label(seat.id, settings)), value(seat, loads[seat.id]))
                for route in routes.values()
                for seat in route.seats.values()
            ),
        )

    yield by_seat("in_flight", "Attempts under way.", lambda _, load: load.in_flight)
    yield by_seat("available", "1 unless cooling down or at max-concurrency.", _is_available)


def _attempts(tally: TargetTally) -> Iterable[Row]:
    return (((outcome_of(error), error or "none"), n) for error, n in tally.attempts.items())


def _tokens(tally: TargetTally) -> Iterable[Row]:
    return [
        (("input",), tally.input_tokens),
        (("output",), tally.output_tokens),
        (("cached-input",), tally.cached_tokens),
        (("cache-write",), tally.cache_write_tokens),
        (("reasoning",), tally.reasoning_tokens),
    ]


def _cache(tally: TargetTally) -> Iterable[Row]:
    if tally.cached_tokens is None:
        return []
    return [(("hit",), tally.cache_hits), (("miss",), tally.cache_misses)]


def _releases(tally: TargetTally) -> Iterable[Row]:
    return (((outcome,), count) for outcome, count in tally.releases.items())


def _is_available(seat: Seat, load: Load) -> bool:
    is_full = seat.max_concurrency is not None and load.in_flight >= seat.max_concurrency
    return not is_full and load.cooldown_until <= monotonic()


def _filled(family: CounterMetricFamily | GaugeMetricFamily, rows: Iterable[Row]) -> Metric:
    sums = defaultdict[tuple[str, ...], float](float)
    for labels, value in rows:
        if value is not None:
            sums[labels] += value
    for labels, value in sums.items():
        family.add_metric(labels, value)
    return family


def _histogram(
    name: str, about: str, labels: Sequence[str], rows: Iterable[tuple[tuple[str, ...], Durations]]
) -> Metric:
    family = HistogramMetricFamily(f"{name}_seconds", about, labels=labels)
    groups = defaultdict[tuple[str, ...], list[Durations]](list)
    for values, durations in rows:
        groups[values].append(durations)
    for values, parts in groups.items():
        counts = map(sum, zip(*(part.counts for part in parts), strict=True))
        buckets = list(zip(_BOUNDS, accumulate(counts), strict=True))
        family.add_metric(values, buckets, sum(part.seconds for part in parts))
    return family
