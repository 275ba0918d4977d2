"""The bandits' records, in Redis. Each method is one round trip and one atomic step."""

from math import ceil
from typing import Any, cast

import orjson

from llmrix_core.config.schema import State
from llmrix_core.runtime.base import Runtime
from llmrix_core.runtime.forks import after_fork
from llmrix_core.state.arms import Arms, Contexts, Pull
from llmrix_core.state.redis.endpoint import Endpoint
from llmrix_core.state.redis.layout import Keys, escape, unescape
from llmrix_core.state.redis.link import Link
from llmrix_core.state.redis.scripts import Script
from llmrix_core.types.learning import Arm, FeedbackOutcome

_SCRIPT = Script("arms")
_A_CENTURY = 100 * 365 * 86400


class RedisArms:
    def __init__(self, settings: State) -> None:
        assert settings.redis.uri is not None
        self._link = Link(Endpoint(settings.redis.uri.get_secret_value()))
        self._keys = Keys(settings.redis.key_prefix)
        after_fork(self._link.blocking.close)

    async def arms(self, runtime: Runtime, route: str, context: str) -> Arms:
        (stored,) = await self._run(runtime, "arms", field=_field(route, context))
        return _decode(stored)

    async def record(self, runtime: Runtime, pull: Pull) -> None:
        await self._run(
            runtime,
            "record",
            _recent(pull.route),
            *([_ticket(pull.ticket)] if pull.ticket else []),
            field=_field(pull.route, pull.context),
            model=escape(pull.model),
            ttl=ceil(min(pull.ticket_ttl, _A_CENTURY) * 1000),
            max_contexts=float(pull.max_contexts),
        )

    async def reward(self, runtime: Runtime, ticket: str, reward: float) -> FeedbackOutcome:
        (outcome,) = await self._run(runtime, "reward", _ticket(ticket), reward=reward)
        return cast(FeedbackOutcome, outcome.decode())

    async def export(self, runtime: Runtime, route: str) -> Contexts:
        found = await self._run(runtime, "export", _recent(route))
        return {
            unescape(field.decode().partition(" ")[2]): _decode(stored)
            for field, stored in zip(found[::2], found[1::2], strict=True)
        }

    async def restore(self, runtime: Runtime, route: str, contexts: Contexts) -> None:
        listed = [(_field(route, context), _encode(arms)) for context, arms in contexts.items()]
        await self._run(runtime, "restore", _recent(route), contexts=listed)

    async def aclose(self) -> None:
        await self._link.asynchronous.aclose()

    def close(self) -> None:
        self._link.blocking.close()
        self._link.asynchronous.close()

    async def _run(self, runtime: Runtime, step: str, *names: str, **fields: Any) -> list[bytes]:
        keys = [self._keys.bandit(name) for name in ("arms", *names)]
        return await self._link.run(runtime, _SCRIPT, keys, [orjson.dumps({"step": step} | fields)])


def _recent(route: str) -> str:
    return f"recent:{escape(route)}"


def _ticket(ticket: str) -> str:
    return f"ticket:{ticket}"


def _field(route: str, context: str) -> str:
    return f"{escape(route)} {escape(context)}"


def _encode(arms: Arms) -> str:
    return orjson.dumps({escape(model): tuple(arm) for model, arm in arms.items()}).decode()


def _decode(stored: bytes) -> Arms:
    return {
        unescape(model): Arm(int(answers), int(failures), int(rewards), float(reward_sum))
        for model, (answers, failures, rewards, reward_sum, *_) in orjson.loads(stored).items()
    }
