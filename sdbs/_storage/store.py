"""What sdbs asks of a file system, and how any of fsspec's answers. Each call is one try."""

import dataclasses
import datetime
import errno
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, Protocol

from sdbs._errors import FileChangedError
from sdbs._storage import urls

# Stored caches are named by these, as the file system spells them.
_MARKS = {
    *("size", "etag", "generation", "md5hash", "blob_id"),
    *("mtime", "lastmodified", "last-modified", "last_modified", "updated", "created"),
}
_RECHECK_SECONDS = 10.0
_TRUST_PER_SECOND_SPENT = 20
_MOST_REMEMBERED = 100_000


def changed(path: str, how: str) -> FileChangedError:
    return FileChangedError(
        f"{urls.unsigned(path)} changed while it was in use ({how}): write new data under a new "
        "name, or make the dataset again"
    )


@dataclasses.dataclass(frozen=True)
class Facts:
    """What tells one version of a remote file from another."""

    size: int | None  # some web servers do not say
    version: str  # as in "etag=5d41"; several are joined by ";"
    marks: tuple[tuple[str, str], ...] = ()  # for a fingerprint

    def check(self, path: str, now: "Facts") -> None:
        """Compares what both know, since a listing may say less than a lookup."""
        if None not in (self.size, now.size) and self.size != now.size:
            raise changed(path, f"it had {self.size:,} bytes and has {now.size:,}")
        if self.version != now.version:
            before, after = _parts(self.version), _parts(now.version)
            for name in sorted(before.keys() & after.keys()):
                if before[name] != after[name]:
                    raise changed(path, f"its {name} was {before[name]} and is {after[name]}")


def _parts(version: str) -> dict[str, str]:
    return dict(part.partition("=")[::2] for part in version.split(";"))


def _spelled(value: Any) -> str:
    """One spelling for what listings and lookups spell differently."""
    if isinstance(value, datetime.datetime):
        value = value.timestamp()
    return str(value).removeprefix("W/").strip('"')


def facts_of(info: Mapping[str, Any]) -> Facts:
    known = {name: value for name, value in info.items() if name.lower() in _MARKS}
    parts = {name.lower(): _spelled(value) for name, value in known.items() if value is not None}
    parts.pop("size", None)
    # The content's own tag is the same on every mirror, and a time is not.
    tags = {name: parts[name] for name in ("etag", "blob_id") if name in parts} or parts
    return Facts(
        info.get("size"),
        ";".join(f"{name}={value}" for name, value in sorted(tags.items())),
        tuple(sorted((name, str(value)) for name, value in known.items())),
    )


class Reply(Protocol):
    """The answer to a request for bytes."""

    facts: Facts  # of the version that it comes from
    start: int  # where it begins, which is 0 if the server ignored the range
    ranged: bool  # False if the server sends the whole file whatever is asked

    def read(self, most: int) -> bytes:
        """Empty at its end. What arrived before a failure is returned first."""

    def close(self) -> None: ...


class Store:
    can_list = True  # whether a listing holds the files' facts

    def __init__(self, system: Any) -> None:
        self.system = system
        # The others may have one connection, as FTP has.
        self.turn: AbstractContextManager[Any] = (
            nullcontext() if system.async_impl else threading.RLock()
        )
        self._seen: dict[str, tuple[float, Facts]] = {}
        self._trusted_until = 0.0
        # A member of an archive, for one, is best read from start to end through one open file.
        self.reads_in_parts = bool(system.async_impl)

    def path_of(self, url: str) -> str:
        return str(self.system._strip_protocol(url))

    def refresh(self) -> None:
        """Has the next lookup ask the storage, whatever the file system remembers."""
        self._trusted_until = 0.0

    def _info(self, path: str) -> Any:
        """Some list a whole folder to answer, which for each of its files would be quadratic."""
        if (start := time.monotonic()) < self._trusted_until:
            with suppress(FileNotFoundError):
                return self.system.info(path)
        self.system.invalidate_cache()
        info = self.system.info(path)
        self._trusted_until = start + _TRUST_PER_SECOND_SPENT * (time.monotonic() - start)
        return info

    def look_up(self, path: str) -> Facts:
        with self.turn:
            info = self._info(path)
        if info["type"] == "directory":
            raise FileNotFoundError(errno.ENOENT, "a folder, not a file", path)
        if len(self._seen) > _MOST_REMEMBERED:
            self._seen.clear()
        facts = facts_of(info)
        self._seen[path] = time.monotonic(), facts
        return facts

    def recent_facts(self, path: str) -> Facts:
        """These file systems do not say which version they sent, and lookups are rate-limited."""
        when, facts = self._seen.get(path, (0.0, None))
        return facts if facts and time.monotonic() - when < _RECHECK_SECONDS else self.look_up(path)

    def listing(self, folder: str, prefix: str) -> Iterator[tuple[str, Facts | None]]:
        """The names in `folder`, or at least those with `prefix`. A folder has no facts."""
        with self.turn:
            self.system.invalidate_cache()
            entries = self.system.ls(folder, detail=True)
        inside = folder.strip("/")
        for info in entries:
            parent, _, name = info["name"].strip("/").rpartition("/")
            if parent == inside and name:
                self._seen.pop(info["name"], None)
                yield name, None if info["type"] == "directory" else facts_of(info)

    def request(self, path: str, start: int, stop: int | None) -> Reply:
        return _FileReply(self, path, start, stop)


class _FileReply:
    def __init__(self, store: Store, path: str, start: int, stop: int | None) -> None:
        self._store, self._path, self._position = store, path, start
        self.facts = store.recent_facts(path) if start else store.look_up(path)
        self.start = start
        self.ranged = True
        self._stop = stop
        self._file: Any = None

    def read(self, most: int) -> bytes:
        ends = (self._position + most, self._stop, self.facts.size)
        stop = min(end for end in ends if end is not None)
        if stop <= self._position:
            return b""
        with self._store.turn:
            data = self._read_to(stop)
        self._position += len(data)
        if not data or self._position == self.facts.size:
            self.facts.check(self._path, self._store.look_up(self._path))
        return data

    def _read_to(self, stop: int) -> bytes:
        system = self._store.system
        if self._stop is not None:
            return bytes(system.cat_file(self._path, start=self._position, end=stop))
        if self._file is None:
            self._file = system.open(self._path, "rb")
            if self._position:
                self._file.seek(self._position)
        return bytes(self._file.read(stop - self._position))

    def close(self) -> None:
        if self._file is not None:
            with self._store.turn:
                self._file.close()
