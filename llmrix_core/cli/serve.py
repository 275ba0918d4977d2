"""`llmrix serve`: the gateway under uvicorn."""

import logging
import math
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path

import uvicorn
from starlette.applications import Starlette

from llmrix_core.config.schema import Config
from llmrix_core.errors import ConfigurationError
from llmrix_core.router import Router
from llmrix_core.server import create_app

logger = logging.getLogger("llmrix")

# Workers are fresh interpreters, which inherit only the environment.
_FILE_VARIABLE = "LLMRIX_SERVE_FILE"
# Longer than load balancers keep an idle connection, so that none is closed under a request.
_KEEP_ALIVE = 75


def run_serve(path: Path, host: str, port: int, workers: int) -> None:
    _log_to_stderr()
    with Router.from_file(path) as router:
        app, config = create_app(router), router.config
        if config.http.auth.mode == "none":
            logger.warning("http.auth.mode is none: anyone who reaches %s can call it", host)
        if workers > 1:
            _check_shared_state(config)
            router.close()
            os.environ[_FILE_VARIABLE] = str(path.resolve())
        # Once it has drained, uvicorn raises the signal again. A clean stop is no failure.
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
        try:
            uvicorn.run(
                app if workers == 1 else f"{__name__}:worker_app",
                factory=workers > 1,
                host=host,
                port=port,
                workers=workers,
                ws="none",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                timeout_keep_alive=_KEEP_ALIVE,
                timeout_graceful_shutdown=math.ceil(config.http.drain_timeout),
            )
        except SystemExit as stop:
            if stop.code:
                message = f"cannot serve on {host}:{port}; choose another --host or --port"
                raise ConfigurationError(message) from None


def worker_app() -> Starlette:
    _log_to_stderr()
    router = Router.from_file(os.environ[_FILE_VARIABLE])
    return create_app(router, metric_labels={"worker": str(os.getpid())})


def _log_to_stderr() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")


def _check_shared_state(config: Config) -> None:
    if config.state.mode == "redis":
        return
    if limit := next(_limits(config), None):
        raise ConfigurationError(
            f"{limit} is set, and with state.mode local each worker would count it alone. "
            "Set state.mode: redis, or leave out --workers"
        )
    logger.warning("With state.mode local, workers do not share sessions. Use state.mode: redis")


def _limits(config: Config) -> Iterator[str]:
    for name, route in config.routes.items():
        if route.strategy == "bandit":  # Feedback that reached another worker would be lost.
            yield f"routes.{name}.strategy: bandit"
        for key, quota in (("quota", route.quota), ("tenant-quota", route.tenant_quota)):
            if quota.model_dump(exclude_none=True):
                yield f"routes.{name}.{key}"
    for name, integration in config.integrations.items():
        for index, model in enumerate(integration.models):
            if model.limits.model_dump(exclude_none=True):
                yield f"integrations.{name}.models[{index}].limits"
