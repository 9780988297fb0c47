"""The worker: makes the pieces that it is ordered to, and keeps them for its clients to pull."""

import os
import reprlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

from sdbs import _core
from sdbs._errors import AbortedError
from sdbs._graph import Graph
from sdbs.service._common import shipping
from sdbs.service._common.messages import Order, Setup, piece_key
from sdbs.service._common.remote import RemoteRendezvous, WorkerCache
from sdbs.service._common.rendezvous import Rendezvous, settle
from sdbs.service._common.row_codec import RowCodec
from sdbs.service._transports.sockets import in_background
from sdbs.service._transports.transport import Reply, Transport
from sdbs.service._worker.runner import Made, Runner

# Each worker is one of many, so libraries are not to take every core. One hash seed gives sets
# the same order in all of them, which shards and replays rely on.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}


class _Dataset(NamedTuple):
    parts: Sequence[Any]
    graph: Graph
    codec: RowCodec


class Worker:
    def __init__(self, transport: Transport, serial: int, incarnation: int) -> None:
        self.transport = transport
        self.address = f"{transport.host}:{serial}"
        self.rendezvous = RemoteRendezvous(
            self.address, incarnation, WorkerCache(transport.connect), keeps=True
        )
        self.on_pull = self.rendezvous.on_pull
        self.on_cancel_pull = self.rendezvous.on_cancel_pull
        self.on_retire_parcels = transport.retire_parcels
        self._lock = threading.Lock()
        self._tasks: dict[int, _Task] = {}
        self._datasets: dict[str, _Dataset] = {}

    def on_hello(self) -> tuple[str, int, str]:
        return self.address, os.getpid(), self.transport.machine

    def on_make(
        self, fields: tuple[Any, ...], setup: Setup | None, drops: list[tuple[int, int]]
    ) -> Reply | None:
        """Answered with a report and any failure; with None if the iteration is over."""
        order = Order(*fields)
        with self._lock:
            task = self._tasks.get(order.task)
            if not task:
                if self.rendezvous.is_over(order.step):
                    return None
                task = self._tasks[order.task] = _Task(self, order.step)
        self.on_drop(drops)
        return task.accept(order, setup)

    def on_drop(self, drops: list[tuple[int, int]]) -> None:
        for task in list(self._tasks.values()) if drops else ():
            for step, piece in drops:
                for key in task.keys.pop(piece, ()) if step == task.step else ():
                    Rendezvous.recv_async(self.rendezvous, step, key)

    def on_cleanup(self, step: int) -> None:
        with self._lock:
            for task_id in [each for each, task in self._tasks.items() if task.step == step]:
                self._tasks.pop(task_id).close()
            self.rendezvous.cleanup(step)

    def on_forget(self, dataset: str) -> None:
        self._datasets.pop(dataset, None)
        self.free_if_unused()

    def free_if_unused(self) -> None:
        if not self._datasets:
            self.transport.retire_parcels()

    def on_state(self) -> dict[str, Any]:
        return {
            "datasets": sorted(self._datasets),
            "tasks": [
                {"id": task_id, "iteration": task.step, "elements": task.elements}
                for task_id, task in list(self._tasks.items())
            ],
            "buffered": self.rendezvous.count_values(),
            "pulls": self.rendezvous.count_pulls(),
        }

    def load(self, setup: Setup, still_wanted: Callable[[], bool]) -> _Dataset:
        loaded = self._datasets.get(setup.dataset)
        parts = loaded.parts if loaded else self.transport.unshare(setup.shared)
        shipping.adopt_client_paths(parts)
        if not loaded:
            graph, classes = shipping.unpack(parts)
            loaded = _Dataset(parts, graph, RowCodec(classes))
            with self._lock:
                if still_wanted():
                    self._datasets[setup.dataset] = loaded
        return loaded


class _Task:
    """Carries out one iteration's orders, one after another.

    It has its own thread, so that a function that never returns holds up no other iteration.
    """

    def __init__(self, worker: Worker, step: int) -> None:
        self.step = step
        self.elements = 0
        self.keys: dict[int, list[str]] = {}  # by piece
        self._worker = worker
        self._changed = threading.Condition()
        self._orders: dict[int, tuple[Order, Reply]] = {}
        self._setup: Setup | None = None
        self._runner: Runner | None = None
        self._codec = RowCodec({})
        self._open = True
        in_background(self._run)

    def accept(self, order: Order, setup: Setup | None) -> Reply:
        reply: Reply = Future()
        with self._changed:
            self._setup = self._setup or setup
            self._orders[order.number] = order, reply
            self._changed.notify()
        if not self._open:
            settle(reply, None)
        return reply

    def close(self) -> None:
        with self._changed:
            self._open = False
            self._changed.notify()
            for _, reply in self._orders.values():
                settle(reply, None)
        if runner := self._runner:
            runner.stop()

    def _run(self) -> None:
        number = 0
        while True:
            with self._changed:
                while self._open and number not in self._orders:
                    self._changed.wait()
                if not self._open:
                    break
                order, reply = self._orders[number]
            try:
                settle(reply, self._make(order))
            except Exception as fault:  # unless `close` has answered, this worker is replaced
                settle(reply, fault)
            with self._changed:
                del self._orders[number]
            number += 1
        self._runner = None
        self._worker.free_if_unused()  # the last piece may have been packed after a `forget`

    def _make(self, order: Order) -> tuple[Any, bytes | None]:
        worker, setup = self._worker, self._setup
        assert setup
        made, parcels, size, began = Made([], [], order.mark, None), [], 0, 0
        try:
            if not self._runner:
                _, graph, self._codec = worker.load(setup, lambda: self._open)
                self._runner = Runner(graph, self._codec, setup)
            if not self._open:
                raise AbortedError("the iteration is over")
            began = time.perf_counter_ns()
            made = self._runner.make(order)
            made, lanes = _encode(made, setup.lanes, self._codec)
            size = sum(rows.nbytes for rows in lanes)
            parcels = [worker.transport.pack(rows) for rows in lanes]
        except BaseException as fault:
            made = Made([], [], order.mark, fault)
        failure = None
        if made.error is not None:
            failure = self._codec.dump_error(made.error, worker.address)
            made.error.__traceback__ = None  # a cycle through this frame would keep the dataset
        name = worker.address, worker.rendezvous.incarnation, order.piece
        keys = [str(piece_key(*name, lane)) for lane in range(len(parcels))]
        for key, parcel in zip(keys, parcels, strict=True):
            worker.rendezvous.send(self.step, key, parcel)
        if keys:
            self.keys[order.piece] = keys
        self.elements += len(made.elements)
        spent = time.perf_counter_ns() - began
        return (len(made.elements), size, spent, bool(failure), made.mark), failure


def _encode(made: Made, lanes: int, codec: RowCodec) -> tuple[Made, list[_core.EncodedRows]]:
    """An element that cannot be sent ends the piece with an error, after those before it."""
    elements, origins = made.elements, made.origins
    try:
        return made, [
            codec.encode(elements[lane::lanes], origins[lane::lanes])
            for lane in range(min(lanes, len(elements)))
        ]
    except Exception:
        for count, element in enumerate(elements):
            try:
                codec.encode([element], [0])
            except Exception as error:
                refusal = TypeError(
                    f"distribute() cannot send {reprlib.repr(element)} from a worker ({error}): "
                    "make what cannot be pickled in a map after distribute()"
                )
                good = Made(elements[:count], origins[:count], made.mark, refusal)
                return _encode(good, lanes, codec)
        raise
