"""The rendezvous within one process."""

import re
import reprlib
from concurrent.futures import Future, InvalidStateError, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from sdbs import _arguments, _core
from sdbs._errors import AbortedError

_KEY = re.compile(r"([^;]+);([0-9a-fA-F]{16});([^;]+);([^;]+);([0-9]{1,19}):([0-9]{1,19})")


@dataclass(frozen=True)
class Key:
    """Names a value on its way from one incarnation of the worker `src` to `dst`.

    It prints as `src;16 hex digits;dst;name;frame:iteration`.
    """

    src: str
    incarnation: int
    dst: str
    name: str
    frame: int = 0
    iteration: int = 0

    def __post_init__(self) -> None:
        for field, text in ("src", self.src), ("dst", self.dst), ("name", self.name):
            if not isinstance(text, str):
                raise TypeError(f"{field} must be a string, not {reprlib.repr(text)}")
            if not text or ";" in text:
                raise ValueError(f"{field} must not be empty or contain ';', as {text!r} does")
        _arguments.integer("incarnation", self.incarnation, most=2**64 - 1)
        _arguments.integer("frame", self.frame)
        _arguments.integer("iteration", self.iteration)

    def __str__(self) -> str:
        place = f"{self.frame}:{self.iteration}"
        return f"{self.src};{self.incarnation:016x};{self.dst};{self.name};{place}"

    @classmethod
    def parse(cls, text: str) -> "Key":
        """Read what `str(key)` prints, or raise `ValueError`."""
        found = _KEY.fullmatch(text)
        if not found:
            raise ValueError(
                f"{text[:200]!r} is not a key: expected src;16 hex digits;dst;name;frame:iteration"
            )
        src, incarnation, dst, name, frame, iteration = found.groups()
        return cls(src, int(incarnation, 16), dst, name, int(frame), int(iteration))


class Received(NamedTuple):
    """What was sent. `dead` marks "no value", such as the end of a split."""

    value: Any
    dead: bool
    context: Any


def settle(future: "Future[Any]", outcome: Any) -> bool:
    """Complete a future with a result or an exception. False if it was already done."""
    with suppress(InvalidStateError):
        # Tracebacks and spent callbacks form cycles, which would hold memory until a collection.
        if isinstance(outcome, BaseException):
            future.set_exception(outcome.with_traceback(None))
        else:
            future.set_result(outcome)
        future._done_callbacks.clear()  # type: ignore[attr-defined]
        return True
    return False


def _text(key: Key | str) -> str:
    if not isinstance(key, Key | str):
        raise TypeError(f"key must be a Key or a string, not {reprlib.repr(key)}")
    return str(key)


class Rendezvous:
    """A table in which a send and a receive of the same step and key meet, whichever comes first.

    A step is an integer, and a key is a `Key` or a string. Any thread may call any method.
    """

    def __init__(self) -> None:
        self._table = _core.RendezvousTable()

    def send(
        self, step: int, key: Key | str, value: Any, *, dead: bool = False, context: Any = None
    ) -> None:
        """Never blocks. Values under one key queue in order."""
        self._deliver(step, _text(key), Received(value, dead, context))

    def recv(self, step: int, key: Key | str, timeout: float | None = None) -> Received:
        """Wait for the next value. After a `TimeoutError` it is left for the next receive."""
        future = self.recv_async(step, key)
        try:
            wait([future], timeout)
        finally:
            gave_up = future.cancel()
        if gave_up:
            raise TimeoutError(f"nothing was sent to {key} in step {step} within {timeout} s")
        return future.result()

    def recv_async(self, step: int, key: Key | str) -> "Future[Received]":
        """A future of the next value, which completes exactly once, and can be cancelled."""
        text, table = _text(key), self._table
        future: Future[Received] = Future()
        try:
            sent = table.meet(step, text, future, True)
        except AbortedError as aborted:
            sent = aborted
        if sent is not None:
            settle(future, sent)
        else:
            future.add_done_callback(lambda done: _withdraw(table, step, text, done))
        return future

    def abort(self, step: int, reason: str) -> None:
        """Make waiting and later calls of a step raise `AbortedError` with the first reason."""
        _abort(self._table.abort(step, str(reason)), str(reason))

    def cleanup(self, step: int) -> None:
        """Abort a step and free all of it. A late call raises; it does not hang."""
        _abort(self._table.cleanup(step), f"step {step} was cleaned up")

    def cleanup_all(self) -> None:
        """Clean up every step that has been used. Other steps can still begin."""
        _abort(self._table.cleanup_all(), "all steps were cleaned up")

    def _deliver(self, step: int, key: str, outcome: Received | Exception) -> None:
        while (receiver := self._table.meet(step, key, outcome, False)) is not None:
            if settle(receiver, outcome):
                return


def _withdraw(table: _core.RendezvousTable, step: int, key: str, done: "Future[Received]") -> None:
    if done.cancelled():
        table.withdraw(step, key, done)
        done.set_running_or_notify_cancel()


def _abort(receivers: "list[Future[Received]]", reason: str) -> None:
    for receiver in receivers:
        settle(receiver, AbortedError(reason))
