"""Makes one file's index. The core's scanner does the work; this feeds it."""

import codecs
import enum
import functools
import itertools
import os
import stat
import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

from sdbs import _arguments, _core, _storage
from sdbs._errors import CorruptDataError, FileChangedError
from sdbs._files import threads
from sdbs._files.progress import Progress
from sdbs._readers import framed, storage
from sdbs._storage import File, local

# Orders of shuffle(chunks=) rest on this: it must never change.
CHUNK_BYTES = 16 * 2**20

# Several threads scan a file of lines in parts. A small part's memory is used again for the next.
_SMALLEST_PART = 4 * 2**20
_MOST_PARTS_PER_CPU = 64
_SMALLEST_REQUEST = 64 * 2**10
_LARGEST_REQUEST = 16 * 2**20
_WORTH_A_REQUEST = 4 * 2**20  # to skip less, it is quicker to read on

# Encodings of several bytes in which those of LF and CR are never part of another character.
_WIDE_BUT_PLAIN = ("big5", "cp932", "cp949", "cp950", "euc_", "gb", "shift_jis")


class Kind(enum.IntEnum):
    """As sdbs_record_kind in csrc/core/formats/index.h."""

    LINES = 0
    JSON_LINES = 1
    TFRECORDS = 2
    TAR_SAMPLES = 3


@functools.cache
def has_plain_line_ends(encoding: str) -> bool:
    """Whether a file can be cut at its bytes 10 and 13, and each line decoded by itself."""
    if encoding in ("utf-8", "utf-8-sig", "ascii") or encoding.startswith(_WIDE_BUT_PLAIN):
        return True
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    try:
        letters = [decoder.decode(bytes([byte])) for byte in range(256)]
    except UnicodeError:
        return False
    ends = {byte: letter for byte, letter in enumerate(letters) if letter in "\n\r"}
    return ends == {10: "\n", 13: "\r"}


class Format(NamedTuple):
    """All that decides a file's index, besides the file."""

    kind: Kind
    compression: str | None
    encoding: str = "utf-8-sig"  # in Python's own spelling

    @property
    def is_transcoded(self) -> bool:
        return not has_plain_line_ends(self.encoding)

    @property
    def skips_byte_order_mark(self) -> bool:
        return self.kind <= Kind.JSON_LINES and self.encoding == "utf-8-sig"

    def is_one_chunk(self, file: File) -> bool:
        """Whether the file's content can only be made from its start."""
        return self.is_transcoded or bool(storage.compression_of(file.path, self.compression))

    def content(self, file: File) -> Iterator[bytes]:
        with closing(storage.blocks(file, self.compression)) as blocks:
            yield from framed._transcode(blocks, self.encoding) if self.is_transcoded else blocks


class Image(NamedTuple):
    """An index as it is stored."""

    head: bytes
    body: memoryview


def scan(file: File, format: Format, identity: bytes, progress: Progress, cpus: int) -> Image:
    one_chunk = format.is_one_chunk(file)
    if not file.remote:
        _let_the_clock_pass(int(file.version))
    try:
        if one_chunk or (file.remote and format.kind <= Kind.JSON_LINES):
            scanner = _scan_content(file, format, progress)
        elif file.remote:
            scanner = _scan_by_ranges(file, format, progress)
        else:
            scanner = _scan_in_place(file, format, progress, cpus)
        head, body = scanner.finish(identity, _arguments.MAX_LENGTH if one_chunk else CHUNK_BYTES)
        return Image(head, body.data)
    except FileChangedError:
        raise
    except CorruptDataError as error:
        raise CorruptDataError(f"{file.name}, {error}") from error.__cause__


def _let_the_clock_pass(modified: int) -> None:
    """A file that was rewritten within one tick of its clock would keep its time, and its index."""
    tick = 0.011 if modified % 10**9 else 2.0
    if 0 <= (age := time.time() - modified / 1e9) < tick:
        time.sleep(tick - age)


def _start(format: Format, first_bytes: bytes) -> int:
    has_mark = format.skips_byte_order_mark and first_bytes.startswith(codecs.BOM_UTF8)
    return len(codecs.BOM_UTF8) * has_mark


def _scan_content(file: File, format: Format, progress: Progress) -> _core.Scanner:
    scanner, first = _core.Scanner(format.kind), b""
    blocks = format.content(file)
    unreported = file.size
    while True:
        try:
            block = next(blocks, None)
        except FileChangedError:
            raise
        except (CorruptDataError, UnicodeError) as error:
            advice = ": pass its encoding=" * isinstance(error, UnicodeError)
            raise CorruptDataError(f"{scanner.place}: {error}{advice}") from error.__cause__
        if scanner.position == 0:
            first += block or b""
            if block is not None and codecs.BOM_UTF8.startswith(first):
                continue
            scanner = _core.Scanner(format.kind, _start(format, first))
            scanner.feed(first[scanner.position :])
        elif block:
            scanner.feed(block)
        # How much of a compressed file has been read is not known, so this runs ahead.
        step = unreported if block is None else min(len(block), unreported // 2)
        progress.advance(step)
        unreported -= step
        if block is None:
            return scanner


def _scan_by_ranges(file: File, format: Format, progress: Progress) -> _core.Scanner:
    scanner, window = _core.Scanner(format.kind), _SMALLEST_REQUEST
    while (start := scanner.position) < file.size:
        scanner.feed(_storage.read(file, start, start + window))
        far = scanner.skip(file.size - scanner.position) >= _WORTH_A_REQUEST
        window = _SMALLEST_REQUEST if far else min(16 * window, _LARGEST_REQUEST)
        progress.advance(scanner.position - start)
    return scanner


def _line_starts(descriptor: int, size: int, parts: int) -> Iterator[int]:
    for part in range(1, parts):
        near = size * part // parts
        if (found := os.pread(descriptor, min(2**16, size // parts), near).find(b"\n")) >= 0:
            yield near + found + 1


def _scan_in_place(file: File, format: Format, progress: Progress, cpus: int) -> _core.Scanner:
    def scan_part(bounds: tuple[int, int]) -> _core.Scanner:
        scanner = _core.Scanner(format.kind, bounds[0])
        while (start := scanner.position) < bounds[1]:
            scanner.read(descriptor, bounds[1])
            progress.advance(scanner.position - start)
        return scanner

    with open(file.path, "rb", buffering=0) as opened:
        descriptor = opened.fileno()
        try:
            in_parts = cpus > 1 and format.kind <= Kind.JSON_LINES
            parts = min(_MOST_PARTS_PER_CPU * cpus, file.size // _SMALLEST_PART) if in_parts else 1
            start = _start(format, os.pread(descriptor, 3, 0))
            cuts = [start, *_line_starts(descriptor, file.size, parts), file.size]
            if len(cuts) == 2:
                return scan_part((start, file.size))
            bounds = list(itertools.pairwise(cuts))
            with closing(threads.each(scan_part, bounds, threads=cpus)) as scanners:
                first = next(scanners)
                for scanner in scanners:
                    first.join(scanner)
            return first
        except OSError as error:
            raise OSError(error.errno, error.strerror, file.path) from None
        finally:
            local.check(file.path, os.fstat(descriptor), file.size, file.version)


def check_is_regular(file: File, op: str) -> None:
    """A pipe's size is 0, and it can be read only once."""
    if not file.remote and file.size == 0 and not stat.S_ISREG(os.stat(file.path).st_mode):
        raise ValueError(
            f"{file.name} is not a regular file, so it cannot be read by position: "
            f"use {op.replace('from_', 'read_')}"
        )
