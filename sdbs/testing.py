"""Looks inside the data service, for tests of one's own pipelines and clusters."""

import contextlib
from collections.abc import Generator
from typing import Any, NamedTuple

from sdbs import _core
from sdbs._dataset import Dataset, check_dataset
from sdbs._errors import ServiceError
from sdbs._graph import Graph, bind
from sdbs._sharding import resolve
from sdbs.service._client.cluster import Cluster
from sdbs.service._client.reader import PassRequest, Reader, distribute_stage
from sdbs.service._client.session import Reading

__all__ = ["Iteration", "Task", "create_iteration", "read_by_worker"]


class Task(NamedTuple):
    """One worker's part in an iteration. `worker` is its address."""

    id: int
    worker: str


class Iteration:
    """An epoch that has a client, which reads nothing. See `create_iteration`."""

    def __init__(self, tasks: list[Task], reading: Reading) -> None:
        self.tasks = tasks
        self._reading = reading

    def close(self) -> None:
        """Release the client, so that the iteration is collected."""
        self._reading.close()

    def __enter__(self) -> "Iteration":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def _join(cluster: Cluster, ds: Dataset, policy: str, target: str) -> Reading:
    """Let the engine begin epoch 0, but keep the reading from it."""
    check_dataset("sdbs.testing", ds)
    if not isinstance(cluster, Cluster):
        raise TypeError(f"expected a cluster, such as sdbs.LocalCluster(2), not {cluster!r}")
    readings = []

    class Keeper(Reader):
        def rows(self, graph: Graph, *asked: int) -> Generator[Any, None, None]:
            readings.append(self.join(graph, PassRequest(*asked)))
            yield from ()

    stage = distribute_stage(ds._graph, cluster, policy, target=target, make_reader=Keeper)
    next(_core.Pass(bind((*resolve(ds._graph).graph, stage), running=True)), None)
    return readings[0]


def read_by_worker(
    cluster: Cluster, ds: Dataset, policy: str, target: str = "any"
) -> dict[str, list[Any]]:
    """Read epoch 0 of `ds` under `policy`. Returns each worker's elements, by its address."""
    elements: dict[str, list[Any]] = {}
    with contextlib.closing(_join(cluster, ds, policy, target)) as reading:
        elements.update((task.worker, []) for task in _tasks(cluster, reading))
        for piece in filter(None, reading.pieces()):
            elements.setdefault(piece.worker, []).extend(piece.elements)
    return elements


def create_iteration(cluster: Cluster, ds: Dataset, policy: str) -> Iteration:
    """Begin epoch 0 of `ds` without reading it. Raises `ServiceError` if no worker takes part."""
    reading = _join(cluster, ds, policy, "any")
    tasks = _tasks(cluster, reading)
    if not tasks:
        reading.close()
        raise ServiceError("the iteration has no tasks: the cluster has no running worker")
    return Iteration(tasks, reading)


def _tasks(cluster: Cluster, reading: Reading) -> list[Task]:
    iterations = cluster.state()["iterations"]
    return [Task(**t) for each in iterations if each["id"] == reading.step for t in each["tasks"]]
