"""`llmrix serve` in a process of its own, and clients for it."""

import base64
import json
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import httpx
import openai

from tests.redis_server import free_ports
from tests.upstream import eventually

LLMRIX = Path(sys.executable).with_name("llmrix")
HI = [{"role": "user", "content": "Hi"}]


class Gateway:
    def __init__(self, settings, *arguments):
        self._folder = tempfile.TemporaryDirectory(prefix="llmrix-gateway-")
        path, self._log = (Path(self._folder.name, name) for name in ("llmrix.yaml", "log"))
        path.write_text(settings if isinstance(settings, str) else json.dumps(settings), "utf-8")
        [self.port] = free_ports(1)
        self.root = f"http://127.0.0.1:{self.port}"
        self.http = httpx.Client(base_url=self.root, timeout=30)
        with self._log.open("wb") as log:
            command = LLMRIX, "serve", path, "--port", str(self.port), *arguments
            self.process = subprocess.Popen(command, stdout=log, stderr=log)

    @property
    def log(self):
        return self._log.read_text()

    def is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def sdk(self, key="root-key", **options):
        """The official client. It refuses any reply that does not fit its own types."""
        options = {"_strict_response_validation": True, "max_retries": 0} | options
        url = f"{self.root}/v1"
        return openai.OpenAI(base_url=url, api_key=key, http_client=self.http, **options)

    def get(self, path, key="root-key"):
        return self.http.get(path, headers=bearer(key))

    def post(self, path, body=None, key="root-key", headers=None, **options):
        return self.http.post(path, json=body, headers=bearer(key) | (headers or {}), **options)

    def chat(self, /, key="root-key", headers=None, **fields):
        return self.post("/v1/chat/completions", {"messages": HI, **fields}, key, headers)

    def __enter__(self):
        try:
            eventually(lambda: self.process.poll() is not None or self.is_listening(), 90)
            assert self.process.poll() is None, self.log
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        self.http.close()
        self.process.terminate()
        self.process.wait(60)
        self._folder.cleanup()


def bearer(key):
    return {"authorization": f"Bearer {key}"} if key else {}


def hints(**document):
    encoded = base64.urlsafe_b64encode(json.dumps(document).encode()).rstrip(b"=")
    return {"x-llmrix-routing-hints": encoded.decode()}


def events(response):
    lines = (line[6:] for line in response.text.split("\n") if line.startswith("data: "))
    return [line if line == "[DONE]" else json.loads(line) for line in lines]
