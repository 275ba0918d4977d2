"""A vector's score for a topic: its mean cosine to the topic's three nearest examples.

Vectors are measured from the centre of all topics. That takes away what every request has in
common, such as being a question, and leaves what tells the topics apart.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from heapq import nsmallest
from operator import sub
from typing import TypeAlias

from llmrix_core.errors import ModelUnavailableError

Vector: TypeAlias = Sequence[float]

_NEAREST = 3


class Index:
    def __init__(self, examples: Mapping[str, Sequence[Vector]]) -> None:
        self._centre = _mean([_mean([*map(_unit, own)]) for own in examples.values()])
        self._examples = {name: [*map(self._centred, own)] for name, own in examples.items()}

    def scores(self, vector: Vector) -> dict[str, float]:
        centred = self._centred(vector)

        def score(examples: Sequence[Vector]) -> float:
            # The distance of unit vectors gives their cosine, and is computed in C.
            nearest = nsmallest(_NEAREST, [math.dist(centred, other) for other in examples])
            return sum(1 - distance**2 / 2 for distance in nearest) / len(nearest)

        return {name: score(examples) for name, examples in self._examples.items()}

    def _centred(self, vector: Vector) -> Vector:
        if len(vector) != len(self._centre):
            raise ModelUnavailableError("the embedder gave vectors of different lengths")
        return _unit([*map(sub, _unit(vector), self._centre)])


def _mean(vectors: Iterable[Vector]) -> Vector:
    return [sum(axis) / len(axis) for axis in zip(*vectors, strict=True)]


def _unit(vector: Vector) -> Vector:
    if not 0 < (length := math.hypot(*vector)) < math.inf:
        raise ModelUnavailableError("the embedder gave a vector that has no direction")
    return tuple([value / length for value in vector])
