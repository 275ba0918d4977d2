"""Constructor arguments as people give them to `ChatOpenAI` and `OpenAIEmbeddings`.

Each one is honoured or refused by name. No error quotes a value, since it may be a key.
"""

from collections.abc import Collection, Mapping
from typing import Any

from llmrix_core import ConfigurationError
from llmrix_core.errors import misspelt_name
from llmrix_langchain._deadlines import read_timeout
from llmrix_langchain._endpoint import ENDPOINT_ARGUMENTS, connect

_ALIASES = {
    "model": "model_name",
    "openai_api_key": "api_key",
    "openai_api_base": "base_url",
    "api_base": "base_url",
    "openai_organization": "organization",
    "request_timeout": "timeout",
    "stop_sequences": "stop",
    "extra_headers": "default_headers",
    "headers": "default_headers",
    "batch_size": "chunk_size",
}
# Standard request fields that `ChatOpenAI` has no attribute for, and moves to `model_kwargs`.
_BODY_FIELDS = frozenset(
    {"audio", "encoding_format", "modalities", "parallel_tool_calls", "prediction"}
    | {"prompt_cache_key", "prompt_cache_retention", "response_format", "safety_identifier"}
    | {"stream_options", "tool_choice", "tools", "user", "web_search_options"}
)
_RESPONSES = "it belongs to the Responses API, which a router reaches with api-mode: responses"
_WHOLE_TEXTS = "texts are sent whole and as text; split long ones first"
_OWN_CLIENT = "pass an httpx client as http_client= or http_async_client="
_BACKOFF = "set execution=Execution(retry_delay=...)"
_AZURE = "give the deployment's URL as base_url=, and any api-version in default_query="
# These are accepted while they are switched off.
_REFUSED = {
    **dict.fromkeys(("use_responses_api", "use_previous_response_id", "include"), _RESPONSES),
    **dict.fromkeys(("context_management", "truncation"), _RESPONSES),
    "reasoning": f"{_RESPONSES}; use reasoning_effort=, or extra_body= for a server's own field",
    "include_response_headers": "replies carry no headers; read them in an http_client's hook",
    "openai_proxy": f"set HTTPS_PROXY, or {_OWN_CLIENT}",
    **dict.fromkeys(("client", "async_client", "root_client", "root_async_client"), _OWN_CLIENT),
    "http_socket_options": _OWN_CLIENT,
    "tiktoken_model_name": "counts are estimated offline; for exact ones set custom_get_token_ids=",
    **dict.fromkeys(("check_embedding_ctx_length", "embedding_ctx_length"), _WHOLE_TEXTS),
    **dict.fromkeys(("tiktoken_enabled", "allowed_special", "disallowed_special"), _WHOLE_TEXTS),
    "skip_empty": "each text gets a vector; leave the empty ones out yourself",
    "show_progress_bar": "follow progress with router.subscribe",
    **dict.fromkeys(("retry_min_seconds", "retry_max_seconds"), _BACKOFF),
    **dict.fromkeys(("deployment", "api_version", "openai_api_version", "openai_api_type"), _AZURE),
}


def read_arguments(
    operation: str, known: Collection[str], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """The fields of a class that has the `known` ones, with its router built if none was given."""
    fields: dict[str, Any] = {}
    body = dict(arguments.get("model_kwargs") or {})
    # Out of the body's fields, which are traced.
    headers = [("extra_headers", body.pop("extra_headers", None))]
    for given, value in [*arguments.items(), *headers]:
        name = _ALIASES.get(given, given)
        if name in _REFUSED:
            if value:
                raise ConfigurationError(f"{given} is not supported: {_REFUSED[name]}")
        elif name in _BODY_FIELDS:
            body[name] = value
        elif name not in known and name not in ENDPOINT_ARGUMENTS:
            problem = misspelt_name("argument", given, {*known, *ENDPOINT_ARGUMENTS, "model"})
            remedy = "A server's own field goes in extra_body="
            raise ConfigurationError(f"{problem} {remedy}")
        elif value is not None:
            if name in fields:
                other = next((key for key in arguments if _ALIASES.get(key, key) == name), name)
                raise ConfigurationError(f"{given} is another name for {other}; give only one")
            fields[name] = value
    if fields.get("output_version") == "responses/v1":
        raise ConfigurationError(f"output_version 'responses/v1' is not supported: {_RESPONSES}")
    if "timeout" in fields:
        fields["timeout"] = read_timeout(fields["timeout"])
    return connect(operation, fields | {"model_kwargs": body})
