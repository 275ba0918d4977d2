"""Answers as pydantic objects: by a JSON schema where the route takes one, else by a tool."""

import re
from abc import abstractmethod
from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager, nullcontext
from typing import Any, Generic, TypeVar

from llama_index.core.base.llms.types import ChatResponse
from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.events.llm import (
    LLMStructuredPredictEndEvent,
    LLMStructuredPredictStartEvent,
)
from llama_index.core.program.function_program import get_function_tool
from llama_index.core.program.utils import FlexibleModel, create_flexible_model
from llama_index.core.prompts import PromptTemplate
from llama_index.core.types import PydanticProgramMode
from pydantic import BaseModel, ValidationError

from llmrix_core import ContentPolicyError, ContextWindowError, InvalidRequestError
from llmrix_llamaindex._json import GrowingObject
from llmrix_llamaindex._metadata import RouteFacts
from llmrix_llamaindex._schemas import strictly
from llmrix_llamaindex._tools import ToolCalling, calls_in

M = TypeVar("M", bound=BaseModel)
_Keywords = dict[str, Any]
_dispatcher = get_dispatcher(__name__)


class Structured(ToolCalling):
    """The structured methods of an LLM. With neither way, LlamaIndex's own programs apply."""

    should_use_structured_outputs: bool | None = None

    def structured_predict(
        self,
        output_cls: type[M],
        prompt: PromptTemplate,
        llm_kwargs: _Keywords | None = None,
        **prompt_args: Any,
    ) -> M:
        """Get an `output_cls`. An answer that does not fit raises pydantic's `ValidationError`."""
        for request, fallback in self._ways(output_cls, prompt, llm_kwargs, prompt_args):
            with fallback:
                _started(output_cls, prompt, prompt_args)
                return _ended(_whole(output_cls, self.chat(**request)))
        output: M = super().structured_predict(output_cls, prompt, llm_kwargs, **prompt_args)
        return output

    async def astructured_predict(
        self,
        output_cls: type[M],
        prompt: PromptTemplate,
        llm_kwargs: _Keywords | None = None,
        **prompt_args: Any,
    ) -> M:
        """The async twin of `structured_predict`."""
        for request, fallback in self._ways(output_cls, prompt, llm_kwargs, prompt_args):
            with fallback:
                _started(output_cls, prompt, prompt_args)
                return _ended(_whole(output_cls, await self.achat(**request)))
        output: M = await super().astructured_predict(output_cls, prompt, llm_kwargs, **prompt_args)
        return output

    def _structured_stream_call(
        self,
        output_cls: type[M],
        prompt: PromptTemplate,
        llm_kwargs: _Keywords | None = None,
        **prompt_args: Any,
    ) -> Generator[Any, None, None]:
        for request, fallback in self._ways(output_cls, prompt, llm_kwargs, prompt_args):
            growing = _GrowingModel(output_cls)
            with fallback, closing(self.stream_chat(**request)) as responses:
                for response in responses:
                    yield from growing.add(response)
                return
        yield from super()._structured_stream_call(output_cls, prompt, llm_kwargs, **prompt_args)

    async def _structured_astream_call(
        self,
        output_cls: type[M],
        prompt: PromptTemplate,
        llm_kwargs: _Keywords | None = None,
        **prompt_args: Any,
    ) -> AsyncGenerator[Any, None]:
        async def objects() -> AsyncGenerator[Any, None]:
            for request, fallback in ways:
                growing = _GrowingModel(output_cls)
                with fallback:
                    async with aclosing(await self.astream_chat(**request)) as responses:
                        async for response in responses:
                            for output in growing.add(response):
                                yield output
                    return

        if ways := self._ways(output_cls, prompt, llm_kwargs, prompt_args):
            return objects()
        return await super()._structured_astream_call(output_cls, prompt, llm_kwargs, **prompt_args)

    @abstractmethod
    def _facts(self) -> RouteFacts: ...

    def _ways(
        self,
        output_cls: type[BaseModel],
        prompt: PromptTemplate,
        llm_kwargs: _Keywords | None,
        prompt_args: _Keywords,
    ) -> list[tuple[_Keywords, AbstractContextManager[None]]]:
        """The requests to try in turn, each with what lets a server's refusal pass to the next."""
        by_schema = self.should_use_structured_outputs
        if not by_schema and self.pydantic_program_mode != PydanticProgramMode.DEFAULT:
            return []
        messages = self._extend_messages(prompt.format_messages(llm=self, **prompt_args))
        given = {name: value for name, value in (llm_kwargs or {}).items() if name != "tool_choice"}
        requests = []
        if by_schema or (by_schema is None and self._facts().has_schemas):
            name = re.sub(r"[^a-zA-Z0-9_-]", "_", output_cls.__name__)[:64]
            schema = {"name": name, **strictly(output_cls.model_json_schema(), "schema")}
            response_format = {"type": "json_schema", "json_schema": schema}
            requests.append({**given, "messages": messages, "response_format": response_format})
        if not by_schema and self.metadata.is_function_calling_model:
            given |= {"chat_history": messages, "tool_required": True}
            requests.append(self._prepare_chat_with_tools([get_function_tool(output_cls)], **given))
        return [(one, nullcontext() if one is requests[-1] else _refusable()) for one in requests]


class _GrowingModel(Generic[M]):
    """Makes a stream into objects with the fields so far. Its last one is validated."""

    def __init__(self, output_cls: type[M]) -> None:
        self._output_cls, self._flexible = output_cls, create_flexible_model(output_cls)
        self._text = GrowingObject()
        self._seen: object = {}

    def add(self, response: ChatResponse) -> Iterator[M | FlexibleModel]:
        if "finish_reason" in response.additional_kwargs:
            yield _whole(self._output_cls, response)
            return
        self._text.add(response.delta or "")
        calls = calls_in(response.message)
        fields = calls[0].tool_kwargs if calls else self._text.value
        if fields != self._seen:
            self._seen = fields
            try:
                output: M | FlexibleModel = self._output_cls.model_validate(fields)
            except ValidationError:
                output = self._flexible.model_validate(fields)
            yield output


@contextmanager
def _refusable() -> Iterator[None]:
    """Servers word their refusal of a schema in many ways, so any bad request may be one."""
    try:
        yield
    except InvalidRequestError as error:
        if error.partial is not None or isinstance(error, ContextWindowError | ContentPolicyError):
            raise


def _whole(output_cls: type[M], response: ChatResponse) -> M:
    calls = calls_in(response.message)
    text = calls[0].tool_kwargs if calls else response.message.content
    return output_cls.model_validate_json(str(text or ""))


def _started(output_cls: type[BaseModel], prompt: PromptTemplate, arguments: _Keywords) -> None:
    _dispatcher.event(
        LLMStructuredPredictStartEvent(
            output_cls=output_cls, template=prompt, template_args=arguments
        )
    )


def _ended(output: M) -> M:
    _dispatcher.event(LLMStructuredPredictEndEvent(output=output))
    return output
