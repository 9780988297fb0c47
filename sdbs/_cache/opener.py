"""Finds, opens and if need be builds the store of one `cache()`, in one process."""

import contextlib
import os
import secrets
import threading
import warnings
import weakref

import xxhash

from sdbs import _core
from sdbs._cache import folders, stats
from sdbs._cache.filling import UNCACHED, Filling
from sdbs._errors import CacheFullError
from sdbs._fingerprint.fingerprint import Fingerprint
from sdbs._graph import Graph, bind, label
from sdbs._machine import discover_rank


class Opener:
    """Each `graph` that it is given is resolved, and ends with the cache."""

    def __init__(self, place: folders.Place, of_stream: bool) -> None:
        self._place = place
        self._of_stream = of_stream
        self._lock = threading.RLock()
        self._store: _core.CacheStore | None = None
        self._store_digits = ""
        self._fillings: weakref.WeakSet[Filling] = weakref.WeakSet()
        self._building = False
        self._no_room = ""  # a fingerprint whose store could not be made
        # Objects that cannot be fingerprinted give a private cache, named by this secret and by
        # their ids. They are held so that no other object gets one of those ids.
        self._secret = secrets.token_hex()
        self._unknown: dict[int, object] = {}

    def _digits(self, fingerprint: Fingerprint) -> str:
        if not fingerprint.unknown:
            return fingerprint.digits
        if self._place.path:
            raise ValueError(
                _cannot_read(fingerprint, "cache(path) could not tell when it changes")
            )
        ids = [id(thing) for _, thing in fingerprint.unknown]
        self._unknown.update((id(thing), thing) for _, thing in fingerprint.unknown)
        return xxhash.xxh3_128_hexdigest(f"{fingerprint.digits} {self._secret} {ids}".encode())

    def _length(self, source: Graph) -> int:
        if self._of_stream:
            return folders.STREAM
        length = bind(source, running=False).length
        return (bind(source, running=True).length or 0) if length is None else length

    def open(self, graph: Graph) -> Filling | None:
        """None if there is no room even for an index."""
        with self._lock:
            return self._open(graph)

    def _open(self, graph: Graph) -> Filling | None:
        source = graph[:-1]
        length, fingerprint = self._length(source), Fingerprint(graph)
        digits = self._digits(fingerprint)
        store = self._store
        if not (store and self._store_digits == digits and store.is_current()):
            if self._no_room == digits:
                return None
            self._store = store = None  # so that it can give way to the new one
            self._store_digits = digits
            if fingerprint.unknown and discover_rank()[0] > 1:
                warnings.warn(
                    _cannot_read(fingerprint, "each rank keeps its own cache"), stacklevel=1
                )
            try:
                store = folders.open_store(
                    self._place, digits, label(source), length, shared=not fingerprint.unknown
                )
            except CacheFullError as error:
                if self._of_stream:
                    raise
                self._no_room = digits
                warnings.warn(f"{error}. {UNCACHED}", stacklevel=1)
                return None
        filling = Filling(store, fingerprint, self._place.spill is True)
        if store.describe()["building"]:
            try:
                with folders.unlocked_on_failure(store):
                    self._building = True
                    filling.build(source)
            finally:
                self._building = False
        self._store = store
        self._fillings.add(filling)
        return filling

    def opened(self) -> tuple[str, int | None]:
        """The latest fingerprint, and the identity of its store, which is new if it is rebuilt."""
        with self._lock:
            return self._store_digits, self._store.describe()["identity"] if self._store else None

    def stats(self, graph: Graph) -> stats.CacheStats:
        """This takes no lock, so it answers during a build."""
        digits, store = self._store_digits, self._store
        # In a pass, the functions' own counters would make the fingerprint look new.
        in_pass = self._building or any(not filling.settled for filling in list(self._fillings))
        if not in_pass:
            digits = self._digits(Fingerprint(graph))
        own = store if store and digits == self._store_digits else None
        if own and (in_pass or own.is_current()):
            return stats.measure(own)
        for folder in folders.candidates(self._place, digits):
            with contextlib.suppress(FileNotFoundError):
                return stats.measure(_core.inspect_cache(os.fsencode(folder)))
        return stats.CacheStats("full" if self._no_room == digits else "building", digits)


def _cannot_read(fingerprint: Fingerprint, consequence: str) -> str:
    return (
        f"sdbs cannot fingerprint {fingerprint.unknown[0][0]}, so {consequence}: pass key=, as in "
        'key="v1", and change it whenever that object would give other rows'
    )
