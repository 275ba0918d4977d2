"""Keeps conversations where their cache is, and spreads new ones over the best priority.

Within a priority, a target steps back if it is clearly busier, slower or dearer than its peers, or
has more than its share of conversations. Rendezvous hashing orders the rest, so workers that share
no state still mostly agree.
"""

import random
from collections.abc import Iterable, Sequence

from xxhash import xxh3_64_intdigest

from llmrix_core.selection.strategies.base import Candidate, RoutingRequest, Strategy


class Balanced(Strategy):
    pins = True
    # A pin is given up past this many times the idlest peer's calls in flight, plus the margin.
    pin_ratio, pin_margin = 2, 8

    def rank(self, request: RoutingRequest, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        seed = (
            xxh3_64_intdigest(request.affinity.encode())
            if request.affinity
            else random.getrandbits(64)
        )
        return [c for tier in _tiers(candidates) for c in _rank_peers(tier, seed)]

    def overloaded(self, candidates: Sequence[Candidate]) -> Sequence[Candidate]:
        busy = [candidate for candidate in candidates if candidate.in_flight > self.pin_margin]
        if not busy:
            return ()
        idlest = {t[0].target.priority: min(c.in_flight for c in t) for t in _tiers(candidates)}
        return [
            candidate
            for candidate in busy
            if candidate.in_flight
            > self.pin_ratio * idlest[candidate.target.priority] + self.pin_margin
        ]


class CacheAware(Balanced):
    """For long prompts, where a prefill costs more than a queue: pins hold under more load."""

    pin_ratio, pin_margin = 4, 32


def _tiers(candidates: Iterable[Candidate]) -> list[list[Candidate]]:
    tiers: dict[int, list[Candidate]] = {}
    for candidate in candidates:
        tiers.setdefault(candidate.target.priority, []).append(candidate)
    return [tiers[priority] for priority in sorted(tiers)]


def _rank_peers(peers: list[Candidate], seed: int) -> list[Candidate]:
    if len(peers) == 1:
        return peers
    busy = 1.25 * sum([peer.in_flight for peer in peers]) / len(peers) + 2
    # Generous, since a long answer or a cold prefill says little about its replica.
    slow = 3 * min([peer.latency for peer in peers if peer.latency is not None] or [0]) + 2
    dear = 1.25 * min([peer.cost for peer in peers if peer.cost is not None] or [0])
    setbacks = [
        (peer.in_flight > busy, (peer.latency or 0) > slow, (peer.cost or 0) > dear)
        for peer in peers
    ]
    least = min(setbacks)
    shares = [p.conversations for p, s in zip(peers, setbacks, strict=True) if s == least]
    crowded = 1.1 * sum(shares) / len(shares)
    keys = [
        (
            setback,
            peer.conversations > crowded,
            xxh3_64_intdigest(peer.target.id.encode(), seed),
            index,
        )
        for index, (peer, setback) in enumerate(zip(peers, setbacks, strict=True))
    ]
    return [peers[key[-1]] for key in sorted(keys)]
