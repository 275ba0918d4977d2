"""The bare client of openJiuwen's InferenceAffinity protocol."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Self, TypeAlias, TypeVar

from llmrix_core.config.loading import validate
from llmrix_core.config.schema import Execution
from llmrix_core.engine.stream import AsyncChatStream, ChatStream
from llmrix_core.errors import ConfigurationError, InvalidRequestError, OutputParseError
from llmrix_core.kvcache.diff import Cut
from llmrix_core.kvcache.releasers import ManualRelease, SentWindow
from llmrix_core.providers.catalog import provider_key
from llmrix_core.providers.dialects import sharing_fields, window_release
from llmrix_core.router import Router
from llmrix_core.runtime.base import drive
from llmrix_core.types.messages import Messages, Tools
from llmrix_core.types.replies import ChatChunk, ChatReply
from llmrix_core.wire.json import encode
from llmrix_core.wire.prompt import read_prompt

S = TypeVar("S", ChatStream, AsyncChatStream)
# A function of the text, or an object with one as its `parse`.
OutputParser: TypeAlias = Any

_PROVIDER = "inference-affinity"
_AGREED = ("released", "nothing-held", "requested")


class InferenceAffinityModel:
    """Chats with one server that labels its KV cache by session, and releases it on request.

        model = InferenceAffinityModel(base_url="http://gpu:8000", model="qwen3", api_key="...")
        model.invoke(messages, session_id="t1", enable_cache_sharing=True)
        model.release("t1", messages, messages_released_index=1)

    It sends a session's id as given, and releases only when told to. `KVCacheManager(model)` does
    the telling. The framework adapters take it in a router's place: they use its `router`, which
    hashes ids and releases by itself.

    `timeout` bounds each attempt's wait for output, and `release_timeout` a release.
    """

    def __init__(
        self,
        *,
        base_url: str,
        model: str,
        api_key: str | None = None,
        provider: str = _PROVIDER,
        temperature: float | None = 0.95,
        top_p: float | None = 0.1,
        max_tokens: int | None = None,
        stop: str | list[str] | None = None,
        timeout: float | None = None,
        max_retries: int = 2,
        release_timeout: float = 1,
        headers: Mapping[str, str] | None = None,
        http_client: Any = None,
        http_async_client: Any = None,
    ) -> None:
        if provider_key(provider) != provider_key(_PROVIDER):
            raise ConfigurationError(
                f"provider: expected {_PROVIDER!r}, not {provider!r}. Use Router for the others"
            )
        if not isinstance(base_url, str) or not base_url.strip() or "," in base_url:
            raise ConfigurationError("base_url: expected one URL. Use Router for replicas")
        _check_sampling(temperature, top_p, max_tokens)
        sampling = {
            "temperature": temperature,
            "top_p": top_p,
            "max_tokens": max_tokens,
            "stop": stop,
        }
        limits = {
            "attempt_timeout": timeout,
            "stream_idle_timeout": timeout,
            "max_retries": max_retries,
            "release_timeout": release_timeout,
        }
        self.model = model
        self.router = Router.for_model(
            model,
            base_url,
            provider=_PROVIDER,
            api_key=api_key,
            headers=headers,
            settings={"parameters": {k: v for k, v in sampling.items() if v is not None}},
            execution=validate(Execution, limits),
            http_client=http_client,
            http_async_client=http_async_client,
        )

    def supports_kv_cache_release(self) -> bool:
        """Always true: release is what this protocol is for."""
        return True

    def build_kv_cache_invoke_kwargs(
        self, *, session: Any = None, enable_kv_cache_release: bool = True
    ) -> dict[str, Any]:
        """The keywords that tie a call to a session: an id, or an object with `get_session_id`."""
        keywords: dict[str, Any] = {"enable_cache_sharing": True} if enable_kv_cache_release else {}
        if session is not None:
            get_id = getattr(session, "get_session_id", None)
            keywords["session_id"] = get_id() if get_id else session
        return keywords

    def invoke(
        self, messages: str | Messages, *, output_parser: OutputParser = None, **options: Any
    ) -> ChatReply:
        """Get a whole answer. `output_parser` fills in its `parsed`.

        The options are `session_id` with `enable_cache_sharing`, and those of `Router.chat`, such
        as `tools`, `model`, `temperature`, `top_p`, `max_tokens` and `stop`.
        """
        return _parsed(self.router.chat(messages, **_tagged(**options)), output_parser)

    async def ainvoke(
        self, messages: str | Messages, *, output_parser: OutputParser = None, **options: Any
    ) -> ChatReply:
        """The async twin of `invoke`."""
        return _parsed(await self.router.achat(messages, **_tagged(**options)), output_parser)

    def stream(
        self, messages: str | Messages, *, output_parser: OutputParser = None, **options: Any
    ) -> ChatStream:
        """Like `invoke`, chunk by chunk. A chunk's `parsed` is set once the text so far parses."""
        return _parsing(self.router.stream(messages, **_tagged(**options)), output_parser)

    def astream(
        self, messages: str | Messages, *, output_parser: OutputParser = None, **options: Any
    ) -> AsyncChatStream:
        """The async twin of `stream`."""
        return _parsing(self.router.astream(messages, **_tagged(**options)), output_parser)

    def release(
        self, session_id: str, messages: Messages, messages_released_index: int, **options: Any
    ) -> bool:
        """Release the old window `messages` from an index on. Returns whether the server agreed.

        The options are the old `tools`, `tools_released_index` and `model`. A server's failure
        gives `False` and a log line, and never raises.
        """
        release = self._release_of(session_id, messages, messages_released_index, **options)
        return self.router.cache.send_release(release) in _AGREED

    async def arelease(
        self, session_id: str, messages: Messages, messages_released_index: int, **options: Any
    ) -> bool:
        """The async twin of `release`."""
        release = self._release_of(session_id, messages, messages_released_index, **options)
        return await self.router.cache.asend_release(release) in _AGREED

    def close(self) -> None:
        """Close the connections."""
        self.router.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"InferenceAffinityModel(model={self.model!r})"

    def _release_of(
        self,
        session_id: str,
        messages: Messages,
        index: int,
        *,
        tools: Tools | None = None,
        tools_released_index: int | None = None,
        model: str | None = None,
    ) -> ManualRelease:
        if not session_id:
            raise InvalidRequestError("session_id must not be empty")
        if min(index, tools_released_index or 0) < 0:
            raise InvalidRequestError("a released index counts from 0, and cannot be negative")
        (target,) = self.router.targets.values()
        sent = target.provider.wire_messages(read_prompt(messages, tools))
        window = SentWindow(model or self.model, encode(sent), encode(tools) if tools else None)
        cut = Cut(index, tools_released_index)
        return ManualRelease(target, window_release(str(session_id)), window, cut)


def as_router(source: Router | InferenceAffinityModel) -> Router:
    """The router behind anything that fits in a router's place."""
    router = source.router if isinstance(source, InferenceAffinityModel) else source
    if not isinstance(router, Router):
        raise ConfigurationError(
            f"expected a Router or an InferenceAffinityModel, not {type(source).__name__}. "
            "For a configuration file, pass llmrix_core.Router.from_file(path)"
        )
    return router


def _check_sampling(temperature: Any, top_p: Any, max_tokens: Any) -> None:
    for name, value, kind, low, high in (
        ("temperature", temperature, int | float, 0, float("inf")),
        ("top_p", top_p, int | float, 0, 1),
        ("max_tokens", max_tokens, int, 1, float("inf")),
    ):
        if value is not None and not (isinstance(value, kind) and low <= value <= high):
            raise ConfigurationError(
                f"{name}: expected a number from {low} to {high}, not {value!r}"
            )


def _tagged(
    session_id: str | None = None, enable_cache_sharing: bool = False, **options: Any
) -> dict[str, Any]:
    return (
        options | sharing_fields(str(session_id))
        if enable_cache_sharing and session_id
        else options
    )


def _parse(parser: OutputParser, text: str) -> Any:
    parsed = parser.parse(text) if hasattr(parser, "parse") else parser(text)
    # openJiuwen's parsers are `async def`, though they wait for nothing.
    return drive(parsed) if inspect.iscoroutine(parsed) else parsed


def _parsed(reply: ChatReply, parser: OutputParser) -> ChatReply:
    if parser is not None and (reply.text or not reply.tool_calls):
        try:
            reply.parsed = _parse(parser, reply.text)
        except Exception as cause:
            # The parser's own message would quote the answer.
            error = OutputParseError(f"the output parser raised {type(cause).__name__}")
            error.partial, error.request_id = reply, reply.request_id
            raise error from None
    return reply


def _parsing(stream: S, parser: OutputParser) -> S:
    return stream if parser is None else stream.tap(_chunk_parser(parser))


def _chunk_parser(parser: OutputParser) -> Callable[[ChatChunk], None]:
    pieces: list[str] = []
    length = tried_at = 0

    def parse(chunk: ChatChunk) -> None:
        nonlocal length, tried_at
        if chunk.reply is not None:
            chunk.parsed = _parsed(chunk.reply, parser).parsed
        pieces.append(chunk.text)
        length += len(chunk.text)
        # Parsing all of a long text again for each chunk would take quadratic time.
        if length - tried_at > tried_at // 256:
            tried_at = length
            try:
                chunk.parsed = _parse(parser, "".join(pieces))
            except Exception:
                chunk.parsed = None  # Not whole yet.

    return parse
