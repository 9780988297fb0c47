"""Makes the calls of a function take turns, if it reaches something that is unsafe on threads.

Turns belong to the object, so two stages or two loaders that share it take turns too.
"""

import contextlib
import contextvars
import operator
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

from sdbs import _core
from sdbs._process_local import ProcessLocal
from sdbs._thread_safety import turns
from sdbs._thread_safety.look import Look, look

_Function = TypeVar("_Function")

_is_single_lookup = contextvars.ContextVar("single lookup", default=False)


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
    """Marks a method that runs a pipeline on another thread, which would wait for its turn."""
    _unguarded.add(method)
    return method


class _Findings:
    """What is known of one function in one process."""

    def __init__(self) -> None:
        self.found: Look | None = None
        self.objects: frozenset[int] = frozenset()  # the ids of what `found` holds
        self.was_called = False
        self.first_call_lock = threading.RLock()

    def look_at(self, target: object) -> Look:
        found = look(target)
        # This stands in for what is not open yet.
        things = (self if each.thing is None else each.thing for each in found.unsafe)
        self.found, self.objects = found, frozenset(map(id, things))
        return found


class _InTurn:
    """Stands for a function or a sequence, in the core."""

    def __init__(
        self, call: Callable[..., Any], target: object, findings: _Findings, origin: turns.Origin
    ) -> None:
        self._call, self._target, self._findings, self._origin = call, target, findings, origin

    def __call__(self, *arguments: Any) -> Any:
        findings = self._findings
        if not findings.was_called and findings.found and findings.found.may_open:
            with findings.first_call_lock:
                if not findings.was_called:
                    return self._first_call(arguments)
        return turns.in_turn(findings.objects, self._origin, self._call, arguments)

    __getitem__ = __call__

    def _first_call(self, arguments: tuple[Any, ...]) -> Any:
        """It runs alone, and what it has opened is then looked at."""
        findings = self._findings
        findings.look_at(self._target)  # an earlier stage may have opened it by now
        try:
            result = turns.in_turn(findings.objects, self._origin, self._call, arguments)
        finally:
            findings.look_at(self._target)
        findings.was_called = True
        return result


def _steps_in_turn(
    fn: Callable[..., Iterable[Any]], findings: _Findings, origin: turns.Origin, *arguments: Any
) -> Iterator[Any]:
    steps = iter(turns.in_turn(findings.objects, origin, fn, arguments))
    while (step := turns.in_turn(findings.objects, origin, next, (steps, origin))) is not origin:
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
        self._findings = ProcessLocal(_Findings)

    def _look(self, running: bool) -> Look | None:
        if self._threads is not None or not running:
            return None
        if type(self._target) is types.MethodType and any(
            self._target.__func__ is method for method in _unguarded
        ):
            return None
        findings = self._findings.get()
        if findings.found and _is_single_lookup.get():
            return findings.found
        return findings.look_at(self._target)

    def _guarded(self, call: Callable[..., Any], running: bool) -> Guarded:
        found = self._look(running)
        gate = None if self._threads is None else self._gate
        # Safe functions of a nested pipeline are wrapped too, to pass a loan on to deeper ones.
        is_nested = running and turns.is_inside_a_call()
        if not (is_nested or (found and self.may_take_turns)):
            return Guarded(self._target, gate)
        # The gate keeps threads from piling up for their turns. A nested pipeline does without,
        # since whoever is inside the gate may be waiting for this thread.
        if found and found.unsafe and not is_nested:
            gate = self._gate
        in_turn = _InTurn(call, self._target, self._findings.get(), turns.origin_of(self))
        return Guarded(in_turn, gate)

    def function(self, running: bool) -> Guarded:
        return self._guarded(self._target, running)

    def sequence(self, running: bool) -> Guarded:
        return self._guarded(partial(operator.getitem, self._target), running)

    def iterables(self, fn: Callable[..., Iterable[Any]], running: bool) -> Callable[..., Any]:
        """`fn` calls the target and returns an iterable. Each step of that takes a turn."""
        found = self._look(running)
        if found and (found.unsafe or turns.is_inside_a_call()):
            return partial(_steps_in_turn, fn, self._findings.get(), turns.origin_of(self))
        return fn

    @property
    def may_take_turns(self) -> bool:
        findings = self._findings.get()
        found = findings.found
        return bool(found and (found.unsafe or (found.may_open and not findings.was_called)))

    @property
    def reason(self) -> str | None:
        """What made its calls take turns in the latest pass, if anything did."""
        found = self._findings.get().found
        return found.unsafe[0].words if found and found.unsafe else None

    @property
    def needs_this_thread(self) -> bool:
        """Whether another thread would be refused, or would only wait for this one's turn."""
        findings = self._findings.get()
        if findings.found and findings.found.needs_one_thread:
            return True
        return turns.is_held_here(findings.objects)


def lending_to(stages: Iterable[Any], elements: Iterator[Any]) -> Iterator[Any]:
    """The elements of a pass over these stages. Whoever waits for one lends them its turns."""
    guards = frozenset(stage.guard for stage in stages if stage.guard)
    if turns.is_inside_a_call() or any(guard.may_take_turns for guard in guards):
        return turns.lending_for_each(guards, elements)
    return elements
