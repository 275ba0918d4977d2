"""Elements whose text and attributes are always escaped. Only `tag` makes markup."""

import re
from html import escape

# Control characters, those that reorder the text around them, and halves of surrogate pairs.
_UNSEEN = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Markup(str):
    __slots__ = ()


def tag(name: str, *children: str | None, **attributes: object) -> Markup:
    """An attribute `class_` is written `class`, and `aria_label` as `aria-label`."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{_text(str(value))}"'
        for key, value in attributes.items()
    )
    inner = "".join(c if isinstance(c, Markup) else _text(c) for c in children if c is not None)
    return Markup(f"<{name}{written}>{inner}</{name}>")


def _text(text: str) -> str:
    return escape(_UNSEEN.sub(lambda match: ascii(match[0])[1:-1], text))
