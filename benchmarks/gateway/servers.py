"""The two gateways, each with one worker on one core, a key, and the same upstreams."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.gateway.upstream import MODEL

KEY = "sk-benchmark-0123456789"
# Without these, LiteLLM fetches each of the files from the internet.
_OFFLINE = "MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS"
_ENVIRONMENT = {f"LITELLM_LOCAL_{name}": "True" for name in (*_OFFLINE, "POLICY_TEMPLATES")} | {
    "LITELLM_MODE": "PRODUCTION",
    "LITELLM_LOG": "ERROR",
    "LITELLM_TELEMETRY": "False",
}
_STARTUP_SECONDS = 300

# For each route, the base URLs of its replicas.
Routes = dict[str, list[str]]


class Server(NamedTuple):
    port: int
    pid: int

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def llmrix(routes: Routes, core: int) -> AbstractContextManager[Server]:
    model = {"name": MODEL, "operations": ["chat"]}
    prices = {"input-cost-per-million": 1, "output-cost-per-million": 2}
    settings = {
        "default-route": next(iter(routes)),
        "integrations": {
            name: {"provider": "openai", "base-url": urls, "api-key": KEY, "models": model | prices}
            for name, urls in routes.items()
        },
        "routes": {name: {"models": f"{name}/{MODEL}"} for name in routes},
        "http": {"auth": {"bootstrap-key": KEY}},
    }
    return _serving([Path(sys.executable).with_name("llmrix"), "serve"], settings, core)


def litellm(routes: Routes, core: int, environment: Path) -> AbstractContextManager[Server]:
    params = {"model": f"openai/{MODEL}", "api_key": KEY}
    settings = {
        "model_list": [
            {"model_name": name, "litellm_params": params | {"api_base": url}}
            for name, urls in routes.items()
            for url in urls
        ],
        "general_settings": {"master_key": KEY},
        "litellm_settings": {"telemetry": False},
    }
    command = [environment.resolve() / "bin/litellm", "--num_workers", "1", "--config"]
    return _serving(command, settings, core)


@contextmanager
def _serving(command: Sequence[Any], settings: dict[str, Any], core: int) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with TemporaryDirectory() as folder:
        path, log = Path(folder, "settings.yaml"), Path(folder, "log")
        path.write_text(json.dumps(settings))
        address = "--host", "127.0.0.1", "--port", str(port)
        with log.open("wb") as output:
            process = subprocess.Popen(
                ["taskset", "--cpu-list", str(core), *command, path, *address],
                stdout=subprocess.DEVNULL,
                stderr=output,
                cwd=folder,
                env=_ENVIRONMENT | {"PATH": os.environ["PATH"], "HOME": folder},
            )
        try:
            give_up_at = time.monotonic() + _STARTUP_SECONDS
            while not _is_listening(port):
                if process.poll() is not None or time.monotonic() > give_up_at:
                    raise SystemExit(f"{command[0]} did not start:\n{log.read_text()}")
                time.sleep(0.2)
            yield Server(port, process.pid)
        finally:
            process.kill()
            process.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
