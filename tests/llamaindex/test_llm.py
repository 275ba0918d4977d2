import subprocess
import sys

import pytest
from llama_index.core.base.llms.types import TextBlock, ThinkingBlock
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.llms import ChatMessage

from llmrix_core import (
    AuthenticationError,
    ConfigurationError,
    InferenceAffinityModel,
    InvalidRequestError,
    RoutingHints,
)
from llmrix_llamaindex import LLMRix
from tests.configs import integration, system, user
from tests.llamaindex.conftest import talk
from tests.upstream import DONE, STOP, USAGE, answer, delta, failure, stream


@pytest.mark.parametrize("method", ["chat", "complete"])
async def test_a_response_tells_of_its_call(route, upstreams, call, method):
    down, up = upstreams(2)
    down.always(failure(503))
    up.always(answer("Hello there", usage=USAGE | {"prompt_tokens_details": {"cached_tokens": 8}}))
    prices = {"input-cost-per-million": 1, "output-cost-per-million": 2}
    targets = {"a": integration(down, model={"priority": 1}), "b": integration(up, model=prices)}
    router = route(targets, execution={"max-retries": 0})
    events = []
    router.subscribe(events.append)

    response = await call(LLMRix(router=router), method, talk("Hi") if method == "chat" else "Hi")

    assert (response.message.content if method == "chat" else response.text) == "Hello there"
    assert up.chats[0]["messages"] == [system(), user("Hi")][method == "complete" :]
    assert response.additional_kwargs == {
        "target": "b/m",
        "request_id": events[0].request_id,
        "attempts": 2,
        "cost_usd": pytest.approx(20e-6),
        "finish_reason": "stop",
        "prompt_tokens": 10,
        "completion_tokens": 5,
        "total_tokens": 15,
        "cached_tokens": 8,
        "reasoning_tokens": None,
    }


async def test_callbacks_see_each_call_once_with_its_usage(llm, call):
    counter = TokenCountingHandler(tokenizer=str.split)
    llm.callback_manager = CallbackManager([counter])
    await call(llm, "chat", talk("Hi"))
    await call(llm, "complete", "Hi")
    assert [count.total_token_count for count in counter.llm_token_counts] == [15, 15]


async def test_errors_are_the_routers_own(llm, upstream, call):
    upstream.always(failure(401))
    with pytest.raises(AuthenticationError):
        await call(llm, "chat", talk("Hi"))


async def test_thinking_is_read_and_sent_back(llm, upstream, call):
    upstream.script(answer("Four", reasoning="Two and two"))
    message = (await call(llm, "chat", talk("2+2?"))).message
    assert message.blocks == [ThinkingBlock(content="Two and two"), TextBlock(text="Four")]
    await call(llm, "chat", [*talk("2+2?"), message, ChatMessage("Sure?")])
    assert upstream.chats[1]["messages"][2]["reasoning_content"] == "Two and two"


def test_signed_reasoning_survives_storage(route, upstream):
    details = [{"type": "reasoning.encrypted", "data": "abc"}]
    upstream.script(stream(delta(reasoning_details=details), delta(content="Hi"), STOP, DONE))
    llm = LLMRix(router=route({"or": integration(upstream, provider="openrouter", api_key="k")}))
    *_, last = llm.stream_chat(talk("Hi"))
    llm.chat([*talk("Hi"), ChatMessage.model_validate_json(last.message.model_dump_json())])
    assert upstream.chats[1]["messages"][2]["reasoning_details"] == details


def test_a_refusal_is_not_an_empty_answer(llm, upstream):
    upstream.script(stream(delta(refusal="I cannot."), STOP, DONE))
    first, last = llm.stream_chat(talk("Hi"))
    assert first.delta == last.message.content == last.additional_kwargs["refusal"] == "I cannot."


def test_only_what_a_server_knows_of_a_message_is_sent(llm, upstream):
    llm.chat(
        [
            ChatMessage("Hi", additional_kwargs={"name": "ann", "session_id": "private"}),
            ChatMessage("Done", role="model", additional_kwargs={"tool_call_id": "c1"}),
        ]
    )
    assert upstream.chats[0]["messages"] == [
        {"role": "user", "content": "Hi", "name": "ann"},
        {"role": "assistant", "content": "Done"},
    ]


def test_a_calls_keywords_go_over_the_models(router, upstream):
    shared = {"seed": 1, "extra_body": {"top_k": 5}}
    llm = LLMRix(router=router, temperature=0, max_tokens=9, additional_kwargs=shared)
    llm.complete("Hi", max_tokens=3, extra_body={"min_p": 0.1})
    sent = {"temperature": 0, "max_tokens": 3, "seed": 1, "top_k": 5, "min_p": 0.1}
    assert upstream.chats == [{"model": "m", "messages": [user("Hi")], **sent}]


def test_a_prompt_is_formatted_unless_it_already_is(router, upstream):
    llm = LLMRix(router=router, completion_to_prompt=str.upper)
    llm.complete("hi")
    llm.complete("hi", formatted=True)
    assert [chat["messages"] for chat in upstream.chats] == [[user("HI")], [user("hi")]]


def test_hints_narrow_the_route(route, upstreams):
    plain, coder = upstreams(2)
    targets = {
        "plain": integration(plain, model={"priority": 1}),
        "coder": integration(coder, model={"traits": ["code"]}),
    }
    llm, hints = LLMRix(router=route(targets)), RoutingHints(require={"code"})
    assert llm.complete("Hi").additional_kwargs["target"] == "plain/m"
    assert llm.complete("Hi", hints=hints).additional_kwargs["target"] == "coder/m"
    picky = LLMRix(router=llm.router, hints=hints).with_session("t1", tenant="acme")
    assert picky.complete("Hi").additional_kwargs["target"] == "coder/m"
    with pytest.raises(InvalidRequestError, match="RoutingHints"):
        llm.complete("Hi", hints={"require": "code"})


def test_metadata_holds_for_the_whole_route(route, upstream):
    small = {"name": "s", "max-input-tokens": 8000, "features": ["streaming"]}
    large = {"max-input-tokens": 64000, "parameters": {"max_tokens": 900}}
    targets = {"a": integration(upstream, model=large), "b": integration(upstream, model=small)}
    both = LLMRix(router=route(targets)).metadata
    assert (both.model_name, both.context_window, both.num_output) == ("general", 8000, 900)
    assert both.is_function_calling_model
    alone = LLMRix(router=route({"b": targets["b"]}), context_window=5000, max_tokens=7).metadata
    assert (alone.model_name, alone.context_window, alone.num_output) == ("s", 5000, 7)
    assert not alone.is_function_calling_model


def test_a_guessed_context_size_is_said_once(route, upstream, caplog):
    llm = LLMRix(router=route({"a": integration(upstream)}))
    llm.complete("Hi")
    assert not caplog.text
    assert llm.metadata.context_window == llm.with_session("t1").metadata.context_window == 3900
    assert caplog.text.count("context_window=") == 1


def test_a_model_on_replicas_needs_no_router_and_shows_no_key(upstreams):
    a, b = upstreams(2)
    headers = {"extra_headers": {"x-key": "sk-secret"}}
    llm = LLMRix("m", base_url=[a.url, b.url], api_key="sk-secret", additional_kwargs=headers)
    with llm.router:
        for number in range(30):
            llm.complete("Hi", session_id=f"t{number}")
    assert a.requests[0].headers["authorization"] == "Bearer sk-secret"
    assert b.chats
    assert "sk-secret" not in f"{llm!r} {llm.to_json()} {llm.to_payload()}"


def test_an_affinity_model_fits_in_a_routers_place(upstream):
    with InferenceAffinityModel(base_url=upstream.root, model="m") as model:
        LLMRix(router=model).complete("Hi", session_id="t1")
    assert upstream.chats[0]["cache_sharing"] is True


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"router": None}, "either router="),
        ({"model": "m"}, "either router="),
        ({"api_key": "sk-secret"}, "either router="),
        ({"router": "llmrix.yaml"}, "expected a Router"),
        ({"route": "genral"}, "Did you mean 'general'"),
        ({"api_url": "http://127.0.0.1"}, "unknown argument 'api_url'"),
        ({"is_chat_model": False}, "every call goes to /chat/completions"),
        ({"openai_client": object()}, "the router makes its own requests"),
        ({"timeout": 0}, "timeout must be a positive number"),
        ({"max_retries": -1}, "max_retries must be 0 or more"),
    ],
)
def test_bad_arguments_are_refused_at_once(router, arguments, message):
    with pytest.raises(ConfigurationError, match=message):
        LLMRix(**{"router": router} | arguments)


def test_a_route_without_chat_is_refused(route, upstream):
    router = route({"a": integration(upstream, model={"operations": ["embeddings"]})})
    with pytest.raises(ConfigurationError, match="no chat model"):
        LLMRix(router=router)


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['llama_index'] = None; import llmrix_llamaindex"
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "MissingExtraError" in errors.splitlines()[-1]
    assert "'llamaindex' extra" in errors.splitlines()[-1]


def test_a_dump_is_loaded_over_a_router(router, upstream):
    dump = LLMRix(router=router, temperature=0.3, system_prompt="Be kind.").to_json()
    llm = LLMRix.from_json(dump, router=router)
    assert (llm.temperature, llm.system_prompt, llm.complete("Hi").text) == (0.3, "Be kind.", "OK")
