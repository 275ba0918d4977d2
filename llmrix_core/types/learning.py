"""What the routes that learn know about a request, and about their models."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

FeedbackOutcome: TypeAlias = Literal["counted", "duplicate", "unknown"]


class Arm(NamedTuple):
    """One model's record in one of a bandit's contexts.

    Attributes:
        answers: The calls that it answered.
        failures: The attempts on it that failed.
        rewards: The answers that got feedback.
        reward_sum: The sum of that feedback.
    """

    answers: int = 0
    failures: int = 0
    rewards: int = 0
    reward_sum: float = 0.0


@dataclass(slots=True)
class Insight:
    """What was found out about a request before a `semantic` or `bandit` route ranked it.

    Attributes:
        topic: `None` if no topic scored `min-score`, or the scoring failed.
        topic_scores: Empty if the scoring failed, or the conversation's topic is settled.
        preferred: The models that go first: the topic's, or the one that a bandit gave the
            conversation.
        context: The bandit's context, such as `topic=code`.
        arms: The bandit's records in that context, by model.
        exploration: The weight of the bandit's doubt.
    """

    topic: str | None = None
    topic_scores: Mapping[str, float] = field(default_factory=dict)
    preferred: Collection[str] = ()
    context: str | None = None
    arms: Mapping[str, Arm] = field(default_factory=dict)
    exploration: float = 0.0
