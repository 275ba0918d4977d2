"""What the callers, the upstreams and the checks agree on: the fleet, its limits, the answers."""

import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

WORKERS, THREADS, TASKS = 4, 4, 8
PROVIDERS = ("vllm", "inference-affinity", "sglang")

WINDOW, LEASE_TTL = 2.0, 6.0
TENANT_REQUESTS, TARGET_REQUESTS, ROUTE_TOKENS, CONCURRENCY = 8, 10, 400, 3
# The limited targets have the best priority, so they are always as full as their limits let them.
RATED, NARROW = "rated", "narrow"


def config(redis_uri: str, ports: list[int]) -> dict[str, Any]:
    """Each upstream is a process that serves every operation, in one cache dialect."""

    def integration(index: int, name: str = "m", **model: Any) -> dict[str, Any]:
        return {
            "provider": PROVIDERS[index],
            "base-url": f"http://127.0.0.1:{ports[index]}/v1",
            "models": [{"name": name, "operations": ["chat"], **model}],
        }

    integrations = {
        **{provider: integration(index) for index, provider in enumerate(PROVIDERS)},
        RATED: integration(0, RATED, priority=1, limits={"requests-per-minute": TARGET_REQUESTS}),
        NARROW: integration(1, NARROW, priority=1, limits={"max-concurrency": CONCURRENCY}),
        "search": {
            "provider": "vllm",
            "base-url": [f"http://127.0.0.1:{port}/v1" for port in ports],
            "models": [{"name": "m", "operations": ["embeddings", "rerank"]}],
        },
    }
    pool = [f"{provider}/m" for provider in PROVIDERS]
    return {
        "integrations": integrations,
        "routes": {
            "general": {
                "models": [*pool, f"{RATED}/{RATED}", f"{NARROW}/{NARROW}"],
                "tenant-quota": {"requests-per-minute": TENANT_REQUESTS},
            },
            "metered": {"models": pool, "quota": {"tokens-per-minute": ROUTE_TOKENS}},
            "search": {"models": ["search/m"]},
        },
        "execution": {
            "timeout": 10,
            "attempt-timeout": 1,
            "stream-idle-timeout": 1,
            "retry-delay": "10ms",
            "cooldown": "200ms",
        },
        "state": {
            "mode": "redis",
            "redis": {"uri": redis_uri, "quota-window": WINDOW, "lease-ttl": LEASE_TTL},
            # Small, so that the tables are full early and any later growth is a leak.
            "local": {"max-sessions": 100},
        },
    }


def words(call: str, attempt: str, count: int) -> list[str]:
    """An answer. Each word names its call, attempt and place, so none can repeat or go unseen."""
    return [f"{call}:{attempt}:{place}é " for place in range(count)]


def score(text: str) -> float:
    """A text's embedding and its relevance. It is exact as a 32-bit float."""
    return float(zlib.crc32(text.encode()) % 2**24)


class Log:
    """Lines of JSON, each written at once, so that a killed process loses none."""

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def write(self, kind: str, **fields: Any) -> None:
        os.write(self._file, orjson.dumps({"kind": kind, **fields}) + b"\n")


def read_logs(folder: Path) -> Iterator[dict[str, Any]]:
    for path in sorted(folder.glob("*.jsonl")):
        # What follows the last line end was cut short by a kill, or is still being written.
        yield from map(orjson.loads, path.read_bytes().split(b"\n")[:-1])
