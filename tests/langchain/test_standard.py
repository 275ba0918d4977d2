"""LangChain's four standard suites.

The embeddings are a real model's. For chat, a scripted upstream stands in for a capable model.
"""

import functools
from types import SimpleNamespace

import pytest
from langchain_core.load import load
from langchain_tests import integration_tests, unit_tests

from llmrix_langchain import ChatLLMRix, LLMRixEmbeddings
from tests.local.client import EMBEDDER

from .capable import capable

# The unit suites build models and call nothing.
UNUSED_URL = "http://127.0.0.1:9/v1"
ENVIRONMENT = {"OPENAI_API_BASE": UNUSED_URL, "OPENAI_API_KEY": "k", "LLMRIX_API_KEY": "k"}
FROM_ENVIRONMENT = ENVIRONMENT, {"model": "m"}, {"base_url": UNUSED_URL}
DETAILS = [
    "audio_input",
    "audio_output",
    "reasoning_output",
    "cache_read_input",
    "cache_creation_input",
]

pytestmark = pytest.mark.filterwarnings(
    "ignore::langchain_core._api.LangChainBetaWarning",
    "ignore::langchain_core._api.LangChainDeprecationWarning",
    "ignore:OpenAI may require a filename",
)


@pytest.fixture
def benchmark(benchmark):
    """Runs the suites' timed code once, since nothing here reads its time."""
    benchmark.disabled = True
    return benchmark


class TestChatUnit(unit_tests.ChatModelUnitTests):
    chat_model_class = ChatLLMRix
    init_from_env_params = FROM_ENVIRONMENT

    @property
    def chat_model_params(self):
        return {"model": "m", "base_url": UNUSED_URL}

    @pytest.fixture(autouse=True)
    def allow_our_class(self, monkeypatch):
        """The suite's `load` allows only the classes that are listed in LangChain's own source."""
        path = tuple(ChatLLMRix.lc_id())
        allowing = functools.partial(load, additional_import_mappings={path: path})
        monkeypatch.setattr(unit_tests.chat_models, "load", allowing)


class TestChatOnAScriptedUpstream(integration_tests.ChatModelIntegrationTests):
    chat_model_class = ChatLLMRix
    # Its one skip is `test_stream_time`, which times a recorded stream and asserts nothing.
    enable_vcr_tests = False
    model_override_value = "another"
    supports_json_mode = supports_anthropic_inputs = True
    supports_image_inputs = supports_image_urls = supports_image_tool_message = True
    supports_pdf_inputs = supports_pdf_tool_message = True
    supports_audio_inputs = supports_video_inputs = True

    @pytest.fixture(autouse=True)
    def serve(self, upstream, monkeypatch):
        self.url = upstream.always(capable).url
        # The suite would download its media.
        offline = SimpleNamespace(get=lambda url, **options: SimpleNamespace(content=b"media"))
        monkeypatch.setattr(integration_tests.chat_models, "httpx", offline)
        monkeypatch.setenv("LANGCHAIN_TESTS_USER_AGENT", "offline")

    @property
    def chat_model_params(self):
        return {"model": "m", "base_url": self.url}

    @property
    def supported_usage_metadata_details(self):
        return {"invoke": DETAILS, "stream": DETAILS}

    def with_every_detail(self, *, stream=False):
        return ChatLLMRix(**self.chat_model_params).invoke("Hi", stream=stream)

    invoke_with_audio_input = invoke_with_audio_output = with_every_detail
    invoke_with_cache_read_input = invoke_with_cache_creation_input = with_every_detail
    invoke_with_reasoning_output = with_every_detail


class TestEmbeddingsUnit(unit_tests.EmbeddingsUnitTests):
    embeddings_class = LLMRixEmbeddings
    init_from_env_params = FROM_ENVIRONMENT

    @property
    def embedding_model_params(self):
        return {"model": "m", "base_url": UNUSED_URL}


class TestEmbeddingsOnTheEmbeddedEngine(integration_tests.EmbeddingsIntegrationTests):
    embeddings_class = LLMRixEmbeddings

    @pytest.fixture
    def model(self):
        embeddings = LLMRixEmbeddings(model=EMBEDDER, provider="local")
        with embeddings.router:
            yield embeddings
