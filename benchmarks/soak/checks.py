"""Judges a run from its logs. Times are `monotonic()` values, which all processes share."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate
from statistics import median
from typing import Any, NamedTuple

from benchmarks.soak import plan, upstream

Record = dict[str, Any]
Records = dict[str, list[Record]]

# What a worker's calls in flight and its pools may differ by. A run's calls are far more.
MAX_BLOCKS, MAX_RSS = 10_000, 8 * 2**20
# Redis counts whole milliseconds, and on another clock.
_CLOCK_ERROR = 0.01


class Finding(NamedTuple):
    check: str
    passed: bool
    detail: str


def judge(logged: Iterable[Record], calls: int) -> list[Finding]:
    records: Records = defaultdict(list)
    for record in logged:
        records[record["kind"]].append(record)
    return [
        *_coverage(records, calls),
        _none_of("wrong outputs", records["wrong"]),
        _none_of("untyped errors", records["untyped"]),
        *_limits(records),
        *_leftovers(records),
        *_memory(records),
    ]


def _coverage(records: Records, calls: int) -> Iterator[Finding]:
    """A run in which little was answered, or nothing went wrong, would prove nothing."""
    outcomes = Counter(call["outcome"] for call in records["call"])
    enough = outcomes.total() >= calls and outcomes["answered"] >= calls / 3
    yield Finding("calls", enough, f"{outcomes.total():,}: {_listed(outcomes)}")
    faults = Counter(record["fault"] for record in records["fault"])
    yield Finding("faults", len(faults) > len(upstream.FAULTS) / 2, _listed(faults))
    disruptions = Counter(record["what"] for record in records["disruption"])
    yield Finding("disruptions", len(disruptions) == 3, _listed(disruptions))
    releases = sum((Counter(idle["releases"]) for idle in records["idle"]), Counter[str]())
    yield Finding("releases", releases.keys() == {"rewrite", "end"}, _listed(releases))


def _none_of(check: str, found: list[Record]) -> Finding:
    first = f". The first:\n{found[0]['detail']}" if found else ""
    return Finding(check, not found, f"{len(found)}{first}")


def _limits(records: Records) -> Iterator[Finding]:
    (restart,) = (record["at"] for record in records["disruption"] if "at" in record)

    def eras(found: Iterable[Record]) -> tuple[list[Record], list[Record]]:
        """Those that Redis counted before it lost its data, and those that it counted after."""
        found = list(found)
        return [r for r in found if r["at"] < restart], [r for r in found if r["began"] > restart]

    # A call is charged to its route and tenant once, and to a target for each attempt.
    latest_first = sorted(records["arrival"], key=lambda arrival: -arrival["at"])
    firsts = {arrival["call"]: arrival for arrival in latest_first}.values()
    tenants = defaultdict(list)
    for arrival in firsts:
        if arrival["route"] == "general":
            tenants[arrival["tenant"]].append(arrival)
    rated = eras(arrival for arrival in latest_first if arrival["model"] == plan.RATED)
    metered = eras(arrival for arrival in firsts if arrival["route"] == "metered")
    peaks = {
        "tenant requests": (
            max(_busiest_window(era) for own in tenants.values() for era in eras(own)),
            plan.TENANT_REQUESTS,
        ),
        "target requests": (max(map(_busiest_window, rated)), plan.TARGET_REQUESTS),
        "route tokens": (max(_busiest_window(era, "tokens") for era in metered), plan.ROUTE_TOKENS),
        "concurrency": (max(map(_most_at_once, eras(records["seat"]))), plan.CONCURRENCY),
    }
    for check, (peak, limit) in peaks.items():
        yield Finding(check, limit / 2 < peak <= limit, f"at most {peak}, of a limit of {limit}")


def _busiest_window(arrivals: list[Record], weight: str = "") -> int:
    """A call was admitted between its start and its arrival. It counts where both fit in."""
    arrivals = sorted(arrivals, key=lambda arrival: arrival["began"])
    starts, most = [arrival["began"] for arrival in arrivals], 0
    for index, start in enumerate(starts):
        end = start + plan.WINDOW - _CLOCK_ERROR
        begun = arrivals[index : bisect_left(starts, end)]
        most = max(most, sum(one.get(weight, 1) for one in begun if one["at"] < end))
    return most


def _most_at_once(seats: list[Record]) -> int:
    steps = sorted(step for seat in seats for step in ((seat["since"], 1), (seat["at"], -1)))
    return max(accumulate(change for _, change in steps), default=0)


def _leftovers(records: Records) -> Iterator[Finding]:
    (left,) = records["leftovers"]
    counts = {
        "leases left": left["leases"],
        "calls never ended": sum(idle["unfinished"] for idle in records["idle"]),
        "requests left open": left["requests"],
        "sockets left": sum(closed["sockets"] for closed in records["closed"]),
        "keys with no expiry": left["lasting_keys"],
    }
    for check, count in counts.items():
        yield Finding(check, count == 0, str(count))


def _memory(records: Records) -> Iterator[Finding]:
    """From the second quarter of each worker's samples to the last. The first is its warm-up."""
    workers = defaultdict(list)
    for sample in records["memory"]:
        workers[sample["worker"]].append(sample)

    def growth(samples: list[Record], gauge: str) -> float:
        values, quarter = [sample[gauge] for sample in samples], len(samples) // 4
        return float(median(values[-quarter:]) - median(values[quarter : 2 * quarter]))

    measured = [samples for samples in workers.values() if len(samples) >= 4]
    blocks, rss = (max(growth(one, gauge) for one in measured) for gauge in ("blocks", "rss"))
    largest = max(sample["rss"] for sample in records["memory"])
    yield Finding("Python objects", blocks <= MAX_BLOCKS, f"grew by at most {blocks:,.0f} blocks")
    detail = f"grew by at most {rss / 2**20:.1f} MiB, to at most {largest / 2**20:.0f} MiB"
    yield Finding("resident memory", rss <= MAX_RSS, detail)


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
