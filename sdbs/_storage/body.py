"""The body of an HTTP response, read on fsspec's event loop for a thread that waits."""

import re
from typing import Any

from sdbs._storage.store import Facts

_CONTENT_RANGE = re.compile(r"bytes[ =]?(?:(\d+)-\d+|\*)/(\d+|\*)")


def call(loop: Any, function: Any, *arguments: Any) -> Any:
    from fsspec.asyn import sync

    return sync(loop, function, *arguments)


def content_range(header: str | None) -> tuple[int, int | None]:
    """Where a partial response starts, and the size of the whole file."""
    found = _CONTENT_RANGE.fullmatch((header or "").strip())
    if not found:
        return 0, None
    return int(found[1] or 0), None if found[2] == "*" else int(found[2])


class Body:
    """A `Reply`. `stream` has an async `read`, and is None if there is nothing to read."""

    def __init__(
        self, loop: Any, stream: Any, release: Any, facts: Facts, start: int, ranged: bool
    ) -> None:
        self._loop, self._stream, self._release = loop, stream, release
        self._failure: Exception | None = None
        self.facts, self.start, self.ranged = facts, start, ranged

    def read(self, most: int) -> bytes:
        ended = self._stream is None or self._failure
        pieces = [] if ended else call(self._loop, self._receive, most)
        if self._failure and not pieces:
            raise self._failure
        return b"".join(pieces)

    async def _receive(self, most: int) -> list[bytes]:
        pieces = []
        try:
            while most and (piece := await self._stream.read(most)):
                pieces.append(piece)
                most -= len(piece)
        except Exception as error:
            self._failure = error
        return pieces

    def close(self) -> None:
        self._loop.call_soon_threadsafe(self._release)
