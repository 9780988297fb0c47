"""A `File` as a binary file object, for libraries that seek."""

import io
from collections.abc import Iterable
from concurrent.futures import Future
from typing import Any

from sdbs._storage import files, requests
from sdbs._storage.files import File
from sdbs._storage.transfer import PART_BYTES


class SeekableFile(io.RawIOBase):
    """Each read asks for just its bytes, unless `expect` has asked for them already."""

    def __init__(self, file: File) -> None:
        self._file = file
        self._position = 0
        self._parts: dict[tuple[int, int], Future[bytes]] = {}

    def expect(self, ranges: Iterable[tuple[int, int]]) -> None:
        """Fetches these ranges side by side, and forgets those of earlier calls."""
        wanted = [
            (at, min(at + PART_BYTES, stop))
            for start, stop in ranges
            for at in range(start, stop, PART_BYTES)
        ]
        for part in self._parts.keys() - set(wanted):
            self._parts.pop(part).cancel()
        for part in wanted:
            if part not in self._parts:
                self._parts[part] = files.fetch(self._file, *part)

    def read(self, size: int | None = -1) -> bytes:
        stop = self._file.size
        if size is not None and size >= 0:
            stop = min(stop, self._position + size)
        pieces = []
        at = self._position
        while at < stop:
            pieces.append(self._piece(at, stop))
            at += len(pieces[-1])
        self._position = at
        return b"".join(pieces)

    def _piece(self, start: int, stop: int) -> bytes | memoryview:
        for (first, end), part in self._parts.items():
            if first <= start < end:
                return memoryview(requests.result(part))[start - first : stop - first]
        stop = min([stop, *(first for first, _ in self._parts if first > start)])
        return files.read(self._file, start, stop)

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        view = memoryview(buffer).cast("B")
        data = self.read(len(view))
        view[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position < 0:
            raise ValueError(f"cannot seek to byte {position}")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self.expect([])
        super().close()


def open_file(file: File) -> SeekableFile:
    return SeekableFile(file)
