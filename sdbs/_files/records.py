"""Opens files of records for the core, and does what it asks of Python while it reads them."""

import json
import mmap
import os
import tempfile
import threading
import warnings
from collections.abc import Callable
from typing import Any

from sdbs import _core, _storage
from sdbs._errors import CorruptDataError
from sdbs._files import pools, scanning
from sdbs._files.indexes import Indexes
from sdbs._files.scanning import Format, Kind
from sdbs._readers import framed, storage, tar
from sdbs._storage import File

# As sdbs_access in csrc/core/files/records.h.
_IN_PLACE, _BY_RANGE, _WHOLE_FILE = range(3)


class RecordOpener:
    kind = "records"

    def __init__(
        self,
        op: str,
        format: Format,
        suffixes: tuple[str, ...] | None,
        folder: str | None,
    ) -> None:
        self._op = op
        self._format = format
        self._suffixes = suffixes
        self._folder = folder

    def open(self, files: list[File]) -> pools.Opened:
        for file in files:
            scanning.check_is_regular(file, self._op)
        store = Indexes(self._format, self._folder)
        return RecordHost(self._op, self._format, self._suffixes, files, store)


def _as_in_indexes(suffixes: tuple[str, ...]) -> tuple[bytes, ...]:
    """An index has only the ASCII letters of a suffix in lower case."""
    spellings = (each for one in suffixes for each in (one, one.upper(), one.title()))
    return tuple({each.encode(errors="surrogateescape").lower() for each in spellings})


def _warn_of_odd_members(files: list[File], indexes: list[_core.Index]) -> None:
    for file, index in zip(files, indexes, strict=True):
        returned_keys, lost_links = divmod(index.omitted, 2**32)
        if lost_links:
            warnings.warn(f"{file.name} has links ({lost_links:,}) {tar.LOST}", stacklevel=1)
        if returned_keys:
            warnings.warn(
                f"{file.name} has keys ({returned_keys:,}) that come back with a suffix that they "
                "had before, and each begins another sample. If `tar -r` or `tar -u` added newer "
                "copies, unpack the archive and pack it again",
                stacklevel=1,
            )
        if index.omitted:
            return


class RecordHost:
    """See sdbs_record_host in csrc/core/files/records.h. It is called on many threads at once."""

    def __init__(
        self,
        op: str,
        format: Format,
        suffixes: tuple[str, ...] | None,
        files: list[File],
        store: Indexes,
    ) -> None:
        self._op = op
        self._format = format
        self._suffixes = None if suffixes is None else _as_in_indexes(suffixes)
        self.files = files
        self._store = store
        self._indexes = store.of(files)
        self._remade: list[_core.Index] = []  # the core points into these too
        self._lock = threading.Lock()
        self._memory = 0
        self._decoder = json.JSONDecoder()
        self.scan_json = self._decoder.scan_once  # type: ignore[attr-defined]
        self.rows = [index.records for index in self._indexes]
        store.warn_if_unwritable()
        if format.kind == Kind.TAR_SAMPLES:
            _warn_of_odd_members(files, self._indexes)

    def start(self, memory: int) -> Any:
        self._memory = memory
        format = self._format
        is_utf8 = format.is_transcoded or format.encoding in ("utf-8", "utf-8-sig")
        files = tuple(map(self._describe, self.files, self._indexes))
        threads = pools.fetch_threads(any(file.remote for file in self.files))
        return _core.open_records(
            self, format.kind, is_utf8, files, self._suffixes, memory, threads
        )

    def _describe(self, file: File, index: _core.Index) -> tuple[Any, ...]:
        name, whole = os.fsencode(file.name), self._format.is_one_chunk(file)
        if file.remote:
            return name, _WHOLE_FILE if whole else _BY_RANGE, b"", 0, 0, index
        return name, _WHOLE_FILE if whole else _IN_PLACE, name, file.size, int(file.version), index

    def fetch(self, number: int, ranges: list[tuple[int, int]]) -> tuple[memoryview, ...]:
        file = self.files[number]
        if self._format.is_one_chunk(file):
            return (self._unpack(file, ranges[0][1]),)
        if len(ranges) == 1:
            return (memoryview(_storage.read(file, *ranges[0])),)
        return tuple(map(memoryview, _storage.read_many(file, ranges)))

    def _unpack(self, file: File, size: int) -> memoryview:
        if size <= self._memory:
            memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
            self._write_content(file, size, memory.write)
            return memoryview(memory)
        with tempfile.TemporaryFile() as spilled:
            self._write_content(file, size, spilled.write)
            spilled.flush()
            return memoryview(mmap.mmap(spilled.fileno(), size, prot=mmap.PROT_READ))

    def _write_content(self, file: File, size: int, write: Callable[[bytes], int]) -> None:
        filled = 0
        try:
            for block in self._format.content(file):
                if (filled := filled + len(block)) > size:
                    break
                write(block)
        except (CorruptDataError, UnicodeError) as error:
            raise storage.damaged(file.path, f"byte {filled}", error) from error.__cause__
        if filled != size:
            raise CorruptDataError(f"{file.name} is not as it was when it was indexed")

    def reindex(self, number: int) -> _core.Index:
        with self._lock:
            (index,) = self._store.of([self.files[number]], check=True)
            index.check()  # from now on it needs its stored file no more
            self._remade.append(index)
        return index

    def warn(self) -> None:
        pools.warn_of_rereading(self._op, self._memory)

    def parse(self, line: bytes, place: bytes) -> Any:
        """A line in another encoding than UTF-8, or JSON with spaces around it or with a fault."""
        if self._format.kind == Kind.LINES:
            try:
                return line.decode(self._format.encoding)
            except UnicodeError as error:
                problem = f"{error}: pass its encoding=, or compression= if the file is compressed"
        else:
            text = line.decode()
            try:
                value, end = self._decoder.raw_decode(stripped := text.strip())
                if end < len(stripped):
                    raise json.JSONDecodeError("Extra data", stripped, end)
                return value
            except (ValueError, RecursionError) as error:
                problem = framed._not_json(text, error)
        raise CorruptDataError(f"{os.fsdecode(place)}: {problem}")
