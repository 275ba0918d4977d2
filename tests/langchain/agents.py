"""The parts that the tests build their agents from."""

from langchain.agents import create_agent
from langchain.agents.middleware import AgentMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import HumanMessage, trim_messages
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel

from tests.upstream import DONE, answer, delta, stream, whole


class Caller:
    def __init__(self, method, loop):
        self._method, self._loop = method, loop

    def outputs(self, runnable, *args, **kwargs):
        result = getattr(runnable, self._method)(*args, **kwargs)
        if self._method == "invoke":
            return [result]
        if self._method == "ainvoke":
            return [self._loop.run(result)]
        return list(result) if self._method == "stream" else self._loop.run(collect(result))

    def converse(self, agent, config, *questions):
        streaming = {"stream_mode": "messages"} if "stream" in self._method else {}
        for turn, question in enumerate(questions):
            # The two forms get different kinds of id, which must not split the conversation.
            message = HumanMessage(question) if turn % 2 else ("user", question)
            self.outputs(agent, {"messages": [message]}, config, **streaming)


async def collect(stream):
    return [item async for item in stream]


class Recorder(BaseCallbackHandler):
    def __init__(self):
        self.starts, self.tokens = [], []

    def on_chat_model_start(self, serialized, messages, **kwargs):
        self.starts.append((serialized, kwargs))

    def on_llm_new_token(self, token, **kwargs):
        self.tokens.append(token)


class KeepLast(AgentMiddleware):
    """Sends only the latest messages."""

    def __init__(self, count):
        self._count = count

    def wrap_model_call(self, request, handler):
        return handler(self._trimmed(request))

    async def awrap_model_call(self, request, handler):
        return await handler(self._trimmed(request))

    def _trimmed(self, request):
        kept = trim_messages(
            request.messages, max_tokens=self._count, token_counter=len, start_on="human"
        )
        return request.override(messages=kept)


class Person(BaseModel):
    """Someone who is named."""

    name: str
    age: int


@tool
def weather(city: str) -> str:
    """Tell the weather in a city."""
    return f"Sunny in {city}"


def agent_over(model, *middleware, tools=(), prompt="Be brief.", **options):
    return create_agent(
        model,
        list(tools),
        system_prompt=prompt,
        middleware=middleware,
        **{"checkpointer": InMemorySaver(), **options},
    )


def thread(thread_id, *callbacks, **configurable):
    return {"configurable": {"thread_id": thread_id, **configurable}, "callbacks": list(callbacks)}


def numbered(upstream):
    """Makes each of an upstream's answers differ from the others."""
    return upstream.always(lambda exchange: answer(f"Answer {len(upstream.chats)}")(exchange))


def texts(body):
    return [message["content"] for message in body["messages"]]


def cuts(releases):
    return [(release.session_id, release.message_index, release.outcome) for release in releases]


def ending(finish_reason, **fields):
    """An answer with these fields, whole or streamed as the request asks."""

    def step(exchange):
        if exchange.received.body.get("stream"):
            return stream(delta(**fields), delta(finish_reason), DONE)(exchange)
        return whole({"choices": [{"message": fields, "finish_reason": finish_reason}]})(exchange)

    return step
