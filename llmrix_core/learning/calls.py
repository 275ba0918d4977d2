"""The router's calls for feedback, and for what its bandits have learnt."""

from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from llmrix_core.config.schema import Config
from llmrix_core.engine.operation import Engine
from llmrix_core.errors import InvalidRequestError
from llmrix_core.runtime.asynchronous import AsyncRuntime
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.blocking import BlockingRuntime
from llmrix_core.selection.strategies.base import RoutingRequest
from llmrix_core.selection.table import RouteTable
from llmrix_core.types.learning import FeedbackOutcome

if TYPE_CHECKING:
    from llmrix_core.learning.bandits import Bandits
    from llmrix_core.remote.gateways import Gateways

# A topic's name, a score for each topic, or `None` if there is no telling.
Classification: TypeAlias = str | Mapping[str, float] | None
Classifier: TypeAlias = Callable[[RoutingRequest], Classification | Awaitable[Classification]]


class LearningCalls:
    """Part of `Router`."""

    config: Config
    routes: RouteTable
    _engine: Engine
    _blocking: BlockingRuntime
    _async: AsyncRuntime
    _bandits: "Bandits | None" = None
    _gateways: "Gateways | None" = None

    def feedback(
        self,
        request_id: str,
        reward: float,
        *,
        tenant: str | None = None,
        principal: str | None = None,
    ) -> FeedbackOutcome:
        """Tell a bandit how good an answer was, from 0 to 1.

            router.feedback(reply.request_id, 1.0)

        Give the tenant and the `auth_principal` of the call, if it had them. The outcome is
        `counted`, `duplicate` if the answer had its feedback, or `unknown` if no bandit awaits any.
        """
        return drive(self._feedback(self._blocking, request_id, reward, tenant, principal))

    async def afeedback(
        self,
        request_id: str,
        reward: float,
        *,
        tenant: str | None = None,
        principal: str | None = None,
    ) -> FeedbackOutcome:
        """The async twin of `feedback`."""
        return await self._feedback(self._async, request_id, reward, tenant, principal)

    def export_learning(self) -> str:
        """What the bandits have learnt, as versioned JSON."""
        return drive(self._with_bandits().export(self._blocking))

    async def aexport_learning(self) -> str:
        """The async twin of `export_learning`."""
        return await self._with_bandits().export(self._async)

    def restore_learning(self, document: str | bytes) -> None:
        """Replace the records of each bandit route in the JSON that `export_learning` gave."""
        drive(self._with_bandits().restore(self._blocking, document))

    async def arestore_learning(self, document: str | bytes) -> None:
        """The async twin of `restore_learning`."""
        await self._with_bandits().restore(self._async, document)

    def _start_learning(self, classifiers: Mapping[str, Classifier]) -> None:
        if any(r.settings.semantic or r.strategy_name == "bandit" for r in self.routes.values()):
            from llmrix_core.learning.wiring import add_advisors

            self._bandits = add_advisors(self.config, self._engine, self.routes, classifiers)

    async def _feedback(
        self, runtime: Runtime, *feedback: *tuple[str, float, str | None, str | None]
    ) -> FeedbackOutcome:
        if self._gateways is None or self._bandits is not None:
            outcome = await self._with_bandits().reward(runtime, *feedback)
            if self._gateways is None or outcome != "unknown":
                return outcome
        return await self._gateways.feedback(runtime, *feedback)

    def _with_bandits(self) -> "Bandits":
        if self._bandits is None:
            raise InvalidRequestError("no route learns from feedback; give one 'strategy: bandit'")
        return self._bandits
