"""Multipart bodies, with lists and objects spelt as OpenAI's SDK spells them."""

import re
from collections.abc import AsyncGenerator
from typing import Any

from python_multipart.multipart import parse_options_header
from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from llmrix_core.server.failures import Refusal
from llmrix_core.server.fields import Fields, invalid
from llmrix_core.server.visit import Visit
from llmrix_core.wire.forms import Upload

_MAX_FILES, _MAX_FIELDS = 32, 256
_FLAGS = {"true": True, "false": False}
_NAME = re.compile(r"(\w+)(?:\[(\w*)\])?")


def is_form(visit: Visit) -> bool:
    return parse_options_header(_content_type(visit))[0].lower() == b"multipart/form-data"


async def read_form(visit: Visit) -> Fields:
    """A file becomes an `Upload`, and never a `str`, which the router would take for a path."""
    if not is_form(visit):
        raise Refusal(400, "this endpoint takes multipart/form-data, with the file in it")

    async def pieces() -> AsyncGenerator[bytes, None]:
        yield visit.body

    headers = Headers(raw=[(b"content-type", _content_type(visit))])
    parser = MultiPartParser(headers, pieces(), max_files=_MAX_FILES, max_fields=_MAX_FIELDS)
    # The body is in memory already, so nothing is gained by writing its files to disk.
    parser.spool_max_size = parser.max_part_size = len(visit.body)
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise Refusal(400, f"the form cannot be read: {error.message}") from None
    values: dict[str, Any] = {}
    try:
        for name, part in form.multi_items():
            if isinstance(part, str):
                _put(values, name, _FLAGS.get(part.lower(), part) if name == "stream" else part)
            else:
                upload = Upload(part.filename or "", await part.read(), part.content_type or "")
                _put(values, name, upload)
    finally:
        await form.close()
    return Fields(values)


def _content_type(visit: Visit) -> bytes:
    return visit.headers.get("content-type", "").encode()


def _put(values: dict[str, Any], spelt: str, value: object) -> None:
    if (match := _NAME.fullmatch(spelt)) is None:
        raise invalid(spelt[:60], "is not a field's name, such as a, a[] or a[b]")
    name, key = match.groups()
    if key is None and name not in values:
        values[name] = value
    elif not key:
        earlier = values.get(name, [])
        values[name] = [*earlier, value] if isinstance(earlier, list) else [earlier, value]
    elif isinstance(values.setdefault(name, {}), dict):
        values[name][key] = value
    else:
        raise invalid(name, "is given twice")
