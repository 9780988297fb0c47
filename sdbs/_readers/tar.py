"""WebDataset shards: tar files whose adjacent members make up samples."""

import io
import tarfile
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from sdbs import _core
from sdbs._errors import CorruptDataError
from sdbs._readers import storage
from sdbs._storage import DEFAULT, Options

_END_MARKER = bytes(tarfile.BLOCKSIZE)
_EXTENDED_HEADERS = (
    tarfile.GNUTYPE_LONGNAME,
    tarfile.GNUTYPE_LONGLINK,
    tarfile.XHDTYPE,
    tarfile.XGLTYPE,
    tarfile.SOLARIS_XHDTYPE,
)
# tarfile raises the last three for extended headers that make no sense.
_DAMAGE = (CorruptDataError, tarfile.TarError, ValueError, OverflowError, RecursionError)


class _ForwardFile:
    """What tarfile reads. It never goes back, nor allocates for bytes that have not arrived."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._block = io.BytesIO()
        self._position = 0
        self.last_read = b""
        self.failed = False  # whether the error on its way came from below, not from tarfile

    def _next_block(self) -> bool:
        self.failed = True
        block = next(self._blocks, b"")
        self.failed = False
        self._block = io.BytesIO(block)
        return bool(block)

    def _pieces(self, size: int) -> Iterator[bytes]:
        if size < 0:
            raise CorruptDataError("a header gives a negative size")
        while size:
            if piece := self._block.read(min(size, storage.BLOCK_BYTES)):
                size -= len(piece)
                self._position += len(piece)
                yield piece
            elif not self._next_block():
                raise CorruptDataError("the archive is cut off")

    def read(self, size: int) -> bytes:
        self.last_read = b"".join(self._pieces(size))
        return self.last_read

    def seek(self, position: int) -> None:
        for _ in self._pieces(position - self._position):
            pass

    def tell(self) -> int:
        return self._position

    def is_empty(self) -> bool:
        return not self._next_block()

    def check_end(self) -> None:
        """tarfile ends quietly at a bad header, and stops short of the compression's checksum."""
        if self.last_read != _END_MARKER:
            raise CorruptDataError("a member's header is damaged")
        while not self._block.read().strip(b"\0"):
            if not self._next_block():
                return
        raise CorruptDataError(
            "data follows the end marker (to join archives, use tar --concatenate, not cat)"
        )


def _check_limit(what: str, size: int) -> None:
    if size > _core.MAX_ROW_BYTES:
        raise CorruptDataError(f"{what} has {size} bytes, over the limit of {_core.MAX_ROW_BYTES}")


class _Header(tarfile.TarInfo):
    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """tarfile's hook, before it reads an extended header into memory."""
        if self.type in _EXTENDED_HEADERS:
            _check_limit("a header", self.size)
        return super()._proc_member(archive)  # type: ignore[misc]


def _key_and_suffix(member: tarfile.TarInfo) -> tuple[str, str] | None:
    """None for what is no part of a sample, such as the `._name` files that macOS adds."""
    folder, slash, base = member.name.rpartition("/")
    stem, dot, suffix = base.partition(".")
    return (folder + slash + stem, suffix.lower()) if stem and dot and member.isreg() else None


class _Shard:
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self.file: Any = _ForwardFile(blocks)
        self.offset = 0  # of the member being read

    def samples(self) -> Iterator[dict[str, Any]]:
        """A sample is known to be whole only at the next one's header, or at a good end."""
        if self.file.is_empty():
            return
        archive: Any = tarfile.TarFile(fileobj=self.file, encoding="utf-8", tarinfo=_Header)
        sample: dict[str, Any] = {}
        size = 0
        # Asked for a member of an empty archive, Python 3.10 seeks backwards.
        while archive.offset and (member := archive.next()):
            archive.members.clear()
            if named := _key_and_suffix(member):
                key, suffix = named
                if key != sample.get("__key__"):
                    if sample:
                        yield sample
                    sample, size = {"__key__": key}, 0
                if suffix in sample:
                    raise CorruptDataError(f"{member.name!r} repeats a suffix of sample {key!r}")
                size += member.size
                _check_limit(f"sample {key!r}", size)
                source = archive.extractfile(member) if member.issparse() else self.file
                sample[suffix] = source.read(member.size)
            self.offset = archive.offset
        self.file.check_end()
        if sample:
            yield sample


def samples(
    path: str, *, compression: str | None, options: Options = DEFAULT
) -> Iterator[list[dict[str, Any]]]:
    chunk = []
    chunk_start = 0
    with closing(storage.blocks(path, compression, options)) as blocks:
        shard = _Shard(blocks)
        try:
            for sample in shard.samples():
                chunk.append(sample)
                if shard.offset - chunk_start >= storage.BLOCK_BYTES:
                    yield chunk
                    chunk, chunk_start = [], shard.offset
        except Exception as error:
            if chunk:
                yield chunk
            if not isinstance(error, CorruptDataError if shard.file.failed else _DAMAGE):
                raise
            problem = str(error)
            if shard.file.tell() <= tarfile.BLOCKSIZE:
                problem += " (if it is compressed, pass compression=)"
            raise storage.damaged(path, f"byte {shard.offset}", problem) from error
    if chunk:
        yield chunk
