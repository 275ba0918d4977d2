"""Replicas with vLLM's scheduler and no model. Each answers with the recorded reply."""

import os
import pickle
import subprocess
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web

from benchmarks.cache.prompts import output_tokens, prompt_tokens
from benchmarks.cache.replay import Replay
from scripts import vllm_env


class Schedulers(subprocess.Popen[bytes]):
    """The process that `schedulers.py` runs in. It works while the client does."""

    def __init__(self) -> None:
        ours, theirs = os.pipe()
        command = [vllm_env.python(), "-m", "benchmarks.cache.schedulers", str(theirs)]
        variables = vllm_env.variables()
        super().__init__(command, stdin=subprocess.PIPE, env=variables, pass_fds=[theirs])
        os.close(theirs)
        self._answers = os.fdopen(ours, "rb")

    def send(self, *command: Any) -> None:
        pickle.dump(command, self.stdin)
        self.stdin.flush()

    def counts(self) -> dict[tuple[int, bool], list[tuple[int, int]]]:
        """By pool size and plugin: each request's prompt tokens and cached tokens."""
        self.send("finish")
        return pickle.load(self._answers)


@asynccontextmanager
async def serve(
    schedulers: Schedulers, replay: Replay, replicas: int, variants: Sequence[tuple[int, bool]]
) -> AsyncIterator[list[str]]:
    """Yields the replicas' base URLs."""

    async def chat(request: web.Request) -> web.Response:
        body, reply = await request.json(), replay.expected
        prompt, output = prompt_tokens(body), output_tokens(reply)
        labels = {
            "session": body.get("session_id"),
            "chain": body.get("vllm_xargs", {}).get("llmrix_chain"),
            "salt": body.get("cache_salt"),
        }
        schedulers.send("chat", int(request.match_info["replica"]), prompt, output, labels)
        reason = "tool_calls" if reply.get("tool_calls") else "stop"
        usage = {"prompt_tokens": len(prompt), "completion_tokens": len(output)}
        return web.json_response(
            {
                "id": "recorded",
                "model": body["model"],
                "choices": [{"index": 0, "message": reply, "finish_reason": reason}],
                "usage": usage | {"total_tokens": sum(usage.values())},
            }
        )

    async def release(request: web.Request) -> web.Response:
        session = (await request.json())["session_id"]
        schedulers.send("release", int(request.match_info["replica"]), session)
        return web.json_response({})

    app = web.Application()
    app.router.add_post("/{replica}/v1/chat/completions", chat)
    app.router.add_post("/{replica}/v1/release_kv_cache", release)
    runner = web.AppRunner(app, shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    schedulers.send("start", replicas, variants)
    try:
        yield [f"http://127.0.0.1:{runner.addresses[0][1]}/{n}/v1" for n in range(replicas)]
    finally:
        await runner.cleanup()
