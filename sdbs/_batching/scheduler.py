"""The scheduler that runs the batches of several queues in front of one serial device."""

import atexit
import math
import reprlib
import warnings
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sdbs import _arguments, _core
from sdbs._batching import options
from sdbs._batching.queue import Queue
from sdbs._batching.stats import Described, SchedulerStats, queue_stats
from sdbs._machine import usable_cpus

_LEAST_DEFAULT_THREADS = 4
_DEFAULT_IN_FLIGHT = 3

_live: weakref.WeakSet[_core.Scheduler] = weakref.WeakSet()


class Scheduler:
    """Runs batches on threads, with as many in flight as keep one serial device just busy.

    Args:
        threads: The most batches in flight. By default the usable CPUs, and at least 4.
        in_flight: The limit at the start. By default 3, or `threads` if that is less.
        pending: Returns how many batches wait at the device; it is called after each batch. By
            default, the threads that wait to enter `device` are counted.
        target_pending: The average of `pending` to hold.
        average_over: How many batches go into each adjustment of the limit.
        full_batch_boost: The seconds of age that a full batch is worth. The oldest goes first.
        name: The prefix of the threads' names.
        clock: Returns the seconds with which a new task is stamped, for tests.
    """

    def __init__(
        self,
        threads: int | None = None,
        *,
        in_flight: int | None = None,
        pending: Callable[[], float] | None = None,
        target_pending: float = 2.0,
        average_over: int = 100,
        full_batch_boost: float = 0.0,
        name: str = "sdbs",
        clock: Callable[[], float] | None = None,
    ) -> None:
        threads = _arguments.thread_count(threads) or _default_threads()
        if in_flight is None:
            in_flight = min(_DEFAULT_IN_FLIGHT, threads)
        elif _arguments.integer("in_flight", in_flight, 1) > threads:
            raise ValueError(f"in_flight must be at most threads, {threads}, not {in_flight}")
        if not 0 < options.number("target_pending", target_pending) < math.inf:
            raise ValueError(f"target_pending must be above 0 and finite, not {target_pending}")
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, not {reprlib.repr(name)}")
        self._name = name
        self._core = _core.Scheduler(
            name,
            threads,
            in_flight,
            target_pending,
            _arguments.integer("average_over", average_over, 1),
            options.seconds("full_batch_boost", full_batch_boost),
            None if pending is None else _checked_pending(pending),
            None if clock is None else _checked_clock(clock),
        )
        self._device = _core.Device(self._core)
        # With what their statistics say of them.
        self._queues = weakref.WeakKeyDictionary[_core.Queue, Described]()
        _live.add(self._core)

    def add_queue(
        self,
        fn: Callable[..., Any] | Sequence[Callable[..., Any]],
        *,
        max_batch_size: int = 1000,
        max_enqueued_batches: int = 10,
        max_wait: float = 0.0,
        pad: Any = None,
        batch_sizes: Iterable[int] | None = None,
        split: bool = False,
        isolate_errors: bool = False,
        max_tokens: int | None = None,
        length: Callable[..., int] | None = None,
        priority: int = 0,
    ) -> Queue:
        """Make a queue whose calls `fn` gets in batches, on this scheduler's threads.

        Args:
            fn: Takes one batch per argument, and returns one row per example. A list of functions
                is replicas, each of which runs one batch at a time, outside the in-flight limit.
            max_batch_size: The most rows in a batch.
            max_enqueued_batches: There is room for the rows of so many full batches to wait.
            max_wait: The seconds for which a batch that is not full waits for company.
            pad: Lets shapes of one rank share a batch: a value, or one per field. With several
                arguments, a tuple has one entry for each.
            batch_sizes: The only sizes that `fn` may see. A batch is padded to the next by
                repeating a row. The largest caps `max_batch_size`.
            split: Whether a task over `max_batch_size` is split and rejoined, or refused.
            isolate_errors: Whether a batch that raises is retried in halves, so that only the
                guilty tasks fail.
            max_tokens: The most that a batch's rows times its longest length may be. Tasks of like
                length then go together. It needs `pad` or `length`.
            length: Takes a call's arguments, and returns that example's length. By default that is
                the longest first axis among the padded fields.
            priority: Added to each call's priority, when the scheduler chooses among its queues.
        """
        functions = options.batch_functions(fn)
        checked = options.queue_options(
            max_batch_size, max_enqueued_batches, max_wait, pad, batch_sizes, split, isolate_errors
        )
        queue = Queue(functions, checked, options.ordering(max_tokens, length, priority, pad))
        queue._core = self._attach(queue)
        return queue

    def _attach(self, queue: Queue) -> _core.Queue:
        functions = queue._replicas or (queue._fn,)
        if len(functions) > (threads := self._core.stats()["threads"]):
            raise ValueError(
                f"{len(functions)} replicas need a thread each, and the scheduler has "
                f"threads={threads}"
            )
        settings = *queue._options, *queue._ordering
        attached = _core.Queue(self._core, functions, bool(queue._replicas), *settings)
        self._queues[attached] = queue._described()
        return attached

    @property
    def device(self) -> AbstractContextManager[None]:
        """`with scheduler.device:` lets one thread in at a time, first come first served."""
        return self._device

    @property
    def in_flight_limit(self) -> int:
        """How many batches may run at once, as the feedback has set it."""
        return int(self._core.stats()["in_flight_limit"])

    @property
    def low_traffic_ratio(self) -> float:
        """A moving average, from 0 to 1, of how often an adjustment found traffic to be low."""
        return float(self._core.stats()["low_traffic_ratio"])

    def stats(self) -> SchedulerStats:
        """The state of the feedback loop, and each queue's statistics."""
        queues = [reference() for reference in self._queues.keyrefs()]
        each = tuple(queue_stats(queue, self._queues[queue]) for queue in queues if queue)
        return SchedulerStats(**self._core.stats(), queues=each)

    def close(self) -> None:
        """Close every queue, wait for the accepted tasks, and stop the threads.

        From one of those threads, this returns at once.
        """
        self._core.close()

    def __enter__(self) -> "Scheduler":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<sdbs.Scheduler {self._name!r}>"


def _default_threads() -> int:
    return min(max(_LEAST_DEFAULT_THREADS, usable_cpus()), _core.MAX_THREADS)


def _checked_pending(pending: Callable[[], float]) -> Callable[[], float]:
    _arguments.function("pending", pending)
    one_warning = iter([True])

    def sample() -> float:
        try:
            value = float(pending())
            if not 0 <= value < math.inf:
                raise ValueError(f"it returned {value}, not a count")
        except BaseException as error:
            if next(one_warning, False):
                warnings.warn(
                    f"the scheduler's pending function failed with {error!r}: such samples are "
                    "skipped, and do not move the limit",
                    RuntimeWarning,
                    stacklevel=2,
                )
            return -1.0
        return value

    return sample


def _checked_clock(clock: Callable[[], float]) -> Callable[[], float]:
    _arguments.function("clock", clock)

    def now() -> float:
        value = options.number("what clock returns", clock())
        if not math.isfinite(value):
            raise ValueError(f"clock must return a finite number of seconds, not {value}")
        return value

    return now


@atexit.register
def _cancel_waiting_work() -> None:
    for scheduler in list(_live):
        scheduler.abandon()
