"""A scripted upstream stands in for a model that follows schemas."""

import asyncio
import json

import pytest
from llama_index.core import Document, PromptTemplate, SummaryIndex
from pydantic import BaseModel, ValidationError

from llmrix_core import ContextWindowError
from llmrix_llamaindex import LLMRix
from tests.configs import integration
from tests.llamaindex.conftest import read, talk
from tests.upstream import answer, delta, eventually, failure, repeat, stream, tool_call


class Street(BaseModel):
    name: str
    length: int | None = None


class City(BaseModel):
    """A place."""

    name: str
    streets: list[Street]


OSLO = City(name="Oslo", streets=[Street(name="Storgata", length=900), Street(name="Torggata")])
AS_TEXT = answer(OSLO.model_dump_json())
AS_CALL = answer(tool_calls=[tool_call("City", OSLO.model_dump())])
PROMPT = PromptTemplate("Describe {place}")


@pytest.fixture
def having(route, upstream):
    def having(*features, **arguments):
        model = {"features": ["streaming", *features], "max-input-tokens": 8000}
        return LLMRix(router=route({"a": integration(upstream, model=model)}), **arguments)

    return having


async def test_a_schema_is_used_where_the_route_takes_one(having, upstream, call):
    upstream.script(AS_TEXT)
    llm = having("tools", "structured-output")
    assert await call(llm, "structured_predict", City, PROMPT, {"seed": 1}, place="Oslo") == OSLO
    (chat,) = upstream.chats
    assert (chat["messages"][0]["content"], chat["seed"]) == ("Describe Oslo", 1)
    asked = chat["response_format"]["json_schema"]
    street = asked["schema"]["$defs"]["Street"]
    assert (asked["name"], asked["strict"]) == ("City", True)
    assert (street["required"], street["additionalProperties"]) == (["name", "length"], False)


@pytest.mark.parametrize(
    ("features", "arguments"),
    [([], {}), (["structured-output"], {"should_use_structured_outputs": False})],
)
async def test_else_a_tool_is_forced(having, upstream, call, features, arguments):
    upstream.script(AS_CALL)
    llm = having("tools", *features, **arguments)
    assert await call(llm, "structured_predict", City, PROMPT, place="Oslo") == OSLO
    assert upstream.chats[0]["tool_choice"] == "required"


async def test_with_neither_the_prompt_asks(having, upstream, call):
    upstream.script(AS_TEXT)
    city = await call(having(), "structured_predict", City, PROMPT, place="Oslo")
    assert city.model_dump() == OSLO.model_dump()
    assert not upstream.chats[0].keys() & {"tools", "response_format"}


async def test_a_server_that_refuses_schemas_is_asked_by_a_tool(having, upstream, call):
    upstream.script(failure(400, "response_format json_schema is not supported"), AS_CALL)
    llm = having("tools", "structured-output")
    assert await call(llm, "structured_predict", City, PROMPT, place="Oslo") == OSLO


def test_a_prompt_that_is_too_long_is_not_sent_again(having, upstream):
    upstream.script(failure(400, code="context_length_exceeded"))
    with pytest.raises(ContextWindowError):
        having("tools", "structured-output").structured_predict(City, PROMPT, place="Oslo")


@pytest.mark.parametrize(("feature", "step"), [("structured-output", AS_TEXT), ("tools", AS_CALL)])
async def test_a_streamed_object_grows(having, upstream, feature, step):
    upstream.script(step)
    seen = await read(having(feature).stream_structured_predict(City, PROMPT, place="Oslo"))
    counts = [len(city.streets or ()) for city in seen]
    assert (counts, set(counts)) == (sorted(counts), {0, 1, 2})
    assert seen[counts.index(1)].name == "Oslo"
    assert seen[-1] == OSLO


@pytest.mark.parametrize("text", ['{"name": "Oslo"}', '{"name": "Oslo", "streets": [', "No."])
async def test_an_answer_that_does_not_fit_raises(having, upstream, call, text):
    upstream.script(answer(text))
    with pytest.raises(ValidationError):
        await call(having("structured-output"), "structured_predict", City, PROMPT, place="Oslo")


def test_a_mapping_is_not_closed_to_nothing(having, upstream):
    class Census(BaseModel):
        people: dict[str, int]

    upstream.script(answer('{"people": {"Oslo": 7}}'))
    census = having("structured-output").structured_predict(Census, PROMPT, place="Norway")
    assert census.people == {"Oslo": 7}
    asked = upstream.chats[0]["response_format"]["json_schema"]
    assert (asked["strict"], asked["schema"]) == (False, Census.model_json_schema())


async def test_a_structured_llm_and_a_query_engine(having, upstream, call):
    upstream.always(AS_TEXT)
    llm = having("structured-output")
    response = await call(llm.as_structured_llm(City), "chat", talk("Oslo?"))
    assert json.loads(response.message.content) == OSLO.model_dump()
    index = SummaryIndex.from_documents([Document(text="Oslo is cold.")])
    engine = index.as_query_engine(llm=llm, output_cls=City, response_mode="tree_summarize")
    assert engine.query("Oslo?").response == OSLO


@pytest.mark.parametrize("is_async", [False, True])
async def test_leaving_a_structured_stream_stops_the_upstream(having, upstream, is_async):
    upstream.script(stream(delta(content='{"name": "O'), then=repeat(delta(content="o"))))
    llm = having("structured-output")
    if is_async:
        cities = await llm.astream_structured_predict(City, PROMPT, place="Oslo")
        await anext(cities)
        await cities.aclose()
    else:
        cities = llm.stream_structured_predict(City, PROMPT, place="Oslo")
        next(cities)
        cities.close()
    await asyncio.to_thread(eventually, lambda: not upstream.sockets)
