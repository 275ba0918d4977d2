"""The mistakes of a first hour. Each message names its remedy."""

import re

import pytest

from llmrix_core import ConfigurationError, LLMRixError, ModelConnectionError, Router
from llmrix_core.evaluation import EvaluationError, evaluate
from llmrix_langchain import ChatLLMRix
from llmrix_llamaindex import LLMRix
from tests.configs import config, integration
from tests.upstream import failure


def says(kind, words):
    return pytest.raises(kind, match=re.escape(words))


def test_a_server_that_is_down(make_router, upstreams):
    (stopped,) = upstreams(1)
    stopped.stop()
    with says(ModelConnectionError, "Check the base URL, and that the server is running."):
        make_router({"a": integration(stopped)}).chat("Hi")


def test_https_to_a_plain_server(make_router, upstream):
    upstream.url = upstream.url.replace("http", "https")
    with says(ModelConnectionError, "start its URL with http://"):
        make_router({"a": integration(upstream)}).chat("Hi", timeout=20)


@pytest.mark.parametrize(
    ("status", "key", "ending"),
    [
        (401, "sk-mistyped", "Check the API key."),
        (401, None, "set api_key: with a base URL, it is not read from the environment."),
        (402, "sk-right", "Check the account's credit."),
        (403, "sk-right", "Check that the key may use this model."),
    ],
)
def test_a_refused_key(make_router, upstream, status, key, ending):
    with pytest.raises(LLMRixError) as raised:
        make_router({"a": integration(upstream.always(failure(status)), api_key=key)}).chat("Hi")
    assert raised.value.message.endswith(ending)


@pytest.mark.parametrize(
    ("kind", "arguments", "words"),
    [
        (ChatLLMRix, {"openai_api_base": "x"}, "another name for openai_api_base; give only one"),
        (ChatLLMRix, {"use_responses_api": True}, "api-mode: responses"),
        (LLMRix, {"temprature": 0}, "Did you mean 'temperature'?"),
        (LLMRix, {"api_bsae": "x"}, "Did you mean 'api_base'?"),
        (LLMRix, {"is_chat_model": False}, "Leave it out"),
    ],
)
def test_a_wrong_argument(upstream, kind, arguments, words):
    with says(ConfigurationError, words):
        kind(model="m", base_url=upstream.url, **arguments)


@pytest.mark.parametrize(
    ("arguments", "start"),
    [
        ({"provider": "vlm"}, "provider: unknown provider. Did you mean 'vllm'?"),
        ({"base_url": "gpu-a:8000"}, "base_url[0]: expected a URL"),
        ({"api_key": "sk-€"}, "api_key: "),
    ],
)
def test_a_mistake_names_the_argument_and_not_a_files_key(upstream, arguments, start):
    with pytest.raises(ConfigurationError, match=f"^{re.escape(start)}"):
        ChatLLMRix(**{"model": "m", "base_url": upstream.url} | arguments)


@pytest.mark.parametrize("kind", [ChatLLMRix, LLMRix])
def test_a_path_in_place_of_a_router(kind):
    with says(ConfigurationError, "Router.from_file(path)"):
        kind(router="llmrix.yaml")


def test_a_model_without_operations(upstream):
    with says(ConfigurationError, "operations: is required, such as [chat]"):
        Router.from_dict(config({"a": integration(upstream, models=[{"name": "m"}])}))


def test_several_routes_and_no_default(upstream):
    routes = {name: {"models": ["a/m"]} for name in ("chat", "code")}
    with says(ConfigurationError, "Name one of 'chat', 'code'"):
        Router.from_dict(config({"a": integration(upstream)}) | {"routes": routes})


def test_a_mistyped_path(upstream, tmp_path):
    with says(ConfigurationError, "Check the path"):
        Router.from_file(tmp_path / "absent.yaml")
    router = Router.from_dict(config({"a": integration(upstream)}))
    with router, says(EvaluationError, "Check the path"):
        evaluate(router, tmp_path / "absent.jsonl")
