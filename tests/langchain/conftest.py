import contextlib
import functools
import operator

import pytest

from llmrix_core import Router
from llmrix_langchain import ChatLLMRix
from tests.configs import config, integration
from tests.runtimes import Loop

from .agents import Caller


@pytest.fixture
def router_over():
    """Builds a router over replicas that speak the InferenceAffinity protocol, unless told."""
    with contextlib.ExitStack() as stack:

        def make(*replicas, provider="inference-affinity", execution=None, **settings):
            integrations = {"gpu": integration(*replicas, provider=provider, **settings)}
            data = config(integrations, "balanced", execution)
            return stack.enter_context(Router.from_dict(data))

        yield make


@pytest.fixture
def router(router_over, upstream):
    return router_over(upstream)


@pytest.fixture
def llm(router):
    return ChatLLMRix(router=router)


@pytest.fixture
def loop():
    with contextlib.closing(Loop()) as loop:
        yield loop


@pytest.fixture(params=["invoke", "stream", "ainvoke", "astream"])
def caller(request, loop):
    """Runs the test once through each of a runnable's entry points."""
    return Caller(request.param, loop)


@pytest.fixture
def call(caller):
    """Gets a model's whole answer, once through each entry point."""

    def call(model, *args, **kwargs):
        return functools.reduce(operator.add, caller.outputs(model, *args, **kwargs))

    return call
