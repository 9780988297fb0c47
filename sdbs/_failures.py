"""Decides which failures `ignore_errors` ignores, and keeps the count for one pass."""

import contextlib
import threading
import warnings
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

from sdbs._errors import (
    AbortedError,
    CacheFullError,
    ClosedError,
    FileChangedError,
    OptionNeededError,
    ServiceError,
)

GRACE = 10  # failures that are ignored whatever their share is
_MOST_WARNED = 5
_MOST_LISTED = 20
_LONGEST_MESSAGE = 500

# These say that the machine, the cluster or a file is in trouble, and nothing about one element.
_NOT_OF_DATA = (
    MemoryError,
    ImportError,
    ServiceError,
    AbortedError,
    ClosedError,
    CacheFullError,
    FileChangedError,
)
# Libraries also raise these without an errno.
_OF_STORAGE = ConnectionError, TimeoutError, FileNotFoundError, PermissionError


@dataclass(frozen=True)
class Failure:
    """One failure that was ignored. It holds no traceback, which would keep the element alive."""

    type: type[Exception]
    message: str
    place: str
    """The stage and the element, as in `in map(decode), at element 7: 'a.jpg'`."""

    def __str__(self) -> str:
        return f"{self.type.__name__}: {self.message}" + (f" ({self.place})" if self.place else "")


@dataclass(frozen=True)
class ErrorStats:
    """What `ignore_errors` has ignored in this process, in one pass. False if nothing."""

    count: int = 0
    """All failures, including those of stand-ins and of elements that were read ahead."""
    first: tuple[Failure, ...] = ()
    """The first 20."""

    def __bool__(self) -> bool:
        return self.count > 0


def _failure(error: Exception) -> Failure:
    message = "(no message)"
    with contextlib.suppress(Exception):  # the user's __str__ may be broken
        message = str(error)[:_LONGEST_MESSAGE]
    notes = [note for note in getattr(error, "__notes__", ()) if str(note).startswith("sdbs: ")]
    return Failure(type(error), message, "; ".join(note.removeprefix("sdbs: ") for note in notes))


def _with_note(error: Exception, note: str) -> Exception:
    with contextlib.suppress(Exception):  # the user's class may be frozen
        vars(error).setdefault("__notes__", []).append(f"sdbs: {note}")
    return error


def _class_to_name(error: Exception) -> type[Exception] | None:
    """For a failure that is not the data's, the widest class that asks for it to be ignored."""
    if isinstance(error, OSError) and (error.errno is not None or isinstance(error, _OF_STORAGE)):
        return OSError
    return next((kind for kind in _NOT_OF_DATA if isinstance(error, kind)), None)


class Judge:
    """The core calls it with each failure, on any thread. It returns None, or what to raise."""

    def __init__(self, errors: tuple[type[Exception], ...], limit: float, remedy: str) -> None:
        self.made = array("q", [0])  # the core counts the good elements here
        self._errors, self._limit, self._remedy = errors, limit, remedy
        self._lock = threading.Lock()
        self._count = self._tried = 0
        self._first: list[Failure] = []

    def __call__(self, error: BaseException, made: int, tried: int) -> BaseException | None:
        if not isinstance(error, self._errors) or isinstance(error, OptionNeededError):
            return error
        needed = _class_to_name(error)
        if needed and not any(isinstance(error, k) and issubclass(k, needed) for k in self._errors):
            return _with_note(
                error,
                "ignore_errors() takes this for a failure of the system and not of the data: to "
                f"ignore it too, add {needed.__name__} or a narrower class to `errors`",
            )
        failure = _failure(error)
        with self._lock:
            count = self._count + 1
            # Threads report out of order, so the furthest place so far is what counts.
            tried = self._tried = max(self._tried, tried, made + count)
            too_many = count > max(GRACE, self._limit * tried)
            if not too_many:
                self._count = count
                self._first += [failure] * (count <= _MOST_LISTED)
        if too_many:
            return _with_note(
                error,
                f"ignore_errors() gave up, since {count:,} of {tried:,} elements failed, which is "
                f"past limit={self._limit:g}: fix the cause, or raise the limit if the data is so "
                "bad",
            )
        if count <= _MOST_WARNED:
            last = ". Further ones are only counted in stats().errors" * (count == _MOST_WARNED)
            warnings.warn(f"ignore_errors() {self._remedy} after {failure}{last}", stacklevel=1)
        return None

    def stats(self) -> ErrorStats:
        with self._lock:
            return ErrorStats(self._count, tuple(self._first))


def total(judges: Iterable[Judge]) -> ErrorStats:
    each = [judge.stats() for judge in judges]
    first = [failure for stats in each for failure in stats.first]
    return ErrorStats(sum(stats.count for stats in each), tuple(first[:_MOST_LISTED]))
