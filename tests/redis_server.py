"""Real Redis servers on loopback, for tests, soak runs and benchmarks.

with RedisServer() as server, RedisCluster() as cluster:
    server.uri, cluster.uri
"""

import asyncio
import contextlib
import fcntl
import functools
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

SLOTS = 16384


@functools.cache
def executable():
    """The `redis-server` on PATH, or else conda-forge's, installed once into the user's cache."""
    if found := shutil.which("redis-server"):
        return found
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "llmrix"
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / "redis-server"
    with (cache / "redis-server.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two test runs may start at once.
        if not (prefix / "installed").exists():
            # On a thread, since the caller may have an event loop running.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(prefix)).result()
            (prefix / "installed").touch()
    return str(prefix / "bin" / "redis-server")


async def _install(prefix):
    import rattler

    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], ["redis-server>=7"], virtual_packages=machine)
    await rattler.install(records, prefix, show_progress=False)


def free_ports(count):
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in held]


def _wait_for(condition, what):
    stop_at = time.monotonic() + 30
    while not condition():
        if time.monotonic() > stop_at:
            raise TimeoutError(f"gave up waiting for {what}")
        time.sleep(0.02)


class RedisServer:
    """One server that saves nothing. `options` are further arguments of `redis-server`."""

    def __init__(self, *options, password=None, clustered=False):
        self.folder = Path(tempfile.mkdtemp(prefix="llmrix-redis-"))
        self.port, self.bus_port = free_ports(2)
        self.socket_path = self.folder / "redis.sock"
        login = f":{quote(password, safe='')}@" if password else ""
        self.uri = f"redis://{login}127.0.0.1:{self.port}"
        self._options = [*map(str, options), *(["--requirepass", password] if password else [])]
        if clustered:
            self._options += ["--cluster-enabled", "yes", "--cluster-port", str(self.bus_port)]
        self.client = redis.Redis(
            "127.0.0.1",
            self.port,
            password=password,
            protocol=2,
            decode_responses=True,
            retry=Retry(NoBackoff(), 0),
        )
        self._process = None
        try:
            self.start()
        except BaseException:
            self.close()
            raise

    @property
    def nodes(self):
        return [self]

    def start(self):
        log = self.folder / "redis.log"
        address = "--bind", "127.0.0.1", "--port", str(self.port), "--unixsocket", self.socket_path
        files = "--dir", self.folder, "--logfile", log, "--save", ""
        self._process = subprocess.Popen([executable(), *address, *files, *self._options])

        def answers():
            if self._process.poll() is not None:
                raise RuntimeError(f"redis-server ended: {log.read_text() if log.exists() else ''}")
            with contextlib.suppress(redis.ConnectionError):
                return self.client.ping()

        _wait_for(answers, "redis-server to start")

    def stop(self):
        """Kill the server. `start` brings it back empty, on the same port."""
        self.client.connection_pool.disconnect()
        if self._process is not None:
            self._process.kill()
            self._process.wait()

    def freeze(self):
        """The kernel still accepts connections and bytes, but nothing answers."""
        self._process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def close(self):
        self.stop()
        shutil.rmtree(self.folder)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()


class RedisCluster:
    """Three primaries that share the slots evenly."""

    def __init__(self, *options, password=None):
        with contextlib.ExitStack() as stack:
            self.nodes = [
                stack.enter_context(RedisServer(*options, password=password, clustered=True))
                for _ in range(3)
            ]
            self.uri = self.nodes[0].uri
            for index, node in enumerate(self.nodes):
                slots = index * SLOTS // 3, (index + 1) * SLOTS // 3 - 1
                node.client.execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
                node.client.execute_command("CLUSTER", "SET-CONFIG-EPOCH", index + 1)
            for one, other in itertools.combinations(self.nodes, 2):
                one.client.execute_command(
                    "CLUSTER", "MEET", "127.0.0.1", other.port, other.bus_port
                )
            self._wait_until_whole()
            self.close = stack.pop_all().close

    def start(self):
        for node in self.nodes:
            node.start()
        self._wait_until_whole()

    def stop(self):
        for node in self.nodes:
            node.stop()

    def freeze(self):
        for node in self.nodes:
            node.freeze()

    def thaw(self):
        for node in self.nodes:
            node.thaw()

    def _wait_until_whole(self):
        def is_ok(node):
            return "cluster_state:ok" in node.client.execute_command("CLUSTER", "INFO")

        _wait_for(lambda: all(map(is_ok, self.nodes)), "the cluster to form")

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()
