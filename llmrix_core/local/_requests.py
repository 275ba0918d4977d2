"""Request bodies. Unknown fields are ignored, and no refusal quotes the text that was sent."""

from hashlib import sha256
from typing import Annotated, Any, Literal, Self

import orjson
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from llmrix_core.local._cache import Owner, Scope

_ERROR_TYPES = {400: "BadRequestError", 401: "AuthenticationError", 404: "NotFoundError"}


class Refusal(Exception):  # noqa: N818
    """An error reply, in vLLM's shape."""

    def __init__(self, status: int, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        kind = _ERROR_TYPES.get(
            status, "BadRequestError" if status < 500 else "InternalServerError"
        )
        self.body = {"error": {"message": message, "type": kind, "param": param, "code": status}}


class Body(BaseModel):
    @model_validator(mode="before")
    @classmethod
    def _null_means_default(cls, data: Any) -> Any:
        return {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data

    @classmethod
    def parse(cls, raw: bytes) -> Self:
        try:
            return cls.model_validate(orjson.loads(raw))
        except orjson.JSONDecodeError:
            raise Refusal(400, "The body is not valid JSON.") from None
        except ValidationError as error:
            first = error.errors()[0]
            param = ".".join(map(str, first["loc"])) or None
            reason = first["msg"].removeprefix("Value error, ")
            raise Refusal(400, f"{param or 'body'}: {reason}.", param) from None


def _text(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = [part.get("text") if isinstance(part, dict) else part for part in content]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("The embedded engine reads only text, not images, audio or files")
    return "\n".join(map(str, texts))


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _only(*allowed: object, reason: str) -> BeforeValidator:
    def check(value: Any) -> Any:
        if value not in allowed:
            raise ValueError(f"The embedded engine {reason}")
        return value

    return BeforeValidator(check)


class Function(Body):
    name: str = ""
    arguments: str = ""


class ToolCall(Body):
    function: Function


class Message(Body):
    role: Annotated[
        Literal["system", "user", "assistant", "tool"],
        BeforeValidator(lambda role: "system" if role == "developer" else role),
    ]
    content: Annotated[str, BeforeValidator(_text)] = ""
    tool_calls: list[ToolCall] = []


class Window(Body):
    """What a chat and its release have in common."""

    model: str
    messages: list[Message] = []
    tools: list[dict[str, Any]] = []
    cache_salt: str = ""
    cache_sharing: bool = False
    cache_tenant: str | None = None

    @property
    def scope(self) -> Scope:
        salt = None if self.cache_sharing else self.cache_salt or None
        return Scope(self.model, self.cache_tenant, salt)

    def prefix_ids(self) -> list[bytes]:
        """An id for the window as it stood after each message."""
        digest = sha256(orjson.dumps(self.tools, option=orjson.OPT_SORT_KEYS))
        ids = []
        for message in self.messages:
            digest.update(message.model_dump_json().encode())
            ids.append(digest.digest())
        return ids

    @property
    def owner(self) -> Owner:
        return Owner(self.scope, self.cache_salt)


class StreamOptions(Body):
    include_usage: bool = False


class ChatRequest(Window):
    messages: list[Message] = Field(min_length=1)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    temperature: float = Field(default=0, ge=0)
    top_p: float = Field(default=1, gt=0, le=1)
    seed: int | None = None
    stop: Annotated[list[str], BeforeValidator(_listed)] = []
    max_tokens: int | None = Field(default=None, ge=1)
    max_completion_tokens: int | None = Field(default=None, ge=1)
    tool_choice: Annotated[str, _only("auto", "none", reason="cannot force a tool call")] = "auto"
    response_format: Annotated[Any, _only({"type": "text"}, reason="cannot enforce JSON")] = None
    n: Annotated[int, _only(1, reason="gives one choice")] = 1
    logprobs: Annotated[bool, _only(False, reason="gives no log probabilities")] = False


class ReleaseRequest(Window):
    cache_salt: str = Field(min_length=1)
    messages_released_index: int = Field(ge=0)
    tools_released_index: int | None = Field(default=None, ge=0)

    @property
    def keeps_everything(self) -> bool:
        return (
            self.messages[: self.messages_released_index] == self.messages
            and self.tools[: self.tools_released_index] == self.tools
        ) or not self.messages


class EmbeddingsRequest(Body):
    model: str
    input: Annotated[list[str], BeforeValidator(_listed)] = Field(min_length=1)
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: int | None = None


class RerankRequest(Body):
    model: str
    query: str
    documents: list[
        Annotated[str, BeforeValidator(lambda doc: doc.get("text") if type(doc) is dict else doc)]
    ]
    top_n: int = Field(default=0, ge=0)
    return_documents: bool = False
