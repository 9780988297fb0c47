"""Runs a dataset epoch after epoch, and knows where it is."""

import contextlib
import os
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

from sdbs import _arguments, _core, _forking, _nesting, _optional
from sdbs._cache.filling import building
from sdbs._errors import ClosedError
from sdbs._graph import Graph, bind, most_threads, needs_this_thread
from sdbs._machine import usable_cpus
from sdbs._running import other_loaders, stats
from sdbs._running.resting import note_resting
from sdbs._running.state import PositionCounting
from sdbs._sharding import Share, resolve
from sdbs._thread_safety.guard import lending_to

# Seconds that close() waits for functions that are running. One that never returns is left behind.
_CLOSE_GRACE = 2.0

_AnyLoader = TypeVar("_AnyLoader", bound="Loader")

_forking.guard_imports()


@dataclass
class _Run:
    """One pass, and where it began."""

    graph: Graph
    plan: _core.Plan
    elements: _core.Pass
    counting: PositionCounting
    epoch: int
    start: int
    shares: tuple[Share, ...]
    delivered: int | None = None  # counted here by whoever takes elements from the pass early


def length_of(graph: Graph) -> int:
    resolved = resolve(graph).graph
    plan = bind(resolved, running=False)
    if plan.endless:
        raise TypeError("an endless dataset has no length: give repeat() a count, or add take()")
    if not plan.counted:
        raise TypeError("a stream has no length until it has been read: cache() gives it one")
    length = bind(resolved, running=True).length if plan.length is None else plan.length
    assert length is not None
    return length


class Loader:
    """Runs a dataset on threads. Each pass over it is the next epoch. See `Dataset.loader`."""

    def __init__(
        self,
        dataset: Any,
        *,
        threads: int | None = None,
        prefetch: int | None = None,
        progress: bool = False,
    ) -> None:
        if not hasattr(dataset, "_graph"):
            raise TypeError(
                f"expected an sdbs dataset, not a {type(dataset).__name__}: "
                "make one with sdbs.from_sequence or sdbs.from_arrays"
            )
        self._graph: Graph = dataset._graph
        self._threads = _arguments.thread_count(threads, least=0)
        self._prefetch = (
            _arguments.MAX_LENGTH if prefetch is None else _arguments.integer("prefetch", prefetch)
        )
        self._progress = bool(progress)
        if progress:
            _optional.load("tqdm", needed_for="progress=True", extra="progress")
        self._epoch = 0
        self._position = 0
        self._epoch_was_chosen = False
        self._closed = False
        self._unfinished: _Run | None = None
        self._forget_passes()

    def _forget_passes(self) -> None:
        self._process = os.getpid()
        self._buffers = self._new_buffers()
        self._resting = _core.Threads()
        self._latest: _Run | None = None
        self._open: weakref.WeakSet[_core.Pass] = weakref.WeakSet()

    @property
    def epoch(self) -> int:
        """The epoch that the next pass runs."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the next pass's epoch. Setting the one just restored keeps its position."""
        epoch = _arguments.integer("epoch", epoch)
        if epoch != self._epoch:
            self._position = 0
        self._epoch, self._epoch_was_chosen = epoch, True
        self._unfinished = None

    def __len__(self) -> int:
        """The length of a whole epoch."""
        with self._building():
            return length_of(self._graph)

    def __bool__(self) -> bool:
        """Always true: otherwise `if loader` would ask a stream for its length."""
        return True

    def __iter__(self) -> Iterator[Any]:
        """One epoch, which is taken at the first `next`."""
        run = self._begin()
        try:
            elements = self._shown(run) if self._progress else self._delivered(run)
            yield from lending_to(run.graph, elements)
        finally:
            run.elements.stop()
        note_resting(self._resting)
        if self._unfinished is run:
            self._unfinished = None

    def _new_buffers(self) -> _core.Buffers:
        """A subclass may take the memory for batches from elsewhere."""
        return _core.Buffers()

    def _with_last_stages(self, graph: Graph) -> Graph:
        """A subclass may add maps here, which are no part of the state."""
        return graph

    def _delivered(self, run: _Run) -> Iterator[Any]:
        """A subclass may convert elements here, in the consumer."""
        return run.elements

    @contextlib.contextmanager
    def _building(self) -> Iterator[None]:
        """Binding a graph may build a stream's cache. Its bar appears only if that happens."""
        with contextlib.ExitStack() as stack:
            bar = None

            def report(rows: int) -> None:
                nonlocal bar
                from tqdm.auto import tqdm

                if bar is None:
                    bar = stack.enter_context(tqdm(desc="building the cache", unit=" rows"))
                bar.update(rows - bar.n)

            with building(self._threads, report if self._progress else None):
                yield

    def _shown(self, run: _Run) -> Iterator[Any]:
        from tqdm.auto import tqdm

        total = run.plan.length
        done = 0 if run.counting.across_ranks else run.start
        with tqdm(desc=f"epoch {run.epoch}", total=total, initial=done) as bar:
            for element in self._delivered(run):
                yield element  # first, or Ctrl-C in the bar would lose an element that is counted
                bar.update()

    def _thread_count(self) -> int:
        if self._threads is not None:
            return self._threads
        if needs_this_thread(self._graph):
            return 0
        grown = self._latest.elements.threads if self._latest else 0
        return min(_core.MAX_THREADS, max(usable_cpus(), grown, most_threads(self._graph)))

    def _warn_of_ranks(self, shares: tuple[Share, ...]) -> None:
        if any(share.may_be_unequal for share in shares):
            warnings.warn(
                "the ranks' shares may be unequal, and a rank that runs out first hangs the others "
                'in a collective: pass remainder="drop" or "pad" to auto_shard for training, or '
                '"keep" for evaluation',
                stacklevel=4,
            )
        if self._unfinished and any(s.discovered and s.num_shards > 1 for s in shares):
            warnings.warn(
                f"epoch {self._unfinished.epoch} was not finished, and this pass runs epoch "
                f"{self._epoch}: unless every rank did the same they are now out of step. Call "
                "set_epoch before each pass, and peek with head()",
                stacklevel=4,
            )

    def _warn_of_whole_data(self) -> None:
        """A subclass that is made for training may expect ranks to divide the data."""

    def _begin(self) -> _Run:
        if self._closed:
            raise ClosedError("the loader was closed: make a new one with dataset.loader()")
        if self._process != os.getpid():
            self._forget_passes()
        if not self._epoch_was_chosen and (nested := _nesting.epoch_for(self)) is not None:
            self._epoch, self._unfinished = nested, None
        elif self._latest is None:
            other_loaders.fit_to_worker(self)
        resolved = resolve(self._graph)
        self._warn_of_ranks(resolved.shares)
        self._warn_of_whole_data()
        counting = PositionCounting.of(self._graph, resolved.shares)
        start = self._position
        if start and counting.across_ranks:
            resolved, start = resolve(self._graph, offset=start), 0
        graph = self._with_last_stages(resolved.graph)
        began = time.monotonic()
        with self._building(), _nesting.binding_for(self._epoch):
            plan = bind(graph, running=True)
        for stage in graph:
            stage.check_open_files(began)
        elements = _core.Pass(
            plan,
            epoch=self._epoch,
            start=start,
            threads=self._thread_count(),
            adaptive=self._threads is None,
            prefetch=self._prefetch,
            buffers=self._buffers,
            resting=self._resting,
        )
        run = _Run(graph, plan, elements, counting, self._epoch, self._position, resolved.shares)
        self._latest = self._unfinished = run
        self._epoch, self._position = self._epoch + 1, 0
        self._open.add(elements)
        return run

    def _counting(self) -> PositionCounting:
        return PositionCounting.of(self._graph, resolve(self._graph).shares)

    def state_dict(self) -> dict[str, Any]:
        """A small, JSON-safe record of the elements delivered so far. Any thread may take it."""
        # A pass that begins is published before it moves these, so they are read first.
        epoch, position = self._epoch, self._position
        if run := self._unfinished:
            delivered = run.elements.delivered if run.delivered is None else run.delivered
            return run.counting.save(run.epoch, run.start + delivered * run.counting.stride)
        return self._counting().save(epoch, position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass continue exactly where `state` was taken."""
        self._epoch, self._position = self._counting().restore(state)
        self._unfinished, self._epoch_was_chosen = None, True

    def stats(self) -> stats.LoaderStats:
        """Where the time of the latest pass went, so far. Print it for a table and advice."""
        if run := self._latest:
            grows = self._threads is None
            return stats.measure(run.graph, run.plan, run.elements, run.epoch, run.shares, grows)
        return stats.LoaderStats(0, 0.0, 0.0, self._thread_count(), ())

    def close(self) -> None:
        """Stop any running pass and free its threads and memory. The state stays readable."""
        self._closed = True
        self._buffers = _core.Buffers()
        for elements in list(self._open):
            elements.stop(_CLOSE_GRACE)
        self._resting.stop()

    def __enter__(self: _AnyLoader) -> _AnyLoader:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is KeyboardInterrupt:
            for elements in list(self._open):
                elements.stop()
        self.close()
