"""A conversation's names: the caller's, the store's, and each server's."""

from hashlib import blake2b
from typing import NamedTuple

from llmrix_core.providers.dialects import Owner
from llmrix_core.providers.server import Server


class Session(NamedTuple):
    """Ids are often e-mail addresses, so only hashes of them leave the process."""

    id: str
    tenant: str | None
    identity: bytes
    key: str
    seed: int


def session_of(session_id: object, tenant: str | None) -> Session | None:
    if session_id is None or not (name := str(session_id)):
        return None
    identity = identity_of(tenant, name)
    digest = blake2b(identity, digest_size=24).digest()
    return Session(name, tenant or None, identity, digest[:16].hex(), int.from_bytes(digest[16:]))


def identity_of(tenant: str | None, name: str) -> bytes:
    """Led by the tenant's length, so that no two pairs give the same bytes."""
    scope = str(tenant or "")
    return f"{len(scope)}:{scope}{name}".encode(errors="surrogatepass")


def owner_at(server: Server, tenant: str | None, session: Session | None, chain: str) -> Owner:
    tenant_name = server.pseudonym(identity_of(tenant, "")) if tenant else None
    if session is None:
        return Owner(tenant_name, None, None)
    return Owner(
        tenant_name,
        server.pseudonym(session.identity),
        server.pseudonym(f"{chain}/".encode() + session.identity),
    )
