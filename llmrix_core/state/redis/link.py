"""Runs a script on the node that holds a deployment's keys.

Invariants:
- A script is sent again only after Redis has said that it did not run it.
- All the keys are in one slot, so following MOVED is all that a cluster asks for.
"""

from collections.abc import Sequence
from math import inf
from time import monotonic
from typing import Any

from redis import exceptions

from llmrix_core.errors import StateUnavailableError
from llmrix_core.runtime.base import Runtime
from llmrix_core.state.redis.asynchronous import AsyncChannel
from llmrix_core.state.redis.blocking import BlockingChannel
from llmrix_core.state.redis.endpoint import PATIENCE, Endpoint, Node
from llmrix_core.state.redis.scripts import Script

_SILENCE = (TimeoutError, exceptions.TimeoutError)
# While a slot moves, neither node runs a script unless it has every one of its keys.
_SLOT_IN_TRANSIT = (exceptions.AskError, exceptions.TryAgainError)
_PAUSE = 0.02


class Link:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self.blocking, self.asynchronous = BlockingChannel(endpoint), AsyncChannel(endpoint)
        self._node: Node | None = None
        self._known = [endpoint.seed]

    async def run(
        self,
        runtime: Runtime,
        script: Script,
        keys: Sequence[str],
        arguments: Sequence[bytes],
        patience: float = PATIENCE,
    ) -> list[bytes]:
        node = self._node or await self._find_node(runtime, patience)
        head: tuple[str, str | bytes] = "EVALSHA", script.digest
        give_up_at = inf
        while True:
            command = (*head, len(keys), *keys, *arguments)
            reply = await self._send(runtime, node, command, patience)
            if isinstance(reply, list):
                return reply
            if isinstance(reply, exceptions.NoScriptError) and head[0] == "EVALSHA":
                head = "EVAL", script.source
                continue
            if not isinstance(reply, _SLOT_IN_TRANSIT) or give_up_at < monotonic():
                raise self._unavailable(node, reply)
            give_up_at = min(give_up_at, monotonic() + patience)
            if isinstance(reply, exceptions.MovedError):
                node = self._node = Node(reply.host or node.host, reply.port)
            else:
                await runtime.sleep(_PAUSE)

    async def _find_node(self, runtime: Runtime, patience: float) -> Node:
        """Reach any node, and learn of the others for the day that it is gone."""
        give_up_at = monotonic() + patience / 2
        for node in self._known:
            reply = await self._send(runtime, node, ("CLUSTER", "SLOTS"), patience)
            if isinstance(reply, list):
                self._known = list(dict.fromkeys([self._endpoint.seed, *_members(reply, node)]))
            # A server that is in no cluster refuses the question.
            if isinstance(reply, list | exceptions.ResponseError):
                self._node = node
                return node
            error = self._unavailable(node, reply)
            if monotonic() > give_up_at:
                break
        raise error

    async def _send(
        self, runtime: Runtime, node: Node, command: Sequence[Any], patience: float
    ) -> Any:
        if runtime.blocking:
            return self.blocking.send(node, command, patience)
        return await self.asynchronous.send(node, command)

    def _unavailable(self, node: Node, cause: Exception) -> StateUnavailableError:
        """Also sends the next call to another node first, if there is one."""
        self._node = None
        self._known = sorted(self._known, key=lambda known: known == node)
        if isinstance(cause, _SILENCE):
            problem = "it did not answer in time"
        elif isinstance(cause, _SLOT_IN_TRANSIT):
            problem = "the slot of the router's keys is being moved"
        else:
            problem = self._endpoint.describe(cause)
        return StateUnavailableError(f"Redis at {node} (state.redis.uri) is unavailable: {problem}")


def _members(slots: list[Any], asked: Node) -> list[Node]:
    """A node with no host of its own is at the host that was asked."""
    listed = (member for _, _, *members in slots for member in members)
    return [Node(host.decode() if host else asked.host, port) for host, port, *_ in listed]
