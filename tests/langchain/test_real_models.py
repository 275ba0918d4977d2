"""On the embedded engine, whose models and KV cache are real."""

import pytest
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough
from langchain_core.vectorstores import InMemoryVectorStore

from llmrix_core import Router
from llmrix_langchain import ChatLLMRix, LLMRixEmbeddings, LLMRixRerank
from tests.local.retrieval import EVERY_OPERATION, FACTS

from .agents import agent_over, thread
from .scenarios import Around

BLOCK = 16


@pytest.fixture(scope="module")
def router():
    with Router.from_dict(EVERY_OPERATION) as router:
        yield router


def test_the_conversations_cached_tokens_survive_a_side_call(router):
    prompt = SystemMessage("You are a careful geography teacher.")

    def judge(request, response):
        return [prompt, request.messages[-1], *response.result, HumanMessage("Was that right?")]

    agent = agent_over(ChatLLMRix(router=router, max_tokens=6), Around(after=judge), prompt=prompt)
    usages = []
    for country in "France", "Japan", "Peru":
        question = f"I plan a long trip with my family next year. What is the capital of {country}?"
        state = agent.invoke({"messages": [question]}, thread("t1"))
        usages.append(state["messages"][-1].usage_metadata)

    # From the second turn on, the judge's window is the conversation's with its start cut off.
    whole_blocks = usages[1]["input_tokens"] // BLOCK * BLOCK
    assert usages[2]["input_token_details"]["cache_read"] >= whole_blocks > 3 * BLOCK
    assert router.cache.releases == []


def test_a_retrieval_chain_embeds_retrieves_reranks_and_answers(either, router):
    store = InMemoryVectorStore.from_texts(FACTS, LLMRixEmbeddings(router=router))
    reranker = LLMRixRerank(router=router, top_n=2)
    prompt = ChatPromptTemplate([("user", "{context}\n\n{question}")])

    def rerank(found):
        return reranker.compress_documents(found["documents"], found["question"])

    async def arerank(found):
        return await reranker.acompress_documents(found["documents"], found["question"])

    chain = (
        {"documents": store.as_retriever(search_kwargs={"k": 3}), "question": RunnablePassthrough()}
        | RunnablePassthrough.assign(best=RunnableLambda(rerank, arerank))
        | RunnablePassthrough.assign(context=lambda found: found["best"][0].page_content)
        | RunnablePassthrough.assign(answer=prompt | ChatLLMRix(router=router, max_tokens=20))
    )
    result = either(chain).invoke("What colour is the lighthouse of Eldermoor?")

    assert FACTS[0] not in [document.page_content for document in result["documents"]]
    first, second = result["best"]
    assert first.page_content == FACTS[2]
    assert first.metadata["relevance_score"] > second.metadata["relevance_score"]
    assert "green" in result["answer"].text.lower()
