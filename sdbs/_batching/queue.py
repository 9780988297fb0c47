"""A queue: calls go in one by one, and its function gets them in batches."""

import collections
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from sdbs import _core as core
from sdbs._batching.future import TaskFuture
from sdbs._batching.options import QueueOptions, function_name, nanoseconds
from sdbs._batching.stats import Percentiles, QueueStats
from sdbs._ops import stage

_QueueT = TypeVar("_QueueT", bound="Queue")


class Queue:
    """Gathers calls into batches for one function. `Scheduler.add_queue` and `batched` make one.

    An example is an array, a tensor, a number, a string or any other object, or a tuple or
    mapping of examples. The function gets one batch per argument, and returns an array, a tensor
    or a list with one item per example, or a tuple or mapping of those.

    Every `timeout` is a deadline, in seconds, for the task to start. Past it the task fails with
    `TimeoutError`, and the function never sees it.
    """

    _core: core.Queue

    def __init__(self, fn: Callable[..., Any], options: QueueOptions) -> None:
        self._fn = fn
        self._options = options

    def __call__(self, *args: Any, timeout: float | None = None) -> Any:
        """Run one example and return its result, waiting for room if the queue is full."""
        return self._core.call(args, None if timeout is None else nanoseconds("timeout", timeout))

    async def acall(self, *args: Any, block: bool = True, timeout: float | None = None) -> Any:
        """Run one example from asyncio, without ever blocking the event loop.

        With `block=False`, a full queue raises `QueueFullError`.
        """
        loop = _running_loop()
        future = loop.create_future()
        patience = None if timeout is None else nanoseconds("timeout", timeout)
        task = self._core.submit_async(args, patience, block, future, loop)
        try:
            return await future
        except BaseException:
            task.cancel()
            del future  # it holds the exception, whose traceback holds this frame
            raise

    def submit(self, *args: Any, block: bool = True, timeout: float | None = None) -> Future[Any]:
        """Enqueue a copy of one example, and return the future of its result.

        If the queue is full this waits for room, and raises `TimeoutError` if `timeout` passes
        first. With `block=False` it raises `QueueFullError` instead.
        """
        return self._submit(args, block, timeout, many=False)

    def submit_many(
        self, *args: Any, block: bool = True, timeout: float | None = None
    ) -> Future[Any]:
        """Like `submit`, for one task of several rows. Its result has as many.

        Every array, tensor or list in the arguments has one row per example.
        """
        return self._submit(args, block, timeout, many=True)

    def _submit(
        self, args: tuple[Any, ...], block: bool, timeout: float | None, many: bool
    ) -> Future[Any]:
        patience = None if timeout is None else nanoseconds("timeout", timeout)
        future = TaskFuture()
        future.follow(self._core.submit(args, patience, block, future, many))
        return future

    def map(self, iterable: Iterable[Any]) -> Iterator[Any]:
        """Yield the result for each item, in order, reading only a few batches ahead.

        An error is raised at its item's turn. Leaving early cancels what has not started.
        """
        return self._map(iter(iterable))

    def _map(self, items: Iterator[Any]) -> Iterator[Any]:
        futures: collections.deque[Future[Any]] = collections.deque()
        try:
            failure = yield from self._feed(items, futures)
            while futures:
                yield _first_result(futures)
            if failure:
                raise failure
        finally:
            for future in reversed(futures):
                future.cancel()

    def _feed(
        self, items: Iterator[Any], futures: collections.deque[Future[Any]]
    ) -> Generator[Any, None, Exception | None]:
        """Submit every item, yielding meanwhile. Returns the error that stopped it, if any."""
        window = 0
        while True:
            try:
                futures.append(self.submit(next(items)))
            except StopIteration:
                return None
            except Exception as error:
                return error
            if len(futures) >= window:
                window = self.max_batch_size * (self._core.scheduler.stats()["in_flight_limit"] + 1)
            while futures and (len(futures) >= window or futures[0].done()):
                yield _first_result(futures)

    @property
    def max_batch_size(self) -> int:
        """The most rows in one batch."""
        return self._options.max_batch_size

    @property
    def enqueued_tasks(self) -> int:
        """How many tasks were accepted and have not started."""
        return self._core.room()[0]

    @property
    def capacity(self) -> int:
        """How many more single examples like the latest would be accepted without waiting."""
        return self._core.room()[1]

    def stats(self) -> QueueStats:
        """Counts of tasks, the sizes of batches, and percentiles of waiting and running times."""
        return queue_stats(self._core, stage.function_name(self._fn), self.max_batch_size)

    def close(self) -> None:
        """Refuse new tasks with `ClosedError`, and wait for those that were accepted.

        Callers that are still waiting for room are refused too. From inside the scheduler, as in
        the function itself, this returns at once.
        """
        self._core.close()

    def __enter__(self: _QueueT) -> _QueueT:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<sdbs.Queue of {function_name(self._fn)}, max_batch_size={self.max_batch_size}>"


def _running_loop() -> Any:
    # Whoever awaits has imported asyncio, which would double the time that `import sdbs` takes.
    return sys.modules["asyncio"].get_running_loop()


def queue_stats(queue: core.Queue, name: str, max_batch_size: int) -> QueueStats:
    counts, sizes, waits, runs = queue.stats()
    batches = sum(count for _, count in sizes)
    return QueueStats(
        name=name,
        max_batch_size=max_batch_size,
        **counts,
        batches=batches,
        mean_batch_size=sum(size * count for size, count in sizes) / max(batches, 1),
        batch_sizes=dict(sizes),
        wait_seconds=Percentiles(*waits),
        run_seconds=Percentiles(*runs),
    )


def _first_result(futures: collections.deque[Future[Any]]) -> Any:
    result = futures[0].result()  # still in the deque, to be cancelled on Ctrl-C
    futures.popleft()
    return result
