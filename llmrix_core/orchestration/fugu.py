"""One Fugu run: worker, thinker and verifier turns, each an ordinary call.

Invariants:
- Once there is an answer, no budget and no failing model loses it.
- A finished answer is never replaced by an empty or a cut-off one.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from time import monotonic
from typing import Any, get_args

from llmrix_core import errors, events
from llmrix_core.engine.call import Call
from llmrix_core.engine.chat import Chat
from llmrix_core.engine.embeddings import Embed
from llmrix_core.engine.failover import no_candidate
from llmrix_core.engine.operation import Engine
from llmrix_core.engine.options import Options
from llmrix_core.engine.placement import place
from llmrix_core.engine.readers import as_chunk
from llmrix_core.orchestration import roles
from llmrix_core.orchestration.budget import Budget
from llmrix_core.orchestration.ensemble import Ensemble
from llmrix_core.orchestration.policies import FuguState, FuguStep, Role
from llmrix_core.runtime.base import Runtime
from llmrix_core.selection.route import Route
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.messages import text_of
from llmrix_core.types.replies import ChatChunk, ChatReply, total_cost
from llmrix_core.wire.prompt import CHARS_PER_TOKEN, tokens_in

_EMBEDDED_TOKENS = 256


class _TokensSpentError(errors.BudgetExceededError):
    pass


_REASONS = {
    _TokensSpentError: "token-budget",
    errors.BudgetExceededError: "cost-budget",
    errors.RateLimitError: "quota",
}


class FuguCall(Call[ChatReply]):
    """A turn is known to be the last only once it is over, so a stream has one chunk."""

    def __init__(
        self, ensemble: Ensemble, engine: Engine, runtime: Runtime, chat: Chat, options: Options
    ) -> None:
        super().__init__(engine, runtime, chat, options)
        self._ensemble, self._chat = ensemble, chat
        self._request_id = options.hints.attributes.get("request_id") or os.urandom(16).hex()
        self._best: ChatReply | None = None
        self._turns: list[dict[str, Any]] = []

    async def run(self) -> ChatReply:
        self._budget = budget = Budget(self._ensemble.settings, self._options)
        termination = "error"
        try:
            termination = await self._take_turns()
        except errors.LLMRixError as error:
            if self._best is None or isinstance(error, errors.ConfigurationError):
                error.request_id = self._request_id
                raise
            reasons = (reason for kind, reason in _REASONS.items() if isinstance(error, kind))
            termination = "timeout" if monotonic() >= budget.deadline else next(reasons, "error")
        finally:
            seconds, turns = monotonic() - budget.started, len(self._turns)
            self._engine.bus.emit(
                events.FuguCompleted(
                    self._request_id, turns, seconds, termination, bool(self._best)
                )
            )
        if self._best is None:
            raise errors.NoCandidateError(f"the Fugu run ended ({termination}) before any answer")
        self.outcome = replace(
            self._best,
            request_id=self._request_id,
            attempts=self.attempts,
            usage=budget.usage(),
            cost_usd=total_cost(budget.replies),
            metadata={"fugu.turns": self._turns, "fugu.termination": termination},
        )
        if self.on_answer is not None:
            self.on_answer(self.outcome)
        return self.outcome

    async def start(self) -> bool:
        reply = await self.run()
        self._chat.chunks.extend((as_chunk(reply), ChatChunk(reply=reply)))
        return False

    async def _take_turns(self) -> str:
        chat, settings = self._chat, self._ensemble.settings
        if chat.params.get("n", 1) != 1:
            raise errors.InvalidRequestError("a Fugu route gives one answer; leave n out")
        state = FuguState(chat.messages, self._options.hints, (), settings.max_turns)
        state.candidates = self._candidates(state)
        if self._ensemble.embeddings is not None:
            state.embedding = await self._embed(self._ensemble.embeddings)
        while len(state.turns) < settings.max_turns:
            if isinstance(step := self._ensemble.policy(state), str):
                return step
            role, reply = await self._take_turn(step, state)
            if role == "worker":
                self._keep_if_better(reply, state)
                if reply.tool_calls:
                    return "tool-calls"  # There is nothing to judge until the tools have run.
            elif role == "verifier" and roles.accepts(reply.text, settings.accept_token):
                return "verifier-accept"
            else:
                state.suggestion = reply.text
        return "max-turns"

    async def _take_turn(self, step: FuguStep, state: FuguState) -> tuple[Role, ChatReply]:
        candidate, role = step
        pools, started = self._ensemble.pools, monotonic()
        if candidate not in pools or role not in get_args(Role):
            raise errors.ConfigurationError(
                f"the Fugu policy chose {candidate!r} as {role!r}. Expected one of "
                f"{', '.join(pools)}, as a worker, a thinker or a verifier"
            )
        is_last = len(state.turns) + 1 == state.max_turns
        if state.answer is None and (role == "verifier" or is_last):
            role = "worker"
        hints = replace(
            state.hints,
            attributes=self._attributes(len(state.turns) + 1),
            max_cost_usd=self._budget.usd_left,
        )
        chat = roles.chat_for(role, self._chat, state, hints, self._ensemble.settings.accept_token)
        reply = await self._call(chat, pools[candidate], hints)
        state.turns.append(FuguStep(self._engine.targets[reply.via or reply.target].name, role))
        self._turns.append({"turn": len(state.turns), "candidate": reply.target, "role": role})
        self._engine.bus.emit(
            events.FuguTurnCompleted(
                self._request_id, len(state.turns), reply.target, role, monotonic() - started
            )
        )
        return role, reply

    def _keep_if_better(self, reply: ChatReply, state: FuguState) -> None:
        if self._best is None or _worth(reply) >= _worth(self._best):
            self._best, state.answer = reply, reply.text
        state.suggestion = None

    def _candidates(self, state: FuguState) -> list[str]:
        """Those that could take a worker's turn, which is never streamed."""
        route, turn = (
            self._options.route,
            roles.chat_for("worker", self._chat, state, state.hints, ""),
        )
        ranking, _ = place(self._engine, route, turn, state.hints)
        if not ranking.seats:
            raise no_candidate(ranking.excluded)
        return list(dict.fromkeys(t.name for t in route.targets if t.id not in ranking.excluded))

    async def _embed(self, route: Route) -> Sequence[float]:
        asked = [text_of(message) for message in self._chat.messages if message["role"] == "user"]
        text = "".join(asked[-1:])[: _EMBEDDED_TOKENS * CHARS_PER_TOKEN] or " "
        given = self._options.hints
        # The caller's other hints, and the budgets but for time, are about chat models.
        hints = RoutingHints(
            tenant=given.tenant, denied_models=given.denied_models, attributes=self._attributes(0)
        )
        options = Options(route, hints, self._budget.execution, {}, {}, self._budget.deadline)
        embed = Embed([text], [tokens_in(len(text))], options)
        return (await Call(self._engine, self._runtime, embed, options).run()).vectors[0]

    def _attributes(self, turn: int) -> dict[str, str]:
        return {**self._options.hints.attributes, "request_id": f"{self._request_id}.{turn}"}

    async def _call(self, chat: Chat, route: Route, hints: RoutingHints) -> ChatReply:
        budget = self._budget
        if not budget.has_tokens_for(chat.needs):
            raise _TokensSpentError("the prompt alone would spend all of fugu.token-budget")
        if monotonic() >= budget.deadline:
            raise errors.ModelTimeoutError(f"timed out after {budget.execution.timeout:g} s")
        options = Options(
            route, hints, budget.execution, self._options.headers, {}, budget.deadline
        )
        call = Call(self._engine, self._runtime, chat, options)
        try:
            reply = await call.run()
        finally:
            self.attempts += call.attempts
        budget.charge(reply, chat.needs, self._engine.targets[reply.via or reply.target])
        return reply


def _worth(reply: ChatReply) -> tuple[bool, bool]:
    is_cut_off = reply.finish_reason in ("length", "content_filter")
    return bool(reply.text.strip() or reply.tool_calls), not is_cut_off
