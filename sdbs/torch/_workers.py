"""PyTorch's own workers. They send batches by a quicker way, and one that dies is replaced."""

import collections
import logging
import os
import pickle
import queue
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from time import perf_counter
from types import SimpleNamespace
from typing import Any

import torch
from torch._utils import ExceptionWrapper
from torch.utils.data import dataloader as theirs
from torch.utils.data._utils import MP_STATUS_CHECK_INTERVAL, signal_handling
from torch.utils.data._utils.pin_memory import pin_memory
from torch.utils.data._utils.worker import _IterableDatasetStopIteration, _ResumeIteration

from sdbs._errors import ServiceError
from sdbs.torch._channel import Receiver, Sender, pickled
from sdbs.torch._collate import quicken_in_worker
from sdbs.torch._epochs import Epochs
from sdbs.torch._iterators import Batches
from sdbs.torch._stateful import Fetcher, load

_SHORT_WAIT = 0.1  # after which the loop looks whether a worker has died
_MOST_DEATHS = 3  # of one worker, without a batch in between
_MOST_REPLAYED_ROWS = 1 << 16


class WorkerDiedError(ServiceError, RuntimeError):
    """Programs written for PyTorch's loader catch the second."""


@dataclass
class _Result:
    """What came of one task: a batch, an error, or the end of the worker's stream."""

    task: int
    outcome: Any
    state: Any
    check: int | None
    worker: int = 0  # noted on arrival

    def pin_memory(self) -> "_Result":
        try:
            return replace(self, outcome=pin_memory(self.outcome))
        except Exception:
            return replace(self, outcome=ExceptionWrapper(where="in pin memory thread"))


@dataclass
class _Worker:
    """Runs PyTorch's loop in a worker's process, and serves it as its fetcher and its queue."""

    loop: Callable[..., None]
    end: Any
    saved: Any
    replay: Sequence[Any]
    check: int | None = None  # of a stream's first batch, which its replacement must repeat

    def __call__(self, kind: int, dataset: Any, tasks: Any, *rest: Any) -> None:
        self._sender, self._fetcher, self._restored = Sender(self.end), None, bool(self.saved)
        self._checks = kind == theirs._DatasetKind.Iterable
        create = theirs._DatasetKind.create_fetcher

        def create_fetcher(kind: int, asked: Any, *how: Any) -> Any:
            if asked is not dataset:  # for a loader inside the dataset
                return create(kind, asked, *how)
            quicken_in_worker()
            load(dataset, self.saved, "dataset")
            make = partial(create, kind, dataset, *how[:1], self._checking(how[1]), *how[2:])
            self._fetcher = Fetcher(make, self.saved, self.replay, self._restored)
            self.saved, self.replay = None, ()
            return self._fetcher

        theirs._DatasetKind.create_fetcher = staticmethod(create_fetcher)
        self.loop(kind, dataset, tasks, self, *rest)

    def _checking(self, collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
        def checking(samples: Any) -> Any:
            batch = collate(samples)
            if self._checks:
                self._checks, expected, self.check = False, self.check, zlib.crc32(pickled(batch))
                if expected not in (None, self.check):
                    raise SystemExit("this stream does not repeat what the dead worker had read")
            return batch

        return checking if self._checks else collate

    def put(self, message: tuple[Any, Any]) -> None:
        task, outcome = message
        if isinstance(task, _ResumeIteration):
            return self._sender.send(message)
        result = _Result(
            task, outcome, self._fetcher and self._fetcher.state(pickle.dumps), self.check
        )
        try:
            self._sender.send((task, result))
        except Exception:  # PyTorch would print it, and wait for ever for the batch
            result.outcome = ExceptionWrapper(where="sending a batch from a DataLoader worker")
            self._sender.send((task, result))

    def close(self) -> None:
        """PyTorch calls these two as it ends. There is no thread to stop."""

    cancel_join_thread = close


@dataclass
class _Record:
    """What it takes to start a worker again."""

    worker: _Worker
    arguments: tuple[Any, ...]
    done: collections.deque[Any]  # the indices of the batches that it has sent
    latest_state: Any = None
    deaths: int = 0


def _default_context() -> Any:
    """Fork, unless the program chose otherwise. Python 3.14's own default cannot send a lambda."""
    method = torch.multiprocessing.get_start_method(allow_none=True)
    chosen = method not in (None, torch.multiprocessing.get_all_start_methods()[0])
    return torch.multiprocessing.get_context(method if chosen else "fork")


class OnWorkers(Batches, theirs._MultiProcessingDataLoaderIter):  # type: ignore[misc]
    _process: int | None = None

    def __init__(self, loader: Any, epochs: Epochs) -> None:
        loader.check_worker_number_rationality()
        self._epochs, self._pass = epochs, epochs.begin(loader, self)
        self._context = context = loader.multiprocessing_context or _default_context()
        self._receiver, self._process = Receiver(), os.getpid()
        self._records: list[_Record] = []
        size = getattr(loader.batch_sampler, "batch_size", None) or 16
        most = None if self._pass.sampling.is_stream else _MOST_REPLAYED_ROWS // size + 1

        def process(*, target: Callable[..., None], args: tuple[Any, ...]) -> Any:
            worker = _Worker(
                target, self._receiver.workers_end, *self._pass.start(len(self._records))
            )
            arguments = tuple(each for each in args if each is not self._receiver)
            self._records.append(_Record(worker, arguments, collections.deque(maxlen=most)))
            return context.Process(target=worker, args=arguments)

        unused = [self._receiver]  # the first queue that PyTorch asks for is that of the results
        shim = SimpleNamespace(
            Queue=lambda: unused.pop() if unused else context.Queue(),
            Event=context.Event,
            Process=process,
        )
        super().__init__(self._pass.seen_by_pytorch(loader, multiprocessing_context=shim))

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        if first_iter:  # PyTorch would raise from a signal handler as soon as a worker died
            signal_handling._remove_worker_pids(id(self))
            self._worker_pids_set = False
        else:
            self._pass, self._records = self._epochs.begin(loader, self), []
            self._index_sampler = self._pass.order
        place = self._pass.place
        self._turn, self._numbers = place.turn % self._num_workers, place.numbers()
        self._asked: dict[int, Any] = {}  # the indices of each task that has no result yet
        self._coming: dict[int, tuple[int, Any]] = {}  # each task's batch number and sampler state
        self._latest_task = -1
        place.datasets = place.datasets[:] or [None] * self._num_workers
        self._ends: dict[int, Any] = {}  # the state of each stream that has run out
        super()._reset(loader, first_iter)
        self._pass.meter.fetching = perf_counter() - self._pass.meter.began

    def _next_index(self) -> Any:
        while self._turn:  # a resumed epoch goes on with the worker that was due
            next(self._worker_queue_idx_cycle)
            self._turn -= 1
        index = self._asked[self._send_idx] = next(self._sampler_iter)
        self._coming[self._send_idx] = next(self._numbers), self._pass.order.state()
        return index

    def _try_get_data(self, timeout: float = MP_STATUS_CHECK_INTERVAL) -> tuple[bool, Any]:
        # Short waits are counted, and not the clock, which runs on while the job is suspended.
        while timeout > 0:
            try:
                task, result = self._data_queue.get(timeout=min(timeout, _SHORT_WAIT))
            except queue.Empty:
                timeout -= _SHORT_WAIT
                for worker, process in enumerate(self._workers):
                    if self._workers_status[worker] and not process.is_alive():
                        self._replace(worker)
                continue
            if result is None:
                return True, (task, None)
            # Any other is left from an abandoned epoch, or was made by a dead worker too.
            if task in self._asked:
                return True, (task, self._noted(result, self._asked.pop(task)))
        return False, None

    def _noted(self, result: _Result, index: Any) -> Any:
        if isinstance(result.outcome, _IterableDatasetStopIteration):
            self._ends[result.outcome.worker_id] = result.state
            return result.outcome
        result.worker = self._task_info[result.task][0]
        if self._records and not isinstance(result.outcome, ExceptionWrapper):
            record = self._records[result.worker]
            record.done.append(self._pass.stream_index or index)
            record.worker.check, record.latest_state, record.deaths = result.check, result.state, 0
        return result

    def _replace(self, number: int) -> None:
        """The new worker first repeats the old one's batches, to reach the same random draws."""
        dead, record = self._workers[number], self._records[number] if self._records else None
        what = (
            f"DataLoader worker (pid(s) {dead.pid}) exited unexpectedly, with code {dead.exitcode}"
        )
        if not record or record.deaths == _MOST_DEATHS - 1:
            self.is_broken = True
            why = "it was persistent, and what it held from earlier epochs cannot be made again"
            raise WorkerDiedError(f"{what}: {'so did its replacements' if record else why}")
        logging.getLogger("sdbs").warning("%s: starting another", what)
        worker = replace(record.worker, replay=[*record.worker.replay, *record.done])
        if len(record.done) == record.done.maxlen:  # too many to repeat
            state = record.latest_state
            worker.saved, worker.replay = pickle.loads(state) if type(state) is bytes else None, ()
        old, tasks = self._index_queues[number], self._context.Queue()
        tasks.cancel_join_thread()
        record.arguments = tuple(tasks if each is old else each for each in record.arguments)
        process = self._context.Process(target=worker, args=record.arguments, daemon=True)
        process.start()
        old.close()
        self._workers[number], self._index_queues[number] = process, tasks
        record.deaths += 1
        for task, index in self._asked.items():
            if self._task_info.get(task, (None,))[0] == number:
                tasks.put((task, index))

    def _process_data(self, result: _Result, *worker: int) -> _Result:
        try:
            super()._process_data(result.outcome, *worker)  # PyTorch 2.6 names no worker
        except Exception:
            self._pass.place.failed.add(self._coming.pop(result.task)[0])
            raise
        return result

    def _next_data(self) -> Any:
        place, meter, began = self._pass.place, self._pass.meter, perf_counter()
        result = super()._next_data()
        worker = result.worker
        number, sampler_state = self._coming.pop(result.task)
        place.deliver(None if place.counts else number, worker)
        place.datasets[worker], place.turn = result.state, worker + 1
        if result.task > self._latest_task:
            self._latest_task, place.sampler = result.task, sampler_state
        meter.fetching += perf_counter() - began
        meter.first_wait, meter.batches = meter.first_wait or meter.fetching, meter.batches + 1
        return result.outcome

    def _finish(self) -> None:
        for worker, state in self._ends.items():
            self._pass.place.datasets[worker] = state
        super()._finish()

    def _shutdown_workers(self) -> None:
        # A process that was forked later has a copy of this iterator, and may collect it.
        if self._process != os.getpid():
            return
        self._process, self._records = None, []
        self._receiver.stop()
        try:
            if hasattr(self, "_workers_status"):
                super()._shutdown_workers()
        finally:
            self._receiver.release()

    def close(self) -> None:
        super().close()
        self._shutdown_workers()
