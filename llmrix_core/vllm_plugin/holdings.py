"""Which blocks have a live owner.

A path is a token sequence's block hashes, joined. Each hash covers all the tokens before it, and
the tenant's salt, so two paths share blocks only as a prefix. Of all the paths, those that share
the most with a given one are its neighbours in sorted order. So ownership takes a binary search,
and no count for each block.
"""

from bisect import bisect_left, insort


class Holdings:
    """A multiset of paths."""

    def __init__(self) -> None:
        self._paths: list[bytes] = []
        self.size = 0

    def add(self, path: bytes) -> None:
        insort(self._paths, path)
        self.size += len(path)

    def remove(self, path: bytes) -> None:
        at = bisect_left(self._paths, path)
        if self._paths[at] != path:
            raise LookupError("the path is not held")
        del self._paths[at]
        self.size -= len(path)

    def unowned(self, path: bytes, width: int) -> bytes:
        """The end of `path` that no held path shares. `width` is the length of one hash."""
        at = bisect_left(self._paths, path)
        neighbours = self._paths[max(at - 1, 0) : at + 1]
        if neighbours and neighbours[-1].startswith(path):
            return b""  # The usual case: the next turn holds it all.
        blocks = max((shared_blocks(path, other, width) for other in neighbours), default=0)
        return path[blocks * width :]


def shared_blocks(a: bytes, b: bytes, width: int) -> int:
    def differ(block: int) -> bool:
        at = block * width
        return a[at : at + width] != b[at : at + width]

    return bisect_left(range(min(len(a), len(b)) // width), True, key=differ)
