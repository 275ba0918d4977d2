"""How each kind of server is told whose cache a request is, and that part of it is dead.

Every id that reaches a dialect is already a keyed hash.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from llmrix_core.types.releases import Outcome


class Owner(NamedTuple):
    """Whose a request is. Each part is `None` when the call has none."""

    tenant: str | None
    session: str | None
    chain: str | None


@dataclass(frozen=True, slots=True, repr=False)
class ReleaseCall:
    """A request to send. With `with_window`, the old window and its indexes join the body."""

    path: str
    body: Mapping[str, Any]
    with_window: bool = False
    at_root: bool = True
    confirms: bool = True


class Dialect:
    """The dialect of a server that takes no cache fields and has no release."""

    keeps_windows = False

    def isolation(self, owner: Owner) -> dict[str, Any]:
        """Chat fields that keep a tenant's cache apart. A caller cannot override them."""
        return {}

    def labels(self, owner: Owner) -> dict[str, Any]:
        """Chat fields that name the conversation. Asked for only when there is a session."""
        return {}

    def on_rewrite(self, owner: Owner) -> ReleaseCall | Outcome:
        return "unsupported"

    def on_end(self, owner: Owner) -> ReleaseCall | Outcome:
        return self.on_rewrite(owner)


class InferenceAffinity(Dialect):
    """openJiuwen's protocol. Its one salt either isolates or labels, so a tenant takes it."""

    keeps_windows = True

    def isolation(self, owner: Owner) -> dict[str, Any]:
        return {"cache_salt": owner.tenant, "cache_sharing": False}

    def labels(self, owner: Owner) -> dict[str, Any]:
        return {} if owner.tenant else sharing_fields(owner.chain)

    def on_rewrite(self, owner: Owner) -> ReleaseCall | Outcome:
        return "isolated" if owner.tenant else window_release(owner.chain)


class Local(Dialect):
    """The same protocol, with a field of its own for the tenant."""

    keeps_windows = True

    def isolation(self, owner: Owner) -> dict[str, Any]:
        return {"cache_tenant": owner.tenant}

    def labels(self, owner: Owner) -> dict[str, Any]:
        return sharing_fields(owner.chain)

    def on_rewrite(self, owner: Owner) -> ReleaseCall | Outcome:
        return window_release(owner.chain, **(self.isolation(owner) if owner.tenant else {}))


class _SaltedByTenant(Dialect):
    """A salt for each session would stop conversations from sharing their system prompt."""

    def isolation(self, owner: Owner) -> dict[str, Any]:
        return {"cache_salt": owner.tenant}


class Vllm(_SaltedByTenant):
    def labels(self, owner: Owner) -> dict[str, Any]:
        return {"session_id": owner.session, "vllm_xargs": {"llmrix_chain": owner.chain}}

    def on_rewrite(self, owner: Owner) -> ReleaseCall | Outcome:
        return "delegated"

    def on_end(self, owner: Owner) -> ReleaseCall | Outcome:
        return ReleaseCall("/release_kv_cache", {"session_id": owner.session}, at_root=False)


class Sglang(_SaltedByTenant):
    def labels(self, owner: Owner) -> dict[str, Any]:
        return {"session_id": owner.chain}

    def on_rewrite(self, owner: Owner) -> ReleaseCall | Outcome:
        # It answers 200 even when its session cache is switched off.
        return ReleaseCall("/close_session", {"session_id": owner.chain}, confirms=False)


@dataclass(frozen=True)
class Hosted(Dialect):
    """A service that takes a field for the session or the tenant, and has no release."""

    session_field: str | None = None
    tenant_field: str | None = None

    def isolation(self, owner: Owner) -> dict[str, Any]:
        return {self.tenant_field: owner.tenant} if self.tenant_field else {}

    def labels(self, owner: Owner) -> dict[str, Any]:
        return {self.session_field: owner.session} if self.session_field else {}


def sharing_fields(salt: str | None) -> dict[str, Any]:
    return {"cache_sharing": True, "cache_salt": salt}


def window_release(salt: str | None, **fields: Any) -> ReleaseCall:
    return ReleaseCall("/release_kv_cache", sharing_fields(salt) | fields, with_window=True)
