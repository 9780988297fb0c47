"""Keeps plans in files, so that a machine's ranks make each once, and a restart not at all."""

import contextlib
import fcntl
import os
import threading
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from sdbs import _core

Words: TypeAlias = NDArray[np.int64]

# A plan that has not been used for so many seconds is removed when another is stored.
LIFETIMES = {".plan": 30 * 86_400, ".brief": 3_600}
_FORMAT = 1
_CHECKED_WORDS = 1 << 20  # at each end. Reading a whole plan would slow every start


class Key(NamedTuple):
    """All that a plan depends on."""

    facts: object  # whose repr tells them apart
    suffix: str | None  # one of LIFETIMES, or None for a plan that is not stored


def folder() -> str:
    from sdbs._files.indexes import default_folder  # its readers import Dataset, which needs this

    return os.path.join(default_folder(), "plans")


def _checksum(words: Words) -> int:
    digest = xxhash.xxh3_64(seed=len(words))
    digest.update(words[:_CHECKED_WORDS].data)
    digest.update(words[_CHECKED_WORDS:][-_CHECKED_WORDS:].data)
    return digest.intdigest() >> 1


def _load(path: str) -> Words | None:
    """None unless a whole plan is there. Its last word is a checksum."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            words = _core.map_read_only(file.fileno(), size - size % 8).view(np.int64)
    except OSError:
        return None
    if not len(words) or words[-1] != _checksum(words[:-1]):
        return None
    with contextlib.suppress(OSError):  # the folder may be shared read-only
        os.utime(path)
    return words[:-1]


def _remove_unused(plans: str) -> None:
    for entry in os.scandir(plans):
        name = entry.name.removesuffix(".lock").removesuffix(".part")
        if lifetime := LIFETIMES.get(os.path.splitext(name)[1]):
            with contextlib.suppress(OSError):
                if entry.stat().st_mtime < time.time() - lifetime:
                    os.unlink(entry)


def _save(path: str, words: Words) -> None:
    _remove_unused(os.path.dirname(path))
    # Machines that share the folder may not see each other's locks.
    part = os.path.join(os.path.dirname(path), f"{os.urandom(8).hex()}.brief.part")
    try:
        with open(part, "wb") as file:
            file.write(words.data)
            file.write(np.int64(_checksum(words)).tobytes())
            file.flush()
            os.fsync(file.fileno())
        os.replace(part, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(part)


def _warn_unstored(error: OSError) -> None:
    warnings.warn(
        f"sdbs cannot store a plan in {folder()} ({error.strerror}), so each process makes its own "
        "at each start: set SDBS_INDEX_DIR to a folder that has room and can be written",
        stacklevel=1,
    )


def _load_or_make(path: str, make: Callable[[], Words]) -> Words:
    if (words := _load(path)) is not None:
        return words
    with contextlib.ExitStack() as stack:
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            lock = stack.enter_context(open(path + ".lock", "wb"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a forked child may hold it too
        except OSError as error:
            _warn_unstored(error)
            return make()
        if (words := _load(path)) is not None:
            return words
        made = make()
        try:
            _save(path, made)
        except OSError as error:
            _warn_unstored(error)
    words = _load(path)
    return made if words is None else words


def find(key: Key, make: Callable[[], Words]) -> Words:
    """The stored plan, which is first made if no process has done so."""
    if not key.suffix:
        return make()
    name = xxhash.xxh3_128_hexdigest(ascii((_FORMAT, key.facts)).encode())
    return _load_or_make(os.path.join(folder(), name + key.suffix), make)


class Latest:
    """One stage's plan in one process, kept from pass to pass."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._held: tuple[object, Words] | None = None

    def get(self, facts: object, make: Callable[[], Words]) -> Words:
        with self._lock:
            if not self._held or self._held[0] != facts:
                self._held = None  # so that two are never in memory
                self._held = facts, make()
            return self._held[1]
