"""One small configuration, and the other ways that people write it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
JAVA = (Path(__file__).parent / "java.yaml").read_text(encoding="utf-8")
MANUAL = (ROOT / "docs/configuration.md").read_text(encoding="utf-8")
EXAMPLES = re.findall(r"```yaml\n(.*?)```", MANUAL, re.S)

CLEAN = """\
integrations:
  gpu:
    provider: vllm
    base-url: http://gpu.example:8000/v1
    api-key: sk-secret
    forward-routing-hints: true
    models:
      - name: qwen3
        operations: [chat, rerank]
        traits: [long-context]
        max-input-tokens: 32000
routes:
  general:
    strategy: round-robin
    models: [gpu/qwen3]
execution:
  timeout: 30s
"""


def edited(old, new, text=CLEAN):
    assert old in text
    return text.replace(old, new)


def under(*levels):
    heads = "".join(f"{'  ' * depth}{level}:\n" for depth, level in enumerate(levels))
    return heads + re.sub(r"(?m)^(?=.)", "  " * len(levels), CLEAN)


SPRING = "server:\n  port: ${UNSET_PORT}\nspring.application.name: bot\n"
SAME = {
    "nested root": SPRING + under("llmrix", "model", "router"),
    "dotted root": under("llmrix.model.router") + SPRING,
    "half-dotted root": under("llmrix", "model.router") + "  orion: {timeout: 1s}\n",
    "root in every key": re.sub(r"(?m)^(?=\w)", "llmrix.model.router.", CLEAN) + SPRING,
    "dotted key": edited("execution:\n  timeout", "execution.timeout"),
    "dotted entry": edited("    strategy: round-robin\n", "")
    + "routes.general.strategy: round-robin\n",
    "snake case": re.sub(r"[\w-]+:\s", lambda key: key[0].replace("-", "_"), CLEAN),
    "camel case": edited("max-input-tokens", "maxInputTokens"),
    "ON": edited("true", "ON"),
    "quoted True": edited("true", '"True"'),
    "bare seconds": edited("30s", "30"),
    "milliseconds": edited("30s", "30000 MS"),
    "minutes": edited("30s", "0.5m"),
    "ISO duration": edited("30s", "PT30S"),
    "provider's case": edited("vllm", "vLLM"),
    "Java's enums": edited("round-robin", "ROUND_ROBIN", edited("long-context", "LONG_CONTEXT")),
    "no /v1": edited("/v1", ""),
    "last slash": edited("/v1", "/v1/"),
    "slash alone": edited("/v1", "/"),
    "commas": edited("[chat, rerank]", "chat, rerank"),
    "one item": edited("[gpu/qwen3]", "GPU/qwen3"),
    "reference as keys": edited("[gpu/qwen3]", "[{integration: gpu, model: qwen3}]"),
    "quoted number": edited("32000", "'32000'"),
    "variables": edited("32000", "${UNSET_A:32000}", edited("true", "${UNSET_A:${UNSET_B:on}}")),
    "blank keys": CLEAN + "  cooldown:\nstate:\n",
    "merge": edited("timeout: 30s", "<<: {timeout: 1s}\n  timeout: 30s"),
    "editor's key": "$schema: ./llmrix.schema.json\n" + CLEAN,
}
