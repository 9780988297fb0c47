"""WebDataset shards: tar files whose adjacent members make up samples."""

import contextlib
import itertools
import tempfile
import warnings
from collections.abc import Iterator
from typing import IO, Any

from sdbs import _core, _paths, _storage
from sdbs._errors import CorruptDataError
from sdbs._readers import storage
from sdbs._storage import DEFAULT, File, Options

LOST = (
    "to files that are not in the archive, so samples lack those members: pack the files "
    "themselves, as `tar --dereference` does"
)

_TAR_SAMPLES = 3  # as in csrc/core/formats/index.h


class _Links:
    """Finds what links lead to. At the first link, the archive is gone through a second time."""

    def __init__(
        self, path: str, compression: str | None, options: Options, stack: contextlib.ExitStack
    ) -> None:
        self._path = path
        self._compression = storage.compression_of(path, compression)
        self._options = options
        self._stack = stack
        self._scanner: _core.Scanner | None = None
        self._file: File | None = None
        self._copy: IO[bytes] | None = None  # of content that cannot be read at any place
        self._warned = False

    def _scan(self) -> _core.Scanner:
        scanner = _core.Scanner(_TAR_SAMPLES)
        self._file = file = _storage.look_up_file(self._path, self._options)
        if file and (self._compression or file.remote):
            self._copy = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        # The stream meets any damage itself, after the samples before it.
        with contextlib.suppress(CorruptDataError):
            if file and self._copy:
                for block in storage.blocks(file, self._compression):
                    self._copy.write(block)
                    scanner.feed(block)
            elif file:
                with open(file.path, "rb", buffering=0) as opened:
                    while scanner.position < file.size:
                        scanner.read(opened.fileno(), file.size)
        return scanner

    def _read(self, file: File, start: int, size: int) -> bytes:
        if not self._copy:
            return _storage.read(file, start, start + size)
        self._copy.seek(start)
        return self._copy.read(size)

    def _warn(self, problem: str) -> None:
        if not self._warned:
            self._warned = True
            warnings.warn(f"{_paths.unsigned(self._path)} has links {problem}", stacklevel=1)

    def follow(self, number: int, name: str) -> bytes | None:
        self._scanner = self._scanner or self._scan()
        if not self._file:
            self._warn(
                f"such as {name!r}, which cannot be followed in what can be read only once, so "
                "samples lack those members: read it from a file"
            )
            return None
        target = self._scanner.follow(number)
        if isinstance(target, bool):
            if not target:
                self._warn(f"such as {name!r} {LOST}")
            return None
        offset, size, pieces = target
        if size > _core.MAX_ROW_BYTES:
            raise CorruptDataError(
                f"{name!r} has {size} bytes, over the limit of {_core.MAX_ROW_BYTES}"
            )
        parts, reached = [], 0
        for at, length in pieces:
            parts += [bytes(at - reached), self._read(self._file, offset, length)]
            if len(parts[-1]) < length:
                raise CorruptDataError("the archive is cut off")
            offset, reached = offset + length, at + length
        return b"".join([*parts, bytes(size - reached)])


def samples(
    path: str, *, compression: str | None, options: Options = DEFAULT
) -> Iterator[list[dict[str, Any]]]:
    with contextlib.ExitStack() as stack:
        reader = _core.TarReader(_Links(path, compression, options, stack).follow)
        blocks = stack.enter_context(contextlib.closing(storage.blocks(path, compression, options)))
        warned = False
        try:
            for block in itertools.chain(filter(None, blocks), [b""]):
                yield reader.feed(block)  # under no name, so that the engine can empty the list
                reader.check()
                if not warned and reader.returned_key is not None:
                    warned = True
                    warnings.warn(
                        f"{_paths.unsigned(path)} comes back to the key {reader.returned_key!r} "
                        "after other members, so read_tar yields it as several samples: use "
                        "sdbs.from_tar, which joins those of different suffixes, or pack with "
                        "`tar --sort=name`",
                        stacklevel=1,
                    )
        except CorruptDataError as error:
            raise storage.damaged(path, f"byte {reader.offset}", error) from error.__cause__
