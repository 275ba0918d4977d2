import contextlib

import pytest

from llmrix_core import Router
from tests.cli.conftest import llmrix  # noqa: F401
from tests.configs import config, integration


@pytest.fixture
def router_of():
    with contextlib.ExitStack() as stack:
        yield lambda settings, **extensions: stack.enter_context(
            Router.from_dict(settings, **extensions)
        )


@pytest.fixture
def router(router_of, upstream):
    """One target, `a/m`, that is asked once."""
    return router_of(config({"a": integration(upstream)}, execution={"max-retries": 0}))
