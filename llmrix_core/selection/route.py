"""A route: its pool of targets, its strategy and its quotas."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from time import monotonic

from llmrix_core.config.schema import Quota, RouteSettings
from llmrix_core.providers.target import Target
from llmrix_core.selection.filter import Needs, exclusion
from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy
from llmrix_core.state.contract import Load, Meter, Seat
from llmrix_core.types.hints import RoutingHints


@dataclass(slots=True)
class Ranking:
    """The seats to ask the store for, best first, and why the others were left out."""

    seats: list[Seat]
    crowded: set[str]
    excluded: dict[str, str]


class Route:
    """A named pool of targets.

    Attributes:
        targets: In the order of the configuration.
        pin: The name that its pins are kept under.
        strategy_name: The name that its strategy is configured under.
    """

    def __init__(
        self, name: str, settings: RouteSettings, targets: Sequence[Target], strategy: Strategy
    ) -> None:
        self.name, self.targets = name, tuple(targets)
        self.strategy, self.strategy_name = strategy, settings.strategy
        self.settings = settings
        self.seats = {target.id: seat_of(target) for target in targets}
        self.pins = strategy.pins and len(targets) > 1
        self.pin = name
        self.turn = 0
        self._models: dict[str, tuple[str, ...]] = {}
        self.embedding_model = next(iter(self.models("embeddings")), None)
        self._shared_quotas = self._quotas("", "")

    def __repr__(self) -> str:
        return f"Route({self.name!r}, {[target.id for target in self.targets]})"

    def offering(self, operation: str) -> list[Target]:
        """The targets that have an operation."""
        return [target for target in self.targets if operation in target.capabilities]

    def models(self, operation: str) -> tuple[str, ...]:
        """The names of the models that have an operation, each once."""
        if operation not in self._models:
            names = dict.fromkeys(target.model.name for target in self.offering(operation))
            self._models[operation] = tuple(names)
        return self._models[operation]

    def quotas(self, hints: RoutingHints) -> Sequence[Meter]:
        """The route's quotas that a call with these hints counts against."""
        partition = hints.attributes.get("auth_quota_key", "")
        if not self._shared_quotas or not (partition or hints.tenant):
            return self._shared_quotas
        return self._quotas(partition, hints.tenant or "")

    def rank(self, needs: Needs, request: RoutingRequest, loads: Mapping[str, Load]) -> Ranking:
        """Filter the targets for a call, and have the strategy order those that fit."""
        now, hints = monotonic(), request.hints
        candidates, cooling, excluded = [], [], {}
        for target in self.targets:
            load = loads[target.id]
            latency = load.recent_latency(now)
            cost = target.prices.estimate(needs.input_tokens, needs.output_tokens)
            if reason := exclusion(target, needs, hints, latency, cost):
                excluded[target.id] = reason
            elif load.cooldown_until > now:
                cooling.append(self.seats[target.id])
            else:
                conversations = load.recent_conversations(now)
                candidates.append(Candidate(target, load.in_flight, latency, conversations, cost))
        request.turn = self.turn
        ranked = self.strategy.rank(request, candidates) if candidates else ()
        seats = [self.seats[candidate.target.id] for candidate in ranked]
        if len(seats) < len(candidates):
            excluded |= {c.target.id: "strategy" for c in candidates if c not in ranked}
        crowded = {candidate.target.id for candidate in self.strategy.overloaded(candidates)}
        # Those that are cooling down come last: the store knows better whether they still are.
        return Ranking(seats + cooling, crowded, excluded)

    def _quotas(self, partition: str, tenant: str) -> Sequence[Meter]:
        meters = (
            _meter("quota", self.settings.quota, self.name, partition),
            _meter("tenant-quota", self.settings.tenant_quota, self.name, tenant),
        )
        return [meter for meter in meters if meter is not None]


def seat_of(target: Target) -> Seat:
    limits = target.model.limits
    return Seat(target.id, target.priority, limits.max_concurrency, _meter("", limits, target.id))


def _meter(name: str, quota: Quota, *scope: str) -> Meter | None:
    if quota.requests_per_minute is None and quota.tokens_per_minute is None:
        return None
    key = blake2b(ascii((name, *scope)).encode(), digest_size=16).hexdigest()
    return Meter(name, key, quota.requests_per_minute, quota.tokens_per_minute)
