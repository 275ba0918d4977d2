"""The keys of the routes that learn: `semantic` and `bandit`."""

from collections.abc import Collection
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from llmrix_core.config.fields import Choice, Count, Duration, Many, Section, Text
from llmrix_core.config.keys import shown, unknown_value
from llmrix_core.types.hints import target_name


class Topic(Section):
    """A kind of request, and the models that serve it."""

    models: Many[Annotated[Text, AfterValidator(target_name)]] = ()
    # Not `Many`, which would cut a lone example at its commas.
    examples: tuple[Text, ...] = ()


class Semantic(Section):
    """How a request's topic is found."""

    topics: Annotated[dict[Text, Topic], Field(min_length=1)]
    embeddings_route: Text | None = None
    classifier: Text | None = None
    min_score: float = 0.1
    settle_score: float = 0.2
    timeout: Duration = 2

    @model_validator(mode="after")
    def _score_one_way(self) -> Self:
        for name, topic in self.topics.items():
            if not (topic.examples or self.classifier):
                raise ValueError(f"topics.{shown(name)} needs examples, as there is no classifier")
        if len(self.topics) == 1 and not self.classifier:
            raise ValueError("topics are scored against each other; add one for other requests")
        if self.classifier and self.embeddings_route:
            raise ValueError("the classifier would ignore embeddings-route; remove one of them")
        return self


class Bandit(Section):
    """What a bandit tells apart, and how much it explores."""

    context: Many[Choice[Literal["topic", "traits", "hint"]]] = ()
    hint: Text = "context"
    exploration: Annotated[float, Field(ge=0)] = 0.5
    max_contexts: Count = 1000
    feedback_window: Duration = 86400

    @model_validator(mode="after")
    def _use_the_hint(self) -> Self:
        if "hint" in self.model_fields_set and "hint" not in self.context:
            raise ValueError("hint is not read unless context lists 'hint'; add it there")
        return self


def check_learning(
    strategy: str, pool: Collection[str], semantic: Semantic | None, bandit: Bandit | None
) -> None:
    """Refuse a route whose strategy lacks a section, or would ignore one."""
    if bandit is not None and strategy != "bandit":
        raise ValueError("the bandit section needs 'strategy: bandit'")
    if strategy != "semantic" and not (bandit and "topic" in bandit.context):
        if semantic is not None:
            raise ValueError(
                "the semantic section needs 'strategy: semantic', or 'topic' in bandit.context"
            )
        return
    if semantic is None:
        raise ValueError("semantic.topics is required, with examples for each topic")
    for name, topic in semantic.topics.items():
        where = f"semantic.topics.{shown(name)}.models"
        if strategy == "semantic" and not topic.models:
            raise ValueError(f"{where} is required: which of the route's models serve the topic?")
        if strategy == "bandit" and topic.models:
            raise ValueError(f"{where} would be ignored, as the bandit learns them; remove it")
        if strangers := set(topic.models).difference(pool):
            problem = unknown_value("model of the route", min(strangers), pool)
            raise ValueError(f"{where}: {problem}")
