"""Who is calling. Tenant, quota and routes come from the key, and from nothing else."""

import hmac
import inspect
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import KW_ONLY, dataclass
from hashlib import sha256
from typing import TypeAlias

from llmrix_core import errors
from llmrix_core.config.gateway import BOOTSTRAP
from llmrix_core.config.keys import shown, unknown_value
from llmrix_core.config.schema import Config
from llmrix_core.server.failures import Refusal

logger = logging.getLogger("llmrix")


@dataclass(frozen=True, slots=True)
class Caller:
    """Whose a key is.

        Caller("billing-service", tenant="acme", routes={"general"})

    Attributes:
        principal: Its name. Video jobs belong to it, and so do sessions when it has no tenant.
        tenant: Keeps its sessions, caches and `tenant-quota` apart from other tenants'.
        quota_key: Its partition of each route's `quota`. By default, its principal.
        routes: The routes that it may use. `None` is all of them.
        metrics: Whether it may read `/metrics`, which covers every caller.
    """

    principal: str
    _: KW_ONLY
    tenant: str | None = None
    quota_key: str | None = None
    routes: Collection[str] | None = None
    metrics: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.principal, str) and self.principal):
            raise errors.ConfigurationError("a Caller's principal must be text that is not empty")
        if self.routes is not None:
            names = (self.routes,) if isinstance(self.routes, str) else self.routes
            object.__setattr__(self, "routes", frozenset(names))

    def may_use(self, route: str) -> bool:
        """Whether the route is one of its own."""
        return self.routes is None or route in self.routes


# Given the bearer key, it says whose it is, or `None` to refuse it. It runs on the event loop.
Verifier: TypeAlias = Callable[[str], Caller | Awaitable[Caller | None] | None]

_ANYONE = Caller("anonymous", metrics=True)
_STRANGER = Caller("stranger", routes=())


class Gate:
    def __init__(self, config: Config, verifier: Verifier | None) -> None:
        is_open = verifier is None and config.http.auth.mode == "none"
        self._verify = None if is_open else verifier or _configured_keys(config)
        self.has_one_caller = verifier is None and not config.http.auth.keys

    async def admit(self, headers: Mapping[str, str], *, is_public: bool) -> Caller:
        if self._verify is None:
            if "origin" in headers:
                # Otherwise any page that a user opens could spend through a gateway on loopback.
                message = "a gateway without keys takes no requests from web pages"
                raise Refusal(403, message, kind=errors.PermissionDeniedError)
            return _ANYONE
        if is_public and "authorization" not in headers:
            return _STRANGER
        scheme, _, key = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer" or not (key := key.strip()):
            raise _unauthorised("send your key as 'Authorization: Bearer <key>'")
        try:
            found = self._verify(key)
            caller = await found if inspect.isawaitable(found) else found
            if not isinstance(caller, Caller | None):
                raise TypeError
        except Exception as error:
            # Its own message may hold the key.
            logger.error("The verifier gave no Caller or None: %s", type(error).__name__)
            message = "keys cannot be checked now; try again"
            raise Refusal(503, message, kind=errors.StateUnavailableError) from None
        if caller is None:
            raise _unauthorised("the key is not valid")
        return caller


def _unauthorised(message: str) -> Refusal:
    return Refusal(401, message, code="invalid_api_key", kind=errors.AuthenticationError)


def _configured_keys(config: Config) -> Verifier:
    auth, known = config.http.auth, []
    if auth.bootstrap_key:
        caller = Caller(BOOTSTRAP, metrics=True)
        known.append((_digest(auth.bootstrap_key.get_secret_value()), caller))
    for name, entry in auth.keys.items():
        if config.fail_fast and (unknown := set(entry.routes or ()) - config.routes.keys()):
            problem = unknown_value("route", min(unknown), config.routes)
            raise errors.ConfigurationError(f"http.auth.keys.{shown(name)}.routes: {problem}")
        caller = Caller(name, **entry.model_dump(exclude={"key"}))
        known.append((_digest(entry.key.get_secret_value()), caller))
    if not known:
        raise errors.ConfigurationError(
            "the gateway needs a key: set http.auth.bootstrap-key or http.auth.keys. "
            "To let anyone call it, set http.auth.mode: none"
        )

    def verify(key: str) -> Caller | None:
        # Digests have one length and all are compared, so the time taken says nothing of any key.
        given = _digest(key)
        matches = [caller for digest, caller in known if hmac.compare_digest(digest, given)]
        return matches[0] if matches else None

    return verify


def _digest(key: str) -> bytes:
    return sha256(key.encode()).digest()
