"""A chat request, as an operation."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from hashlib import blake2b
from typing import Any

from orjson import Fragment

from llmrix_core.engine.operation import Operation, Reader, body_for
from llmrix_core.engine.readers import StreamReader, WholeReader
from llmrix_core.errors import InvalidRequestError
from llmrix_core.kvcache.session import Session, identity_of, owner_at
from llmrix_core.kvcache.tracker import Tracker, Turn
from llmrix_core.kvcache.window import Window
from llmrix_core.providers.target import Target
from llmrix_core.runtime.base import Response, Runtime
from llmrix_core.selection.filter import Needs
from llmrix_core.state.contract import Chain, SessionUpdate
from llmrix_core.types.hints import Lane, RoutingHints
from llmrix_core.types.messages import count_system
from llmrix_core.types.replies import ChatChunk, ChatReply
from llmrix_core.wire.chat import ReplyAssembler, decode_chat
from llmrix_core.wire.json import encode
from llmrix_core.wire.prompt import Prompt

_CHAT_PATH, _RESPONSES_PATH = "/chat/completions", "/responses"
_DEFAULT_OUTPUT_TOKENS = 512
_TOKEN_LIMITS = ("max_completion_tokens", "max_tokens")


class Chat(Operation[ChatReply]):
    path = _CHAT_PATH

    def __init__(
        self,
        tracker: Tracker,
        prompt: Prompt,
        params: dict[str, Any],
        hints: RoutingHints,
        session: Session | None,
        chain: str | Lane | None,
        *,
        streams: bool,
    ) -> None:
        self.messages, self.session, self.streams = prompt.messages, session, streams
        self.needs = _needs(prompt, params, hints, streams)
        self.chunks: deque[ChatChunk] = deque()
        self.tracker, self.prompt, self.params = tracker, prompt, params
        self._hints, self.chain = hints, chain
        self._turn: Turn | None = None
        self._released = False

    def affinity(self) -> str:
        if self.session is not None:
            return self.session.key
        key = self.params.get("prompt_cache_key") or self._hints.attributes.get("prompt_cache_key")
        opening = key or self.messages[: count_system(self.messages) + 1]
        named = identity_of(self._hints.tenant, "") + encode(opening)
        return blake2b(named, digest_size=16, person=b"opening").hexdigest()

    def encode(self, target: Target, chains: Sequence[Chain]) -> bytes:
        provider, prompt = target.provider, self.prompt
        self.path = _RESPONSES_PATH if target.uses_responses else _CHAT_PATH
        body = body_for(target, self.params)
        if field := provider.token_limit_field or _token_limit_name(self.params):
            _rename_token_limit(body, field, self.params)
        messages = provider.wire_messages(prompt)
        body["messages"] = messages
        if prompt.tools:
            body["tools"] = prompt.tools
        if self.streams:
            body["stream"] = True
            # Some servers refuse the field, so `None` leaves it out.
            if body.setdefault("stream_options", {"include_usage": True}) is None:
                del body["stream_options"]

        turn, self._relay = None, target.relay
        if self.session is not None and target.relay is not None:
            self._turn = None  # The gateway follows the session.
            body |= target.relay.session_fields(self.session.id, self.session.tenant, self.chain)
        elif self.session is not None:
            window = Window(messages, prompt.encoded_tools, self.session.seed)
            turn = self.tracker.begin(self.session, chains, window, self.chain, target.id)
            self._turn, turn.model = turn, body["model"]
        self._add_cache_fields(body, target, turn)
        if provider.adapt is not None:
            provider.adapt(body)
        elif turn is not None:
            body["messages"] = Fragment(turn.window.messages_json)
            if turn.window.tools_json is not None:
                body["tools"] = Fragment(turn.window.tools_json)
        return encode(body)

    async def before_send(self, runtime: Runtime, deadline: float, request_id: str) -> None:
        # One rewrite is one release, however many attempts follow.
        if self._turn is not None and not self._released:
            self._released = True
            await self.tracker.release(runtime, self._turn, deadline, request_id)

    def reader(self, response: Response, limit: int) -> Reader[ChatReply]:
        if self.path is _RESPONSES_PATH:
            from llmrix_core.wire.responses import ResponseAssembler, decode_response

            if self.streams:
                return StreamReader(
                    response, limit, self.chunks, ResponseAssembler, decode_response
                )
            return WholeReader(response, limit, decode_response)
        if self.streams:
            assembler = self._relay.assembler if self._relay else ReplyAssembler
            return StreamReader(response, limit, self.chunks, assembler)
        return WholeReader(response, limit, decode_chat)

    def accepted(self, reply: ChatReply) -> SessionUpdate | None:
        return self.tracker.finish(self._turn, reply.message) if self._turn else None

    def texts(self) -> Iterable[str]:
        return self.prompt.texts()

    def _add_cache_fields(self, body: dict[str, Any], target: Target, turn: Turn | None) -> None:
        tenant, dialect = self._hints.tenant, target.provider.dialect
        if turn is None and not tenant:
            return
        owner = owner_at(target.server, tenant, self.session, turn.owner if turn else "")
        if turn is not None:
            labels = dialect.labels(owner)
            if any(name in body and not isinstance(labels[name], dict) for name in labels):
                # The caller names the conversation itself, so our owner would match nothing.
                turn.owner = ""
            else:
                body |= {k: body[k] | v if body.get(k) else v for k, v in labels.items()}
        if tenant:
            body |= dialect.isolation(owner)


def _needs(prompt: Prompt, params: Mapping[str, Any], hints: RoutingHints, streams: bool) -> Needs:
    capabilities = set(prompt.modalities)
    if streams:
        capabilities.add("streaming")
    if prompt.tools:
        capabilities.add("tools")
    output_tokens = _DEFAULT_OUTPUT_TOKENS
    if params:
        if "response_format" in params:
            capabilities.add("structured-output")
        if "prompt_cache_key" in params or "prompt_cache_retention" in params:
            capabilities.add("prompt-cache")
        if streams and params.get("n", 1) != 1:
            raise InvalidRequestError("a stream carries one answer; leave n out, or do not stream")
        if name := _token_limit_name(params):
            if not isinstance(params[name], int):
                raise InvalidRequestError(f"{name} must be a whole number")
            output_tokens = params[name] if params[name] > 0 else output_tokens
    tokens = prompt.tokens if hints.input_tokens is None else hints.input_tokens
    return Needs("chat", capabilities, tokens, tokens, output_tokens, params)


def _token_limit_name(params: Mapping[str, Any]) -> str | None:
    return next((name for name in _TOKEN_LIMITS if params.get(name) is not None), None)


def _rename_token_limit(body: dict[str, Any], field: str, params: Mapping[str, Any]) -> None:
    """The call's limit wins over the target's default, whichever name each goes by."""
    if "max_tokens" in body or "max_completion_tokens" in body:
        limit = body.get(_token_limit_name(params) or _token_limit_name(body) or "")
        for name in _TOKEN_LIMITS:
            body.pop(name, None)
        if limit is not None:
            body[field] = limit
