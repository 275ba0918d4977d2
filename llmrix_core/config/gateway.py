"""The gateway's configuration keys, under `http`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from llmrix_core.config.fields import ApiKey, Choice, Count, Duration, Many, Section, Text
from llmrix_core.config.keys import shown

# The bootstrap key's principal and quota partition, as the Java router names them.
BOOTSTRAP = "api-key"


class GatewayKey(Section):
    """One caller's key, and what it may do."""

    key: ApiKey
    tenant: Text | None = None
    quota_key: Text | None = None
    routes: Many[Text] | None = None
    metrics: bool = False


class HttpAuth(Section):
    """Who may call the gateway."""

    mode: Choice[Literal["api-key", "none"]] = "api-key"
    bootstrap_key: ApiKey | None = None
    keys: dict[Text, GatewayKey] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _tell_callers_apart(self) -> Self:
        if BOOTSTRAP in self.keys:
            raise ValueError(f"the name {BOOTSTRAP!r} belongs to bootstrap-key; choose another")
        if self.keys and self.mode == "none":
            raise ValueError("mode 'none' would ignore the keys; remove one or the other")
        owners = {self.bootstrap_key: "bootstrap-key"}
        for name, entry in self.keys.items():
            where = f"keys.{shown(name)}"
            if not entry.key:
                raise ValueError(f"{where}.key is blank")
            if entry.key in owners:
                raise ValueError(f"{owners[entry.key]} and {where} have the same key")
            owners[entry.key] = where
        return self


class Http(Section):
    """The gateway's settings."""

    enabled: bool = False
    auth: HttpAuth = Field(default_factory=HttpAuth)
    max_body_bytes: Count = 32 * 2**20
    extra_fields: Many[Text] = ()
    drain_timeout: Duration = 25
