"""A caller's end of a stream: the rows of each step arrive here, and then its task's outcome.

A task holds only the listener, so dropping the iterator is noticed at once.
"""

import collections
import queue
from typing import Any, NoReturn

from sdbs import _core
from sdbs._batching.future import TaskFuture

_END = object()


class Listener:
    """The rows that a thread has yet to read."""

    loop: Any = None

    def __init__(self) -> None:
        self.left = False
        self.rows: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def put(self, row: Any) -> None:
        self.rows.put(row)

    def end(self, future: Any) -> None:
        self.put(_END)


class LoopListener:
    """The rows that a coroutine has yet to read. Its methods run in its event loop."""

    def __init__(self, loop: Any) -> None:
        self.loop = loop
        self.left = False
        self.rows: collections.deque[Any] = collections.deque()
        self.arrival: Any = None

    def put(self, row: Any) -> None:
        self.rows.append(row)
        if self.arrival is not None and not self.arrival.done():
            self.arrival.set_result(None)

    def end(self, future: Any) -> None:
        if not future.cancelled():
            future.exception()  # or asyncio would log an error that its caller left before seeing
        self.put(_END)


Delivery = tuple[Listener | LoopListener, Any]


def deliver(deliveries: list[Delivery]) -> bool:
    """Hand out one step's rows, waking each loop once. Returns whether anybody still listens."""
    by_loop: dict[Any, list[Delivery]] = {}
    for listener, row in deliveries:
        if not listener.left:
            by_loop.setdefault(listener.loop, []).append((listener, row))
    for loop, some in by_loop.items():
        if loop is None:
            _put_all(some)
            continue
        try:
            loop.call_soon_threadsafe(_put_all, some)
        except RuntimeError:  # the loop has closed
            for listener, _ in some:
                listener.left = True
    return not all(listener.left for listener, _ in deliveries)


def _put_all(deliveries: list[Delivery]) -> None:
    for listener, row in deliveries:
        listener.put(row)


class Stream:
    """An iterator of one example's rows. It ends with the function's generator, or its error."""

    def __init__(self, future: TaskFuture, listener: Listener) -> None:
        self._future = future
        self._listener = listener
        future.add_done_callback(listener.end)

    def __iter__(self) -> "Stream":
        return self

    def __aiter__(self) -> NoReturn:
        raise TypeError("stream() would block the event loop: use astream() with `async for`")

    def __next__(self) -> Any:
        listener = self._listener
        if listener.left:
            raise StopIteration
        try:
            if listener.rows.empty():
                self._future.announce_wait()
            row = listener.rows.get()
            if row is not _END:
                return row
            if not listener.left:
                self._future.result()
        except BaseException:
            self.close()
            raise
        self.close()
        raise StopIteration

    def close(self) -> None:
        """Leave the batch, or withdraw the task if it has not started."""
        self._listener.left = True
        self._listener.put(_END)  # for another thread that is reading
        self._future.cancel()

    __del__ = close

    def __enter__(self) -> "Stream":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncStream:
    """The same for `async for`."""

    def __init__(self, future: Any, task: _core.Task, listener: LoopListener) -> None:
        self._future = future
        self._task = task
        self._listener = listener
        future.add_done_callback(listener.end)

    def __aiter__(self) -> "AsyncStream":
        return self

    def __iter__(self) -> NoReturn:
        raise TypeError("astream() is read with `async for`: use stream() with a plain `for`")

    async def __anext__(self) -> Any:
        listener = self._listener
        if listener.arrival is not None:
            raise RuntimeError("another coroutine is already waiting for this stream's next row")
        try:
            if not listener.rows and not listener.left:
                listener.arrival = listener.loop.create_future()
                await listener.arrival
            if not listener.left:
                if (row := listener.rows.popleft()) is not _END:
                    return row
                self._future.result()
        except BaseException:
            self._leave()
            raise
        finally:
            listener.arrival = None
        self._leave()
        raise StopAsyncIteration

    def _leave(self) -> None:
        self._listener.left = True
        self._task.cancel()

    __del__ = _leave

    async def aclose(self) -> None:
        """Leave the batch, or withdraw the task if it has not started."""
        self._leave()
        self._listener.put(_END)  # for another coroutine that is reading

    async def __aenter__(self) -> "AsyncStream":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()
