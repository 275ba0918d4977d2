"""The manual's Python examples run, its YAML examples load, and its links lead somewhere.

A page's blocks run in order, in one namespace and an empty folder. `llmrix.yaml` there is the
page's latest YAML example. One with no `integrations` is a part of a file, and is laid over the
first example of `configuration.md`, which also serves until a page has its own.
"""

import builtins
import contextlib
import dis
import os
import re
import socket
import threading
import tomllib
from functools import cached_property
from pathlib import Path
from types import CodeType
from unittest.mock import Mock
from urllib.parse import unquote, urlsplit

import prometheus_client
import pytest
import uvicorn
import yaml
from llama_index.core import Settings

from llmrix_core import Router
from llmrix_core.server import create_app
from tests.core.media_upstream import WAV, binary, images, job, reads_forms
from tests.upstream import Upstream, answer, eventually, whole

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
CONFIGURATION = ROOT / "docs/configuration.md"
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)
SERVER = re.compile(r"http://gpu[-\w]*:8000")
GATEWAY = re.compile(r"http://127\.0\.0\.1:8080|https://llm\.example\.com")
HUB = re.compile(r"(.+\.)?(huggingface|hf)\.co")
KEY = "a-key-for-the-examples"
# Imports that a page leaves to its reader.
PREAMBLES = {
    "remote-client.md": "import os\n"
    "from llmrix_core import Router, RoutingHints\n"
    "from llmrix_langchain import ChatLLMRix",
}


def text_of(page):
    return page.read_text(encoding="utf-8")


def examples(page):
    """Each example's language, text and first line."""
    text = text_of(page)
    found = (block for block in BLOCK.finditer(text) if block[1] in ("python", "yaml"))
    return [(block[1], block[2], text.count("\n", 0, block.start(2))) for block in found]


def laid_over(base, part):
    if not (isinstance(base, dict) and isinstance(part, dict)):
        return part
    return base | {key: laid_over(base.get(key), value) for key, value in part.items()}


class Guard:
    """Lets this process reach the model hub and its own loopback servers, and nothing else.

    A router fails over from a refused connection, so each refusal is also kept.
    """

    def __init__(self, monkeypatch):
        self.refused, ports, hub = [], set(), set()
        mirror = urlsplit(os.environ.get("HF_ENDPOINT", "https://huggingface.co")).hostname
        resolve, listen, connect = socket.getaddrinfo, socket.socket.listen, socket.socket.connect

        def guarded_resolve(host, *args, **kwargs):
            if host == mirror or HUB.fullmatch(str(host)):
                found = resolve(host, *args, **kwargs)
                hub.update(entry[4][:2] for entry in found)
                return found
            self._allow(host == "127.0.0.1", host)
            return resolve(host, *args, **kwargs)

        def noted_listen(sock, *args):
            listen(sock, *args)
            ports.add(("127.0.0.1", sock.getsockname()[1]))

        def guarded_connect(sock, address):
            self._allow(address[:2] in ports | hub, address)
            connect(sock, address)

        monkeypatch.setattr(socket, "getaddrinfo", guarded_resolve)
        monkeypatch.setattr(socket.socket, "listen", noted_listen)
        monkeypatch.setattr(socket.socket, "connect", guarded_connect)

    def _allow(self, is_allowed, place):
        if not is_allowed:
            self.refused.append(place)
            raise ConnectionRefusedError(f"an example tried to reach {place}")


class StandIns:
    """Scripted upstreams, and a real gateway over them, in place of the examples' hosts."""

    def __init__(self, stack):
        self._stack, self._upstreams = stack, {}
        self._base = self._read(examples(CONFIGURATION)[0][1])

    def replace_hosts(self, text):
        text = SERVER.sub(lambda host: self._upstream(host[0]).root, text)
        return GATEWAY.sub(lambda _: self._gateway, text)

    def configuration(self, example="{}"):
        data = self._read(example)
        return data if "integrations" in data else laid_over(self._base, data)

    def _read(self, example):
        data = yaml.safe_load(self.replace_hosts(example))
        for name, integration in data.get("integrations", {}).items():
            if integration["provider"] != "local":
                integration.setdefault("base-url", self._upstream(name).url)
        return data

    def _upstream(self, host):
        if host not in self._upstreams:
            upstream = self._upstreams[host] = Upstream()
            self._stack.callback(upstream.stop)
            upstream.always(answer('{"reason": "It is right.", "score": 10}'))  # A judge reads it.
            upstream.on("/transcriptions", whole({"text": "Hello"}))
            upstream.on("/speech", binary(WAV, "audio/wav")).on("/generations", images())
            upstream.on("/videos", job()).on("/video_1", job(status="completed"))
            upstream.on("/content", binary(b"a film", "video/mp4"))
        return self._upstreams[host]

    @cached_property
    def _gateway(self):
        router = Router.from_dict(self._base | {"http": {"auth": {"bootstrap-key": KEY}}})
        settings = uvicorn.Config(create_app(router), port=0, loop="asyncio", log_config=None)
        server = uvicorn.Server(settings)
        thread = threading.Thread(target=server.run, daemon=True)
        thread.start()
        self._stack.callback(thread.join, 10)
        self._stack.callback(setattr, server, "should_exit", True)
        eventually(lambda: server.started)
        return f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}"


@pytest.fixture
def stand_ins(monkeypatch, tmp_path):
    """Sets the scene for a page, and undoes what its examples leave behind."""
    guard = Guard(monkeypatch)
    reads_forms(monkeypatch)
    monkeypatch.chdir(tmp_path)
    Path("meeting.wav").write_bytes(WAV)
    monkeypatch.setattr(Settings, "_llm", None)
    monkeypatch.setattr(Settings, "_embed_model", None)
    monkeypatch.setattr(prometheus_client, "REGISTRY", prometheus_client.CollectorRegistry())
    build, serve = Router.__init__, prometheus_client.start_http_server
    with contextlib.ExitStack() as stack:

        def build_to_close(router, *args, **kwargs):
            build(router, *args, **kwargs)
            stack.callback(router.close)

        def serve_on_a_free_port(port):
            server, _ = serve(0, "127.0.0.1")
            stack.callback(server.server_close)
            stack.callback(server.shutdown)

        monkeypatch.setattr(Router, "__init__", build_to_close)
        monkeypatch.setattr(prometheus_client, "start_http_server", serve_on_a_free_port)
        yield StandIns(stack)
    assert not guard.refused


def globals_read_by(code):
    names = {step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"}
    return names.union(*(globals_read_by(c) for c in code.co_consts if isinstance(c, CodeType)))


def to_run(page):
    """tests/config loads the configuration page's own files."""
    return [e for e in examples(page) if (page, e[0]) != (CONFIGURATION, "yaml")]


@pytest.mark.parametrize("page", list(filter(to_run, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, stand_ins, monkeypatch, caplog):
    for name in re.findall(r"\b[A-Z_]+_KEY\b", text_of(page) + text_of(CONFIGURATION)):
        monkeypatch.setenv(name, KEY if name == "GATEWAY_KEY" else f"{KEY}-{name}")
    file, namespace = Path("llmrix.yaml"), {"__name__": "example"}
    file.write_text(yaml.safe_dump(stand_ins.configuration(), sort_keys=False))
    exec(PREAMBLES.get(page.name, ""), namespace)

    for language, example, line in to_run(page):
        if language == "yaml":
            file.write_text(yaml.safe_dump(stand_ins.configuration(example), sort_keys=False))
            Router.from_file(file).close()
        else:
            # The blank lines make a traceback name the page's own line.
            code = compile("\n" * line + stand_ins.replace_hosts(example), str(page), "exec")
            exec(code, namespace)
            # A function that the page only defines must not lack an import either.
            assert globals_read_by(code) <= {*namespace, *dir(builtins)}

    assert not [record.getMessage() for record in caplog.records if record.name == "llmrix"]


def test_the_guard_refuses_what_the_examples_did_not_start(monkeypatch):
    resolve, connect = Mock(return_value=[]), Mock()
    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    monkeypatch.setattr(socket.socket, "connect", connect)
    with socket.create_server(("127.0.0.1", 0)) as other, socket.socket() as client:
        guard = Guard(monkeypatch)
        with pytest.raises(ConnectionRefusedError):
            socket.getaddrinfo("gpu.invalid", 8000)
        with pytest.raises(ConnectionRefusedError):
            client.connect(other.getsockname())
        assert guard.refused == ["gpu.invalid", other.getsockname()]
    assert not resolve.called
    assert not connect.called


def prose_of(page):
    return BLOCK.sub("", text_of(page))


def anchors_in(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.+)", prose_of(page))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md"], ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    def is_broken(link):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        return not target.exists() or (anchor and anchor not in anchors_in(target))

    links = re.findall(r"\]\(([^)\s]+)\)", prose_of(page))
    assert not [link for link in links if not urlsplit(link).scheme and is_broken(link)]


def test_the_readme_lists_every_page():
    assert not [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])]


def test_the_architecture_page_has_the_import_layers_in_order():
    contracts = tomllib.loads(text_of(ROOT / "pyproject.toml"))["tool"]["importlinter"]["contracts"]
    (layers,) = (c["layers"] for c in contracts if c.get("containers") == ["llmrix_core"])
    rows = re.findall(r"(?m)^\| (`.+?`) \|", text_of(ROOT / "docs/architecture.md"))
    assert [row.replace("`", "").replace(",", " |") for row in rows] == layers
