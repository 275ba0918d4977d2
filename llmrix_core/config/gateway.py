"""The gateway's configuration keys, under `http`."""

from typing import Literal

from pydantic import Field

from llmrix_core.config.fields import ApiKey, Choice, Section


class HttpAuth(Section):
    """Who may call the gateway."""

    mode: Choice[Literal["api-key", "none"]] = "api-key"
    bootstrap_key: ApiKey | None = None


class Http(Section):
    """The gateway's settings."""

    enabled: bool = False
    auth: HttpAuth = Field(default_factory=HttpAuth)
