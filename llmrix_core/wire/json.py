"""JSON at the edge, with each side's mistakes as our own errors."""

from collections.abc import Iterable
from typing import Any

import orjson

from llmrix_core.errors import InvalidRequestError, ModelUnavailableError

# What reading a reply of the wrong shape raises.
WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)


def encode(value: Any) -> bytes:
    return encode_each([value])[0]


def encode_each(values: Iterable[Any], *, sort_keys: bool = False) -> list[bytes]:
    dumps, option = orjson.dumps, orjson.OPT_NON_STR_KEYS | (sort_keys and orjson.OPT_SORT_KEYS)
    try:
        return [dumps(value, option=option) for value in values]
    except orjson.JSONEncodeError as error:
        raise InvalidRequestError(f"the request cannot be sent as JSON: {error}") from None


def decode(body: bytes) -> Any:
    try:
        return orjson.loads(body)
    except orjson.JSONDecodeError:
        raise ModelUnavailableError("the reply is not JSON; check the base URL") from None


def malformed(what: str) -> ModelUnavailableError:
    return ModelUnavailableError(f"the reply is not a valid {what}")
