"""One way to call a model of any interface, sync or async, so that each workload is written once.

The methods are coroutines. On a sync client they never suspend, and no event loop runs.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any

from pydantic import BaseModel

Wire = list[dict[str, Any]]


class Step(BaseModel):
    name: str
    seconds: int


class Plan(BaseModel):
    steps: list[Step]


class Client:
    """`model` is the contender's object. A peer has no sessions, and is told of none."""

    def __init__(self, model: Any, *, is_async: bool, has_sessions: bool) -> None:
        self.model, self.is_async, self._has_sessions = model, is_async, has_sessions
        self._keywords: dict[str, Any] = {}

    def messages(self, wire: Wire) -> list[Any]:
        return wire

    def offer(self, tools: Wire) -> None:
        """The schemas are ready-made, which spares the peers converting them on each call."""
        self._keywords["tools"] = tools

    def _options(self, session: str) -> dict[str, Any]:
        return {**self._keywords, "session_id": session} if self._has_sessions else self._keywords

    async def _call(self, sync: str, twin: str, *args: Any, **kwargs: Any) -> Any:
        if self.is_async:
            return await getattr(self.model, twin)(*args, **kwargs)
        return getattr(self.model, sync)(*args, **kwargs)

    async def _total(
        self, chunks: Iterator[Any] | AsyncIterator[Any], size: Callable[[Any], int]
    ) -> int:
        if not self.is_async:
            return sum(map(size, chunks))
        total = 0
        async for chunk in chunks:
            total += size(chunk)
        return total


class Core(Client):
    async def chat(self, messages: list[Any], session: str) -> str:
        return (await self._call("chat", "achat", messages, **self._options(session))).text

    async def stream(self, messages: list[Any], session: str) -> int:
        """The length of the text, read chunk by chunk."""
        return await self._total(self._open(messages, session), lambda chunk: len(chunk.text))

    async def stream_arguments(self, messages: list[Any], session: str) -> int:
        """The length of a streamed tool call's arguments."""
        return await self._total(
            self._open(messages, session),
            lambda chunk: sum(len(call.arguments) for call in chunk.tool_calls),
        )

    async def structured(self, session: str) -> Plan:
        schema = {"name": "Plan", "schema": Plan.model_json_schema()}
        self._keywords["response_format"] = {"type": "json_schema", "json_schema": schema}
        return Plan.model_validate_json(await self.chat("Plan the build.", session))

    async def embed(self, texts: list[str]) -> list[list[float]]:
        return (await self._call("embed", "aembed", texts)).vectors

    def documents(self, texts: list[str]) -> list[Any]:
        return texts

    async def rerank(self, query: str, documents: list[Any]) -> list[Any]:
        return (await self._call("rerank", "arerank", query, documents, top_n=3)).results

    def trimming(self, messages: list[Any], max_tokens: int) -> Callable[[], list[Any]]:
        from llmrix_core import trim_in_steps

        return lambda: trim_in_steps(messages, max_tokens=max_tokens)

    def _open(self, messages: list[Any], session: str) -> Any:
        stream = self.model.astream if self.is_async else self.model.stream
        return stream(messages, **self._options(session))


class LiteLLM(Client):
    async def chat(self, messages: list[Any], session: str) -> str:
        name = self.model.model_list[0]["model_name"]
        reply = await self._call("completion", "acompletion", name, messages, **self._keywords)
        return reply.choices[0].message.content


class LangChain(Client):
    def messages(self, wire: Wire) -> list[Any]:
        from langchain_core.messages import convert_to_messages

        return convert_to_messages(wire)

    async def chat(self, messages: list[Any], session: str) -> str:
        return (await self._call("invoke", "ainvoke", messages, **self._options(session))).content

    async def stream(self, messages: list[Any], session: str) -> int:
        return await self._total(self._open(messages, session), lambda chunk: len(chunk.content))

    async def stream_arguments(self, messages: list[Any], session: str) -> int:
        return await self._total(
            self._open(messages, session),
            lambda chunk: sum(len(call["args"] or "") for call in chunk.tool_call_chunks),
        )

    async def structured(self, session: str) -> Plan:
        return self.model.with_structured_output(Plan, session_id=session).invoke("Plan the build.")

    async def embed(self, texts: list[str]) -> list[list[float]]:
        return await self._call("embed_documents", "aembed_documents", texts)

    def documents(self, texts: list[str]) -> list[Any]:
        from langchain_core.documents import Document

        return [Document(text) for text in texts]

    async def rerank(self, query: str, documents: list[Any]) -> list[Any]:
        return await self._call("compress_documents", "acompress_documents", documents, query)

    def trimming(self, messages: list[Any], max_tokens: int) -> Callable[[], list[Any]]:
        from llmrix_langchain import trim_in_steps

        return lambda: trim_in_steps(messages, max_tokens=max_tokens)

    def _open(self, messages: list[Any], session: str) -> Any:
        stream = self.model.astream if self.is_async else self.model.stream
        return stream(messages, **self._options(session))


class LlamaIndex(Client):
    def messages(self, wire: Wire) -> list[Any]:
        return [_chat_message(**message) for message in wire]

    async def chat(self, messages: list[Any], session: str) -> str:
        response = await self._call("chat", "achat", messages, **self._options(session))
        return response.message.content

    async def stream(self, messages: list[Any], session: str) -> int:
        responses = await self._open(messages, session)
        return await self._total(responses, lambda response: len(response.delta))

    async def stream_arguments(self, messages: list[Any], session: str) -> int:
        for response in await self._open(messages, session):
            last = response
        return len(last.message.blocks[-1].tool_kwargs)

    async def structured(self, session: str) -> Plan:
        from llama_index.core import PromptTemplate

        prompt = PromptTemplate("Plan the build.")
        return self.model.structured_predict(Plan, prompt, {"session_id": session})

    async def embed(self, texts: list[str]) -> list[list[float]]:
        return await self._call("get_text_embedding_batch", "aget_text_embedding_batch", texts)

    def documents(self, texts: list[str]) -> list[Any]:
        from llama_index.core.schema import NodeWithScore, TextNode

        return [NodeWithScore(node=TextNode(text=text)) for text in texts]

    async def rerank(self, query: str, documents: list[Any]) -> list[Any]:
        return await self._call(
            "postprocess_nodes", "apostprocess_nodes", documents, query_str=query
        )

    def trimming(self, messages: list[Any], max_tokens: int) -> Callable[[], list[Any]]:
        """The memory's read, which loads the history from its store and trims it."""
        from llmrix_llamaindex import SessionMemory

        memory = SessionMemory.from_defaults(session_id="trimmed", token_limit=max_tokens)
        memory.set(messages)
        return memory.get

    async def _open(self, messages: list[Any], session: str) -> Any:
        return await self._call("stream_chat", "astream_chat", messages, **self._options(session))


def _chat_message(role: str, content: str | Wire, tool_calls: Wire = (), **extras: Any) -> Any:
    from llama_index.core.base.llms.types import ChatMessage, ImageBlock, TextBlock, ToolCallBlock

    if isinstance(content, list):
        blocks = [ImageBlock(url=part["image_url"]["url"]) for part in content]
    else:
        blocks = [TextBlock(text=content)] if content else []
    for call in tool_calls:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        blocks.append(ToolCallBlock(tool_call_id=call["id"], tool_name=name, tool_kwargs=arguments))
    return ChatMessage(role=role, blocks=blocks, additional_kwargs=extras)
