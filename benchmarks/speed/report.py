"""The figures as the Markdown tables of docs/performance.md, and the targets that they miss."""

from collections.abc import Iterator, Mapping, Sequence

from benchmarks.speed.contenders import CONTENDERS, Contender
from benchmarks.speed.runs import Cell, Footprint
from benchmarks.speed.workloads import AGAINST_ROUTERS, COMPARED, GROWING

_ADDED_SECONDS, _ADDED_MEGABYTES = 0.3, 25
# Ten times the input may cost this many times as much: large inputs fall out of the CPU's caches.
_LINEAR = 15


class Report:
    def __init__(self) -> None:
        self.missed: list[str] = []

    def against_peers(self, costs: Mapping[Cell, float]) -> str:
        rows = []
        for cell, ours in _ours(costs):
            peers = _beside(cell, costs, "peer", _interface(ours))
            if ours.on_redis or not peers:
                continue
            workload, best = COMPARED[cell.workload], min(peers, key=peers.__getitem__)
            floor = _beside(cell, costs, "floor", _interface(ours)).values()
            core = _beside(cell, costs, "ours", "Core").values()
            what = [workload.title, _interface(ours), cell.mode]
            ratio = self._ratio(what, peers[best] / costs[cell], workload.targets.get(what[1]))
            figures = [_micros(costs[cell]), _micros(peers[best]), *ratio]
            references = [_micros(next(iter(one), None)) for one in (floor, core)]
            rows.append([*what, _class_of(best, workload.operation), *figures, *references])
        head = "Workload", "Framework", "Mode", "Best peer"
        figures = "LLMRix, µs", "Peer, µs", "Ratio", "Target", "No I/O, µs", "Core, µs"
        return _table("Against the best peer", head, figures, rows)

    def against_routers(self, costs: Mapping[Cell, float]) -> str:
        rows = []
        for cell, ours in _ours(costs):
            # LlamaIndex has no class for LiteLLM's router, so the bare one stands in.
            interface = "LangChain" if _interface(ours) == "LangChain" else "LiteLLM"
            for router, cost in _beside(cell, costs, "router", interface).items():
                if router.on_redis == ours.on_redis:
                    state = "Redis" if ours.on_redis else "memory"
                    what = [COMPARED[cell.workload].title, _interface(ours), cell.mode, state]
                    target = None if _interface(ours) == "Core" else AGAINST_ROUTERS
                    ratio = self._ratio([*what, "against LiteLLM"], cost / costs[cell], target)
                    rows.append([*what, _micros(costs[cell]), _micros(cost), *ratio])
        head = "Workload", "Interface", "Mode", "State"
        figures = "LLMRix, µs", "LiteLLM, µs", "Ratio", "Target"
        return _table("Against LiteLLM's router", head, figures, rows)

    def startup(self, footprints: Mapping[Cell, Sequence[Footprint]]) -> str:
        rows = []
        for cell, ours in _ours(footprints):
            (alone, both), what = footprints[cell], [_interface(ours), cell.mode]
            heavy = sorted(set(both.heavy_modules).difference(alone.heavy_modules))
            if heavy not in ([], ["aiohttp"] if cell.mode == "async" else []):
                self.missed.append(f"{', '.join(what)}: loads {', '.join(heavy)}")
            seconds, megabytes = both.seconds - alone.seconds, both.megabytes - alone.megabytes
            figures = [
                f"{alone.seconds:.2f}",
                self._at_most([*what, "seconds added"], seconds, _ADDED_SECONDS, ".2f"),
                f"{alone.megabytes:.0f}",
                self._at_most([*what, "MB added"], megabytes, _ADDED_MEGABYTES, ".0f"),
            ]
            rows.append([*what, ", ".join(heavy) or "none", *figures])
        head = "Framework", "Mode", "Heavy modules added"
        names = "Its own seconds", "Added", "Its own MB", "Added"
        return _table("From import to the first reply", head, names, rows)

    def growth(self, footprints: Mapping[Cell, Sequence[Footprint]]) -> str:
        rows = []
        for cell, ours in _ours(footprints):
            workload, (small, large) = GROWING[cell.workload], footprints[cell]
            what = [workload.title, _interface(ours)]
            times = [f"{one.seconds * 1000:,.1f}" for one in (small, large)]
            grew = self._at_most([*what, "growth"], large.seconds / small.seconds, _LINEAR, ".1f")
            memory = [f"{one.megabytes:.0f}" for one in (small, large)]
            rows.append([*what, f"{workload.size:,}", *times, grew, *memory])
        figures = "Size", "ms", "ms at 10x", "Growth", "MB", "MB at 10x"
        return _table("At ten times the size", ("Workload", "Interface"), figures, rows)

    def _ratio(self, what: Sequence[str], ratio: float, target: float | None) -> list[str]:
        if target is not None and ratio < target:
            self.missed.append(f"{', '.join(what)}: {ratio:.2f}x, for a target of {target:g}x")
            return [f"**{ratio:.2f}x**", f"{target:g}x"]
        return [f"{ratio:.2f}x", f"{target:g}x" if target else ""]

    def _at_most(self, what: Sequence[str], value: float, limit: float, form: str) -> str:
        if value <= limit:
            return f"{value:{form}}"
        self.missed.append(f"{', '.join(what)}: {value:{form}}, for a limit of {limit:g}")
        return f"**{value:{form}}**"


def _interface(contender: Contender) -> str:
    return contender.interface.__name__


def _class_of(peer: Contender, operation: str) -> str:
    if operation != "embeddings":
        return peer.name
    return peer.name.replace("ChatOpenAI", "OpenAIEmbeddings").replace("Like", "LikeEmbedding")


def _ours(figures: Mapping[Cell, object]) -> Iterator[tuple[Cell, Contender]]:
    for cell in figures:
        if (contender := CONTENDERS[cell.contender]).kind == "ours":
            yield cell, contender


def _beside(cell: Cell, figures: Mapping, kind: str, interface: str) -> dict:
    """The figures of other contenders, for the same workload and mode."""
    return {
        contender: figures[other]
        for name, contender in CONTENDERS.items()
        if (contender.kind, _interface(contender)) == (kind, interface)
        and (other := cell._replace(contender=name)) in figures
    }


def _micros(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e6:,.{1 if seconds < 1e-4 else 0}f}"


def _table(title: str, head: Sequence[str], figures: Sequence[str], rows: list[list[str]]) -> str:
    if not rows:
        return ""
    rule = "|" + "---|" * len(head) + "--:|" * len(figures)
    names, *lines = (f"| {' | '.join(row)} |" for row in ([*head, *figures], *rows))
    return "\n".join([f"### {title}", "", names, rule, *lines])
