"""Gives each chat the kind of call that its route is configured for."""

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from llmrix_core.engine.call import Call
from llmrix_core.engine.chat import Chat
from llmrix_core.engine.operation import Engine
from llmrix_core.engine.options import Options
from llmrix_core.errors import ConfigurationError
from llmrix_core.orchestration.ensemble import Ensemble
from llmrix_core.orchestration.fugu import FuguCall
from llmrix_core.orchestration.policies import FuguPolicy
from llmrix_core.orchestration.shadow import Shadow
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.route import Route
from llmrix_core.selection.table import RouteTable
from llmrix_core.types.replies import ChatReply


class Conductor:
    """`background` is the runtime that shadows run on, whichever one their caller used."""

    def __init__(
        self,
        engine: Engine,
        routes: RouteTable,
        policies: Mapping[str, FuguPolicy],
        background: Runtime,
    ) -> None:
        self._engine = engine
        self._ensembles: dict[Route, Ensemble] = {}
        self._shadows: dict[Route, Shadow] = {}
        for route in list(routes.values()):
            with routes.setting_up(route):
                if route.strategy_name == "fugu":
                    with _under("fugu"):
                        self._ensembles[route] = Ensemble(route, routes, policies)
                elif route.settings.fugu is not None:
                    raise ConfigurationError("fugu: needs 'strategy: fugu'")
                if (settings := route.settings.shadow) is not None:
                    with _under("shadow"):
                        self._shadows[route] = Shadow(route, settings, engine, background)

    def call(self, runtime: Runtime, chat: Chat, options: Options) -> Call[ChatReply]:
        if (ensemble := self._ensembles.get(options.route)) is None:
            call = Call(self._engine, runtime, chat, options)
        else:
            call = FuguCall(ensemble, self._engine, runtime, chat, options)
        if (shadow := self._shadows.get(options.route)) is not None:
            shadow.follow(call, chat, options.hints)
        return call

    def first_pool(self, route: Route) -> Route:
        """Where a chat's first call goes, as far as that is known before a policy runs."""
        if (ensemble := self._ensembles.get(route)) is None:
            return route
        return ensemble.pools[ensemble.settings.worker or next(iter(ensemble.pools))]

    def close(self) -> None:
        for shadow in self._shadows.values():
            shadow.close()

    async def aclose(self) -> None:
        if self._shadows:
            await asyncio.to_thread(self.close)


@contextmanager
def _under(block: str) -> Iterator[None]:
    try:
        yield
    except ConfigurationError as error:
        raise ConfigurationError(f"{block}.{error.message}") from None
