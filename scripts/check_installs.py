"""Installs the project as a user would, each way in a new environment outside the checkout.

Each extra is installed alone from a built wheel, and used once. Then `llmrix demo` runs from the
wheel, and from the checkout's git URL, which holds only what is committed.
"""

import subprocess
import sys
import tempfile
import venv
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[1]
TORCH = "torch==2.13.0"

# Run ahead of each use below, with the checkout on no path. It gives `upstream` and `config`.
_PREAMBLE = f"""
import asyncio, runpy
from llmrix_core import *
upstream = runpy.run_path({str(CHECKOUT / "tests" / "upstream.py")!r})["Upstream"]()
model = {{"name": "m", "operations": ["chat"]}}
config = {{
    "integrations": {{"a": {{"provider": "vllm", "base-url": upstream.url, "models": [model]}}}},
    "routes": {{"general": {{"models": ["a/m"]}}}},
}}
"""
_USES = {
    "": """
router = Router.from_dict(config)
assert router.chat("Hi").text == asyncio.run(router.achat("Hi")).text == "OK"
try:
    import llmrix_langchain
except MissingExtraError as error:
    assert "'langchain' extra" in str(error)
else:
    raise SystemExit("LangChain came without its extra")
""",
    "langchain": """
from langchain.agents import create_agent
from llmrix_langchain import *
agent = create_agent(ChatLLMRix(router=Router.from_dict(config)),
                     middleware=[CacheAwareTrimMiddleware(100)])
assert agent.invoke({"messages": ["Hi"]})["messages"][-1].text == "OK"
""",
    "llamaindex": """
from llmrix_llamaindex import *
assert LLMRix(router=Router.from_dict(config), context_window=100).complete("Hi").text == "OK"
""",
    "redis": """
import socket
with socket.socket() as closed:
    closed.bind(("127.0.0.1", 0))
    uri = f"redis://127.0.0.1:{closed.getsockname()[1]}"
    router = Router.from_dict(config | {"state": {"mode": "redis", "redis": {"uri": uri}}})
    assert router.health().status == asyncio.run(router.ahealth()).status == "DOWN"
""",
    "server": """
import socket, threading, uvicorn
from llmrix_core.server import create_app
app = create_app(Router.from_dict(config | {"http": {"auth": {"bootstrap-key": "k" * 32}}}))
listener = socket.create_server(("127.0.0.1", 0))
server = uvicorn.Server(uvicorn.Config(app, log_level="error"))
threading.Thread(target=server.run, args=([listener],), daemon=True).start()
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
assert Router.connect(url, api_key="k" * 32).chat("Hi").text == "OK"
""",
    "otel": """
import prometheus_client
router = Router.from_dict(config)
router.chat("Hi")
assert b"llm_router_requests_total 1.0" in prometheus_client.generate_latest(router.metrics)
""",
    "onnx": """
import json, os, pathlib
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime.datasets
steps = [{"candidateId": "a/m", "role": "WORKER"}]
manifest = {"version": 1, "inputName": "x", "featureCount": 8, "actions": steps}
manifest["model"] = onnxruntime.datasets.get_example("sigmoid.onnx")
pathlib.Path("policy.json").write_text(json.dumps(manifest))
try:
    OnnxPolicy("policy.json")
except ConfigurationError as error:
    assert "does not fit its manifest" in str(error), error
else:
    raise SystemExit("the model was never run")
""",
    "local": """
with Router.for_model(DEFAULT_CHAT_MODEL, provider="local") as router:
    assert "Paris" in router.chat("What is the capital of France?", temperature=0).text
""",
}


def check(requirement: str, *command: str) -> None:
    print(f"Checking {requirement}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder)
        programs, pins = Path(folder, "bin"), [TORCH] if "local" in requirement else []
        _pip("--python", str(programs / "python"), "install", "--no-compile", requirement, *pins)
        program, *arguments = command
        subprocess.run(
            [programs / program, *arguments], cwd=folder, check=True, stdout=subprocess.DEVNULL
        )


def _pip(*arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as built:
        _pip("wheel", "--no-deps", "--wheel-dir", built, str(CHECKOUT))
        (wheel,) = Path(built).iterdir()
        for extra, use in _USES.items():
            check(f"{wheel}[{extra}]" if extra else str(wheel), "python", "-c", _PREAMBLE + use)
        for source in (wheel.as_uri(), f"git+file://localhost{CHECKOUT}"):
            check(f"llmrix[langchain,local] @ {source}", "llmrix", "demo")
    print("Every install works")
