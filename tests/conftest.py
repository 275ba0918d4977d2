import contextlib

import pytest
from hypothesis import settings

from llmrix_core import Router
from tests.configs import config
from tests.runtimes import Loop, ThroughAsync
from tests.upstream import Upstream

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def upstreams():
    """Starts scripted upstreams: `a, b = upstreams(2)`."""
    with contextlib.ExitStack() as stack:

        def start(count, **options):
            started = [Upstream(**options) for _ in range(count)]
            for upstream in started:
                stack.callback(upstream.stop)
            return started

        yield start


@pytest.fixture
def upstream(upstreams):
    return upstreams(1)[0]


@pytest.fixture(params=["sync", "async"])
def either(request):
    """Wraps a router, model or manager, so that the test runs once under each runtime."""
    if request.param == "sync":
        yield lambda subject: subject
        return
    with contextlib.closing(Loop()) as loop:
        yield lambda subject: ThroughAsync(subject, loop)


@pytest.fixture
def make_router(either):
    """Builds a router from the arguments of `config`, under each runtime."""
    with contextlib.ExitStack() as stack:

        def make(integrations, *args, extensions=None, **settings):
            data = config(integrations, *args, **settings)
            return either(stack.enter_context(Router.from_dict(data, **(extensions or {}))))

        yield make


@pytest.fixture(params=["whole", "streamed"])
def ask(request):
    """Gets a reply by `chat` or by `stream`, so that the test runs once each way."""

    def whole(router, messages="Hi", **options):
        return router.chat(messages, **options)

    def streamed(router, messages="Hi", **options):
        with router.stream(messages, **options) as chunks:
            *output, last = chunks
        assert "".join(chunk.text for chunk in output) == last.reply.text
        return last.reply

    return whole if request.param == "whole" else streamed
