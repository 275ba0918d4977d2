"""Server-sent events. Any split of the same bytes gives the same events, in linear time."""

from codecs import BOM_UTF8

from llmrix_core.errors import ResponseTooLargeError

MAX_EVENT_BYTES = 16 * 2**20


class EventDecoder:
    """Turns bytes into each event's data. Comments and other fields are dropped."""

    __slots__ = ("_after_cr", "_data", "_size", "_unfinished")

    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._data: list[bytes] = []
        self._size = 0
        self._after_cr = False

    def feed(self, piece: bytes) -> list[bytes]:
        if self._after_cr and piece.startswith(b"\n"):
            piece = piece[1:]
        self._after_cr = piece.endswith(b"\r")
        # Unlike str.splitlines, this splits at CR and LF only.
        lines = piece.splitlines()
        tail = lines.pop() if lines and piece[-1] not in b"\r\n" else b""
        unfinished = self._unfinished
        if unfinished and lines:
            lines[0] = b"".join((unfinished, lines[0]))
            unfinished.clear()
        unfinished += tail

        events, data = [], self._data
        for line in lines:
            if line.startswith((b"data:", BOM_UTF8 + b"data:")):
                data.append(line.partition(b":")[2].removeprefix(b" "))
                self._size += len(line)
            elif not line and data:
                events.append(b"\n".join(data))
                data.clear()
                self._size = 0
        if self._size + len(unfinished) > MAX_EVENT_BYTES:
            raise ResponseTooLargeError(
                f"a stream event passed the limit of {MAX_EVENT_BYTES // 2**20} MiB"
            )
        return events
