"""A target that is a route of an LLMRix gateway: what it is sent, and what its answers mean.

The gateway filters, retries, prices and releases. So a call's hints and session travel, and its
account of the call replaces ours.
"""

import logging
import re
from collections.abc import Mapping
from dataclasses import replace
from hashlib import blake2b
from typing import Any
from urllib.parse import unquote

from llmrix_core.providers import relayed
from llmrix_core.types.hints import NO_HINTS, Lane, RoutingHints
from llmrix_core.types.releases import Release
from llmrix_core.types.replies import ChatReply, Reply
from llmrix_core.wire.hints import HINTS_HEADER, ON_BEHALF_OF, encode_hints

logger = logging.getLogger("llmrix")

_REQUEST_ID = re.compile(r"[A-Za-z0-9._:-]{1,128}")
_LONGEST_NAME = 1024
_HASHED = "llmrix:"


class Relay:
    """One integration's. `is_alone` says that its router has no other."""

    assembler = relayed.Assembler
    failure = staticmethod(relayed.from_response)

    def __init__(self, *, is_alone: bool) -> None:
        self.is_alone = is_alone
        self._has_warned = False

    def headers(
        self, names: tuple[str, str], hints: RoutingHints, request_id: str, model: str | None = None
    ) -> dict[str, str]:
        """`names` are the target's own. `model` is the only one of the gateway's that will do."""
        headers = {"x-request-id": request_id} if _REQUEST_ID.fullmatch(request_id) else {}
        if model is not None:
            hints = replace(hints, allowed_models=model)
        elif hints is NO_HINTS:
            return headers
        elif any(name in hints.allowed_models for name in names):
            hints = replace(hints, allowed_models=())
        if hints.tenant and not self._has_warned:
            self._has_warned = True
            logger.warning(
                "A gateway takes its tenant from the API key. The tenants named here keep their "
                "own sessions, video jobs and feedback, but share that key's prefix cache and "
                "quotas. To keep those apart too, give each tenant a key"
            )
        if owner := self.owner(hints.tenant, hints.attributes.get("auth_principal")):
            hints = replace(hints, attributes={**hints.attributes, ON_BEHALF_OF: owner})
        return headers | {HINTS_HEADER: encode_hints(hints, inputTokens=hints.input_tokens)}

    @staticmethod
    def owner(tenant: str | None, principal: str | None) -> str | None:
        """Which of the key's users a job or a feedback belongs to."""
        return _hashed(tenant, principal) if tenant or principal else None

    @staticmethod
    def session_fields(
        session_id: str, tenant: str | None, chain: str | Lane | None = None
    ) -> dict[str, Any]:
        """Every process names a session alike, whatever its key or its list of gateways."""
        fields: dict[str, Any] = {"session_id": _name(session_id, tenant)}
        if isinstance(chain, Lane):
            lane = chain.name and _name(chain.name)
            fields["chain"] = {"lane": lane, "summary_at": chain.summary_at}
        elif chain is not None:
            fields["chain"] = _name(str(chain))
        return fields

    @staticmethod
    def answerer(headers: Mapping[str, str]) -> tuple[str, int]:
        """The gateway's target, and how many tries it took."""
        attempts = headers.get("x-llmrix-attempts", "")
        return unquote(headers.get("x-llmrix-target", "")), max(relayed.count(attempts), 1)

    @staticmethod
    def adopt(reply: Reply, headers: Mapping[str, str]) -> None:
        """Take the gateway's id, cost and metadata. Where it knows no cost, our prices stand."""
        reply.request_id = headers.get("x-request-id", reply.request_id)
        cost = relayed.number(headers.get("x-llmrix-cost-usd"))
        if isinstance(reply, ChatReply) and isinstance(about := reply.raw.get("llmrix"), dict):
            reply.metadata, cost = about.get("metadata") or {}, about.get("cost_usd")
        if cost is not None:
            reply.cost_usd = cost

    @staticmethod
    def releases(reply: Reply, session_id: str, tenant: str | None) -> list[Release]:
        about = reply.raw.get("llmrix") if isinstance(reply, ChatReply) else None
        listed = about.get("releases") if isinstance(about, dict) else None
        return relayed.releases(listed, session_id, tenant)


def _name(name: str, tenant: str | None = None) -> str:
    """A plain name goes as it is, so that the gateway's other clients can use it too."""
    is_plain = 0 < len(name) <= _LONGEST_NAME and name.isprintable()
    if is_plain and not tenant and not name.startswith(_HASHED):
        return name
    return _hashed(tenant, name)


def _hashed(*parts: str | None) -> str:
    named = ascii([str(part or "") for part in parts])
    return _HASHED + blake2b(named.encode(), digest_size=16).hexdigest()
