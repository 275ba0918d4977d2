"""The LangChain and LlamaIndex classes over a remote router."""

from uuid import uuid4

import pytest
from langchain_core.documents import Document
from langchain_openai import ChatOpenAI
from llama_index.core.llms import ChatMessage
from llama_index.core.schema import NodeWithScore, TextNode

import llmrix_langchain as lc
import llmrix_llamaindex as li
from llmrix_core import ConfigurationError, ContextWindowError, Router
from tests.remote.conftest import settings_for
from tests.remote.test_sessions import LONG, ROUTE, TRIMMED
from tests.upstream import failure


@pytest.fixture
def router(gateway):
    with Router.connect(gateway.root, api_key="root-key") as connected:
        yield connected


@pytest.mark.parametrize("route", ["general", "coder", ROUTE])
def test_profiles_are_a_local_routers(router, a, b, route):
    def described(router):
        metadata = li.LLMRix(router=router, route=route).metadata
        return lc.ChatLLMRix(router=router, route=route).profile, metadata.model_dump(
            exclude={"model_name"}
        )

    with Router.from_dict(settings_for(a, b)) as local:
        assert described(router) == described(local)


def test_langchain(router, either, a):
    llm, handler = lc.ChatLLMRix(router=router, route=ROUTE), lc.KVCacheCallbackHandler(router)
    config = {"configurable": {"thread_id": uuid4().hex}, "callbacks": [handler]}
    for window in (LONG, TRIMMED):
        message = either(llm).invoke(window, config, session_id=config["configurable"]["thread_id"])
    assert (message.text, message.response_metadata["target"]) == ("OK", "cached/m")
    assert [(r.target, r.outcome) for r in handler.releases] == [("cached/m", "released")]
    assert either(lc.LLMRixEmbeddings(router=router)).embed_query("abc") == [3, 1]
    ranker = either(lc.LLMRixRerank(router=router, route="vectors", top_n=1))
    assert ranker.compress_documents([Document("a"), Document("bb")], "q")[0].page_content == "bb"
    a.always(failure(400, code="context_length_exceeded"))
    with pytest.raises(ContextWindowError):
        either(llm).invoke("Hi")


def test_llamaindex(router, either):
    handler = li.KVCacheCallbackHandler(router)
    llm = li.LLMRix(router=router, route=ROUTE).with_session(uuid4().hex)
    for window in (LONG, TRIMMED):
        response = either(llm).chat([ChatMessage(**message) for message in window])
    assert (response.message.content, response.additional_kwargs["target"]) == ("OK", "cached/m")
    assert [(r.target, r.outcome) for r in handler.releases] == [("cached/m", "released")]
    assert either(li.LLMRixEmbedding(router=router)).get_text_embedding("abc") == [3, 1]
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in ("a", "bb")]
    ranker = either(li.LLMRixRerank(router=router, route="vectors", top_n=1))
    assert ranker.postprocess_nodes(nodes, query_str="q")[0].text == "bb"


def test_bind_says_what_to_do_instead(router, gateway, a):
    settings = {"model": ROUTE, "base_url": f"{gateway.root}/v1", "api_key": "root-key"}
    with pytest.raises(ConfigurationError, match="X-Session-Id"):
        lc.KVCacheCallbackHandler(router).bind(ChatOpenAI(**settings), "t1")
    name = uuid4().hex
    ChatOpenAI(**settings, default_headers={"X-Session-Id": name}).invoke("Hi")
    assert [release.outcome for release in router.end_session(name)] == ["released"]
