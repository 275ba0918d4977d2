"""The engine's public face. The extra's libraries are imported only once it is used."""

from __future__ import annotations

import atexit
import os
import secrets
from collections.abc import Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

from llmrix_core.errors import ConfigurationError, needs_extra
from llmrix_core.local import _weights
from llmrix_core.local._cache import KVCache

if TYPE_CHECKING:
    from llmrix_core.local._server import Server

DEFAULT_CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class LocalEngine:
    """Serves small models from this process, for trying things and for tests.

    ```python
    with LocalEngine(chat=[DEFAULT_CHAT_MODEL]) as engine:
        client = OpenAI(base_url=engine.url, api_key=engine.api_key)
    ```

    Models are hub names or folders. Engines in one process share weights but not KV caches.
    """

    def __init__(
        self,
        *,
        chat: Sequence[str] = (),
        embeddings: Sequence[str] = (),
        rerank: Sequence[str] = (),
        api_key: str | None = None,
        max_cache_bytes: int = 512 * 2**20,
    ) -> None:
        self._served: _weights.Served = {"chat": chat, "embeddings": embeddings, "rerank": rerank}
        for operation, names in self._served.items():
            if isinstance(names, str):
                raise ConfigurationError(f"{operation} takes a list: {operation}=[{names!r}].")
        if max_cache_bytes < 0:
            raise ConfigurationError("max_cache_bytes cannot be negative; 0 turns the cache off.")
        self.api_key = api_key or secrets.token_urlsafe(24)
        self._max_cache_bytes = max_cache_bytes
        self._cache = KVCache(max_cache_bytes)
        self._server: Server | None = None
        self._port = 0
        self._pid = os.getpid()

    @property
    def url(self) -> str:
        """The base URL, which ends in `/v1`."""
        if not self._port:
            raise ConfigurationError("The engine has no URL yet: call start() first.")
        return f"http://127.0.0.1:{self._port}/v1"

    @property
    def cache_bytes(self) -> int:
        """The bytes of tensor storage that the KV cache holds."""
        return self._cache.storage_bytes()

    def start(self) -> Self:
        """Serve at once; weights load on first use. A stopped engine returns on the same port."""
        if self._server is not None:
            return self
        _require_extra()
        from llmrix_core.local._app import App
        from llmrix_core.local._server import Server
        from llmrix_core.local._worker import Worker

        self._pid = os.getpid()
        self._cache = KVCache(self._max_cache_bytes)
        self._worker = Worker()
        app = App(self._served, self.api_key, self._cache, self._worker)
        self._server = Server(app, self._port)
        self._port = self._server.port
        self._worker.start()
        atexit.register(self.stop)
        return self

    def load(self) -> None:
        """Load every model's weights now, downloading them if need be."""
        _require_extra()
        for operation, names in self._served.items():
            for name in names:
                _weights.load(operation, name)

    def stop(self) -> None:
        """Die as a replica does: cut connections, refuse new ones and forget the KV cache."""
        # A forked child shares the parent's sockets, and would shut them down for both.
        if self._pid != os.getpid():
            return
        server, self._server = self._server, None
        if server is not None:
            atexit.unregister(self.stop)
            server.stop()
            self._worker.stop()
            self._cache.close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()


def _require_extra() -> None:
    with needs_extra("local"):
        for module in ("torch", "transformers", "starlette", "uvicorn"):
            if find_spec(module) is None:
                raise ModuleNotFoundError(f"No module named {module!r}", name=module)
