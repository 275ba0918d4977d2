"""One key prefix on a real server, and ways to look at it from outside."""

import contextlib
from dataclasses import dataclass


@dataclass
class Deployment:
    server: object
    prefix: str

    def state(self, **settings):
        """The `state` section of a configuration."""
        redis = {"uri": self.server.uri, "key-prefix": self.prefix, **settings}
        return {"mode": "redis", "redis": redis}

    @property
    def owner(self):
        """The one node that holds keys."""
        (node,) = [node for node in self.server.nodes if node.client.dbsize()]
        return node

    def key_names(self):
        return sorted(key for node in self.server.nodes for key in node.client.scan_iter())

    def leases(self):
        keys = [key for key in self.key_names() if key.endswith(":leases")]
        return [lease for key in keys for lease in self.owner.client.zrange(key, 0, -1)]

    def contents(self):
        """Every key's value, as the command and arguments that would write it."""
        client, found = self.owner.client, {}
        for key in self.key_names():
            kind = client.type(key)
            read, write = {
                "string": (["GET", key], "SET"),
                "hash": (["EVAL", "return redis.call('HGETALL', KEYS[1])", 1, key], "HSET"),
                "zset": (["ZRANGE", key, 0, -1, "WITHSCORES"], "ZADD"),
            }[kind]
            value = client.execute_command(*read, NEVER_DECODE=True)
            found[key] = [write, *([value] if kind == "string" else value)]
            if kind == "zset":
                found[key][1:] = reversed(value)
        return found

    @contextlib.contextmanager
    def commands(self):
        """Afterwards, the list holds each command that a client sent to any node."""
        sent = []
        with contextlib.ExitStack() as stack:
            monitors = [stack.enter_context(node.client.monitor()) for node in self.server.nodes]
            yield sent
            for node, monitor in zip(self.server.nodes, monitors, strict=True):
                node.client.echo("end")
                while (seen := monitor.next_command())["command"] != "ECHO end":
                    name = seen["command"].split()[0]
                    # Leaves out the scripts' own commands, and the greeting of the test's client.
                    if seen["client_type"] != "lua" and name != "CLIENT":
                        sent.append(name)
