"""Finds, opens and if need be builds the store of one `cache()`, in one process."""

import contextlib
import contextvars
import os
import secrets
import threading
import warnings
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, field

import xxhash

from sdbs import _core, _nesting
from sdbs._cache import folders, notes, stats
from sdbs._cache.filling import UNCACHED, Filling
from sdbs._errors import CacheFullError
from sdbs._fingerprint.fingerprint import Fingerprint, Shared
from sdbs._graph import Context, Graph, Links, bind, label
from sdbs._machine import discover_rank
from sdbs._ops.stage import Count


@dataclass
class _Binding:
    """What the caches of one graph share while it is bound, so that each stage is read once."""

    shared: Shared = field(default_factory=Shared)
    reclaimed: set[str] = field(default_factory=set)  # folders of temporary caches
    # By the ids of its stages, which are held so that no others get those ids.
    opened: dict[tuple[int, ...], tuple[Graph, Filling | None]] = field(default_factory=dict)


_bindings: "weakref.WeakKeyDictionary[Links, _Binding]" = weakref.WeakKeyDictionary()
# Opening a cache may bind its input, whose own caches then belong to the same binding.
_outer: contextvars.ContextVar[_Binding | None] = contextvars.ContextVar("binding", default=None)
_recorded: contextvars.ContextVar[list[Filling] | None] = contextvars.ContextVar(
    "fillings", default=None
)


@contextlib.contextmanager
def _within(binding: _Binding | None) -> Iterator[None]:
    token = _outer.set(binding)
    try:
        yield
    finally:
        _outer.reset(token)


@contextlib.contextmanager
def recording_fillings() -> Iterator[list[Filling]]:
    """Collects those of the caches that this thread opens."""
    fillings: list[Filling] = []
    token = _recorded.set(fillings)
    try:
        yield fillings
    finally:
        _recorded.reset(token)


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

    def _length(self, source: Graph, binding: _Binding) -> int:
        if self._of_stream:
            return folders.STREAM
        # An earlier cache may know, which spares a chain from binding each of its beginnings.
        for end in range(len(source), 0, -1):
            _, earlier = binding.opened.get(tuple(map(id, source[:end])), ((), None))
            if earlier:
                return earlier.store.describe()["length"]
            if source[end - 1].changes_count is not Count.SAME or source[end - 1].inputs != 1:
                break
        length = bind(source, running=False).length
        return (bind(source, running=True).length or 0) if length is None else length

    def open(self, context: Context) -> Filling | None:
        """None if there is no room even for an index."""
        graph = context.subgraph()
        binding = _outer.get() or _bindings.setdefault(context.links, _Binding())
        key = tuple(map(id, graph))
        if key not in binding.opened:
            with self._lock, _within(binding):
                binding.opened[key] = graph, self._open(graph, binding)
        filling, recorded = binding.opened[key][1], _recorded.get()
        binding.shared.has_idle_cache |= filling is None
        if filling and recorded is not None and not _outer.get():
            recorded.append(filling)
        return filling

    def _build(self, filling: Filling, stream: Graph, binding: _Binding) -> None:
        for stage in stream:
            stage.forget_inputs()
        with _nesting.binding_for(0):
            plan = bind(stream, running=True)
        with _within(None), recording_fillings():  # the functions may run other datasets
            filling.build(stream, plan)
        binding.shared.readings.clear()  # the functions may have changed what they hold

    def _open(self, graph: Graph, binding: _Binding) -> Filling | None:
        source = graph[:-1]
        length, fingerprint = self._length(source, binding), Fingerprint(graph, binding.shared)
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
                    self._place,
                    digits,
                    label(source),
                    length,
                    binding.reclaimed,
                    shared=not fingerprint.unknown,
                )
            except CacheFullError as error:
                if self._of_stream:
                    raise
                self._no_room = digits
                warnings.warn(f"{error}. {UNCACHED}", stacklevel=1)
                return None
            if self._place.path:
                with folders.unlocked_on_failure(store):
                    notes.write_and_explain(store, fingerprint)
        filling = Filling(store, fingerprint, self._place.spill is True)
        if store.describe()["building"]:
            try:
                with folders.unlocked_on_failure(store):
                    self._building = True
                    self._build(filling, source, binding)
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
