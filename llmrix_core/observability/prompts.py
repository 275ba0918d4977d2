"""How much of a prompt events and spans may show. By default, none."""

import logging
from collections.abc import Callable, Iterable

from llmrix_core.config.loading import skipped_if_bad
from llmrix_core.config.schema import Config
from llmrix_core.errors import ConfigurationError, unknown_name

logger = logging.getLogger("llmrix")


class PromptCapture:
    """Attributes:
    routes: The names of the routes whose prompts are shown.
    """

    def __init__(self, config: Config, sanitiser: Callable[[str], str] | None) -> None:
        settings = config.observability
        self._sanitiser, self._max_chars = sanitiser, settings.prompt_max_chars
        self.routes = frozenset[str]()
        if settings.enabled and settings.include_prompts:
            self.routes = frozenset(settings.prompt_routes or config.routes)
        key = "observability.prompt-routes"
        for name in sorted(self.routes.difference(config.routes)):
            with skipped_if_bad(key, fail_fast=config.fail_fast):
                raise ConfigurationError(f"{key}: {unknown_name('route', name, config.routes)}")

    def excerpt(self, texts: Iterable[str]) -> str | None:
        text = "\n".join(texts)
        if self._sanitiser is None:
            return text[: self._max_chars]
        try:
            # Before the cut, or half a secret would get past the sanitiser's patterns.
            return self._sanitiser(text)[: self._max_chars]
        except Exception as error:
            # Its own message may quote the prompt.
            logger.warning("The prompt sanitiser failed with %s", type(error).__name__)
            return None
