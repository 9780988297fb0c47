"""A `distribute` whose workers' shares take turns, an element each, as in PyTorch's DataLoader.

Each share is read as an iteration of its own, so a quick worker waits for a slow one instead of
piling up elements here. The workers' global generators are left for the graph to seed.
"""

import collections
import contextlib
from collections.abc import Generator
from functools import partial
from typing import Any

from sdbs._dataset import Dataset
from sdbs._graph import Graph
from sdbs._ops.distribute import Distribute, DistributeOptions
from sdbs.service._client.cluster import Cluster
from sdbs.service._client.reader import PassRequest, Reader

_END: Any = object()


class _InTurnReader(Reader):
    def __init__(self, shares: list[int], options: DistributeOptions) -> None:
        super().__init__(options)
        self._shares = shares

    def rows(self, graph: Graph, *asked: int) -> Generator[Any, None, None]:
        with contextlib.ExitStack() as readings:
            waiting: collections.deque[tuple[Any, collections.deque[Any]]] = collections.deque()
            for share in self._shares:
                reading = self.join(graph, PassRequest(*asked)._replace(start=share), alone=True)
                readings.callback(reading.close)
                waiting.append((reading.pieces(), collections.deque()))
            while waiting:
                pieces, rows = waiting[0]
                if rows:
                    waiting.rotate(-1)
                    yield tuple([each] for each in rows.popleft())
                elif (piece := next(pieces, _END)) is _END:
                    waiting.popleft()
                elif piece:
                    rows.extend(zip(piece.elements, piece.origins, strict=True))
                    del piece
                else:
                    yield [], []


def classes_sent(dataset: Dataset) -> tuple[type, ...]:
    """Those that travelled by value. Their instances come back whole only if a graph names them."""
    stage = dataset._graph[-1]
    assert isinstance(stage, Distribute)
    registered = stage.reader.get().registered
    return tuple(registered.codec.classes.values()) if registered else ()


def in_turn(dataset: Dataset, cluster: Cluster, workers: int, first: int) -> Dataset:
    """As `distribute(cluster, policy="hint")`, in turns that begin with worker `first`."""
    reader = partial(_InTurnReader, [(first + step) % workers for step in range(workers)])
    return dataset._then(
        Distribute(DistributeOptions(cluster, "hint"), False, reader, str(workers))
    )
