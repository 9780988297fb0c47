"""Tells a user's edit in the middle of a pass from what the pass's own functions change.

A setting is a variable, attribute, item, array or collection that the functions can reach, and that
their code does not write. If one changes while they run, somebody else changed it, and their rows
no longer fit the fingerprint.
"""

import operator
from collections.abc import Callable, Iterator, Mapping
from types import CellType, FunctionType
from typing import Any, NamedTuple

from sdbs._fingerprint import bytecode
from sdbs._fingerprint.bytecode import MISSING, cell_value

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})

_CONSTRUCTORS = {"__init__", "__new__", "__post_init__", "__setstate__", "__init_subclass__"}
# Costs are in bytes of memory to read, or what takes as long.
_CHECK_COST = 4096
_ITEM_COST = 512
_MOST_MEMBERS = 10_000
_QUICK_COST = 1 << 18  # before each block of rows is stored
SCRATCH_COST = 1 << 26  # nothing larger is taken for a function's own scratch space

Owner = Mapping[Any, Any] | CellType
Names = tuple[str, ...]  # that lead to an object


class _Check(NamedTuple):
    name: str
    holds: Callable[[], bool]
    cost: int
    may_be_own: bool  # the functions could change it in a way that their code does not show
    place: tuple[int, Names] = (0, ())  # its stage's index, and the names that lead to it


def _still_bound(owner: Owner, name: str, value: object) -> Callable[[], bool]:
    def holds() -> bool:
        now = cell_value(owner) if isinstance(owner, CellType) else owner.get(name, MISSING)
        return now is value or (type(now) is type(value) and type(now) in ATOMS and now == value)

    return holds


def _same_members(collection: Any) -> Callable[[], bool]:
    if len(collection) > _MOST_MEMBERS:
        # Too long to copy. Any other change in it is found when the pass ends.
        length = len(collection)
        return lambda: len(collection) == length

    def members() -> list[Any]:
        copy = collection.copy()
        return [*copy, *copy.values()] if type(copy) is dict else list(copy)

    before = members()

    def holds() -> bool:
        now = members()
        return len(now) == len(before) and all(map(operator.is_, now, before))

    return holds


class Settings:
    """What a trace finds in one stage, as it was at that moment."""

    def __init__(self) -> None:
        self.functions: list[bytecode.Uses] = []
        self.methods: list[tuple[str, bytecode.Uses]] = []
        self.called: set[str] = set()
        self.bindings: list[tuple[Names, Owner, str, object]] = []
        self.members: dict[int, Callable[[], bool]] = {}  # of the bound collections, by their ids
        self.contents: list[tuple[Names, Callable[[], bool], int]] = []
        self.code_checks: list[_Check] = []
        self.lazy: set[str] = set()  # the names of what changes by being read
        self.modules: set[object] = set()  # the names of those that hold the user's code

    def note_function(self, function: FunctionType, *, method: bool) -> None:
        code = function.__code__
        if method:
            self.methods.append((code.co_name, bytecode.uses(code)))
        else:
            self.functions.append(bytecode.uses(code))
        # A notebook's autoreload replaces the code inside a function.
        self.code_checks.append(_Check(code.co_name, lambda: function.__code__ is code, 0, False))

    def note_call(self, method: str) -> None:
        self.called.add(method)

    def note_binding(self, names: Names, owner: Owner, name: str, value: object) -> None:
        self.bindings.append((names, owner, name, value))
        if type(value) in (list, set, dict) and id(value) not in self.members:
            self.members[id(value)] = _same_members(value)

    def note_contents(self, names: Names, holds: Callable[[], bool], cost: int) -> None:
        """An array or a file."""
        self.contents.append((names, holds, cost))

    def note_source(self, name: str, collection: Any) -> None:
        self.note_contents((name,), _same_members(collection), _ITEM_COST * len(collection))


def _running_code(stages: list[Settings]) -> list[bytecode.Uses]:
    """Leaves out constructors, and methods that only the user calls, such as a setter."""
    running = [uses for stage in stages for uses in stage.functions]
    idle: dict[str, list[bytecode.Uses]] = {}
    for name, uses in (method for stage in stages for method in stage.methods):
        idle.setdefault(name, []).append(uses)
    names = {name for name in idle if name.startswith("__")} - _CONSTRUCTORS
    names.update(*(stage.called for stage in stages))
    while called := idle.keys() & names.union(*(u.read | u.keys_read for u in running)):
        running += [uses for name in called for uses in idle.pop(name)]
    return running


class Watch:
    """Watches the settings of a graph's stages, for one pass."""

    def __init__(self, stages: list[Settings]) -> None:
        every = [uses for stage in stages for uses in stage.functions]
        every += [uses for stage in stages for _, uses in stage.methods]
        running = _running_code(stages)
        self._read = set[str]().union(*(uses.read for uses in every))
        self._assignable = set[str]().union(*(u.assigned | u.keys_assigned for u in every))
        # `row["size"] = size` does not write the variable.
        self.assigned = set[str]().union(*(uses.keys_assigned for uses in running)) - self._read
        self.assigned.update(*(uses.assigned for uses in running))
        self._read.update(*(uses.keys_read for uses in every))
        # The names of what the functions change, and of what changes by being read.
        self.written = self.assigned.union(*(uses.written for uses in running))
        self.lazy = set[str]().union(*(stage.lazy for stage in stages))
        self._quick: list[_Check] = []
        self._slow: list[_Check] = []
        checks = [check for each in enumerate(stages) for check in self._checks(*each)]
        spent = 0
        for check in sorted(checks, key=lambda check: check.cost):
            spent += _CHECK_COST + check.cost
            (self._quick if spent <= _QUICK_COST else self._slow).append(check)

    def _checks(self, index: int, stage: Settings) -> Iterator[_Check]:
        yield from stage.code_checks
        for names, owner, name, value in stage.bindings:
            if name in self.assigned or not self.written.isdisjoint(names):
                continue
            # A name that the user's code never reads belongs to an installed package. Its code is
            # not read, so it may be what writes the name.
            unseen, place = name not in self._read, (index, (*names, name))
            holds = _still_bound(owner, name, value)
            yield _Check(name, holds, int(unseen), unseen or name in self._assignable, place)
            if name not in self.written and id(value) in stage.members:
                cost = _ITEM_COST * len(value)  # type: ignore[arg-type]
                yield _Check(name, stage.members[id(value)], cost, True, place)
        for names, holds, cost in stage.contents:
            if self.written.isdisjoint(names):
                yield _Check(names[-1], holds, cost, cost <= SCRATCH_COST, (index, names))

    def early_edit(self) -> str | None:
        """Before the functions first run: a change that would later be taken for their own."""
        doubtful = (check for check in self._quick + self._slow if check.may_be_own)
        return next((check.name for check in doubtful if not check.holds()), None)

    def accept_own_changes(self, is_own: Callable[[tuple[int, Names]], bool]) -> None:
        """Stop watching what changed while the functions first ran, since they changed it."""

        def stays(check: _Check) -> bool:
            return not is_own(check.place) and (not check.may_be_own or check.holds())

        self._quick, self._slow = list(filter(stays, self._quick)), list(filter(stays, self._slow))

    def quick_edit(self) -> str | None:
        """The name of a setting that has changed, among those that are quick to check."""
        return next((check.name for check in self._quick if not check.holds()), None)

    def slow_edit(self) -> str | None:
        return next((check.name for check in self._slow if not check.holds()), None)
