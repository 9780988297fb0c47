"""The threads that wait for storage, so that many requests are in flight at once.

They are daemons. Those of concurrent.futures would keep the process alive for as long as a server
is being retried.
"""

import collections
import os
import threading
from collections.abc import Callable, Iterable
from concurrent import futures
from typing import Any, TypeVar

MOST_IN_FLIGHT = 64

_IDLE_SECONDS = 5.0
_Result = TypeVar("_Result")
_Request = tuple[futures.Future[Any], Callable[..., Any], tuple[Any, ...]]


class _Pool:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.waiting: collections.deque[_Request] = collections.deque()
        self.threads = 0
        self.idle = 0

    def add(self, request: _Request) -> None:
        with self.changed:
            if len(self.waiting) >= self.idle and self.threads < MOST_IN_FLIGHT:
                threading.Thread(target=self._serve, name="sdbs-storage", daemon=True).start()
                self.threads += 1
            self.waiting.append(request)
            self.changed.notify()

    def _serve(self) -> None:
        _thread.serves = True
        while request := self._next():
            _run(*request)
            del request  # or else its bytes would stay in memory while this thread idles

    def _next(self) -> _Request | None:
        with self.changed:
            self.idle += 1
            self.changed.wait_for(lambda: self.waiting, _IDLE_SECONDS)
            self.idle -= 1
            if self.waiting:
                return self.waiting.popleft()
            self.threads -= 1
            return None


def _run(future: futures.Future[Any], function: Callable[..., Any], arguments: Any) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)


def _forget_threads() -> None:
    global _pool
    _pool = _Pool()


_pool = _Pool()
_thread = threading.local()
os.register_at_fork(after_in_child=_forget_threads)


def submit(function: Callable[..., _Result], *arguments: Any) -> futures.Future[_Result]:
    future: futures.Future[_Result] = futures.Future()
    if hasattr(_thread, "serves"):  # if every thread waited for another, none would be left
        _run(future, function, arguments)
    else:
        _pool.add((future, function, arguments))
    return future


def result(future: futures.Future[_Result]) -> _Result:
    """Waits in steps, because a thread can be interrupted at exit only between two of them."""
    while not future.done():
        futures.wait([future], 0.1)
    return future.result()


def run_all(function: Callable[[Any], _Result], items: Iterable[Any]) -> list[_Result]:
    """The results in order. After a failure, the calls that have not started are not made."""
    items = list(items)
    if len(items) == 1:
        return [function(items[0])]
    started = [submit(function, item) for item in items]
    try:
        return list(map(result, started))
    finally:
        for future in started:
            future.cancel()
