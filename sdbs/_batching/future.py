"""A future that tells its task of each wait, so that one which could never end raises instead."""

from concurrent.futures import Future
from typing import Any

from sdbs import _core


class _Waiters(list[Any]):
    """`concurrent.futures.wait` and `as_completed` call no method of a future, but append here."""

    __slots__ = ("task",)
    task: _core.Task

    def append(self, waiter: Any) -> None:
        self.task.wait_elsewhere()
        super().append(waiter)


class TaskFuture(Future[Any]):
    _task: _core.Task | None = None

    def follow(self, task: _core.Task) -> None:
        waiters = _Waiters()
        self._task = waiters.task = task
        self._waiters = waiters

    def result(self, timeout: float | None = None) -> Any:
        self._announce(timeout)
        try:
            return Future.result(self, timeout)
        finally:
            del self  # it holds the exception, whose traceback holds this frame

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._announce(timeout)
        return Future.exception(self, timeout)

    def _announce(self, timeout: float | None) -> None:
        if self._task is None or self._state not in ("PENDING", "RUNNING"):
            return
        if timeout is None:
            self._task.wait()
        elif timeout > 0:
            self._task.wait_elsewhere()

    def announce_wait(self) -> None:
        """For a caller that is about to wait for the task by other means."""
        if self._task is not None:
            self._task.wait_elsewhere()
