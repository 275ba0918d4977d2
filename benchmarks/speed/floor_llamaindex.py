"""What LlamaIndex costs by itself: a model that answers at once, with no I/O."""

from collections.abc import AsyncIterator, Iterator
from typing import Any

from llama_index.core.llms import ChatMessage, ChatResponse, MockLLM, TextBlock
from llama_index.core.llms.callbacks import llm_chat_callback

from benchmarks.speed.texts import ANSWER, CHUNKS, TOKEN


class Canned(MockLLM):
    def to_payload(self) -> dict[str, Any]:
        return {}

    @llm_chat_callback()
    def chat(self, messages: Any, **kwargs: Any) -> ChatResponse:
        return _response(ANSWER)

    @llm_chat_callback()
    async def achat(self, messages: Any, **kwargs: Any) -> ChatResponse:
        return _response(ANSWER)

    @llm_chat_callback()
    def stream_chat(self, messages: Any, **kwargs: Any) -> Iterator[ChatResponse]:
        return _growing()

    @llm_chat_callback()
    async def astream_chat(self, messages: Any, **kwargs: Any) -> AsyncIterator[ChatResponse]:
        async def responses() -> AsyncIterator[ChatResponse]:
            for response in _growing():
                yield response

        return responses()


def _growing() -> Iterator[ChatResponse]:
    return (_response(TOKEN * count, TOKEN) for count in range(1, CHUNKS + 1))


def _response(text: str, delta: str | None = None) -> ChatResponse:
    message = ChatMessage(role="assistant", blocks=[TextBlock(text=text)], additional_kwargs={})
    return ChatResponse(message=message, delta=delta, additional_kwargs={})
