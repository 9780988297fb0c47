"""Makes the calls of a function take turns, if it reaches something that is unsafe on threads.

Each such object has one lock, so that two stages or two loaders that share it take turns too.
"""

import contextlib
import contextvars
import operator
import os
import threading
import types
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sdbs import _core
from sdbs._process_local import ProcessLocal
from sdbs._thread_safety.look import Look, look

_Function = TypeVar("_Function")

_PATIENCE = 60  # seconds

# By the id of their object, which whoever holds the lock holds too.
_locks: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_registering = threading.RLock()
_is_single_lookup = contextvars.ContextVar("single lookup", default=False)


def _forget_locks() -> None:
    global _locks, _registering
    _locks, _registering = weakref.WeakValueDictionary(), threading.RLock()


os.register_at_fork(after_in_child=_forget_locks)


@contextlib.contextmanager
def reusing_looks() -> Iterator[None]:
    """For binding a graph to compute one element, which would cost less than another look."""
    token = _is_single_lookup.set(True)
    try:
        yield
    finally:
        _is_single_lookup.reset(token)


_unguarded: set[object] = set()


def guards_itself(method: _Function) -> _Function:
    """Marks a method that runs a pipeline on another thread, which would wait for its locks."""
    _unguarded.add(method)
    return method


class _Turns:
    """What is known of one function in one process, and the locks that its calls hold."""

    def __init__(self) -> None:
        self.found: Look | None = None
        self.locks: tuple[Any, ...] = ()  # always in the same order, so that none can deadlock
        self.was_called = False
        self.own_lock = threading.RLock()

    def look_at(self, target: object) -> Look:
        found = look(target)
        ids = sorted({id(each.thing) for each in found.unsafe if each.thing is not None})
        with _registering:
            shared = [_locks.setdefault(each, threading.RLock()) for each in ids]
        # What is not open yet has no lock of its own.
        own = [self.own_lock for each in found.unsafe if each.thing is None]
        self.found, self.locks = found, (*shared, *own)
        return found

    def is_held_here(self) -> bool:
        return any(lock._is_owned() for lock in self.locks)


def _holding(locks: tuple[Any, ...], call: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    if not locks:
        return call(*arguments)
    if not locks[0].acquire(timeout=_PATIENCE):
        warnings.warn(
            f"a call has waited {_PATIENCE} s for its turn at an object that is not thread-safe. "
            "If the function that has it waits for this pipeline on another thread, neither can "
            "go on: pass threads=1 to this stage",
            stacklevel=1,
        )
        locks[0].acquire()
    try:
        return _holding(locks[1:], call, arguments)
    finally:
        locks[0].release()


class _InTurn:
    """Stands for a function or a sequence, in the core."""

    def __init__(self, call: Callable[..., Any], target: object, turns: _Turns) -> None:
        self._call, self._target, self._turns = call, target, turns

    def __call__(self, *arguments: Any) -> Any:
        turns = self._turns
        if not turns.was_called:
            with turns.own_lock:
                if not turns.was_called:
                    return self._first_call(arguments)
        return _holding(turns.locks, self._call, arguments)

    __getitem__ = __call__

    def _first_call(self, arguments: tuple[Any, ...]) -> Any:
        """It runs alone, and what it has opened is then looked at."""
        turns = self._turns
        if not (turns.found and turns.found.may_open):
            turns.was_called = True
            return _holding(turns.locks, self._call, arguments)
        turns.look_at(self._target)  # an earlier stage may have opened it by now
        try:
            result = _holding(turns.locks, self._call, arguments)
        finally:
            turns.look_at(self._target)
        turns.was_called = True
        return result


def _steps_in_turn(fn: Callable[..., Iterable[Any]], turns: _Turns, *arguments: Any) -> Any:
    steps = iter(_holding(turns.locks, fn, arguments))
    while (step := _holding(turns.locks, next, (steps, turns))) is not turns:
        yield step


class Guarded(NamedTuple):
    """What the core is given."""

    function: Any
    gate: _core.Limiter | None


class Guard:
    """Belongs to one stage. With `threads` the user has decided, and nothing is looked at."""

    def __init__(self, target: Any, threads: int | None = None) -> None:
        self._target = target
        self._threads = threads
        self._gate = _core.Limiter(threads or 1)
        self._turns = ProcessLocal(_Turns)

    def _look(self, running: bool) -> Look | None:
        if self._threads is not None or not running:
            return None
        if type(self._target) is types.MethodType and any(
            self._target.__func__ is method for method in _unguarded
        ):
            return None
        turns = self._turns.get()
        if turns.found and _is_single_lookup.get():
            return turns.found
        return turns.look_at(self._target)

    def _guarded(self, call: Callable[..., Any], running: bool) -> Guarded:
        found = self._look(running)
        if not found:
            return Guarded(self._target, None if self._threads is None else self._gate)
        turns = self._turns.get()
        if found.unsafe or (found.may_open and not turns.was_called):
            # The gate keeps threads from piling up at the locks. Whoever is inside it may be
            # waiting for one that this thread holds.
            gate = self._gate if found.unsafe and not turns.is_held_here() else None
            return Guarded(_InTurn(call, self._target, turns), gate)
        return Guarded(self._target, None)

    def function(self, running: bool) -> Guarded:
        return self._guarded(self._target, running)

    def sequence(self, running: bool) -> Guarded:
        return self._guarded(partial(operator.getitem, self._target), running)

    def iterables(self, fn: Callable[..., Iterable[Any]], running: bool) -> Callable[..., Any]:
        """`fn` calls the target and returns an iterable. Each step of that takes a turn."""
        found = self._look(running)
        return partial(_steps_in_turn, fn, self._turns.get()) if found and found.unsafe else fn

    @property
    def reason(self) -> str | None:
        """What made its calls take turns in the latest pass, if anything did."""
        found = self._turns.get().found
        return found.unsafe[0].words if found and found.unsafe else None

    @property
    def needs_this_thread(self) -> bool:
        """Whether another thread would be refused, or would wait for a lock that this one holds."""
        turns = self._turns.get()
        if turns.found and turns.found.needs_one_thread:
            return True
        return turns.is_held_here()
