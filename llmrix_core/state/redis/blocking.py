"""Connections for sync callers: each command borrows one."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redis.connection import AbstractConnection
from redis.exceptions import ReadOnlyError, RedisError, ResponseError

from llmrix_core.runtime.blocking import in_thread
from llmrix_core.state.redis.endpoint import Endpoint, Node

_MAX_IDLE = 64


class BlockingChannel:
    """Takes no lock, so a fork cannot inherit one that is held."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._idle: dict[Node, deque[Any]] = {}

    def send(self, node: Node, command: Sequence[Any], patience: float) -> Any:
        """Returns the reply, or the exception that came instead."""
        idle = self._idle.setdefault(node, deque(maxlen=_MAX_IDLE))
        try:
            connection: Any = _take(idle) or self._connect(node, patience)
            connection.send_command(*command)
            try:
                reply = connection.read_response(timeout=patience)
            except ReadOnlyError:
                raise  # A primary became a replica, and its name may now lead elsewhere.
            except ResponseError as refusal:
                reply = refusal.with_traceback(None)
        except Exception as error:
            _disconnect(idle)  # The others would each fail one more call.
            return error
        idle.append(connection)
        return reply

    def close(self) -> None:
        """Safe in a forked child too: redis-py shuts a socket down only where it was opened."""
        pools, self._idle = self._idle, {}
        for idle in list(pools.values()):
            _disconnect(idle)

    def _connect(self, node: Node, patience: float) -> AbstractConnection:
        connection = self._endpoint.blocking(node)
        # On a thread, since no socket timeout covers a name's look-up or its several addresses.
        in_thread(connection.connect).result(patience)
        return connection


def _take(idle: deque[Any]) -> Any:
    """An idle connection that Redis has not closed. Once a command is sent, it is too late."""
    with suppress(IndexError):
        while True:
            connection = idle.pop()
            with suppress(RedisError):
                if not connection.can_read():
                    return connection
            connection.disconnect()


def _disconnect(idle: deque[Any]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().disconnect()
