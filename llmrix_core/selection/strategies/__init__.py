"""The built-in strategies, one a file."""

from llmrix_core.selection.strategies.balanced import Balanced, CacheAware
from llmrix_core.selection.strategies.bandit import Bandit
from llmrix_core.selection.strategies.base import Strategy
from llmrix_core.selection.strategies.cost_aware import CostAware
from llmrix_core.selection.strategies.latency_aware import LatencyAware
from llmrix_core.selection.strategies.least_busy import LeastBusy
from llmrix_core.selection.strategies.priority import Priority
from llmrix_core.selection.strategies.round_robin import RoundRobin
from llmrix_core.selection.strategies.semantic import Semantic
from llmrix_core.selection.strategies.weighted_random import WeightedRandom

BUILT_IN: dict[str, Strategy] = {
    "balanced": Balanced(),
    "bandit": Bandit(),
    "cache-aware": CacheAware(),
    "cost-aware": CostAware(),
    "fugu": Balanced(),  # for all but chats, whose turns `orchestration` places
    "latency-aware": LatencyAware(),
    "least-busy": LeastBusy(),
    "priority": Priority(),
    "round-robin": RoundRobin(),
    "semantic": Semantic(),
    "weighted-random": WeightedRandom(),
}
