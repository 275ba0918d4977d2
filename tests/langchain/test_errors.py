import pickle

import pytest
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core import exceptions as standard

import llmrix_core as core
from llmrix_langchain import ChatLLMRix
from tests.upstream import delta, failure, hang, reset, stream

from .agents import agent_over, thread

OVERFLOW = "This model's maximum context length is 8 tokens"
FAULTS = [
    (failure(400), core.InvalidRequestError, standard.ModelInvalidRequestError, False),
    (failure(400, OVERFLOW), core.ContextWindowError, standard.ContextOverflowError, False),
    (failure(401), core.AuthenticationError, standard.ModelAuthenticationError, False),
    (failure(402), core.BillingError, standard.ModelError, False),
    (failure(403), core.PermissionDeniedError, standard.ModelPermissionDeniedError, False),
    (failure(404), core.ModelNotFoundError, standard.ModelNotFoundError, False),
    (failure(429), core.RateLimitError, standard.ModelRateLimitError, True),
    (failure(503), core.ModelUnavailableError, standard.ModelAPIError, True),
    (reset, core.ModelConnectionError, standard.ModelConnectionError, True),
    (hang, core.ModelTimeoutError, standard.ModelTimeoutError, True),
]


@pytest.fixture
def router(router_over, upstream):
    return router_over(upstream, execution={"max-retries": 0}, model={"max-input-tokens": 100})


@pytest.mark.parametrize(("fault", "ours", "theirs", "retryable"), FAULTS)
def test_an_error_is_ours_and_langchains(call, llm, upstream, fault, ours, theirs, retryable):
    upstream.always(fault)
    with pytest.raises(ours) as caught:
        call(llm, "Hi", timeout=0.2 if fault is hang else None)
    loaded = pickle.loads(pickle.dumps(caught.value))
    for error in caught.value, loaded:
        assert isinstance(error, ours)
        assert isinstance(error, theirs)
        assert error.is_retryable is retryable
        assert error.request_id
    assert (str(loaded), loaded.attempts) == (str(caught.value), caught.value.attempts)


def test_a_prompt_too_long_for_the_route_is_a_context_overflow(llm):
    with pytest.raises(standard.ContextOverflowError) as caught:
        llm.invoke("word " * 1000)
    assert list(pickle.loads(pickle.dumps(caught.value)).excluded) == ["gpu/m"]


def test_a_cut_stream_raises_with_what_arrived_and_is_not_replayed(router_over, upstream):
    upstream.script(stream(delta(content="Hel")))
    chunks = ChatLLMRix(router=router_over(upstream)).stream("Hi")
    assert next(chunks).content == "Hel"
    with pytest.raises(standard.IncompleteStreamError) as caught:
        next(chunks)
    error = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(error, core.IncompleteStreamError)
    assert error.raw_message.content == error.partial.text == "Hel"
    assert len(upstream.chats) == 1


def test_retry_middleware_does_not_repeat_a_bad_request(llm, upstream):
    upstream.always(failure(400))
    agent = agent_over(llm, ModelRetryMiddleware(initial_delay=0, on_failure="error"))
    with pytest.raises(core.InvalidRequestError):
        agent.invoke({"messages": [("user", "Hi")]}, thread("t1"))
    assert len(upstream.chats) == 1
