"""Lets one call at a time use an object that is unsafe on threads.

A call may itself iterate a dataset whose functions use the same object on other threads. While it
waits for that dataset's next element it lends them its turn, and it has the turn back before it
goes on.
"""

import itertools
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

# A wait is counted in steps, so that a paused process loses only one of them.
_STEP_SECONDS = 1.0
_WARN_AFTER = 60
_GIVE_UP_AFTER = 600
# For a pipeline that began during the call that holds it up, which probably waits for it.
_GIVE_UP_NESTED_AFTER = 30

_CURE = (
    "If that call waits for this pipeline by way of another thread, neither can go on: iterate "
    "the pipeline in the function itself, or give each its own object"
)


class Origin(NamedTuple):
    """Where a stage's calls come from, in one pass."""

    stages: frozenset[object]  # its own, and those in whose calls its pipeline was begun
    began: int  # a number from `_clock`


class _Call:
    __slots__ = ("began", "borrowers", "objects", "stages", "thread")

    def __init__(self, objects: frozenset[int], stages: frozenset[object]) -> None:
        self.objects, self.stages = objects, stages
        self.thread = threading.get_ident()
        self.began = 0
        self.borrowers: frozenset[object] = frozenset()

    def holds_up(self, other: "_Call") -> bool:
        return (
            self.thread != other.thread
            and not self.objects.isdisjoint(other.objects)
            and self.borrowers.isdisjoint(other.stages)
        )


class _ThisThread(threading.local):
    calls: tuple[_Call, ...] = ()  # that it is inside, outermost first


_this_thread = _ThisThread()
_clock = itertools.count(1)
_lock = threading.RLock()
_changed = threading.Condition(_lock)
_holders: set[_Call] = set()


def _forget_other_threads() -> None:
    global _lock, _changed
    _lock = threading.RLock()
    _changed = threading.Condition(_lock)
    _holders.intersection_update(_this_thread.calls)


os.register_at_fork(after_in_child=_forget_other_threads)


def is_inside_a_call() -> bool:
    return bool(_this_thread.calls)


def is_held_here(objects: frozenset[int]) -> bool:
    return any(not objects.isdisjoint(call.objects) for call in _this_thread.calls)


def origin_of(stage: object) -> Origin:
    """For a stage that this thread is binding."""
    around = (call.stages for call in _this_thread.calls)
    return Origin(frozenset([stage]).union(*around), next(_clock))


def _in_the_way(call: _Call) -> _Call | None:
    for holder in tuple(_holders):
        if holder.holds_up(call):
            return holder
    return None


def _wait_for(holder: _Call, call: _Call, origin: Origin) -> None:
    """Python does not say which thread a thread waits for, so only time can show a deadlock."""
    patience = _GIVE_UP_NESTED_AFTER if holder.began < origin.began else _GIVE_UP_AFTER
    steps = 0
    while not _changed.wait_for(
        lambda: holder not in _holders or not holder.holds_up(call), _STEP_SECONDS
    ):
        steps += 1
        said = (
            f"one call has kept an object that is not thread-safe for {steps * _STEP_SECONDS:g} s, "
            f"and this pipeline needs it too. {_CURE}"
        )
        if steps == patience:
            raise RuntimeError(said)
        if steps == _WARN_AFTER:
            warnings.warn(said, stacklevel=1)


def in_turn(
    objects: frozenset[int], origin: Origin, fn: Callable[..., Any], arguments: tuple[Any, ...]
) -> Any:
    """Call `fn` once no other call uses any of the objects with these ids."""
    call, around = _Call(objects, origin.stages), _this_thread.calls
    try:
        if objects:
            with _lock:
                while _holders and (holder := _in_the_way(call)):
                    _wait_for(holder, call, origin)
                call.began = next(_clock)
                _holders.add(call)
        _this_thread.calls = (*around, call)
        return fn(*arguments)
    finally:
        _this_thread.calls = around
        if objects:
            with _lock:
                _holders.discard(call)
                _changed.notify_all()


def _is_borrowed(call: _Call) -> bool:
    return any(other.began > call.began and other.holds_up(call) for other in tuple(_holders))


def lending(stages: frozenset[object], wait: Callable[..., Any], *arguments: Any) -> Any:
    """Call `wait`. Meanwhile these stages may use the objects that this thread holds."""
    held = [(call, call.borrowers) for call in _this_thread.calls if call.objects]
    if not held:
        return wait(*arguments)
    try:
        with _lock:
            for call, earlier in held:
                call.borrowers = earlier | stages
            _changed.notify_all()
        return wait(*arguments)
    finally:
        with _lock:
            for call, earlier in held:
                call.borrowers = earlier
            _changed.wait_for(
                lambda: not any(_is_borrowed(call) for call, earlier in held if not earlier)
            )


def lending_for_each(stages: frozenset[object], elements: Iterable[Any]) -> Iterator[Any]:
    steps = iter(elements)
    while (element := lending(stages, next, steps, steps)) is not steps:
        yield element
