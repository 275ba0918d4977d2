"""Servers quote keys and prompts in their errors. This takes them out again."""

import re
from collections.abc import Iterable

_MASK = "[redacted]"
# Shorter runs are shared by chance with the server's own words.
_RUN = 12
_MASKED_KEY = re.compile(r"[\w-]*\*{3,}[\w-]*")
_ESCAPE = re.compile(r"\\+[nrt]|\\+")
_QUOTED = re.compile(r"""(?<=['"`])[^'"`]{1,11}(?=['"`])""")
_WORD = re.compile(r"\S+")


def redact(message: str, secrets: Iterable[str], texts: Iterable[str]) -> str:
    """Mask each secret, and each stretch of the message that repeats one of the texts."""
    for secret in secrets:
        message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", _MASK, message)
    message = _MASKED_KEY.sub(_MASK, message)

    spaced = {" ".join(text.split()) for text in texts}
    message = _QUOTED.sub(lambda quote: _MASK if quote[0] in spaced else quote[0], message)
    message = _ESCAPE.sub(lambda escape: " " if escape[0][-1] != "\\" else "", message)
    corpus = "\n".join(spaced)
    echoed = bytearray(len(message))
    for start in range(len(message) - _RUN + 1):
        if message[start : start + _RUN] in corpus:
            echoed[start : start + _RUN] = b"\1" * _RUN
    message = _WORD.sub(
        lambda word: _MASK if any(echoed[slice(*word.span())]) else word[0], message
    )
    return re.sub(rf"(?: ?{re.escape(_MASK)})+", f" {_MASK}", message).strip()
