"""A queue: calls go in one by one, and its function gets them in batches."""

import collections
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, TypeVar

from sdbs import _core as core
from sdbs._batching.future import TaskFuture
from sdbs._batching.options import (
    Functions,
    Ordering,
    QueueOptions,
    function_name,
    nanoseconds,
)
from sdbs._batching.stats import Described, QueueStats, queue_stats
from sdbs._batching.stream import AsyncStream, Listener, LoopListener, Stream
from sdbs._ops import stage

# How many more batches `map` reads ahead, to have a choice of lengths.
_BATCHES_TO_SORT = 8

_QueueT = TypeVar("_QueueT", bound="Queue")


class Queue:
    """Gathers calls into batches for one function. `Scheduler.add_queue` and `batched` make one.

    An example is an array, a tensor, a number, a string or any other object, or a tuple or
    mapping of examples. The function gets one batch per argument, and returns an array, a tensor
    or a list with one item per example, or a tuple or mapping of those.

    Every `timeout` is a deadline, in seconds, for the task to start. Past it the task fails with
    `TimeoutError`, and the function never sees it. A task of higher `priority` goes first, and
    finds room even if lower ones have filled the queue.
    """

    _core: core.Queue
    _replicas: tuple[Callable[..., Any], ...] = ()
    _ordering = Ordering()

    def __init__(self, fn: Functions, options: QueueOptions, ordering: Ordering) -> None:
        self._fn = fn[0] if isinstance(fn, tuple) else fn
        self._options = options
        # Set only where they are used: attributes are part of a stored cache's fingerprint.
        if isinstance(fn, tuple):
            self._replicas = fn
        if ordering != self._ordering:
            self._ordering = ordering

    def __call__(self, *args: Any, timeout: float | None = None, priority: int = 0) -> Any:
        """Run one example and return its result, waiting for room if the queue is full."""
        patience = None if timeout is None else nanoseconds("timeout", timeout)
        return self._core.call(args, patience, priority)

    async def acall(
        self, *args: Any, block: bool = True, timeout: float | None = None, priority: int = 0
    ) -> Any:
        """Run one example from asyncio, without ever blocking the event loop.

        With `block=False`, a full queue raises `QueueFullError`.
        """
        # Not shared with `acall_many`: a second coroutine would add to the cost of every call.
        loop = _running_loop()
        future = loop.create_future()
        patience = None if timeout is None else nanoseconds("timeout", timeout)
        task = self._core.submit_async(args, patience, priority, block, future, False, None, loop)
        try:
            return await future
        except BaseException:
            task.cancel()
            del future  # it holds the exception, whose traceback holds this frame
            raise

    async def acall_many(
        self, *args: Any, block: bool = True, timeout: float | None = None, priority: int = 0
    ) -> Any:
        """Like `acall`, for one task of several rows, as in `submit_many`."""
        future, task = self._submit_async(args, block, timeout, priority, many=True)
        try:
            return await future
        except BaseException:
            task.cancel()
            del future
            raise

    def submit(
        self, *args: Any, block: bool = True, timeout: float | None = None, priority: int = 0
    ) -> Future[Any]:
        """Enqueue a copy of one example, and return the future of its result.

        If the queue is full this waits for room, and raises `TimeoutError` if `timeout` passes
        first. With `block=False` it raises `QueueFullError` instead.
        """
        return self._submit(args, block, timeout, priority)

    def submit_many(
        self, *args: Any, block: bool = True, timeout: float | None = None, priority: int = 0
    ) -> Future[Any]:
        """Like `submit`, for one task of several rows. Its result has as many.

        Every array, tensor or list in the arguments has one row per example.
        """
        return self._submit(args, block, timeout, priority, many=True)

    def stream(
        self, *args: Any, block: bool = True, timeout: float | None = None, priority: int = 0
    ) -> Stream:
        """Like `submit`, for a function that yields one batch for each step.

        Returns an iterator of this example's row of each step. Closing or dropping it leaves the
        batch, which stops once all its callers have left.
        """
        listener = Listener()
        return Stream(self._submit(args, block, timeout, priority, listener=listener), listener)

    def astream(
        self, *args: Any, block: bool = True, timeout: float | None = None, priority: int = 0
    ) -> AsyncStream:
        """Like `stream`, for `async for`. It never blocks the event loop."""
        try:
            listener = LoopListener(_running_loop())
        except (KeyError, RuntimeError):  # the first, if asyncio was never imported
            raise RuntimeError(
                "astream() needs a running event loop: call it in a coroutine, or use stream()"
            ) from None
        future, task = self._submit_async(args, block, timeout, priority, listener=listener)
        return AsyncStream(future, task, listener)

    def _submit(
        self,
        args: tuple[Any, ...],
        block: bool,
        timeout: float | None,
        priority: int,
        many: bool = False,
        listener: Listener | None = None,
    ) -> TaskFuture:
        patience = None if timeout is None else nanoseconds("timeout", timeout)
        future = TaskFuture()
        future.follow(self._core.submit(args, patience, priority, block, future, many, listener))
        return future

    def _submit_async(
        self,
        args: tuple[Any, ...],
        block: bool,
        timeout: float | None,
        priority: int,
        many: bool = False,
        listener: LoopListener | None = None,
    ) -> tuple[Any, core.Task]:
        loop = _running_loop()
        future = loop.create_future()
        patience = None if timeout is None else nanoseconds("timeout", timeout)
        submit = self._core.submit_async
        return future, submit(args, patience, priority, block, future, many, listener, loop)

    def map(self, iterable: Iterable[Any], *, priority: int = 0) -> Iterator[Any]:
        """Yield the result for each item, in order, reading only a few batches ahead.

        Each item is the call's one argument, so a tuple arrives as one tuple of batches.
        An error is raised at its item's turn. Leaving early cancels what has not started.
        """
        return self._map(iter(iterable), priority)

    def _map(self, items: Iterator[Any], priority: int) -> Iterator[Any]:
        futures: collections.deque[Future[Any]] = collections.deque()
        try:
            failure = yield from self._feed(items, priority, futures)
            while futures:
                yield _first_result(futures)
            if failure:
                raise failure
        finally:
            for future in reversed(futures):
                future.cancel()

    def _feed(
        self, items: Iterator[Any], priority: int, futures: collections.deque[Future[Any]]
    ) -> Generator[Any, None, Exception | None]:
        """Submit every item, yielding meanwhile. Returns the error that stopped it, if any."""
        window = 0
        while True:
            try:
                futures.append(self._submit((next(items),), True, None, priority))
            except StopIteration:
                return None
            except Exception as error:
                return error
            if len(futures) >= window:
                window = self.max_batch_size * self._batches_ahead()
            while futures and (len(futures) >= window or futures[0].done()):
                yield _first_result(futures)

    def _batches_ahead(self) -> int:
        # Results come in order, so a slow replica must not leave the others without work.
        limit: int = self._core.scheduler.stats()["in_flight_limit"]
        running = 2 * len(self._replicas) or limit
        return running + (_BATCHES_TO_SORT if self._ordering.by_length else 1)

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
        """How many more single examples of priority 0 would be accepted without waiting."""
        return self._core.room()[1]

    def stats(self) -> QueueStats:
        """Counts of tasks, histograms of batch sizes and of times, and advice."""
        return queue_stats(self._core, self._described())

    def _described(self) -> Described:
        name = stage.function_name(self._fn)
        return Described(name, self.max_batch_size, self._ordering.by_length)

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


def _first_result(futures: collections.deque[Future[Any]]) -> Any:
    result = futures[0].result()  # still in the deque, to be cancelled on Ctrl-C
    futures.popleft()
    return result
