"""`Dataset.cache`. It opens its store each time the graph is bound to run."""

import reprlib
from functools import partial
from typing import Any

from sdbs import _arguments
from sdbs._cache import folders
from sdbs._cache.opener import Opener
from sdbs._cache.stats import CacheStats
from sdbs._graph import Context, Graph, subgraph
from sdbs._ops.stage import Count, Description, RowsVersion, Stage, Varies, no_fields, no_files
from sdbs._process_local import ProcessLocal


class Cache(Stage):
    op = "cache"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.SAME
    runs_per_split = False
    keeps_position = False
    order_fields = no_fields
    files = no_files
    has_rows_at_hand = True

    def __init__(self, place: folders.Place, key: Any, of_stream: bool) -> None:
        self.place = place
        self.key = key
        self.of_stream = of_stream
        self._opener = ProcessLocal(partial(Opener, place, of_stream))

    @property
    def params(self) -> dict[str, Any]:
        place = self.place
        return {"path": place.path, "memory": place.memory, "spill": place.spill, "key": self.key}

    def arguments(self) -> str:
        return repr(self.place.path) if self.place.path else ""

    def identity(self) -> dict[str, Any]:
        return {"key": self.key}

    def for_core(self, context: Context) -> Description:
        if not context.running or any(stage.binds_inputs_itself for stage in context.later()):
            unopened = {"cache": None, "filling": None, "length": 0, "warm": False}
            return {"kind": "cache", **unopened, "unsized": self.of_stream}
        filling = self._opener.get().open(context)
        if not filling:
            return {"kind": "hint"}  # which passes every row through
        store = filling.store
        return {
            "kind": "cache",
            "filling": filling,
            "cache": store,
            "length": store.describe()["length"],
            "warm": store.is_warm(),
        }

    def rows_version(self) -> RowsVersion:
        digits, identity = self._opener.get().opened()
        return RowsVersion((digits, identity), identity is not None, self.place.path is not None)

    def stats(self, graph: Graph) -> CacheStats:
        """`graph` is resolved, and ends with this stage."""
        return self._opener.get().stats(graph)

    @property
    def binds_inputs_itself(self) -> bool:
        return self.of_stream

    @property
    def vouches_for_inputs(self) -> bool:
        return self.key is not None


def cache_stage(
    graph: Graph, indexed: bool, endless: bool, path: Any, memory: Any, spill: Any, key: Any
) -> Cache:
    """Check the arguments, and that `graph` gives the same rows in every epoch."""
    if path is not None and (memory is not None or spill is not True):
        raise ValueError(
            "cache(path) keeps every row on disk, so it takes neither memory= nor spill=: for "
            "memory first and disk after, use cache(memory=..., spill=folder)"
        )
    if not isinstance(key, str | bytes | int | float | tuple | None):
        raise TypeError(f'key must be a name such as "v2", or a number, not {reprlib.repr(key)}')
    place = folders.Place(
        None if path is None else _arguments.folder("path", path),
        None if memory is None else _arguments.byte_count("memory", memory),
        spill if isinstance(spill, bool) else _arguments.folder("spill", spill),
    )
    if endless:
        raise ValueError("an endless dataset cannot be cached: call cache() before repeat()")
    for stage in reversed(graph):
        if refusal := stage.cache_refusal(indexed):
            raise ValueError(refusal)
    return Cache(place, key, of_stream=not indexed)


def nearest_stats(graph: Graph) -> CacheStats:
    """`graph` is resolved."""
    for index, stage in reversed(list(enumerate(graph))):
        if isinstance(stage, Cache):
            return stage.stats(subgraph(graph, index))
    raise ValueError("this dataset has no cache: call cache() on it first")
