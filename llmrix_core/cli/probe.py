"""Tiny real requests that show whether each target answers, reports cached tokens and releases.

They go through a router of their own, whose state is in this process: a deployment's shared
health, quotas and pins never see them.
"""

import asyncio
import os
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from llmrix_core import errors
from llmrix_core.config.schema import Config, Execution, Limits, RouteSettings
from llmrix_core.providers.dialects import Owner
from llmrix_core.providers.target import Target
from llmrix_core.router import Router
from llmrix_core.types.hints import RoutingHints
from llmrix_core.types.releases import Outcome
from llmrix_core.types.replies import Usage

# Servers cache whole blocks, of up to 128 tokens, so a shorter prompt could never be a hit.
_PROMPT = "This is a check of the connection. " * 20 + "Reply with OK."
_AT_ONCE = 32
# The embedded engine loads a model, and may download it, within the first request.
_TIME_TO_LOAD = 600.0

_CACHED_TOKENS_FLAG = {"vllm": "--enable-prompt-tokens-details", "sglang": "--enable-cache-report"}
_NO_RELEASE_CALL = {
    "vllm": "the server has no release call, as stock vLLM has none. Conversations still stay on "
    "their replica. Release needs a server plugin: see docs/vllm-plugin.md.",
    "sglang": "the server has no /close_session. Upgrade SGLang.",
}
_REMEDIES: dict[type[errors.LLMRixError], str] = {
    errors.ModelConnectionError: "",  # It names its own.
    errors.ModelTimeoutError: "If the server is only slow, raise --timeout.",
    errors.RateLimitError: "Try again later.",
    errors.InvalidRequestError: "Check the model's name, operations, parameters and extensions.",
    errors.ModelUnavailableError: "See the server's log.",
}


@dataclass(slots=True)
class Finding:
    """One operation on one target. A problem fails the check, and a note does not."""

    target: str
    operation: str
    answers: str = "not checked"
    cached: str | None = None
    release: str | None = None
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


async def probe_all(configured: Router, timeout: float) -> list[Finding]:
    gate = asyncio.Semaphore(_AT_ONCE)

    async def probe(target: Target) -> list[Finding]:
        async with gate:
            return [await _probe(router, target, op, timeout) for op in target.model.operations]

    async with Router(_probe_config(configured, timeout)) as router, asyncio.TaskGroup() as group:
        tasks = [group.create_task(probe(target)) for target in router.targets.values()]
    return [finding for task in tasks for finding in task.result()]


def _probe_config(configured: Router, timeout: float) -> Config:
    """A route for each model, no retries, and none of our own limits in the way."""
    names = [target.name for target in configured.targets.values()]
    unlimited = {"limits": Limits(), "max_input_tokens": None}
    integrations = {
        name: integration.model_copy(
            update={
                "models": tuple(model.model_copy(update=unlimited) for model in integration.models),
                # The hint that picks the replica would mean nothing to a router upstream.
                "forward_routing_hints": False,
            }
        )
        for name, integration in configured.config.integrations.items()
    }
    changes = {
        "integrations": integrations,
        "routes": {name: RouteSettings.model_validate({"models": [name]}) for name in names},
        "default_route": names[0],
        "state": configured.config.state.model_copy(update={"mode": "local"}),
        "execution": Execution(
            max_retries=0,
            release_timeout=timeout,
            connect_timeout=configured.config.execution.connect_timeout,
        ),
    }
    return configured.config.model_copy(update=changes)


async def _probe(router: Router, target: Target, operation: str, timeout: float) -> Finding:
    finding = Finding(target.id, operation)
    options: dict[str, Any] = {
        "route": target.name,
        "hints": RoutingHints(allowed_models=[target.id]),
        "timeout": max(timeout, _TIME_TO_LOAD) if target.provider.name == "local" else timeout,
    }
    started = monotonic()
    try:
        if operation == "chat":
            await _converse(router, target, finding, options)
        elif operation == "embeddings":
            (vector,) = (await router.aembed(["Hello"], **options)).vectors
            finding.answers = f"{_yes(started)}, {len(vector)} dimensions"
        elif operation == "rerank":
            await router.arerank("Hello", ["Hello", "Goodbye"], **options)
            finding.answers = _yes(started)
    except errors.LLMRixError as error:
        remedy = next((_REMEDIES[kind] for kind in type(error).__mro__ if kind in _REMEDIES), "")
        # The deadline here is --timeout, not the file's.
        message = error.message.removesuffix(" (execution.timeout)").rstrip(".")
        finding.answers = "no"
        finding.problems.append(f"{operation}: {message}. {remedy}".rstrip())
    return finding


async def _converse(
    router: Router, target: Target, finding: Finding, options: dict[str, Any]
) -> None:
    session, started = f"llmrix-check-{os.urandom(8).hex()}", monotonic()
    options = options | {"session_id": session, "max_tokens": 16}
    try:
        await router.achat(_PROMPT, **options)
        finding.answers = _yes(started)
        _note_cached(finding, target, (await router.achat(_PROMPT, **options)).usage)
    finally:
        for release in await router.aend_session(session):
            _note_release(finding, target, release.outcome, release.blocks)


def _note_cached(finding: Finding, target: Target, usage: Usage | None) -> None:
    if usage is not None and usage.cached_tokens is not None:
        finding.cached = f"{usage.cached_tokens} of {usage.input_tokens}"
        if not usage.cached_tokens and _has_release(target):
            finding.notes.append("a repeated prompt was not cached. Turn on prefix caching.")
        return
    finding.cached = "not reported"
    flag = _CACHED_TOKENS_FLAG.get(target.provider.name)
    flags = ", ".join(f"{name} needs {option}" for name, option in _CACHED_TOKENS_FLAG.items())
    remedy = f"Start the server with {flag}." if flag else f"Some servers need a flag: {flags}."
    finding.notes.append(f"cached tokens are not reported, so hits cannot be seen. {remedy}")


def _note_release(finding: Finding, target: Target, outcome: Outcome, blocks: int | None) -> None:
    provider = target.provider.name
    finding.release = "no"
    if not _has_release(target):
        finding.release = "not offered"
        if provider == "openai-compatible":
            finding.notes.append("to release caches, name the server: provider vllm or sglang.")
    elif outcome in ("released", "nothing-held"):
        finding.release = f"yes, {blocks} block{'' if blocks == 1 else 's'}"
    elif outcome == "requested":
        finding.release = "accepted"
        flag = " It needs --enable-session-radix-cache." if provider == "sglang" else ""
        finding.notes.append(f"the server accepts a release but does not confirm it.{flag}")
    elif outcome == "untagged":
        finding.notes.append("remove the session or cache fields from parameters and extensions.")
    elif outcome != "unsupported":
        failure = "timed out" if outcome == "timeout" else "failed"
        finding.problems.append(f"the release {failure}. See the server's log, and any proxy's.")
    elif provider in _NO_RELEASE_CALL:
        finding.notes.append(_NO_RELEASE_CALL[provider])
    else:
        finding.problems.append(
            "the server has no /release_kv_cache. If it is stock vLLM, use provider vllm: there, "
            "this provider's salt stops conversations from sharing their system prompt."
        )


def _has_release(target: Target) -> bool:
    return target.provider.dialect.on_end(Owner(None, "session", "chain")) != "unsupported"


def _yes(started: float) -> str:
    return f"yes, {monotonic() - started:.2f} s"
