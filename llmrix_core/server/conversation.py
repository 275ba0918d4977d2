"""The one chat call behind chat completions, responses and explanations."""

from abc import ABC, abstractmethod
from asyncio import CancelledError
from dataclasses import replace
from hashlib import blake2b
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from llmrix_core.engine.stream import AsyncChatStream
from llmrix_core.kvcache.session import identity_of
from llmrix_core.server import sessions
from llmrix_core.server.failures import Failure
from llmrix_core.server.fields import Fields, check_prompt, invalid
from llmrix_core.server.replies import answer, call_headers
from llmrix_core.server.visit import Visit
from llmrix_core.types.replies import ChatChunk, ChatReply
from llmrix_core.wire.prompt import read_prompt

CHAT_FIELDS = frozenset(
    {
        # OpenAI's
        *("audio", "frequency_penalty", "logit_bias", "logprobs", "max_completion_tokens"),
        *("max_tokens", "metadata", "modalities", "moderation", "n", "parallel_tool_calls"),
        *("prediction", "presence_penalty", "prompt_cache_options", "prompt_cache_retention"),
        *("reasoning_effort", "response_format", "safety_identifier", "seed", "service_tier"),
        *("stop", "store", "temperature", "tool_choice", "top_logprobs", "top_p", "user"),
        *("verbosity", "web_search_options"),
        # Other servers', where they shape this answer alone
        *("top_k", "min_p", "min_tokens", "repetition_penalty", "repeat_penalty", "ignore_eos"),
        *("stop_token_ids", "skip_special_tokens", "include_stop_str_in_output"),
        *("reasoning", "include_reasoning", "thinking", "enable_thinking", "chat_template_kwargs"),
        *("structured_outputs", "guided_json", "guided_choice", "guided_regex", "json_schema"),
    }
)


class Writer(ABC):
    """Spells one answer in one of OpenAI's formats. `about` is the `llmrix` object."""

    @abstractmethod
    def whole(self, reply: ChatReply, about: dict[str, Any]) -> dict[str, Any]: ...

    @abstractmethod
    def opening(self) -> bytes: ...

    @abstractmethod
    def piece(self, chunk: ChatChunk) -> bytes: ...

    @abstractmethod
    def ending(self, reply: ChatReply, about: dict[str, Any]) -> bytes: ...

    @abstractmethod
    def failure(self, detail: dict[str, Any]) -> bytes: ...


class Conversation:
    """Takes a chat completion's fields. `keywords` are those of `router.chat`."""

    def __init__(self, visit: Visit, fields: Fields) -> None:
        self.visit = visit
        self.route = visit.route(fields.take("model", str), "chat")
        self.streams = bool(fields.take("stream", bool))
        messages, tools = fields.require("messages", list), fields.take("tools", list)
        check_prompt(messages, tools)
        session, chain = sessions.take_session(visit, fields), sessions.take_chain(visit, fields)
        cache_key = fields.take("prompt_cache_key", str)
        params, hints = visit.params(fields, CHAT_FIELDS), visit.hints()
        choice = params.get("tool_choice")
        if isinstance(choice, dict) and not isinstance(choice.get("function", {}), dict):
            raise invalid("tool_choice.function", "must be an object")

        if affinity := cache_key or hints.attributes.get("prompt_cache_key"):
            # Hashed with its owner, so that no caller can aim at another's pin or cache.
            named = identity_of(visit.caller.tenant, sessions.owned(visit.caller, affinity))
            affinity = blake2b(named, digest_size=16).hexdigest()
            hints = replace(hints, attributes={**hints.attributes, "prompt_cache_key": affinity})
            targets = self.route.offering("chat")
            if cache_key and all("prompt-cache" in target.capabilities for target in targets):
                params["prompt_cache_key"] = affinity
        if hints.input_tokens is not None:
            # Quotas are charged by this estimate, so a caller may only raise it.
            least = read_prompt(messages, tools).tokens
            hints = replace(hints, input_tokens=max(hints.input_tokens, least))
        self.keywords: dict[str, Any] = {
            "messages": messages,
            "tools": tools,
            "route": self.route.name,
            "hints": hints,
            "session_id": session,
            "chain": chain,
            "extra_body": params,
        }

    async def respond(self, writer: Writer) -> Response:
        router, self._releases = self.visit.router, sessions.watch_releases()
        if self.streams:
            return _EventStream(self, router.astream(**self.keywords), writer)
        reply = await router.achat(**self.keywords)
        return answer(writer.whole(reply, self.about(reply)), reply)

    def about(self, reply: ChatReply) -> dict[str, Any]:
        return {
            "request_id": reply.request_id,
            "target": reply.target,
            "attempts": reply.attempts,
            "cost_usd": reply.cost_usd,
            "metadata": reply.metadata,
            "releases": self._releases,
        }


class _EventStream(Response):
    """The head waits for the first output, so that any failure before it has its own status."""

    def __init__(self, conversation: Conversation, chunks: AsyncChatStream, writer: Writer) -> None:
        self._conversation, self._chunks, self._writer = conversation, chunks, writer
        self.raw_headers = [
            (b"content-type", b"text/event-stream; charset=utf-8"),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
        ]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        conversation, writer = self._conversation, self._writer
        async with self._chunks as chunks:
            self.headers.update(call_headers(chunks.target or "", chunks.attempts))
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            unsent = [writer.opening()]
            try:
                async for chunk in chunks:
                    if chunk.reply is not None:
                        unsent.append(writer.ending(chunk.reply, conversation.about(chunk.reply)))
                        continue
                    unsent.append(writer.piece(chunk))
                    if not chunks.buffered:  # What arrived together leaves in one write.
                        body, unsent = b"".join(unsent), []
                        await send({"type": "http.response.body", "body": body, "more_body": True})
            except (Exception, CancelledError) as error:
                visit = conversation.visit
                unsent.append(writer.failure(Failure(error, visit.request_id, visit.router).detail))
                if isinstance(error, CancelledError):
                    await send({"type": "http.response.body", "body": b"".join(unsent)})
                    raise
        await send({"type": "http.response.body", "body": b"".join(unsent)})
