"""Files on this machine, which may be written to while they are read."""

import os
import stat
from collections.abc import Generator

import xxhash

from sdbs._storage.store import changed


def version(status: os.stat_result) -> str:
    return str(status.st_mtime_ns)


def check(path: str, status: os.stat_result, size: int, known_version: str) -> None:
    if status.st_size != size:
        raise changed(path, f"it had {size:,} bytes and has {status.st_size:,}")
    if version(status) != known_version:
        raise changed(path, "its time of modification is another")


def read(path: str, size: int, known_version: str, start: int, stop: int) -> bytes:
    with open(path, "rb") as file:
        file.seek(start)
        data = file.read(stop - start)
        check(path, os.fstat(file.fileno()), size, known_version)
    if len(data) < stop - start:
        raise changed(path, f"it ends at byte {start + len(data):,}, not at {size:,}")
    return data


def stream(
    path: str, block_bytes: int, known: tuple[int, str] | None = None
) -> Generator[bytes, None, None]:
    """A file may be touched or appended to meanwhile. If it is written over, this raises."""
    with open(path, "rb", buffering=0) as file:
        before, seen = os.fstat(file.fileno()), xxhash.xxh3_64()
        if known:
            check(path, before, *known)
        while block := file.read(block_bytes):
            seen.update(block)
            yield block
        after = os.fstat(file.fileno())
        if known:
            check(path, after, *known)
        if not stat.S_ISREG(after.st_mode):
            return
        if after.st_size < before.st_size:
            check(path, after, before.st_size, version(before))
        if version(after) != version(before):
            left, again = file.tell(), xxhash.xxh3_64()
            file.seek(0)
            while block := file.read(min(left, block_bytes)):
                again.update(block)
                left -= len(block)
            if again.digest() != seen.digest():
                raise changed(path, "it was written over")
