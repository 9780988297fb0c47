"""What stands for a file or an array in a fingerprint."""

import bisect
import contextlib
import contextvars
import mmap
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import xxhash

from sdbs._storage import DEFAULT, Options, lookup, urls

_CHUNK_BYTES = 1 << 22
_CLOCK_TICK_NS = 20_000_000


def files_digest(
    paths: Iterable[str],
    options: Options = DEFAULT,
    note: Callable[[str, object], None] | None = None,
) -> bytes:
    """Covers each file's path, size and time of modification. `note` is told of each."""
    digest, here, now, newest = xxhash.xxh3_128(), os.getcwd(), time.time_ns(), 0
    paths = list(paths)
    remote = [path for path in paths if urls.is_url(path)]
    found = dict(zip(remote, lookup.look_up_all(remote, options), strict=True))
    for path in paths:
        facts: object = None  # for a missing file: whoever opens it says so, at its turn
        if path not in found:
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(path)
                facts = (status.st_size, status.st_mtime_ns, "" if os.path.isabs(path) else here)
                if newest < status.st_mtime_ns <= now + _CLOCK_TICK_NS:
                    newest = status.st_mtime_ns
        elif known := found[path]:
            facts = list(known.marks)
        digest.update(ascii((urls.unsigned(path), facts)).encode())
        if note:
            note(urls.unsigned(path), facts)
    # A file written again within one tick of the kernel's clock would keep its time.
    if (young := newest + _CLOCK_TICK_NS - time.time_ns()) > 0:
        time.sleep(young / 1e9)
    return digest.digest()


class _Mapping(NamedTuple):
    start: int
    end: int
    access: bytes
    offset: int
    path: bytes


_listed: contextvars.ContextVar[list[_Mapping]] = contextvars.ContextVar("mappings")


@contextlib.contextmanager
def listing_mappings_once() -> Iterator[None]:
    """For a walk over a graph, whose thousands of memory maps would each list all the others."""
    token = _listed.set([])
    try:
        yield
    finally:
        _listed.reset(token)


def _list_mappings() -> Iterator[_Mapping]:
    with open("/proc/self/maps", "rb") as lines:
        for line in lines:
            span, access, offset, _, _, *path = line.rstrip(b"\n").split(maxsplit=5)
            start, end = (int(edge, 16) for edge in span.split(b"-"))
            if path:
                yield _Mapping(start, end, access, int(offset, 16), path[0])


def _mapping_at(address: int) -> _Mapping | None:
    listed = _listed.get([])
    if not listed:
        listed += _list_mappings()
    before = bisect.bisect_right(listed, address, key=lambda mapping: mapping.start)
    return listed[before - 1] if before and address < listed[before - 1].end else None


def mapped_file(array: np.ndarray[Any, Any], mode: bytes = b"r--s") -> tuple[str, int] | None:
    """The file that a memory map shows, by default a read-only one, and its first item's offset.

    The kernel is asked, because a slice of a np.memmap repeats its parent's offset, and its
    file may have been replaced since it was mapped.
    """
    owner: Any = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if not isinstance(owner, mmap.mmap) or not os.path.exists("/proc/self/maps"):
        return None
    address = array.__array_interface__["data"][0]
    mapping = _mapping_at(address)
    if mapping and mapping.access == mode and os.path.isfile(mapping.path):
        return os.fsdecode(mapping.path), mapping.offset + address - mapping.start
    return None


def _update(digest: xxhash.xxh3_128, array: np.ndarray[Any, Any]) -> None:
    if array.nbytes <= _CHUNK_BYTES or array.size == 1:
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    elif len(array) == 1:
        _update(digest, array[0])
    else:
        step = max(1, _CHUNK_BYTES * len(array) // array.nbytes)
        for start in range(0, len(array), step):
            _update(digest, array[start : start + step])


def array_digest(array: np.ndarray[Any, Any]) -> bytes:
    """Covers the values in C order, which are read a few megabytes at a time."""
    digest = xxhash.xxh3_128()
    if array.dtype.names:
        for name in array.dtype.names:  # the gaps between fields hold anything
            digest.update(array_digest(array[name]))
    elif array.nbytes:
        _update(digest, np.asarray(array))
    return digest.digest()


def _quantized_digest(tensor: Any) -> bytes:
    """Its integers mean nothing without their scale."""
    if "per_tensor" in str(tensor.qscheme()):
        scale: object = tensor.q_scale(), tensor.q_zero_point()
    else:
        channels = tensor.q_per_channel_scales(), tensor.q_per_channel_zero_points()
        scale = tensor.q_per_channel_axis(), *map(tensor_digest, channels)
    return xxhash.xxh3_128_digest(ascii(scale).encode() + tensor_digest(tensor.int_repr()))


def tensor_digest(tensor: Any) -> bytes:
    if tensor.is_quantized:
        return _quantized_digest(tensor)
    plain = tensor.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return array_digest(plain.reshape(-1).view(sys.modules["torch"].uint8).numpy())
