"""Serves an app on a loopback port, from a daemon thread with its own event loop.

uvicorn's protocol runs without its Server, which logs, polls and only ever stops gracefully.
"""

import asyncio
import socket
import threading
from contextlib import suppress

from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState


class _Config(Config):
    def configure_logging(self) -> None:
        """Leave the loggers alone: the host application may run a uvicorn of its own."""


class Server:
    def __init__(self, app: ASGIApp, port: int) -> None:
        # Clients should be the ones to close idle connections, or they race with the server.
        self._config = _Config(
            app, http="h11", ws="none", interface="asgi3", lifespan="off", timeout_keep_alive=3600
        )
        self._config.load()
        self._state = ServerState()
        self._listener = socket.create_server(("127.0.0.1", port), backlog=1024)
        # Accepted sockets inherit this; without it each small write can wait 40 ms.
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._listener.getsockname()[1]
        self._loop = asyncio.SelectorEventLoop()
        self._stopping = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="llmrix-local-http", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._loop.call_soon_threadsafe(self._stopping.set)
        self._thread.join()

    def _run(self) -> None:
        # Leaving the runner cancels the requests that are still being served.
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        server = await self._loop.create_server(self._protocol, sock=self._listener, backlog=1024)
        await self._stopping.wait()
        self._loop.remove_reader(self._listener)
        # Shutting down, unlike closing, also ends the copies that a forked child holds.
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        # A connection that was just accepted takes a few turns of the loop to be listed.
        for _ in range(3):
            await asyncio.sleep(0)
        server.close()
        for connection in list(self._state.connections):
            with suppress(OSError):
                connection.transport.get_extra_info("socket").shutdown(socket.SHUT_RDWR)
            connection.transport.abort()
        await asyncio.sleep(0)

    def _protocol(self) -> H11Protocol:
        protocol = H11Protocol(self._config, self._state, app_state={})
        protocol.access_log = False
        return protocol
