"""What a model says of its route, and of a prompt's size."""

import pytest
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.messages import HumanMessage, trim_messages

from llmrix_core import ConfigurationError, Router
from llmrix_langchain import ChatLLMRix
from tests.configs import config, integration

from .agents import weather

TEXT = {"text_inputs": True, "text_outputs": True}
LARGE = {
    "features": ["tools", "structured-output"],
    "input-modalities": ["vision", "audio"],
    "traits": ["reasoning"],
    "max-input-tokens": 9000,
}


def over(upstream, *models, provider="vllm"):
    integrations = {
        f"i{place}": integration(upstream, provider=provider, model=model)
        for place, model in enumerate(models)
    }
    return ChatLLMRix(router=Router.from_dict(config(integrations)))


def test_the_profile_holds_for_every_chat_target(upstream):
    small = {"features": ["tools"], "input-modalities": ["vision"], "max-input-tokens": 4000}
    llm = over(upstream, LARGE, small, {"operations": ["embeddings"], "max-input-tokens": 512})
    assert llm.profile == TEXT | {
        "max_input_tokens": 4000,
        **dict.fromkeys(["tool_calling", "tool_choice", "image_inputs"], True),
        **dict.fromkeys(["structured_output", "audio_inputs", "video_inputs", "pdf_inputs"], False),
    }
    SummarizationMiddleware(llm, trigger=("fraction", 0.8))  # It raises if the size is not known.


def test_what_is_not_configured_is_not_claimed(upstream):
    assert over(upstream, LARGE).profile["reasoning_output"] is True
    assert over(upstream, LARGE, provider="ollama").profile["tool_choice"] is False
    unknown = {"max_input_tokens", "tool_calling", "structured_output", "reasoning_output"}
    assert unknown.isdisjoint(over(upstream, LARGE, {}).profile)
    assert ChatLLMRix(model="m", base_url=upstream.url).profile == TEXT


def test_counts_are_estimates_that_take_in_tools_and_media(llm):
    count, words = llm.get_num_tokens_from_messages, HumanMessage("word " * 80)
    image = {"type": "image", "base64": "A" * 100_000, "mime_type": "image/png"}
    assert llm.get_num_tokens(words.text) == 100
    assert count([words, words]) == 208
    assert count([HumanMessage([image])]) == 260
    assert 30 < count([words], tools=[weather]) - count([words]) < 80
    assert len(trim_messages([words] * 5, max_tokens=250, token_counter=llm)) == 2
    with pytest.raises(ConfigurationError, match="custom_get_token_ids"):
        llm.get_token_ids("Hi")


def test_a_tokenizer_of_your_own_counts_the_text(router):
    llm = ChatLLMRix(router=router, custom_get_token_ids=lambda text: list(text.encode()))
    assert (llm.get_token_ids("Hi"), llm.get_num_tokens("Hello")) == ([72, 105], 5)
    assert llm.get_num_tokens_from_messages([HumanMessage("Hello")]) == 9


def test_a_profile_that_is_given_serves_middleware_that_needs_the_window(upstream):
    llm = ChatLLMRix(model="m", base_url=upstream.url, profile={"max_input_tokens": 8000})
    assert SummarizationMiddleware(llm, trigger=("fraction", 0.8)).model.profile == {
        "max_input_tokens": 8000
    }
