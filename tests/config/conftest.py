import contextlib

import pytest

from llmrix_core import ConfigurationError, Router


@pytest.fixture
def load(tmp_path):
    """Builds a router from a file's text or bytes."""
    with contextlib.ExitStack() as stack:

        def load(content, name="llmrix.yaml"):
            path = tmp_path / name
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
            return stack.enter_context(Router.from_file(path))

        yield load


@pytest.fixture
def refusal(load, tmp_path):
    """The message that a file is refused with, after the file's name."""

    def refusal(content, name="llmrix.yaml"):
        with pytest.raises(ConfigurationError) as raised:
            load(content, name)
        path, _, message = str(raised.value).partition(": ")
        assert path == str(tmp_path / name)
        return message

    return refusal
