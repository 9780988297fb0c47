"""Tells a user's edit in the middle of a pass from what the pass's own functions change.

A setting is a variable, attribute, item, array or collection that the functions can reach, and that
their code does not write. If one changes while they run, somebody else changed it, and their rows
no longer fit the fingerprint.
"""

import operator
from collections.abc import Callable, Mapping
from types import CellType, FunctionType
from typing import Any, NamedTuple

from sdbs._fingerprint import bytecode

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})
MISSING = object()

_CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "__setstate__", "__init_subclass__"}
# Costs are in bytes of memory to read, or what takes as long.
_CHECK_COST = 4096
_ITEM_COST = 512
_QUICK_COST = 1 << 18  # before each block of rows is stored
SCRATCH_COST = 1 << 26  # nothing larger is taken for a function's own scratch space

Owner = Mapping[Any, Any] | CellType
Names = tuple[str, ...]  # that lead to an object


class _Check(NamedTuple):
    name: str
    holds: Callable[[], bool]
    cost: int
    may_be_own: bool  # the functions could change it in a way that their code does not show


def cell_value(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _still_bound(owner: Owner, name: str, value: object) -> Callable[[], bool]:
    def holds() -> bool:
        now = cell_value(owner) if isinstance(owner, CellType) else owner.get(name, MISSING)
        return now is value or (type(now) is type(value) and type(now) in ATOMS and now == value)

    return holds


def _members(collection: Any) -> list[Any]:
    copy = collection.copy()
    return [*copy, *copy.values()] if type(copy) is dict else list(copy)


def _same_members(collection: Any) -> Callable[[], bool]:
    before = _members(collection)

    def holds() -> bool:
        now = _members(collection)
        return len(now) == len(before) and all(map(operator.is_, now, before))

    return holds


class Settings:
    """A trace notes all that it finds here. After `select_checks`, this watches one pass."""

    def __init__(self) -> None:
        self._functions: list[bytecode.Uses] = []
        self._methods: dict[str, list[bytecode.Uses]] = {}
        self._called: set[str] = set()
        self._bindings: list[tuple[Names, Owner, str, object]] = []
        self._contents: list[tuple[Names, Callable[[], bool], int]] = []
        self._checks: list[_Check] = []
        self._quick: list[_Check] = []
        self._slow: list[_Check] = []
        self.written: set[str] = set()  # the names of what the functions change
        self.lazy: set[str] = set()  # and of what changes by being read
        self.modules: set[object] = set()  # the names of those that hold the user's code

    def note_function(self, function: FunctionType, *, method: bool) -> None:
        code = function.__code__
        alike = self._methods.setdefault(code.co_name, []) if method else self._functions
        alike.append(bytecode.uses(code))
        # A notebook's autoreload replaces the code inside a function.
        self._checks.append(_Check(code.co_name, lambda: function.__code__ is code, 0, False))

    def note_call(self, method: str) -> None:
        self._called.add(method)

    def note_binding(self, names: Names, owner: Owner, name: str, value: object) -> None:
        self._bindings.append((names, owner, name, value))

    def note_contents(self, names: Names, holds: Callable[[], bool], cost: int) -> None:
        """An array or a file."""
        self._contents.append((names, holds, cost))

    def note_source(self, name: str, collection: Any) -> None:
        self.note_contents((name,), _same_members(collection), _ITEM_COST * len(collection))

    def _running_code(self) -> list[bytecode.Uses]:
        """Leaves out constructors, and methods that only the user calls, such as a setter."""
        running, idle = list(self._functions), dict(self._methods)
        names = self._called | {name for name in idle if name.startswith("__")} - _CONSTRUCTORS
        while called := idle.keys() & names.union(*(u.read | u.keys_read for u in running)):
            running += [uses for name in called for uses in idle.pop(name)]
        return running

    def select_checks(self) -> None:
        """Once all is noted, keep only the settings."""
        every = self._functions + [uses for alike in self._methods.values() for uses in alike]
        running = self._running_code()
        read = set().union(*(uses.read for uses in every))
        assignable = set().union(*(uses.assigned | uses.keys_assigned for uses in every))
        # `row["size"] = size` does not write the variable.
        assigned = set().union(*(uses.keys_assigned for uses in running)) - read
        assigned.update(*(uses.assigned for uses in running))
        read.update(*(uses.keys_read for uses in every))
        written = assigned.union(*(uses.written for uses in running))
        self.written |= written
        checks = self._checks
        for names, owner, name, value in self._bindings:
            if name in assigned or not written.isdisjoint(names):
                continue
            # A name that the user's code never reads belongs to an installed package. Its code is
            # not read, so it may be what writes the name.
            unseen = name not in read
            holds = _still_bound(owner, name, value)
            checks.append(_Check(name, holds, int(unseen), unseen or name in assignable))
            if name not in written and type(value) in (list, set, dict):
                cost = _ITEM_COST * len(value)  # type: ignore[arg-type]
                checks.append(_Check(name, _same_members(value), cost, True))
        for names, holds, cost in self._contents:
            if written.isdisjoint(names):
                checks.append(_Check(names[-1], holds, cost, cost <= SCRATCH_COST))
        spent = 0
        for check in sorted(checks, key=lambda check: check.cost):
            spent += _CHECK_COST + check.cost
            (self._quick if spent <= _QUICK_COST else self._slow).append(check)
        self._bindings, self._contents, self._checks = [], [], []

    def early_edit(self) -> str | None:
        """Before the functions first run: a change that would later be taken for their own."""
        doubtful = (check for check in self._quick + self._slow if check.may_be_own)
        return next((check.name for check in doubtful if not check.holds()), None)

    def accept_own_changes(self) -> None:
        """Stop watching what changed while the functions first ran, since they changed it."""
        self._quick = [check for check in self._quick if not check.may_be_own or check.holds()]
        self._slow = [check for check in self._slow if not check.may_be_own or check.holds()]

    def quick_edit(self) -> str | None:
        """The name of a setting that has changed, among those that are quick to check."""
        return next((check.name for check in self._quick if not check.holds()), None)

    def slow_edit(self) -> str | None:
        return next((check.name for check in self._slow if not check.holds()), None)
