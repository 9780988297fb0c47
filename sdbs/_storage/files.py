"""One version of a file, local or remote, and its bytes."""

import dataclasses
import errno
import os
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Future
from contextlib import closing

from sdbs._storage import local, lookup, requests, retry, stores, urls
from sdbs._storage.copies import CopyingStore
from sdbs._storage.options import DEFAULT, Options
from sdbs._storage.store import Facts, changed
from sdbs._storage.transfer import Transfer


@dataclasses.dataclass(frozen=True, repr=False, slots=True)
class File:
    """Reading it raises `FileChangedError` once another version has taken its place."""

    path: str
    size: int
    version: str  # the time of modification, or what the storage offers, such as an ETag
    options: Options = dataclasses.field(default=DEFAULT, compare=False)

    @property
    def name(self) -> str:
        """The path as it may be printed and stored."""
        return urls.unsigned(self.path)

    @property
    def remote(self) -> bool:
        return urls.is_url(self.path)

    def __repr__(self) -> str:
        return f"File({self.name!r}, {self.size}, {self.version!r})"


def identify(paths: Sequence[str], options: Options = DEFAULT) -> list[File]:
    """Each file as it is now. Remote files cost a listing of their folder, or a request each."""
    remote = [path for path in paths if urls.is_url(path)]
    found = dict(zip(remote, lookup.look_up_all(remote, options), strict=True))
    return [
        _remote_file(path, found[path], options) if path in found else _local_file(path)
        for path in paths
    ]


def check_unchanged(files: Sequence[File], options: Options = DEFAULT) -> None:
    """Raises for the first of `files` that is no longer the version that `identify` found."""
    for then, now in zip(files, identify([file.path for file in files], options), strict=True):
        if now.size != then.size:
            raise changed(then.path, f"it had {then.size:,} bytes and has {now.size:,}")
        if now != then:
            raise changed(then.path, "its time of modification or its ETag is another")


def look_up_file(path: str, options: Options = DEFAULT) -> File | None:
    """None for a file that can only be read from start to end, since its size is unknown."""
    if not urls.is_url(path):
        return None if os.path.exists(path) and not os.path.isfile(path) else _local_file(path)
    facts = lookup.look_up(path, options, fresh=False)
    return None if facts and facts.size is None else _remote_file(path, facts, options)


def _local_file(path: str) -> File:
    status = os.stat(path)
    return File(path, status.st_size, local.version(status))


def _remote_file(url: str, facts: Facts | None, options: Options) -> File:
    if facts is None:
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), urls.unsigned(url))
    if facts.size is not None:
        return File(url, facts.size, facts.version, options)
    store, path = stores.locate(url, options)
    if not isinstance(store, CopyingStore):
        raise ValueError(
            f"the server of {urls.unsigned(url)} does not say how large the file is: put "
            '"simplecache::" before the URL, which downloads each file first'
        )
    return File(url, store.copy(path, facts).stat().st_size, facts.version, options)


def _transfer(url: str, options: Options, facts: Facts | None) -> Transfer:
    return Transfer(url, *retry.retrying(url, lambda: stores.locate(url, options)), facts)


def read(file: File, start: int, stop: int) -> bytes:
    """The bytes from `start` up to `stop`, or up to the file's size if that is less."""
    stop = min(stop, file.size)
    if start >= stop:
        return b""
    if not file.remote:
        return local.read(file.path, file.size, file.version, start, stop)
    return _transfer(file.path, file.options, Facts(file.size, file.version)).read(start, stop)


def fetch(file: File, start: int, stop: int) -> Future[bytes]:
    """Starts a `read` on another thread."""
    return requests.submit(read, file, start, stop)


def read_many(file: File, ranges: Iterable[tuple[int, int]]) -> list[bytes]:
    return requests.run_all(lambda each: read(file, *each), ranges)


def stream(file: File | str, options: Options, block_bytes: int) -> Generator[bytes, None, None]:
    """The whole file, in blocks that are never empty."""
    path = file if isinstance(file, str) else file.path
    known = None if isinstance(file, str) else (file.size, file.version)
    if not urls.is_url(path):
        yield from local.stream(path, block_bytes, known)
        return
    options = options if isinstance(file, str) else file.options
    with closing(_transfer(path, options, Facts(*known) if known else None).stream()) as parts:
        for part in parts:
            for start in range(0, len(part), block_bytes):
                yield part[start : start + block_bytes]
