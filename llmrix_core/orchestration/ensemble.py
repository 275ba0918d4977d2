"""A Fugu route as it is configured: its policy, and a pool for each candidate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from llmrix_core.config.keys import unknown_value
from llmrix_core.config.orchestration import FuguSettings
from llmrix_core.errors import ConfigurationError
from llmrix_core.orchestration.onnx_policy import OnnxPolicy
from llmrix_core.orchestration.policies import FuguPolicy, revise_until_accepted
from llmrix_core.selection.route import Route
from llmrix_core.selection.strategies.balanced import Balanced
from llmrix_core.selection.strategies.base import Candidate, RoutingRequest


class Ensemble:
    """`pools` gives each candidate a route of its own: its replicas, and then its fallbacks'."""

    def __init__(
        self, route: Route, routes: Mapping[str, Route], policies: Mapping[str, FuguPolicy]
    ) -> None:
        self.settings = settings = route.settings.fugu or FuguSettings()
        self.policy = _policy(settings, policies)
        names = list(dict.fromkeys(target.name for target in route.offering("chat")))
        _check_names(settings, self.policy, names)
        if settings.max_cost_usd is not None:
            for target in route.offering("chat"):
                if target.prices.estimate(1, 1) is None:
                    raise ConfigurationError(f"max-cost-usd: {target.name} has no prices")
        self.embeddings = _embeddings_route(settings.embeddings_route, routes)
        self.pools = {
            name: _pool(route, [name, *settings.fallbacks.get(name, names)]) for name in names
        }


class _InOrder(Balanced):
    """Models in the order given, and each one's replicas balanced."""

    def __init__(self, names: Sequence[str]) -> None:
        self._names = names

    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        balanced = super().rank(request, candidates)
        return sorted(balanced, key=lambda candidate: self._names.index(candidate.target.name))


def _pool(route: Route, names: Sequence[str]) -> Route:
    targets = [target for target in route.targets if target.name in names]
    pool = Route(route.name, route.settings, targets, _InOrder(names))
    # A pin holds only within a priority, so it never keeps a fallback ahead of the candidate.
    pool.seats = {t.id: replace(pool.seats[t.id], priority=names.index(t.name)) for t in targets}
    pool.pin = f"{route.name}\n{names[0]}"
    return pool


def _policy(settings: FuguSettings, policies: Mapping[str, FuguPolicy]) -> FuguPolicy:
    if settings.policy_manifest:
        try:
            return OnnxPolicy(settings.policy_manifest)
        except ConfigurationError as error:
            raise ConfigurationError(f"policy-manifest: {error.message}") from None
    if settings.policy is None:
        return partial(revise_until_accepted, settings)
    if settings.policy not in policies:
        raise ConfigurationError(f"policy: {unknown_value('policy', settings.policy, policies)}")
    return policies[settings.policy]


def _check_names(settings: FuguSettings, policy: FuguPolicy, known: Sequence[str]) -> None:
    named = [(role, getattr(settings, role)) for role in ("worker", "thinker", "verifier")]
    for name, fallbacks in settings.fallbacks.items():
        named += [("fallbacks", one) for one in (name, *fallbacks)]
    if isinstance(policy, OnnxPolicy):
        named += [("policy-manifest", step.candidate) for step in policy.steps]
    for key, name in named:
        if name is not None and name not in known:
            raise ConfigurationError(f"{key}: {unknown_value('model of this route', name, known)}")


def _embeddings_route(name: str | None, routes: Mapping[str, Route]) -> Route | None:
    able = [route.name for route in routes.values() if route.offering("embeddings")]
    if name is not None and name not in able:
        raise ConfigurationError(
            f"embeddings-route: {unknown_value('embeddings route', name, able)}"
        )
    return None if name is None else routes[name]
