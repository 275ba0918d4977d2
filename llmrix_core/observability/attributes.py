"""What spans say, in OpenTelemetry's GenAI conventions where those have a name for it.

Only an attempt has `gen_ai.*` attributes, so a backend counts each request to a model once.
No span holds a session's or a tenant's id, which is often an e-mail address.
"""

from typing import TypeAlias
from urllib.parse import urlsplit

from llmrix_core import events
from llmrix_core.config.schema import Observability
from llmrix_core.observability.labels import REDACTED, candidate_label
from llmrix_core.providers.target import Target
from llmrix_core.types.releases import Release

Attributes: TypeAlias = dict[str, str | bool | int | float | tuple[str, ...]]


def of_request(event: events.RequestStarted) -> Attributes:
    return _present(
        {
            "llm.router.request.id": event.request_id,
            "llm.router.route": event.route,
            "llm.router.operation": event.operation,
            "llm.router.prompt": event.prompt,
        }
    )


def of_selection(event: events.RouteSelected, settings: Observability) -> Attributes:
    return _present(
        {
            "llm.router.candidate": candidate_label(event.target, settings),
            "llm.router.strategy": event.strategy,
            "llm.router.reason": event.reason if settings.include_routing_reason else None,
        }
    )


def of_target(target: Target, settings: Observability) -> Attributes:
    named: Attributes = {"gen_ai.provider.name": target.provider.name}
    if not settings.include_candidate_id:
        # The model and the address would give the candidate away.
        return named | {"llm.router.candidate": REDACTED, "gen_ai.request.model": REDACTED}
    url = urlsplit(target.server.base_url)
    return named | {
        "llm.router.candidate": target.id,
        "gen_ai.request.model": target.model.name,
        "server.address": url.hostname or "",
        "server.port": url.port or (443 if url.scheme == "https" else 80),
    }


def of_usage(event: events.UsageRecorded, settings: Observability) -> Attributes:
    usage = event.usage
    return _present(
        {
            "gen_ai.usage.input_tokens": usage.input_tokens,
            "gen_ai.usage.output_tokens": usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens,
            "llm.router.cost_usd": event.cost_usd if settings.include_cost else None,
        }
    )


def of_response(event: events.AttemptCompleted, settings: Observability) -> Attributes:
    model = event.response_model if settings.include_candidate_id else None
    reasons = (event.finish_reason,) if event.finish_reason else None
    return _present(
        {
            "gen_ai.response.id": event.response_id,
            "gen_ai.response.model": model,
            "gen_ai.response.finish_reasons": reasons,
            "http.response.status_code": event.status,
        }
    )


def of_release(release: Release, settings: Observability) -> Attributes:
    return _present(
        {
            "llm.router.candidate": candidate_label(release.target, settings),
            "llm.router.release.reason": release.reason,
            "llm.router.release.outcome": release.outcome,
            "llm.router.release.message_index": release.message_index,
            "llm.router.release.tool_index": release.tool_index,
            "llm.router.release.blocks": release.blocks,
        }
    )


def _present(values: dict[str, str | int | float | tuple[str, ...] | None]) -> Attributes:
    return {name: value for name, value in values.items() if value is not None}
