"""`simplecache::`, which reads a local copy of each file.

fsspec's own takes any copy for good. Here a copy gets its name only once it is whole, and the name
holds the version, so that a changed file is fetched again.
"""

import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from sdbs._storage import urls
from sdbs._storage.store import Facts, Reply, Store
from sdbs._storage.transfer import Transfer


def _digits(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(text).encode())


class CopyingStore(Store):
    def __init__(self, system: Any, origin: Store) -> None:
        super().__init__(system)
        self._origin = origin
        self.can_list = origin.can_list
        self.reads_in_parts = False

    def path_of(self, url: str) -> str:
        return self._origin.path_of(url.removeprefix("simplecache::"))

    def refresh(self) -> None:
        self._origin.refresh()

    def look_up(self, path: str) -> Facts:
        self._seen.pop(path, None)
        return self._origin.look_up(path)

    def listing(self, folder: str, prefix: str) -> Iterator[tuple[str, Facts | None]]:
        self._seen.clear()
        return self._origin.listing(folder, prefix)

    def request(self, path: str, start: int, stop: int | None) -> Reply:
        """A read of the whole file looks for a new version. Its parts come from the one in hand."""
        if stop is None or path not in self._seen:
            self._seen[path] = 0.0, self._origin.look_up(path)
        facts = self._seen[path][1]
        return _CopyReply(self.copy(path, facts), facts, start)

    def copy(self, path: str, facts: Facts) -> Path:
        name = self._origin.system.unstrip_protocol(path)
        folder = Path(self.system.storage[-1], "sdbs-" + _digits(urls.unsigned(name)))
        copy = folder / _digits(f"{facts.size} {facts.version}")
        if copy.exists():
            return copy
        folder.mkdir(parents=True, exist_ok=True)
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # ranks and threads download a file once between them
            if not copy.exists():
                for old in set(folder.iterdir()) - {folder / "lock"}:
                    old.unlink()
                with open(folder / "partial", "wb") as partial:
                    partial.writelines(Transfer(name, self._origin, path, facts).stream())
                    partial.flush()
                    os.fsync(partial.fileno())
                os.replace(folder / "partial", copy)
        return copy


class _CopyReply:
    ranged = True

    def __init__(self, copy: Path, facts: Facts, start: int) -> None:
        self._file = open(copy, "rb")  # noqa: SIM115
        self._file.seek(start)
        self.facts, self.start = facts, start

    def read(self, most: int) -> bytes:
        return self._file.read(most)

    def close(self) -> None:
        self._file.close()
