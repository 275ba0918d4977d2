"""A scripted upstream stands in for a model that keeps to a schema."""

import json
from typing import TypedDict

import pytest
from langchain.agents.structured_output import ProviderStrategy
from langchain_core.exceptions import ModelRefusalError, OutputParserException
from pydantic import BaseModel, Field, ValidationError

from llmrix_core import InvalidRequestError
from llmrix_langchain import ChatLLMRix
from tests.upstream import answer, tool_call

from .agents import Person, agent_over, ending, thread, weather

ANN = {"name": "Ann", "age": 31}


class PersonDict(TypedDict):
    name: str
    age: int


class Tree(BaseModel):
    owner: Person = Field(description="Who planted it")
    note: str | None = None
    counts: dict[str, int]
    branches: list["Tree"]


def giving(data):
    def step(exchange):
        if choice := exchange.received.body.get("tool_choice"):
            tool = exchange.received.body["tools"][-1] if choice == "required" else choice
            return answer(tool_calls=[tool_call(tool["function"]["name"], data)])(exchange)
        return answer(json.dumps(data))(exchange)

    return step


@pytest.fixture(params=["json_schema", "function_calling", "json_mode"])
def method(request):
    return request.param


@pytest.mark.parametrize("output_version", ["v0", "v1"])
def test_an_answer_comes_as_its_schema(caller, router, upstream, method, output_version):
    llm = ChatLLMRix(router=router, output_version=output_version)
    upstream.always(giving(ANN))
    for schema, expected in (Person, Person(**ANN)), (PersonDict, ANN):
        structured = llm.with_structured_output(schema, method=method)
        assert caller.outputs(structured, "Hi")[-1] == expected


def test_a_dict_streams_as_it_grows(llm, upstream, method):
    upstream.always(giving(ANN))
    *earlier, last = llm.with_structured_output(PersonDict, method=method).stream("Hi")
    assert {"name": "Ann"} in earlier
    assert last == ANN


def test_a_model_that_cannot_stream_is_read_too(router, upstream, method):
    upstream.always(giving(ANN))
    llm = ChatLLMRix(router=router, disable_streaming=True)
    assert list(llm.with_structured_output(Person, method=method).stream("Hi")) == [Person(**ANN)]


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (giving({"name": "Ann"}), (ValidationError, OutputParserException)),
        (ending("stop", refusal="I will not."), ModelRefusalError),
        (ending("content_filter", content="{"), ModelRefusalError),
        (ending("length", content='{"name": "Ann", "age": 3'), OutputParserException),
    ],
)
def test_a_bad_answer_raises_or_is_the_parsing_error(caller, llm, upstream, method, step, error):
    upstream.always(step)
    with pytest.raises(error):
        caller.outputs(llm.with_structured_output(Person, method=method), "Hi")
    with_raw = llm.with_structured_output(Person, method=method, include_raw=True)
    (result,) = caller.outputs(with_raw, "Hi")
    assert result["parsed"] is None
    assert isinstance(result["parsing_error"], error)
    assert result["raw"].response_metadata["target"] == "gpu/m"


def test_include_raw_takes_a_calls_keywords(caller, llm, upstream):
    upstream.always(giving(ANN))
    with_raw = llm.with_structured_output(Person, include_raw=True)
    (result,) = caller.outputs(with_raw, "Hi", session_id="t1")
    assert (result["parsed"], result["parsing_error"]) == (Person(**ANN), None)
    assert json.loads(result["raw"].text) == ANN
    assert len(llm.end_session("t1")) == 1


def test_a_class_is_sent_by_the_rules_of_strict_mode(llm, upstream):
    upstream.always(answer("{}"))
    for strict in None, False:
        llm.with_structured_output(Tree, strict=strict, include_raw=True).invoke("Hi")
    strict, lax = (body["response_format"]["json_schema"] for body in upstream.chats)
    assert (strict["name"], strict["strict"], lax["strict"]) == ("Tree", True, False)
    assert "note" not in lax["schema"]["required"]

    schema = strict["schema"]
    for closed in schema, *schema["$defs"].values():
        assert closed["required"] == list(closed["properties"])
        assert closed["additionalProperties"] is False
    owner, note, counts, branches = schema["properties"].values()
    assert owner == {"anyOf": [{"$ref": "#/$defs/Person"}], "description": "Who planted it"}
    assert "default" not in note
    assert counts["additionalProperties"] == {"type": "integer"}
    assert branches["items"] == {"$ref": "#/$defs/Tree"}


def test_a_recursive_json_schema_has_an_object_at_its_strict_root(llm, upstream):
    upstream.always(answer("{}"))
    given = {"name": "Tree", "schema": Tree.model_json_schema()}
    assert "$ref" in given["schema"]
    llm.with_structured_output(given, strict=True).invoke("Hi")
    schema = upstream.chats[0]["response_format"]["json_schema"]["schema"]
    assert (schema["type"], schema["required"]) == ("object", list(Tree.model_fields))
    assert not schema.keys() & {"$ref", "anyOf"}


BODY = {"type": "object", "properties": {"name": {"type": "string"}}}


@pytest.mark.parametrize(
    "schema",
    [
        BODY | {"title": "P"},
        {"name": "P", "schema": BODY},
        {"name": "P", "parameters": BODY},
        {"type": "function", "function": {"name": "P", "parameters": BODY}},
        {"type": "json_schema", "json_schema": {"name": "P", "schema": BODY}},
    ],
)
def test_each_form_of_a_dict_schema(llm, upstream, schema):
    before = json.dumps(schema)
    upstream.always(giving(ANN))
    assert llm.with_structured_output(schema, strict=True).invoke("Hi") == ANN
    sent = upstream.chats[0]["response_format"]["json_schema"]
    assert (sent["name"], sent["strict"], sent["schema"]["required"]) == ("P", True, ["name"])
    assert json.dumps(schema) == before


def test_function_calling_forces_one_call_unless_that_is_disabled(router, upstream):
    upstream.always(giving(ANN))
    for disabled in None, {"parallel_tool_calls": None}:
        llm = ChatLLMRix(router=router, disabled_params=disabled)
        llm.with_structured_output(Person, method="function_calling", strict=True).invoke("Hi")
    assert [body.get("parallel_tool_calls") for body in upstream.chats] == [False, None]
    assert upstream.chats[0]["tools"][0]["function"]["strict"] is True


def test_a_tool_may_be_called_in_place_of_the_answer(llm, upstream):
    upstream.script(answer(tool_calls=[tool_call("weather", {"city": "Oslo"})]))
    result = llm.with_structured_output(Person, tools=[weather], include_raw=True).invoke("Hi")
    assert (result["parsed"], result["parsing_error"]) == (None, None)
    assert upstream.chats[0].keys() >= {"tools", "response_format"}


def test_a_class_as_response_format_comes_back_parsed(call, llm, upstream):
    upstream.always(giving(ANN))
    message = call(llm.bind_tools([weather], response_format=Person), "Hi")
    assert message.additional_kwargs["parsed"] == Person(**ANN)


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({"schema": Person, "method": "json"}, "Did you mean 'json_mode'"),
        ({}, "needs a schema"),
        ({"method": "json_mode", "strict": True}, "strict does not apply"),
        ({"method": "json_mode", "tools": [weather]}, "tools= needs"),
        ({"schema": {"name": "P", "schema": BODY, "strict": False}, "strict": True}, "disagree"),
    ],
)
def test_arguments_that_do_not_fit(llm, arguments, problem):
    with pytest.raises(InvalidRequestError, match=problem):
        llm.with_structured_output(**arguments)


@pytest.mark.parametrize(
    ("features", "strategy", "is_native"),
    [
        (["streaming", "tools", "structured-output"], Person, True),
        (["streaming", "tools"], Person, False),
        ([], Person, False),
        ([], ProviderStrategy(Person, strict=True), True),
    ],
)
def test_an_agents_response_format(caller, router_over, upstream, features, strategy, is_native):
    upstream.always(giving(ANN))
    llm = ChatLLMRix(router=router_over(upstream, model={"features": features}))
    agent = agent_over(llm, response_format=strategy)
    caller.converse(agent, thread("t1"), "Q1")
    assert agent.get_state(thread("t1")).values["structured_response"] == Person(**ANN)
    assert ("response_format" in upstream.chats[0]) is is_native
