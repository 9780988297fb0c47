"""`sdbs.from_tar` and the other indexed sources of files. The formats are in sdbs/_files/."""

import threading
import time
from collections.abc import Iterable
from typing import Any

import xxhash

from sdbs import _core, _paths, _storage
from sdbs._files.pools import Opened, Opener, default_memory
from sdbs._graph import Context, Graph, bind, contexts, subgraph
from sdbs._ops.from_files import FromFiles
from sdbs._ops.stage import Count, Description, Stage, Varies
from sdbs._process_local import ProcessLocal
from sdbs._sharding import Share, resolve
from sdbs._storage import Options

# A process has one list of files for each share that it reads, and seldom more than one share.
_MOST_LISTS = 4


class _Lists:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.opened: dict[tuple[str, ...], Opened] = {}
        self.pools: dict[Opened, Any] = {}
        self.checked_at = 0.0  # when all that are open were last known to be unchanged


def _paths_of(listing: Graph) -> tuple[str, ...]:
    if len(listing) == 1 and isinstance(listing[0], FromFiles):
        return listing[0].paths
    return tuple(map(_paths.text, _core.Pass(bind(listing, running=True))))


def runs_here(context: Context) -> bool:
    return context.running and not any(stage.binds_inputs_itself for stage in context.later())


class FileSource(Stage):
    """Its input is the list of files, of which the "file" policy leaves it a share."""

    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = False
    keeps_position = False
    runs_in_parallel = True
    binds_inputs_itself = True

    def __init__(
        self,
        op: str,
        listing: Graph,
        opener: Opener,
        memory: int | None,
        storage_options: Options,
        options: dict[str, Any],
    ) -> None:
        self._op = op
        self._listing = listing
        self._opener = opener
        self.memory = memory
        self.storage_options = storage_options
        self.options = options
        self.calls_python = op == "from_jsonl"
        self._lists = ProcessLocal(_Lists)

    @property
    def op(self) -> str:
        return self._op

    @property
    def params(self) -> dict[str, Any]:
        return {**self.options, "memory": self.memory}

    def _open(self, listing: Graph) -> Opened:
        """`listing` is its input, resolved."""
        paths, lists = _paths_of(listing), self._lists.get()
        with lists.lock:
            if not (opened := lists.opened.get(paths)):
                if not lists.opened:
                    lists.checked_at = time.monotonic()
                absolute = list(map(_paths.absolute, paths))
                opened = self._opener.open(_storage.identify(absolute, self.storage_options))
                if len(lists.opened) == _MOST_LISTS:
                    lists.pools.pop(lists.opened.pop(next(iter(lists.opened))), None)
                lists.opened[paths] = opened
        return opened

    def pool(self, listing: Graph, whole: Graph) -> Any:
        """The core's pool of its chunks. The sources in `whole` share the default memory."""
        opened, lists = self._open(listing), self._lists.get()
        with lists.lock:
            if opened not in lists.pools:
                sources = sum(isinstance(stage, FileSource) for stage in whole)
                memory = default_memory() // sources if self.memory is None else self.memory
                lists.pools[opened] = opened.start(memory)
            return lists.pools[opened]

    def order_fields(self, shares: tuple[Share, ...] = ()) -> tuple[int | str, ...]:
        """How many rows there are, and a digest of how many each file has.

        Where one of `shares` deals files, only this rank's count, so the rest need no index.
        """
        dealt = [each.graph for each in shares if each.policy != "data" and self in each.graph]
        own = subgraph(dealt[-1], dealt[-1].index(self))[:-1] if dealt else None
        listing = own or resolve(self._listing).graph
        rows = self._open(listing).rows
        return sum(rows), xxhash.xxh32_hexdigest(repr(rows).encode())

    def files(self, context: Context) -> Iterable[str]:
        listing = context.inputs()
        return () if all(stage.only_chooses for stage in listing) else _paths_of(listing)

    def check_open_files(self, since: float) -> None:
        lists, now = self._lists.get(), time.monotonic()
        if lists.checked_at <= since:
            for opened in list(lists.opened.values()):
                _storage.check_unchanged(opened.files, self.storage_options)
            lists.checked_at = now

    def identity(self) -> dict[str, Any]:
        return dict(self.options)

    def for_core(self, context: Context) -> Description:
        pool = self.pool(context.inputs(), context.links.graph) if runs_here(context) else None
        description: Description = {"kind": self._opener.kind, "unsized": not pool, "pool": pool}
        if self._opener.kind == "records":
            reader = next((stage for stage in context.later() if stage.runs_in_parallel), None)
            description["for_python"] = reader is None or reader.calls_python
        return description

    def record_of(self, context: Context, origin: int, salt: int) -> str | None:
        for path, rows in zip(
            _paths_of(context.inputs()), self._open(context.inputs()).rows, strict=True
        ):
            if origin < rows:
                return f"record {origin + 1} of {_paths.unsigned(path)}"
            origin -= rows
        return None

    def counts(self, context: Context) -> dict[str, int] | None:
        """Its pool's size, and what this process has read. None before the pool is started."""
        lists = self._lists.get()
        opened = lists.opened and lists.opened.get(_paths_of(context.inputs()))
        if not opened or opened not in lists.pools:
            return None
        return _core.describe_pool(lists.pools[opened])


def bytes_read_per_byte(graph: Graph) -> float | None:
    """Over all its file sources. None if they have given no row in this process."""
    pools = [
        counts
        for stage, context in contexts(graph, running=False)
        if isinstance(stage, FileSource) and (counts := stage.counts(context))
    ]
    delivered = sum(pool["delivered_bytes"] for pool in pools)
    return sum(pool["read_bytes"] for pool in pools) / delivered if delivered else None
