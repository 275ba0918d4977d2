"""The Lua scripts, each joined to the parts that it uses."""

from hashlib import sha1
from importlib.resources import files


class Script:
    def __init__(self, *parts: str) -> None:
        folder = files("llmrix_core.state") / "lua"
        self.source = b"\n".join((folder / f"{n}.lua").read_bytes() for n in ("_call", *parts))
        self.digest = sha1(self.source, usedforsecurity=False).hexdigest()


ADMIT = Script("_health", "_meters", "_session", "admit")
SETTLE = Script("_health", "_meters", "_session", "settle")
RECOVER = Script("_health", "recover")
RENEW = Script("_health", "renew")
REMEMBER = Script("_session", "remember")
RECALL = Script("_session", "recall")
