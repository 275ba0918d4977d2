"""Gives each route that learns its advisor, and refuses one that could not work."""

from collections.abc import Mapping

from llmrix_core.config.keys import shown, unknown_value
from llmrix_core.config.learning import Bandit, Semantic
from llmrix_core.config.schema import Config, State
from llmrix_core.engine.operation import Engine
from llmrix_core.errors import ConfigurationError
from llmrix_core.learning.advisor import RouteAdvisor
from llmrix_core.learning.bandits import Bandits
from llmrix_core.learning.calls import Classifier
from llmrix_core.learning.examples import ExampleScorer
from llmrix_core.learning.topics import OwnScorer, Scorer, Topics
from llmrix_core.selection.route import Route
from llmrix_core.selection.table import RouteTable
from llmrix_core.state.arms import ArmStore, MemoryArms


def add_advisors(
    config: Config, engine: Engine, routes: RouteTable, classifiers: Mapping[str, Classifier]
) -> Bandits | None:
    """Returns the router's bandits, if it has any."""
    bandits = Bandits(_open_store(config.state))
    for name, route in list(routes.items()):
        semantic, is_bandit = route.settings.semantic, route.strategy_name == "bandit"
        if not (semantic or is_bandit):
            continue
        with routes.setting_up(route):
            _check_models(route)
            topics = None
            if semantic is not None:
                topics = Topics(name, semantic, _scorer(engine, routes, semantic, classifiers))
            if is_bandit:
                bandits.routes[name] = route.settings.bandit or Bandit()
            engine.advisors[route] = RouteAdvisor(name, engine.store, topics, bandits)
    return bandits if bandits.routes else None


def _open_store(settings: State) -> ArmStore:
    if settings.mode == "local":
        return MemoryArms(settings)
    from llmrix_core.state.redis.arms import RedisArms

    return RedisArms(settings)


def _check_models(route: Route) -> None:
    if not route.offering("chat"):
        problem = f"{route.strategy_name!r} routes chats, and none of the route's models has chat"
        raise ConfigurationError(f"strategy: {problem}")
    chatless = {t.name for t in route.targets if "chat" not in t.capabilities}
    for name, topic in route.settings.semantic.topics.items() if route.settings.semantic else ():
        if unfit := chatless.intersection(topic.models):
            where = f"semantic.topics.{shown(name)}.models"
            raise ConfigurationError(f"{where}: {min(unfit)!r} lacks the chat operation")


def _scorer(
    engine: Engine, routes: RouteTable, settings: Semantic, classifiers: Mapping[str, Classifier]
) -> Scorer:
    if settings.classifier is not None:
        if not callable(classifier := classifiers.get(settings.classifier)):
            problem = unknown_value("classifier", settings.classifier, classifiers)
            remedy = "Pass it to the router as classifiers={name: function}"
            raise ConfigurationError(f"semantic.classifier: {problem}. {remedy}")
        return OwnScorer(classifier)
    able = {name: route for name, route in routes.items() if route.embedding_model}
    if (name := settings.embeddings_route) is None and len(able) == 1:
        (name,) = able
    if name in able:
        return ExampleScorer(engine, able[name], settings)
    if not able:
        problem = "no route has a model with the embeddings operation; add one"
    elif name is None:
        problem = f"is required, as several routes have embeddings: {', '.join(able)}"
    else:
        problem = unknown_value("route with embeddings", name, able)
    raise ConfigurationError(f"semantic.embeddings-route: {problem}")
