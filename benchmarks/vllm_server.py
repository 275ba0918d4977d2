"""Starts a real vLLM server on the CPU, with a small model. Runs in the project's environment.

with serve(pool_tokens=4096, plugin=True) as server:
    Router.for_model(server.model, server.url, provider="vllm")
"""

import contextlib
import http.client
import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download

from scripts import vllm_env

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "model.safetensors",
)
_START_TIMEOUT = 600


@dataclass(frozen=True)
class Server:
    """`url` has no path. `log` is the server's output so far."""

    url: str
    model: str
    log: Path


@contextlib.contextmanager
def serve(
    *,
    plugin: bool = True,
    pool_tokens: int = 32_768,
    block_size: int = 32,
    max_model_len: int = 2048,
    api_key: str | None = None,
    model: str = MODEL,
    dtype: str = "bfloat16",
    arguments: Sequence[str] = (),
) -> Iterator[Server]:
    """`pool_tokens` is the usable KV pool. `arguments` go to `vllm serve` as they are."""
    with tempfile.TemporaryDirectory(prefix="llmrix-vllm-") as scratch:
        installed, log, port = Path(scratch, "site"), Path(scratch, "log"), _free_port()
        options = {
            "--served-model-name": "small",
            "--host": "127.0.0.1",
            "--port": port,
            "--dtype": dtype,
            "--max-model-len": max_model_len,
            "--block-size": block_size,
            "--kv-cache-memory-bytes": "1G",
            # vLLM keeps one block for itself.
            "--num-gpu-blocks-override": pool_tokens // block_size + 1,
            "--tool-call-parser": "hermes",
        }
        variables = vllm_env.variables(project=installed)
        if api_key:
            variables["VLLM_API_KEY"] = api_key
        if plugin:
            _install_checkout(installed)
            variables["VLLM_PLUGINS"] = "llmrix"
            options["--scheduler-cls"] = "llmrix_core.vllm_plugin.Scheduler"
        command = [
            *(vllm_env.python(), "-m", "vllm.entrypoints.cli.main", "serve", _download(model)),
            *("--enforce-eager", "--enable-prompt-tokens-details", "--enable-auto-tool-choice"),
            *(f"{name}={value}" for name, value in options.items()),
            *arguments,
        ]
        with _running(command, variables, log) as process:
            _wait_until_healthy(process, port, log)
            yield Server(f"http://127.0.0.1:{port}", "small", log)


def _install_checkout(target: Path) -> None:
    """A real install, because vLLM finds the plugin by the entry point in its metadata."""
    pip = [vllm_env.python(), "-m", "pip", "install", "--quiet", "--no-deps", "--no-index"]
    options = ["--no-build-isolation", "--root-user-action=ignore", f"--target={target}"]
    subprocess.run([*pip, *options, str(vllm_env.CHECKOUT)], check=True)


def _download(model: str) -> str:
    # File by file: a snapshot would bring several other formats of the weights.
    paths = [Path(hf_hub_download(model, name)) for name in _FILES]
    return str(paths[0].parent)


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextlib.contextmanager
def _running(
    command: list[str], variables: dict[str, str], log: Path
) -> Iterator[subprocess.Popen[bytes]]:
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            env=variables,
            cwd=log.parent,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
        # The engine and its worker are processes of their own, and can outlive the server.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _wait_until_healthy(process: subprocess.Popen[bytes], port: int, log: Path) -> None:
    deadline = time.monotonic() + _START_TIMEOUT
    while process.poll() is None and time.monotonic() < deadline:
        connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        with (
            contextlib.suppress(OSError, http.client.HTTPException),
            contextlib.closing(connection),
        ):
            connection.request("GET", "/health")
            if connection.getresponse().status == 200:
                return
        time.sleep(0.5)
    raise RuntimeError(f"vLLM did not start:\n{log.read_text(errors='replace')[-6000:]}")
