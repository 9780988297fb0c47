"""Shared memory that has no name, so the kernel frees it whoever dies, and however."""

import itertools
import os
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sdbs import _core
from sdbs.service._transports.sockets import SharedFile

_INLINE_BYTES = 1 << 15  # less than this is cheaper to send through the socket
_IDLE_SEGMENTS = 16
_IDLE_BYTES = 1 << 28
_PAGE = 4096

Bytes = NDArray[np.uint8]


def _new_file() -> SharedFile:
    return SharedFile(_core.memory_file())


def share(parts: Sequence[memoryview]) -> tuple[SharedFile, list[slice]]:
    file, places = _new_file(), []
    with open(file.descriptor, "wb", closefd=False) as output:
        for part in parts:
            output.write(bytes(-output.tell() % _PAGE))
            places.append(slice(output.tell(), output.tell() + output.write(part)))
    return file, places


def unshare(file: SharedFile, places: list[slice]) -> list[Bytes]:
    whole = _core.map_file(file.descriptor, places[-1].stop, False)
    return [whole[place] for place in places]


class _Segment(NamedTuple):
    number: int
    file: SharedFile
    memory: Bytes


class Parcel(NamedTuple):
    """Rows in a segment, as a client is told of them."""

    file: SharedFile
    number: int
    capacity: int
    size: int
    live: tuple[int, ...]  # a segment with a lower number than the last of these is gone


class _Loan:
    """The worker's side of a `Parcel`. The segment is reused once this is dropped."""

    def __init__(self, pool: "SegmentPool", segment: _Segment, size: int) -> None:
        self._pool, self._segment, self._size = pool, segment, size

    def __reduce__(self) -> tuple[Any, ...]:
        number, file, memory = self._segment
        return Parcel, (file, number, len(memory), self._size, tuple(self._pool.live))

    def as_array(self) -> Bytes:
        """The rows, in an array that keeps this loan."""
        rows = self._segment.memory[: self._size]
        weakref.finalize(rows, id, self).atexit = False
        return rows

    def __del__(self) -> None:
        self._pool.give_back(self._segment)


class SegmentPool:
    """A worker's segments. They are reused, since fresh pages cost more than the copy does.

    Each step on its lists is atomic: a loan may end in any thread, at any time.
    """

    def __init__(self) -> None:
        # This holds those on loan too, or collecting a cycle could close a loan's file too soon.
        self.live: dict[int, _Segment] = {}
        self._idle: list[_Segment] = []
        self._numbers = itertools.count()

    def pack(self, rows: _core.EncodedRows) -> bytes | _Loan:
        if rows.nbytes < _INLINE_BYTES:
            return rows.tobytes()
        loan = _Loan(self, segment := self._take(rows.nbytes), rows.nbytes)
        rows.write_into(segment.memory)
        return loan

    def _take(self, size: int) -> _Segment:
        fitting = [segment for segment in self._idle[::-1] if len(segment.memory) >= size]
        for segment in sorted(fitting, key=lambda segment: len(segment.memory)):
            if self._claim(segment):
                return segment
        file, capacity = _new_file(), size + size // 8
        os.posix_fallocate(file.descriptor, 0, capacity)  # an error now, not a SIGBUS later
        memory, number = _core.map_file(file.descriptor, capacity, True), next(self._numbers)
        segment = self.live[number] = _Segment(number, file, memory)
        return segment

    def _claim(self, segment: _Segment) -> bool:
        try:
            self._idle.remove(segment)
        except ValueError:
            return False
        return segment.number in self.live

    def give_back(self, segment: _Segment) -> None:
        self._idle.append(segment)
        if segment.number not in self.live:  # retired while it was on loan
            self._claim(segment)
        idle = self._idle[:]
        many = len(idle) > _IDLE_SEGMENTS or sum(len(each.memory) for each in idle) > _IDLE_BYTES
        if many and self._claim(idle[0]):
            self.live.pop(idle[0].number, None)

    def retire(self) -> None:
        self.live.clear()
        self._idle.clear()


class SegmentViews:
    """A client's mappings of one worker's segments."""

    def __init__(self) -> None:
        self._mapped: dict[int, Bytes] = {}

    def view(self, parcel: bytes | Parcel) -> bytes | Bytes:
        if isinstance(parcel, bytes):
            return parcel
        memory = self._mapped.get(parcel.number)
        if memory is None:
            memory = _core.map_file(parcel.file.descriptor, parcel.capacity, True)
            newest = max(parcel.live, default=parcel.number)
            self._mapped = {
                number: each
                for number, each in self._mapped.items()
                if number > newest or number in parcel.live
            } | {parcel.number: memory}
        return memory[: parcel.size]
