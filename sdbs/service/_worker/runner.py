"""A worker's use of the engine: one iteration's graph, run a piece at a time."""

import collections
import contextlib
import itertools
import random
import sys
from array import array
from typing import Any, NamedTuple

import numpy as np
import xxhash

from sdbs import _core, _nesting
from sdbs._errors import AbortedError, ServiceError
from sdbs._graph import Graph, bind, describe, most_threads
from sdbs._sharding import rewrite
from sdbs.service._common import cuts
from sdbs.service._common.messages import Mark, Order, Setup
from sdbs.service._common.row_codec import RowCodec

_REPLAY_STEP = 64


class Made(NamedTuple):
    elements: list[Any]
    origins: list[int]
    mark: Mark
    error: BaseException | None  # raised after those elements


def _seed_globals(base: int, part: int) -> None:
    seed = xxhash.xxh3_64_intdigest(array("Q", (base, part)))
    random.seed(seed)
    np.random.seed(divmod(seed, 2**32))
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)


def _read(elements: _core.Pass, count: int, mark: Mark) -> Made:
    made = Made([], [], mark, None)
    try:
        for element in itertools.islice(elements, count):
            made.elements.append(element)
            made.origins.append(elements.origin)
    except BaseException as error:
        return made._replace(error=error)
    return made


class _Stream:
    """A split of unknown length, with a digest of all that it has yielded.

    The digest covers each element's origin. With a `codec` it covers the elements too, which is
    needed after a stage whose origins merely count its elements.
    """

    def __init__(self, elements: _core.Pass, codec: RowCodec | None) -> None:
        self.elements = elements
        self.offset = 0
        self._codec = codec
        self._digest = xxhash.xxh3_64()

    def _advance(self, count: int, expected: Mark) -> Made:
        made = _read(self.elements, count, expected)
        if self._codec:
            with contextlib.suppress(Exception):  # sending it will fail too, and say why
                for element, origin in zip(made.elements, made.origins, strict=True):
                    self._digest.update(self._codec.encode([element], [origin]).tobytes())
        else:
            self._digest.update(array("Q", made.origins))
        self.offset += len(made.elements)
        mark = self.offset, self._digest.intdigest()
        ended_early = len(made.elements) < count and not made.error and self.offset < expected[0]
        if ended_early or (self.offset == expected[0] > 0 and mark != expected):
            what = "elements" if self._codec else "source positions"
            raise ServiceError(
                f"a lost worker's stream was replayed, and its first {expected[0]} {what} did not "
                "repeat, so what was already delivered is unknown: make the stages before "
                "distribute() give the same each time they run in an epoch, with random_map for "
                "randomness"
            )
        return made._replace(mark=mark)

    def make(self, order: Order) -> Made:
        while self.offset < order.offset:
            goal = order.mark[0] if self.offset < order.mark[0] < order.offset else order.offset
            skipped = self._advance(min(goal - self.offset, _REPLAY_STEP), order.mark)
            if skipped.error or not skipped.elements:
                return Made([], [], order.mark, skipped.error)
        return self._advance(order.size, order.mark)


class _IndexedShare(_Stream):
    """It can begin anywhere, so nothing is replayed and there is nothing to check."""

    def __init__(self, elements: _core.Pass, offset: int) -> None:
        super().__init__(elements, None)
        self.offset = offset

    def _advance(self, count: int, expected: Mark) -> Made:
        return super()._advance(count, (0, 0))


class Runner:
    def __init__(self, graph: Graph, codec: RowCodec, setup: Setup) -> None:
        self._graph, self._codec, self._setup = graph, codec, setup
        # One process takes one core, unless a function was given threads, as for slow storage.
        threads = most_threads(graph)
        self._threads = threads if threads > 1 else 0
        self._buffers = codec.buffers
        self._streams: dict[int, _Stream] = {}  # by split
        # Orders are sent ahead, so one may still come for a split that has ended.
        self._ended: collections.deque[int] = collections.deque(maxlen=2)
        self._running: _core.Pass | None = None
        self._stopped = False
        self._indexed: _core.Plan | None = None
        self._splits: cuts.Splits | None = None
        if setup.policy == "dynamic" and bind(graph, running=False).indexed:
            self._indexed = _core.Plan(describe(graph, running=True), setup.random_before)
        elif not setup.shares:
            self._splits = cuts.Splits(graph, whole=cuts.runs_whole(graph, setup.policy))

    def stop(self) -> None:
        """From another thread: the piece in hand ends at its next row."""
        self._stopped = True
        if running := self._running:
            running.stop(0)

    def _start(self, plan: _core.Plan, **bounds: Any) -> _core.Pass:
        epoch_key = self._setup.epoch_key
        return _core.Pass(
            plan, epoch_key=epoch_key, threads=self._threads, buffers=self._buffers, **bounds
        )

    def _run(self, elements: _core.Pass) -> _core.Pass:
        self._running = elements
        if self._stopped:
            raise AbortedError("the iteration is over")
        return elements

    def make(self, order: Order) -> Made:
        if self._indexed:
            if order.number == 0:
                _seed_globals(self._setup.seed, order.task)
            elements = self._start(self._indexed, start=order.start, stop=order.stop)
            # Read to its end: a pass that is abandoned gives up its buffers.
            return _read(self._run(elements), order.size + 1, order.mark)
        if order.start in self._ended:
            return Made([], [], order.mark, None)
        with _nesting.binding_for(self._setup.inner_epoch):
            stream = self._streams.pop(order.start, None) or self._open(order)
        self._run(stream.elements)
        made = stream.make(order)
        if len(made.elements) == order.size:
            self._streams[order.start] = stream
        else:
            self._ended.append(order.start)
        return made

    def _open(self, order: Order) -> _Stream:
        setup, graph = self._setup, self._graph
        if self._splits:
            descriptions = self._splits.descriptions(order.start)
        else:
            if setup.policy != "off":
                _, graph = rewrite(graph, setup.policy, setup.shares, order.start)
            descriptions = describe(graph, running=True)
        plan = _core.Plan(descriptions, setup.random_before)
        # By the split and not by the worker, so that a replay draws the same.
        _seed_globals(setup.seed, order.start)
        if plan.indexed:
            return _IndexedShare(self._start(plan, start=order.offset), order.offset)
        counted = any(stage.origins_only_count for stage in graph)
        return _Stream(self._start(plan), self._codec if counted else None)
