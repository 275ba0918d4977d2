import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from llmrix_core import ConfigurationError, Router
from llmrix_core.cli import app
from tests.learning.pools import TOPICS, semantic_config

EXAMPLES_ONLY = {"code": {"examples": ["python"]}, "food": {"examples": ["soup"]}}


@pytest.mark.parametrize(
    ("route", "problem"),
    [
        ({"semantic": None}, "semantic.topics is required"),
        ({"strategy": "balanced"}, "needs 'strategy: semantic'"),
        ({"strategy": "bandit"}, "or 'topic' in bandit.context"),
        ({"bandit": {}}, "needs 'strategy: bandit'"),
        ({"strategy": "bandit", "bandit": {"context": "topic"}}, "code.models would be ignored"),
        ({"strategy": "bandit", "bandit": {"hint": "team"}}, "unless context lists 'hint'"),
        ({"strategy": "bandit", "bandit": {"context": "topics"}}, "Did you mean 'topic'"),
        ({"strategy": "bandit", "semantic": None, "models": "vectors/m"}, "routes chats"),
        ({"semantic": {"topics": EXAMPLES_ONLY}}, "code.models is required"),
        ({"semantic": {"topics": {"code": {"models": "coder/m"}}}}, "code needs examples"),
        ({"semantic": {"topics": {"code": TOPICS["code"]}}}, "add one for other requests"),
        ({"models": ["plain/m", "cook/m"]}, "code.models: unknown model of the route"),
        ({"semantic": {"topics": TOPICS, "classifier": "mine"}}, "classifiers={name: function}"),
        (
            {"semantic": {"topics": TOPICS, "embeddings-route": "general"}},
            "Expected one of: embeddings",
        ),
    ],
)
def test_a_mistake_is_named_with_its_route(upstream, route, problem):
    data = semantic_config(upstream, upstream)
    data["routes"]["general"] |= route
    with pytest.raises(ConfigurationError, match=r"^routes\.general") as raised:
        Router.from_dict(data)
    assert problem in str(raised.value)


def test_the_embeddings_route_must_be_plain_to_see(upstream):
    data = semantic_config(upstream, upstream)
    data["routes"]["other"] = data["routes"]["embeddings"]
    with pytest.raises(ConfigurationError, match="embeddings-route: is required"):
        Router.from_dict(data)
    del data["routes"]["other"], data["routes"]["embeddings"]
    with pytest.raises(ConfigurationError, match="no route has a model with the embeddings"):
        Router.from_dict(data)


def test_without_fail_fast_a_bad_route_is_skipped(open_router, upstream, caplog):
    data = semantic_config(upstream, upstream, classifier="missing")
    router = open_router(data | {"fail-fast": False, "default-route": "embeddings"})
    assert list(router.routes) == ["embeddings"]
    assert "routes.general.semantic.classifier" in caplog.text


def test_the_command_line_explains_the_topic(upstream, embedder, tmp_path):
    path = tmp_path / "llmrix.json"
    path.write_text(json.dumps(semantic_config(upstream, embedder)))
    printed = CliRunner().invoke(app, ["explain", str(path), "soup"]).output
    assert "Topic food: code -1.00, food 1.00" in printed


def test_other_routers_load_none_of_it(upstream):
    program = (
        "import sys; from llmrix_core import Router\n"
        "Router.for_model('m', sys.argv[1]).chat('Hi')\n"
        "print(*(m for m in sys.modules if m.startswith(('numpy', 'llmrix_core.learning.'))))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, upstream.url], text=True)
    assert loaded.split() == ["llmrix_core.learning.calls"]
