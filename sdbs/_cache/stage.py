"""The stage that `Dataset.cache` adds, which opens its store each time the graph is bound."""

import contextlib
import os
import re
import reprlib
import secrets
import threading
import warnings
import weakref
from typing import Any

import xxhash

from sdbs import _arguments, _core
from sdbs._cache import folders, stats
from sdbs._cache.filling import UNCACHED, Filling
from sdbs._errors import CacheFullError
from sdbs._fingerprint.fingerprint import Fingerprint
from sdbs._graph import Description, Graph, Stage, bind, disordered_by, reshuffles, subgraph_start
from sdbs._machine import discover_rank

_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?)b?|b)?\s*", re.IGNORECASE)


def _bytes(memory: Any) -> int | None:
    if isinstance(memory, str):
        if not (size := _SIZE.fullmatch(memory)):
            raise ValueError(
                f'memory must be bytes, or a size such as "4GiB" or "500MB", not {memory!r}'
            )
        power = " kmgt".index((size[2] or " ").lower())
        memory = int(float(size[1]) * (1024 if size[3] else 1000) ** power)
    return None if memory is None else _arguments.integer("memory", memory)


def _folder(name: str, value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be a folder, not {reprlib.repr(value)}")
    path = os.fsdecode(value)
    if not path or "://" in path or "\0" in path:
        raise ValueError(f"{name} must be a folder on this machine, not {path!r}")
    return os.path.abspath(os.path.expanduser(path))


def _refuse_epochs(graph: Graph, endless: bool) -> None:
    if endless:
        raise ValueError("an endless dataset cannot be cached: call cache() before repeat()")
    if any(stage.op == "random_map" for stage in graph):
        raise ValueError(
            "cache() after random_map() would freeze one epoch's draws: call cache() first"
        )
    if any(stage._description.get("shared") for stage in graph):
        raise ValueError(
            "cache() after distribute(job=...) would freeze one client's part of one epoch: call "
            "cache() first"
        )
    if reshuffles(graph):
        raise ValueError(
            "cache() after shuffle() would freeze one epoch's order: call cache() first, or pass "
            "reshuffle=False"
        )


def cache_stage(
    graph: Graph, indexed: bool, endless: bool, path: Any, memory: Any, spill: Any, key: Any
) -> "CacheStage":
    if path is not None and (memory is not None or spill is not True):
        raise ValueError(
            "cache(path) keeps every row on disk, so it takes neither memory= nor spill=: for "
            "memory first and disk after, use cache(memory=..., spill=folder)"
        )
    if not isinstance(key, str | bytes | int | float | tuple | None):
        raise TypeError(f'key must be a name such as "v2", or a number, not {reprlib.repr(key)}')
    place = folders.Place(
        None if path is None else _folder("path", path),
        _bytes(memory),
        spill if isinstance(spill, bool) else _folder("spill", spill),
    )
    _refuse_epochs(graph, endless)
    return CacheStage(place, key, not indexed)


class _Use:
    """One stage's cache in one process."""

    def __init__(self) -> None:
        self.process = os.getpid()
        self.lock = threading.RLock()
        self.digits = ""
        self.store: _core.CacheStore | None = None
        self.fillings: weakref.WeakSet[Filling] = weakref.WeakSet()
        self.building = False
        self.no_room = ""  # a fingerprint whose store could not be made
        # A private cache is named by these. The objects are held so that no others get their ids.
        self.secret = secrets.token_hex()
        self.unknown: dict[int, object] = {}


class CacheStage(Stage):
    def __init__(self, place: folders.Place, key: Any, stream: bool) -> None:
        params = {"path": place.path, "memory": place.memory, "spill": place.spill, "key": key}
        super().__init__("cache", params, shown=repr(place.path) if place.path else "")
        self._place = place
        self._stream = stream
        self._latest_use = _Use()

    def __reduce__(self) -> tuple[Any, ...]:
        return CacheStage, (self._place, self.params["key"], self._stream)

    @property
    def _use(self) -> _Use:
        if self._latest_use.process != os.getpid():
            self._latest_use = _Use()
        return self._latest_use

    def _digits(self, taken: Fingerprint) -> str:
        if not taken.unknown:
            return taken.digits
        if self._place.path:
            raise ValueError(_cannot_read(taken, "cache(path) could not tell when it changes"))
        ids = [id(thing) for _, thing in taken.unknown]
        self._use.unknown.update((id(thing), thing) for _, thing in taken.unknown)
        return xxhash.xxh3_128_hexdigest(f"{taken.digits} {self._use.secret} {ids}".encode())

    def _describe(self, graph: Graph, index: int, running: bool) -> Description:
        if not running or _is_bound_elsewhere(graph, index):
            return {**self._description, "unsized": self._stream}
        with self._use.lock:
            filling = self._open(graph[subgraph_start(graph, index) : index + 1])
        if not filling:
            return {**self._description, "kind": "hint"}
        store = filling.store
        return {
            **self._description,
            "function": filling,
            "store": store,
            "count": store.describe()["length"],
            "warm": store.is_warm(),
        }

    def _length(self, source: Graph) -> int:
        if self._stream:
            return folders.STREAM
        length = bind(source, running=False).length
        return (bind(source, running=True).length or 0) if length is None else length

    def _open(self, graph: Graph) -> Filling | None:
        """None if there is no room even for an index."""
        use, source = self._use, graph[:-1]
        length, taken = self._length(source), Fingerprint(graph)
        digits = self._digits(taken)
        store = use.store
        if not (store and use.digits == digits and store.is_current()):
            if use.no_room == digits:
                return None
            use.store = store = None  # so that it can give way to the new one
            use.digits = digits
            if taken.unknown and discover_rank()[0] > 1:
                warnings.warn(_cannot_read(taken, "each rank keeps its own cache"), stacklevel=1)
            label = " -> ".join(stage._name for stage in source)
            try:
                store = folders.open_store(
                    self._place, digits, label, length, shared=not taken.unknown
                )
            except CacheFullError as error:
                if self._stream:
                    raise
                use.no_room = digits
                warnings.warn(f"{error}. {UNCACHED}", stacklevel=1)
                return None
        filling = Filling(store, taken, self._place.spill is True)
        if store.describe()["building"]:
            try:
                with folders.unlocked_on_failure(store):
                    use.building = True
                    filling.build(source)
            finally:
                use.building = False
        use.store = store
        use.fillings.add(filling)
        return filling

    def _stats(self, graph: Graph) -> stats.CacheStats:
        """`graph` ends in this stage. This takes no lock, so it answers during a build."""
        use = self._use
        digits, store = use.digits, use.store
        # In a pass, the functions' own counters would make the fingerprint look new.
        in_pass = use.building or any(not filling.settled for filling in list(use.fillings))
        if not in_pass:
            digits = self._digits(Fingerprint(graph))
        own = store if store and digits == use.digits else None
        if own and (in_pass or own.is_current()):
            return stats.measure(own)
        for folder in folders.candidates(self._place, digits):
            with contextlib.suppress(FileNotFoundError):
                return stats.measure(_core.inspect_cache(os.fsencode(folder)))
        return stats.CacheStats("full" if use.no_room == digits else "building", digits)


def _cannot_read(taken: Fingerprint, consequence: str) -> str:
    return (
        f"sdbs cannot fingerprint {taken.unknown[0][0]}, so {consequence}: pass key=, as in "
        'key="v1", and change it whenever that object would give other rows'
    )


def _is_bound_elsewhere(graph: Graph, index: int) -> bool:
    """Whether only a later cache's build, or workers, read this one and need to know its length."""
    return any(
        stage._stream if isinstance(stage, CacheStage) else disordered_by((stage,))
        for later, stage in enumerate(graph[index + 1 :], index + 1)
        if subgraph_start(graph, later) <= index
    )


def nearest_stats(graph: Graph) -> stats.CacheStats:
    """`graph` is resolved."""
    for index, stage in reversed(list(enumerate(graph))):
        if isinstance(stage, CacheStage):
            return stage._stats(graph[subgraph_start(graph, index) : index + 1])
    raise ValueError("this dataset has no cache: call cache() on it first")
