"""Finds the stored indexes of some files, and makes those that are missing.

An index is written as NAME.part and then renamed to NAME.index. Whoever writes the part holds a
lock on it, which is how processes share the work, and which ends with a process that is killed.
"""

import contextlib
import fcntl
import os
import secrets
import time
import warnings
from collections.abc import Iterator, Sequence

import xxhash

from sdbs import _core
from sdbs._errors import CorruptDataError
from sdbs._files import scanning, threads
from sdbs._files.progress import Progress
from sdbs._files.scanning import Format, Image
from sdbs._machine import usable_cpus
from sdbs._readers import storage
from sdbs._storage import File

# How long another process may take over a file, before this one stops waiting and scans it too.
PATIENCE_SECONDS = 10.0
_SLOWEST_BYTES_PER_SECOND = 20e6
_REMOTE_SCANS = 16


def default_folder() -> str:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.join("~", ".cache")
    folder = os.environ.get("SDBS_INDEX_DIR") or os.path.join(caches, "sdbs", "index")
    return os.path.abspath(os.path.expanduser(folder))


def _digest(*facts: object) -> bytes:
    return xxhash.xxh3_128_digest("\0".join(map(str, facts)).encode(errors="surrogatepass"))


class Indexes:
    """The indexes of one format in one folder."""

    def __init__(self, format: Format, folder: str | None) -> None:
        self.folder = folder or default_folder()
        self.scanned = 0  # files that this process went through itself
        self.unwritable: OSError | None = None
        self._format = format
        # Encodings that are cut at the same bytes share an index.
        lines = format.encoding if format.is_transcoded else format.skips_byte_order_mark
        self._facts = f"{_core.INDEX_FORMAT} {int(format.kind)} {lines} {scanning.CHUNK_BYTES}"

    def _names(self, file: File) -> tuple[str, bytes]:
        """Where the file's index is stored, without the ending, and the identity that it holds."""
        compression = storage.compression_of(file.path, self._format.compression)
        name = _digest(self._facts, compression, file.name).hex()
        return f"{self.folder}/{name}", _digest(name, file.size, file.version)

    def _stored(self, file: File, *, check: bool = False) -> _core.Index | None:
        stem, identity = self._names(file)
        try:
            index = _core.Index(stem + ".index")
            if check:
                index.check()
        except (OSError, CorruptDataError):
            return None
        return index if index.identity == identity else None

    def of(self, files: Sequence[File], *, check: bool = False) -> list[_core.Index]:
        """With `check`, all of each stored index is read now, and not as it is used."""
        found = {file: self._stored(file, check=check) for file in files}
        if missing := [file for file, index in found.items() if index is None]:
            found.update(self._build(missing))
        return [index for file in files if (index := found[file])]

    def _build(self, files: list[File]) -> dict[File, _core.Index]:
        cpus = usable_cpus(shared=False)
        count = max(cpus, _REMOTE_SCANS * any(file.remote for file in files))
        progress = Progress(len(files), sum(file.size for file in files))
        made: dict[File, _core.Index] = {}

        def make(file: File, wait: bool) -> None:
            if index := self._make(file, wait, progress, max(1, cpus // len(files))):
                made[file] = index
                progress.advance(files_done=1)

        try:
            # What another process is at is left for the end, by when it is usually done.
            for step in (lambda file: make(file, False), lambda file: make(file, True)):
                left = [file for file in files if file not in made]
                list(
                    threads.each(step, left, threads=count, stop=progress.stop, tick=progress.show)
                )
        finally:
            progress.show(last=True)
        return made

    def warn_if_unwritable(self) -> None:
        if self.unwritable:
            warnings.warn(
                f"indexes cannot be stored in {self.folder} ({self.unwritable.strerror}), so they "
                "are kept in memory, and each process makes its own: pass index=, or set "
                "SDBS_INDEX_DIR, to a folder that can be written",
                stacklevel=1,
            )

    def _make(self, file: File, wait: bool, progress: Progress, cpus: int) -> _core.Index | None:
        stem, identity = self._names(file)
        deadline = time.monotonic() + PATIENCE_SECONDS + file.size / _SLOWEST_BYTES_PER_SECOND
        while True:
            with _claim(stem + ".part") as claim:
                if index := self._stored(file, check=True):
                    progress.advance(file.size)
                    return index
                if not claim.is_taken or time.monotonic() > deadline:
                    image = scanning.scan(file, self._format, identity, progress, cpus)
                    self.scanned += 1
                    return self._publish(file, image, claim)
            if not wait:
                return None
            progress.stop.wait(0.02)
            progress.advance()

    def _publish(self, file: File, image: Image, claim: "_Claim") -> _core.Index:
        # Without a time or an ETag, nothing would tell a later run that the file has changed.
        if file.version:
            stem = self._names(file)[0]
            try:
                claim.publish(image, stem + ".index")
            except OSError as error:
                self.unwritable = error
        return self._stored(file) or _core.Index(b"".join(image))


class _Claim:
    def __init__(self, path: str) -> None:
        self.path = path
        self.descriptor: int | None = None  # while this process holds the lock
        self.is_taken = False  # by another process

    def publish(self, image: Image, final_path: str) -> None:
        own = self.descriptor is not None
        path = self.path if own else f"{self.path}-{secrets.token_hex(8)}"
        try:
            with open(path if self.descriptor is None else os.dup(self.descriptor), "wb") as part:
                part.writelines(image)
                # A killed builder may have left more. Emptying it first would make ext4 flush it.
                part.truncate()
            os.replace(path, final_path)
        finally:
            if not own:
                with contextlib.suppress(OSError):
                    os.remove(path)


def _is_at(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except FileNotFoundError:
        return False


@contextlib.contextmanager
def _claim(path: str) -> Iterator[_Claim]:
    """Where there are no locks, or nothing can be written, every process does its own work."""
    claim, descriptor = _Claim(path), None
    try:
        os.makedirs(os.path.dirname(path), exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        # The last holder may have renamed or removed it, between the open and the lock.
        claim.is_taken = not _is_at(descriptor, path)
        claim.descriptor = None if claim.is_taken else descriptor
    except OSError as error:
        claim.is_taken = isinstance(error, BlockingIOError)
    try:
        yield claim
    finally:
        if descriptor is not None:
            with contextlib.suppress(OSError):
                if not claim.is_taken and _is_at(descriptor, path):
                    os.remove(path)
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # or a forked child would hold it on
            os.close(descriptor)
