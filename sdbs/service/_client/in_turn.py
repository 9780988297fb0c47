"""A `distribute` whose workers' shares take turns, an element each, as in PyTorch's DataLoader.

Each share is read as an iteration of its own, so a quick worker waits for a slow one instead of
piling up elements here. The workers' global generators are left for the graph to seed.
"""

import collections
import contextlib
from collections.abc import Generator
from typing import Any

from sdbs._dataset import Dataset
from sdbs._graph import Graph, subgraph_start
from sdbs.service._client.cluster import Cluster
from sdbs.service._client.reader import DistributeStage
from sdbs.service._common.messages import Sharing

_END: Any = object()


class _InTurnStage(DistributeStage):
    sharing = Sharing.PRIVATE

    def _rows(self, graph: Graph, index: int, *occasion: int) -> Generator[Any, None, None]:
        sent = graph[subgraph_start(graph, index) : index]
        epoch, turn, _, length, random_before = occasion
        with contextlib.ExitStack() as readings:
            waiting: collections.deque[tuple[Any, collections.deque[Any]]] = collections.deque()
            for share in self.params["turns"]:
                reading = self.join(sent, epoch, turn, share, length, random_before, alone=True)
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
    reader = dataset._graph[-1]._reader  # type: ignore[attr-defined]
    return tuple(reader.registered.leaves.classes.values()) if reader and reader.registered else ()


def in_turn(dataset: Dataset, cluster: Cluster, workers: int, first: int) -> Dataset:
    """As `distribute(cluster, policy="hint")`, in turns that begin with worker `first`."""
    usual = dataset.distribute(cluster, policy="hint")._graph[-1]
    params = {**usual.params, "turns": [(first + step) % workers for step in range(workers)]}
    stage = _InTurnStage("distribute", params, kind="remote", shown=str(workers), count=0)
    return dataset._then(stage)
