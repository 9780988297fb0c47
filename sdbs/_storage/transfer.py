"""Brings a remote file's bytes here: all from one version, and again from where a request broke."""

import collections
import contextlib
import threading
from collections.abc import Generator, Iterator
from concurrent.futures import Future

from sdbs._storage import requests, urls
from sdbs._storage.retry import Attempts
from sdbs._storage.store import Facts, Reply, Store, changed

PART_BYTES = 8 << 20  # of one request among several

_FIRST_PART_BYTES = 1 << 20
_MOST_PARTS_AHEAD = 4
_PIECE_BYTES = 1 << 20  # of a reply that is read from start to end

_counting = threading.Lock()
_fetched = 0


def fetched() -> int:
    """How many bytes this process has received from remote files."""
    return _fetched


def _receive(reply: Reply, most: int) -> bytes:
    global _fetched
    piece = reply.read(most)
    with _counting:
        _fetched += len(piece)
    return piece


class Transfer:
    """Of one file. Without `facts`, the first reply settles which version is meant."""

    def __init__(self, url: str, store: Store, path: str, facts: Facts | None) -> None:
        self._url, self._store, self._path = url, store, path
        self.facts = facts

    def read(self, start: int, stop: int) -> bytes:
        return b"".join(self._pieces(start, stop))

    def stream(self) -> Generator[bytes, None, None]:
        """The whole file. Its parts are fetched ahead, and grow, so that a glance costs little."""
        if not self._store.reads_in_parts:
            yield from self._pieces(0, None, from_start=True)
            return
        position = yield from self._pieces(0, _FIRST_PART_BYTES, from_start=True)
        assert self.facts
        if self.facts.size is None:
            return
        parts: collections.deque[Future[bytes]] = collections.deque()
        ahead = 1
        try:
            while parts or position < self.facts.size:
                # Only a reader that would wait gets more, so that a wide interleave holds little.
                ahead = min(ahead + (not parts or not parts[0].done()), _MOST_PARTS_AHEAD)
                while len(parts) < ahead and position < self.facts.size:
                    stop = min(position + min(position, PART_BYTES), self.facts.size)
                    parts.append(requests.submit(self.read, position, stop))
                    position = stop
                yield requests.result(parts.popleft())
        finally:
            for part in parts:
                part.cancel()

    def _pieces(
        self, position: int, stop: int | None, *, from_start: bool = False
    ) -> Generator[bytes, None, int]:
        """Returns where it ended. `from_start` reads on to the end if the file has no parts."""
        attempts = Attempts(self._url)
        while True:
            try:
                with contextlib.closing(self._store.request(self._path, position, stop)) as reply:
                    size = self._check(reply, position, from_start)
                    if from_start and (not reply.ranged or size is None):
                        stop = None
                    end = min((each for each in (stop, size) if each is not None), default=None)
                    before = position
                    for piece in _between(reply, position, end, whole=stop is not None):
                        position += len(piece)
                        attempts.progressed()
                        yield piece
                if end is None or position == end:
                    return position
                if position == before:  # a server may send less than was asked, but not nothing
                    raise changed(
                        self._url, f"it ends at byte {position:,}, not at {size or end:,}"
                    )
            except Exception as error:
                attempts.failed(error)

    def _check(self, reply: Reply, position: int, from_start: bool) -> int | None:
        self.facts = self.facts or reply.facts
        self.facts.check(self._url, reply.facts)
        if reply.start > position:
            raise OSError(f"{urls.unsigned(self._url)}: the server sent another range than asked")
        if not from_start and position - reply.start > PART_BYTES:
            raise ValueError(
                f"the server of {urls.unsigned(self._url)} does not answer range requests: put "
                '"simplecache::" before the URL, which downloads each file first'
            )
        return self.facts.size


def _between(reply: Reply, start: int, end: int | None, *, whole: bool) -> Iterator[bytes]:
    position = reply.start
    while position < start:
        if not (skipped := _receive(reply, min(start - position, _PIECE_BYTES))):
            return
        position += len(skipped)
    while end is None or position < end:
        left = _PIECE_BYTES if end is None else end - position
        if not (piece := _receive(reply, left if whole else min(left, _PIECE_BYTES))):
            return
        position += len(piece)
        yield piece
