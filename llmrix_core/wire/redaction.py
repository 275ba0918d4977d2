"""Servers quote keys and prompts in their errors. This takes them out again."""

import re
from collections.abc import Iterable

_MASK = "[redacted]"
_MAX_CHARS = 600
# Shorter runs are shared by chance with the server's own words.
_RUN = 12
# A longer prompt is searched at wider steps, and past the widest the server's words are withheld.
_CHARS_PER_STEP, _WIDEST_STEP = 250_000, 8
_MASKED_KEY = re.compile(r"[\w-]*\*{3,}[\w-]*")
_ESCAPE = re.compile(r"\\+(?:u([0-9a-fA-F]{4})|([nrt]))?")
_QUOTED = re.compile(r"""(?<=['"`])[^'"`]{1,11}(?=['"`])""")
_WORD = re.compile(r"\S+")


def redact(message: str, secrets: Iterable[str], texts: Iterable[str]) -> str:
    """Mask each secret, and each stretch of the message that repeats one or one of the texts."""
    private = {" ".join(text.split()) for text in texts}
    for secret in secrets:
        private.add(secret)
        whole_word = rf"(?<!\w){re.escape(secret)}(?!\w)"
        message = re.sub(whole_word if len(secret) < 8 else re.escape(secret), _MASK, message)
    corpus = "\n".join(private)
    step = 1 + len(corpus) // _CHARS_PER_STEP
    if step > _WIDEST_STEP:
        return "(withheld: the prompt is too long to be sure that it is not quoted)"

    # Cut at a space where there is one, so that no stump of a quotation is left to match nothing.
    if len(message) > _MAX_CHARS:
        message = message[:_MAX_CHARS].rpartition(" ")[0] + " ..."
    message = _MASKED_KEY.sub(_MASK, _ESCAPE.sub(_unescaped, message))
    message = _QUOTED.sub(lambda quote: _MASK if quote[0] in private else quote[0], message)
    echoed = bytearray(len(message) + 2 * _RUN)
    for start in range(0, len(message) - _RUN + 1, step):
        if message[start : start + _RUN] in corpus:
            first, last = max(start - step + 1, 0), start + _RUN + step - 1
            echoed[first:last] = b"\1" * (last - first)
    message = _WORD.sub(
        lambda word: _MASK if any(echoed[slice(*word.span())]) else word[0], message
    )
    return re.sub(rf"{re.escape(_MASK)}(?: {re.escape(_MASK)})+", _MASK, " ".join(message.split()))


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1]:
        character = chr(int(escape[1], 16))
        return character if character.isprintable() else " "
    return " " if escape[2] else ""
