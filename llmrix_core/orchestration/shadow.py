"""Sends a sample of a route's chats to other models, after the real answer is in.

Invariants:
- The caller's thread or loop only copies the request and starts a thread. It waits for nothing.
- A shadow has no session, so it sets no pin and releases nothing.
- A shadow takes only what is free: it never waits, retries, or probes a target that is cooling.
"""

import logging
import random
import threading
from asyncio import CancelledError
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import orjson

from llmrix_core import events
from llmrix_core.config.keys import unknown_value
from llmrix_core.config.orchestration import ShadowSettings
from llmrix_core.config.schema import RouteSettings
from llmrix_core.engine.call import Call
from llmrix_core.engine.chat import Chat
from llmrix_core.engine.evaluating import is_evaluating
from llmrix_core.engine.operation import Engine
from llmrix_core.engine.options import Options
from llmrix_core.errors import ConfigurationError, LLMRixError
from llmrix_core.orchestration.shadow_file import ShadowFile, answer
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Runtime, drive
from llmrix_core.runtime.forks import after_fork
from llmrix_core.runtime.watchdog import cancellation
from llmrix_core.selection.route import Route
from llmrix_core.selection.strategies.least_busy import LeastBusy
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.replies import ChatReply
from llmrix_core.wire.json import encode
from llmrix_core.wire.prompt import read_prompt

logger = logging.getLogger("llmrix")

_WAIT_AT_CLOSE = 5.0
# They name the primary's model, its stream or its conversation's cache.
_FOR_THE_PRIMARY = frozenset(
    {
        *("model", "stream_options", "session_id", "vllm_xargs", "cache_sharing"),
        *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
    }
)


class Shadow:
    def __init__(
        self, route: Route, settings: ShadowSettings, engine: Engine, runtime: Runtime
    ) -> None:
        self._route, self._settings, self._engine, self._runtime = route, settings, engine, runtime
        self._pools = [_pool(route, name, engine.targets) for name in settings.models]
        self._file = ShadowFile(settings.file, settings.max_file_bytes)
        limits = {"timeout": settings.timeout, "max_retries": 0, "wait_for_quota": False}
        self._execution = engine.execution.model_copy(update=limits)
        self._cancelled = threading.Event()
        self._start_afresh()
        after_fork(self._start_afresh)

    def follow(self, call: Call[ChatReply], chat: Chat, hints: RoutingHints) -> None:
        has_tools = chat.prompt.tools or chat.params.get("functions")
        if has_tools or is_evaluating.get() or random.random() >= self._settings.sample_rate:
            return
        params = {k: v for k, v in chat.params.items() if k not in _FOR_THE_PRIMARY}
        # A copy, since the caller may change its messages as soon as it has its answer.
        request = encode([chat.messages, params])
        call.on_answer = partial(self._begin, request, hints, chat.streams, monotonic())

    def close(self) -> None:
        """Give the shadows under way a moment to finish, and cancel the rest."""
        self._wait(_WAIT_AT_CLOSE)
        self._cancelled.set()
        self._wait(1)
        self._cancelled = threading.Event()

    def _start_afresh(self) -> None:
        self._permits = threading.Semaphore(self._settings.max_concurrency)
        self._threads: set[threading.Thread] = set()

    def _wait(self, seconds: float) -> None:
        deadline = monotonic() + seconds
        for thread in self._threads.copy():
            if thread.is_alive():
                thread.join(max(deadline - monotonic(), 0))

    def _begin(
        self, request: bytes, hints: RoutingHints, streamed: bool, started: float, reply: ChatReply
    ) -> None:
        was_left_early = streamed and reply.finish_reason is None
        if was_left_early or not self._permits.acquire(blocking=False):
            return
        primary = answer("primary", reply.via or reply.target, monotonic() - started, reply)
        work = partial(self._run, request, hints, reply.request_id, primary)
        thread = threading.Thread(target=work, name="llmrix-shadow", daemon=True)
        self._threads.add(thread)
        try:
            thread.start()
        except RuntimeError:  # The process has no thread to spare.
            self._done(thread)

    def _run(self, request: bytes, hints: RoutingHints, request_id: str, primary: Any) -> None:
        cancellation.set(self._cancelled)
        try:
            if self._file.has_room():
                self._compare(request, hints, request_id, primary)
        except CancelledError:
            pass
        except OSError as error:
            logger.warning("A shadow's answer was not kept: %s", error)
        finally:
            self._done(threading.current_thread())

    def _done(self, thread: threading.Thread) -> None:
        self._threads.discard(thread)
        self._permits.release()

    def _compare(self, request: bytes, hints: RoutingHints, request_id: str, primary: Any) -> None:
        messages, params = orjson.loads(request)
        answers, served_by = [primary], self._engine.targets[primary["target"]].name
        for pool in self._pools:
            if pool.targets[0].name == served_by:
                continue
            own = self._hints(hints, f"{request_id}.shadow", pool, answers)
            tracker, prompt = self._engine.tracker, read_prompt(messages)
            chat = Chat(tracker, prompt, params, own, None, None, streams=False)
            if shadow := self._ask(chat, Options(pool, own, self._execution, {}, params)):
                answers.append(shadow)
                facts = shadow["target"], shadow["seconds"], not shadow["error"], shadow["error"]
                self._engine.bus.emit(events.ShadowCompleted(request_id, *facts))
        if len(answers) > 1:
            self._file.append(request_id, self._route.name, messages, answers)

    def _hints(
        self, given: RoutingHints, request_id: str, pool: Route, answers: list[Any]
    ) -> RoutingHints:
        loads, now = self._engine.store.loads, monotonic()
        cooling = {t.id for t in pool.targets if loads[t.id].cooldown_until > now}
        spent = sum(one["cost_usd"] or 0 for one in answers)
        return replace(
            given,
            denied_models={*given.denied_models, *cooling},
            max_cost_usd=given.max_cost_usd and max(given.max_cost_usd - spent, 0),
            attributes={**given.attributes, "request_id": request_id},
        )

    def _ask(self, chat: Chat, options: Options) -> dict[str, Any] | None:
        """`None` if a hint, a limit or a cooldown kept it from being sent."""
        started = monotonic()
        try:
            reply = drive(Call(self._engine, self._runtime, chat, options).run())
        except LLMRixError as error:
            if not error.attempts:
                return None
            last = error.attempts[-1]
            return answer("shadow", last.target, monotonic() - started, None, last.error_type)
        return answer("shadow", reply.target, monotonic() - started, reply)


def _pool(route: Route, name: str, targets: Mapping[str, Target]) -> Route:
    chatting = [target for target in targets.values() if "chat" in target.capabilities]
    if not (replicas := [target for target in chatting if target.name == name]):
        known = {target.name for target in chatting}
        raise ConfigurationError(f"models: {unknown_value('chat model', name, known)}")
    # Its own settings, so that it uses none of the route's quota.
    settings = RouteSettings.model_validate({"strategy": "least-busy", "models": [name]})
    return Route(f"{route.name} (shadow)", settings, replicas, LeastBusy())
