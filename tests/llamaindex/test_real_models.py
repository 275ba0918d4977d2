"""On the embedded engine, whose models and KV cache are real."""

import pytest
from llama_index.core import Document, VectorStoreIndex
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.llms import ChatMessage

from llmrix_core import Router
from llmrix_llamaindex import LLMRix, LLMRixEmbedding, LLMRixRerank, SessionMemory
from tests.local.retrieval import EVERY_OPERATION, FACTS

BLOCK = 16


@pytest.fixture(scope="module")
def router():
    with Router.from_dict(EVERY_OPERATION) as router:
        yield router


def test_a_query_engine_embeds_retrieves_reranks_and_answers(either, router, settings):
    settings.llm = LLMRix(router=router, context_window=2000, max_tokens=20, temperature=0)
    settings.embed_model = LLMRixEmbedding(router=router)
    index = VectorStoreIndex.from_documents([Document(text=fact) for fact in FACTS])
    reranker = LLMRixRerank(router=router, top_n=2)
    engine = index.as_query_engine(similarity_top_k=3, node_postprocessors=[reranker])
    question = "What colour is the lighthouse of Eldermoor?"

    retrieved = either(engine.retriever).retrieve(question)
    response = either(engine).query(question)

    assert FACTS[0] not in [node.text for node in retrieved]
    first, second = response.source_nodes
    assert first.text == FACTS[2]
    assert second.score < first.score != retrieved[0].score
    assert "green" in str(response).lower()


async def test_the_conversations_cached_tokens_survive_a_side_call(router):
    llm = LLMRix(router=router, context_window=2000, max_tokens=6, temperature=0)
    prompt = ChatMessage("You are a careful geography teacher.", role="system")
    agent = FunctionAgent(llm=llm, system_prompt=prompt.content)
    memory, usages = SessionMemory.from_defaults("t1"), []
    for country in "France", "Japan", "Peru":
        question = f"I plan a long trip with my family next year. What is the capital of {country}?"
        usages.append((await agent.run(question, memory=memory)).raw["usage"])
        # The conversation's window with its start cut off, which is what a trim looks like.
        await llm.achat([prompt, *(await memory.aget())[-2:], ChatMessage("Was that right?")])

    whole_blocks = usages[1]["prompt_tokens"] // BLOCK * BLOCK
    assert usages[2]["prompt_tokens_details"]["cached_tokens"] >= whole_blocks > 3 * BLOCK
    assert router.cache.releases == []
    await memory.areset()
    assert sum(release.blocks for release in router.cache.releases) > 0
