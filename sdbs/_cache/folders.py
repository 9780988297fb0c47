"""Where caches go, and how long those in memory live."""

import atexit
import contextlib
import errno
import os
import re
import sys
import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass

from sdbs import _core
from sdbs._errors import CacheFullError

STREAM = -1
FINGERPRINT = re.compile("[0-9a-f]{32}")
_MOST_KEPT = 64  # folders, two for a cache that may spill: each takes a file descriptor

_stores: "weakref.WeakSet[_core.CacheStore]" = weakref.WeakSet()
_keepers: dict[bytes, object] = {}
_roots: set[bytes] = set()
_leaving_process = 0


@dataclass(frozen=True)
class Place:
    """The arguments of `cache` that say where rows go. Paths are absolute."""

    path: str | None
    memory: int | None
    spill: str | bool


def _private(parent: str) -> str:
    return os.path.join(os.path.abspath(parent), f"sdbs-{os.geteuid()}")


def memory_root() -> str:
    usual = "/dev/shm" if os.path.isdir("/dev/shm") else tempfile.gettempdir()
    return _private(os.environ.get("SDBS_SHM_DIR") or usual)


def spill_root(spill: str | bool = True) -> str | None:
    if spill is True:
        spill = os.environ.get("SDBS_SPILL_DIR") or tempfile.gettempdir()
    return _private(spill) if spill else None


def candidates(place: Place, fingerprint: str) -> list[str]:
    """The folders that may hold a cache, in the order in which they are tried."""
    roots = [place.path] if place.path else [memory_root(), spill_root(place.spill)]
    return [os.path.join(root, fingerprint) for root in roots if root]


def stored_in(root: str) -> list[str]:
    """The folders in `root` that are named as caches are."""
    with os.scandir(root) as entries:
        return sorted(
            entry.path
            for entry in entries
            if FINGERPRINT.fullmatch(entry.name) and entry.is_dir(follow_symlinks=False)
        )


def disk_use(folder: str) -> int:
    total = 0
    with contextlib.suppress(OSError), os.scandir(folder) as entries:  # it may be going
        for entry in entries:
            status = entry.stat(follow_symlinks=False)
            total += min(status.st_size, status.st_blocks * 512)
    return total


def _leave() -> None:
    """The last process to use a cache in memory removes it."""
    for store in list(_stores):
        store.unlock()
    _keepers.clear()
    for root in _roots:
        _core.reclaim_caches(root)


def _leave_at_exit() -> None:
    global _leaving_process
    if _leaving_process != os.getpid():
        _leaving_process = os.getpid()
        atexit.register(_leave)
        # The processes that multiprocessing forks end without running atexit's functions.
        if finalizers := sys.modules.get("multiprocessing.util"):
            finalizers.Finalize(None, _leave, exitpriority=-100)


def _keep(folder: bytes) -> None:
    keeper = _core.keep_cache(folder)
    _keepers.pop(folder, None)
    _keepers[folder] = keeper
    for oldest in list(_keepers)[:-_MOST_KEPT]:
        _keepers.pop(oldest, None)


def _prepare(root: str, reclaimed: set[str]) -> bytes:
    """Also reclaims what killed processes left there, unless `reclaimed` has it already."""
    os.makedirs(os.path.dirname(root), exist_ok=True)
    _roots.add(os.fsencode(root))
    if root not in reclaimed:
        reclaimed.add(root)
        _core.reclaim_caches(os.fsencode(root))
    return os.fsencode(root)


def _open_temporary(
    place: Place, fingerprint: str, label: str, length: int, reclaimed: set[str]
) -> _core.CacheStore:
    spill = spill_root(place.spill)
    spill_to = _prepare(spill, reclaimed) if spill else b""
    disk = _core.MOST_OF_THE_DISK if place.spill is True else _core.NO_BUDGET
    memory = _core.HALF_OF_FREE_MEMORY if place.memory is None else place.memory
    name = os.fsencode(fingerprint)
    in_memory = os.path.join(_prepare(memory_root(), reclaimed), name)
    on_disk = os.path.join(spill_to, name)
    if not (spill and os.path.isdir(on_disk)):
        try:
            return _core.open_cache(
                in_memory, fingerprint, label, length, True, True, memory, spill_to, disk
            )
        except CacheFullError:
            # The mount may lack room even for a header.
            if not spill or os.path.exists(os.path.join(in_memory, b"header")):
                raise
    return _core.open_cache(on_disk, fingerprint, label, length, True, False, disk, b"", 0)


def open_store(
    place: Place, fingerprint: str, label: str, length: int, reclaimed: set[str], *, shared: bool
) -> _core.CacheStore:
    """For a stream this waits until it is built, or until this process may build it."""
    try:
        if place.path:
            os.makedirs(place.path, exist_ok=True)
            folder = os.fsencode(os.path.join(place.path, fingerprint))
            return _core.open_cache(
                folder, fingerprint, label, length, False, False, _core.NO_BUDGET, b"", 0
            )
        _leave_at_exit()
        store = _open_temporary(place, fingerprint, label, length, reclaimed)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise CacheFullError(f"the cache's disk space ran out: {error}") from None
    with unlocked_on_failure(store):
        _stores.add(store)
        facts = store.describe()
        for folder in (facts["folder"], facts["spill"]):
            if shared and folder:
                _keep(folder)
    return store


@contextlib.contextmanager
def unlocked_on_failure(store: _core.CacheStore) -> Iterator[None]:
    """A traceback would keep a builder's lock alive, and the next pass would wait for it."""
    try:
        yield
    except BaseException:
        store.unlock()
        raise
