"""One router under both frameworks."""

import pytest

from llmrix_core import QuotaExceededError, Router
from llmrix_langchain import ChatLLMRix
from llmrix_llamaindex import LLMRix
from tests.configs import config, integration
from tests.upstream import failure


def test_both_draw_on_one_quota(router_over, upstream):
    router = router_over(upstream, model={"limits": {"requests-per-minute": 2}})
    asks = ChatLLMRix(router=router).invoke, LLMRix(router=router).complete
    assert [ask("Hi").text for ask in asks] == ["OK", "OK"]
    for ask in asks:
        with pytest.raises(QuotaExceededError):
            ask("Hi")


def test_a_target_that_fails_one_is_spared_the_other(upstreams):
    down, up = upstreams(2)
    down.always(failure(503))
    integrations = {"a": integration(down), "b": integration(up)}
    execution = {"max-retries": 0, "failure-threshold": 1}
    with Router.from_dict(config(integrations, execution=execution)) as router:
        ChatLLMRix(router=router).invoke("Hi")
        LLMRix(router=router).complete("Hi")
    assert (len(down.chats), len(up.chats)) == (1, 2)
