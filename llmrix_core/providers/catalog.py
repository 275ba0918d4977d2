"""The providers that are built in."""

import os
from collections.abc import Mapping
from typing import Any

from llmrix_core.errors import ConfigurationError
from llmrix_core.providers import dialects
from llmrix_core.providers.provider import Provider
from llmrix_core.types.capabilities import FEATURES, OPERATIONS

_FORCED_TOOL = "forced-tool-choice-unsupported"


def _forces_a_tool(body: Mapping[str, Any]) -> bool:
    return body.get("tool_choice") not in (None, "auto", "none")


def _deepseek_adapt(body: dict[str, Any]) -> None:
    # It thinks by default, and refuses a forced tool while it does.
    if _forces_a_tool(body):
        body.setdefault("thinking", {"type": "disabled"})
    # Thinking with tools, it refuses an answer that lacks reasoning, such as another model's.
    if "tools" in body and body.get("thinking") != {"type": "disabled"}:
        body["messages"] = [
            {**message, "reasoning_content": message.get("reasoning_content") or " "}
            if message["role"] == "assistant"
            else message
            for message in body["messages"]
        ]


def _deepseek_cannot(params: Mapping[str, Any]) -> str | None:
    thinks = params.get("thinking") not in (None, {"type": "disabled"})
    return _FORCED_TOOL if thinks and _forces_a_tool(params) else None


def _openrouter_adapt(body: dict[str, Any]) -> None:
    # Otherwise it may pick a host that ignores the format or the choice.
    if "response_format" in body or _forces_a_tool(body):
        body["provider"] = {"require_parameters": True, **body.get("provider", {})}


def _ollama_adapt(body: dict[str, Any]) -> None:
    # It ignores tool_choice, so "none" is honoured by offering no tools.
    if body.pop("tool_choice", None) == "none":
        body.pop("tools", None)


def _ollama_cannot(params: Mapping[str, Any]) -> str | None:
    return _FORCED_TOOL if _forces_a_tool(params) else None


def _llamacpp_adapt(body: dict[str, Any]) -> None:
    # It reads tool_choice as a string, so a named tool becomes the only, required one.
    choice = body.get("tool_choice")
    if isinstance(choice, Mapping) and (name := choice.get("function", {}).get("name")):
        tools = body.get("tools", ())
        body["tools"] = [tool for tool in tools if tool.get("function", {}).get("name") == name]
        body["tool_choice"] = "required"


BUILT_IN = (
    Provider(
        name="openai",
        base_url="https://api.openai.com/v1",
        any_path=True,
        key_variable="OPENAI_API_KEY",
        operations=OPERATIONS,
        token_limit_field="max_completion_tokens",
        reasoning_field=None,
        dialect=dialects.Hosted(session_field="prompt_cache_key"),
    ),
    Provider(
        name="deepseek",
        base_url="https://api.deepseek.com/v1",
        key_variable="DEEPSEEK_API_KEY",
        operations=frozenset({"chat", "rerank"}),
        dialect=dialects.Hosted(tenant_field="user_id"),
        adapt=_deepseek_adapt,
        cannot_honour=_deepseek_cannot,
    ),
    Provider(
        name="openrouter",
        base_url="https://openrouter.ai/api/v1",
        api_path="/api/v1",
        key_variable="OPENROUTER_API_KEY",
        # Few of its hosts list the newer name, so `require_parameters` would rule the rest out.
        token_limit_field="max_tokens",
        reasoning_field="reasoning",
        reasoning_details=True,
        dialect=dialects.Hosted(session_field="session_id"),
        adapt=_openrouter_adapt,
    ),
    Provider(
        name="ollama",
        base_url="http://localhost:11434/v1",
        operations=frozenset({"chat", "embeddings"}),
        features=FEATURES - {"prompt-cache"},
        reasoning_field="reasoning",
        adapt=_ollama_adapt,
        cannot_honour=_ollama_cannot,
    ),
    Provider(name="vllm", operations=OPERATIONS, dialect=dialects.Vllm()),
    Provider(name="sglang", dialect=dialects.Sglang()),
    Provider(name="llamacpp", adapt=_llamacpp_adapt),
    Provider(
        name="inference-affinity",
        sanitises_tool_calls=True,
        dialect=dialects.InferenceAffinity(),
    ),
    Provider(
        name="openai-compatible", any_path=True, operations=OPERATIONS, token_limit_field=None
    ),
    Provider(name="local", batch_inputs=64, dialect=dialects.Local()),
    Provider(
        name="llmrix",
        operations=OPERATIONS,
        token_limit_field=None,
        reasoning_details=True,
        # The gateway splits them again, for the targets that it knows.
        batch_inputs=2048,
        batch_tokens=500_000,
        is_gateway=True,
    ),
)


def provider_key(name: str) -> str:
    """`InferenceAffinity`, `inference_affinity` and `llama.cpp` each find their provider."""
    return "".join(filter(str.isalnum, name)).lower()


def from_environment(name: str, api_key: str | None) -> tuple[str | None, str | None]:
    """The base URL and key for a model that names no URL, as the vendor's own SDK finds them.

    A model with a URL of its own never gets here, so a vendor's key goes to no other server.
    """
    provider = next((p for p in BUILT_IN if provider_key(p.name) == provider_key(name)), None)
    if provider is None or provider.key_variable is None:
        return None, api_key
    prefix = provider.key_variable.removesuffix("_API_KEY")
    base_url = os.environ.get(f"{prefix}_API_BASE") or os.environ.get(f"{prefix}_BASE_URL")
    api_key = os.environ.get(provider.key_variable) if api_key is None else api_key
    if api_key is None and not base_url:
        raise ConfigurationError(
            f"give base_url= for your own server, or for {provider.name} give api_key= or set "
            f"{provider.key_variable}"
        )
    return base_url, api_key
