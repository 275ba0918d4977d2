"""A router's bandits: their contexts, their feedback, and their export."""

import logging
from hashlib import blake2b
from numbers import Real

from llmrix_core.config.learning import Bandit
from llmrix_core.errors import InvalidRequestError
from llmrix_core.kvcache.session import identity_of
from llmrix_core.learning.document import read_document, write_document
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.filter import Needs
from llmrix_core.state.arms import ArmStore, Pull
from llmrix_core.types.capabilities import MODALITIES, TRAITS
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.learning import FeedbackOutcome

logger = logging.getLogger("llmrix")

_LONGEST_HINT = 256
# What says something about the task. Streaming and caching do not.
_TRAITS = TRAITS | MODALITIES | {"tools", "structured-output"}


class Bandits:
    def __init__(self, store: ArmStore) -> None:
        self.store = store
        self.routes: dict[str, Bandit] = {}

    async def record(
        self,
        runtime: Runtime,
        route: str,
        context: str,
        model: str,
        answered_request: str | None,
        hints: RoutingHints,
    ) -> None:
        settings, principal = self.routes[route], hints.attributes.get("auth_principal")
        ticket = answered_request and _ticket(answered_request, hints.tenant, principal)
        pull = Pull(route, context, model, ticket, settings.feedback_window, settings.max_contexts)
        await self.store.record(runtime, pull)

    async def reward(
        self,
        runtime: Runtime,
        request_id: object,
        reward: object,
        tenant: str | None,
        principal: str | None,
    ) -> FeedbackOutcome:
        if not (isinstance(request_id, str) and request_id):
            raise InvalidRequestError("request_id must be the text in a reply's request_id")
        if not (isinstance(reward, Real) and reward <= 1 and not reward < 0):
            raise InvalidRequestError("reward must be a number from 0 to 1")
        ticket = _ticket(request_id, tenant, principal)
        return await self.store.reward(runtime, ticket, float(reward))

    async def export(self, runtime: Runtime) -> str:
        routes = {name: await self.store.export(runtime, name) for name in self.routes}
        return write_document(routes)

    async def restore(self, runtime: Runtime, document: str | bytes) -> None:
        for name, contexts in read_document(document).items():
            if (settings := self.routes.get(name)) is None:
                logger.warning("The records of %r are not restored: it is no bandit route", name)
                continue
            latest = list(contexts.items())[-settings.max_contexts :]
            await self.store.restore(runtime, name, dict(latest))


def context_of(settings: Bandit, topic: str | None, needs: Needs, hints: RoutingHints) -> str:
    """Such as `topic=code traits=tools hint=support`. A caller's text comes last, so it can pass
    for no other part.
    """
    parts = {}
    if "topic" in settings.context:
        parts["topic"] = topic or ""
    if "traits" in settings.context:
        parts["traits"] = ",".join(sorted(_TRAITS & {*hints.require, *needs.capabilities}))
    if "hint" in settings.context:
        if len(hint := str(hints.attributes.get(settings.hint, ""))) > _LONGEST_HINT:
            raise InvalidRequestError(
                f"the hint {settings.hint!r} is longer than the limit of {_LONGEST_HINT} characters"
            )
        parts["hint"] = hint.encode(errors="backslashreplace").decode()
    return " ".join(f"{name}={value}" for name, value in parts.items())


def _ticket(request_id: str, tenant: str | None, principal: str | None) -> str:
    """Callers may choose their request ids, so an id is only unique to its caller."""
    named = identity_of(tenant, "") + identity_of(principal, request_id)
    return blake2b(named, digest_size=16, person=b"feedback").hexdigest()
