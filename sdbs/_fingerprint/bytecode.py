"""What a function's code does with names, read from its bytecode.

A pattern that is not recognised always counts as the widest use, so a new Python can cost a hit,
but never cause a stale one.
"""

import dis
import functools
import itertools
from dataclasses import dataclass, field
from types import CellType, CodeType

MISSING = object()

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_CELL_LOADS = {"LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_ATTRIBUTE_LOADS = {"LOAD_ATTR", "LOAD_METHOD"}
_CONSTANT_LOADS = {"LOAD_CONST", "LOAD_SMALL_INT"}
_STORES = {f"{verb}_{what}" for verb in ("STORE", "DELETE") for what in ("GLOBAL", "DEREF", "ATTR")}
_ITEM_STORES = {"STORE_SUBSCR", "DELETE_SUBSCR", "COPY", "DUP_TOP_TWO"}
_MUTATORS = {
    *("append", "extend", "insert", "add", "update", "setdefault"),
    *("pop", "popitem", "remove", "discard", "clear"),
}
_FILLER = {"EXTENDED_ARG", "NOP", "NOT_TAKEN"}


@dataclass
class Variable:
    # The attributes that follow each load: ("path", "join") for os.path.join.
    chains: set[tuple[str, ...]] = field(default_factory=set)
    # It is only ever appended to or counted up, so its value cannot reach a row.
    tally: bool = True


@dataclass
class Uses:
    globals: dict[str, Variable] = field(default_factory=dict)
    cells: dict[str, Variable] = field(default_factory=dict)
    imports: list[tuple[str, int, tuple[str, ...]]] = field(default_factory=list)
    # Names of variables and attributes alike.
    read: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    written: set[str] = field(default_factory=set)  # the value is changed in place
    keys_read: set[str] = field(default_factory=set)  # any string may be a key
    keys_assigned: set[str] = field(default_factory=set)


def cell_value(cell: CellType) -> object:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _is_in_place(step: dis.Instruction) -> bool:
    return step.opname.startswith("INPLACE_") or (
        step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    )


def _is_written(steps: list[dis.Instruction], start: int) -> bool:
    """Whether the value loaded before `start` is as x in `x.add(y)` or `x[f(i)][j] += y`."""
    if steps[start].opname in _ATTRIBUTE_LOADS and steps[start].argval in _MUTATORS:
        return True
    depth = 1
    for step in itertools.islice(steps, start, None):
        if depth == 2 and step.opname in _ITEM_STORES and step.arg in (None, 2):
            return True
        depth += dis.stack_effect(step.opcode, step.arg)
        if depth < 1 or step.opcode in dis.hasjrel or step.opname.startswith(("STORE_", "SWAP")):
            break
    return False


def _is_tally(name: str, steps: list[dis.Instruction], start: int) -> bool:
    after = steps[start : start + 3]
    if after[0].opname in _ATTRIBUTE_LOADS:
        return after[0].argval in ("append", "add")
    if after[0].opname in _CONSTANT_LOADS and _is_in_place(after[1]):
        return after[2].opname in _STORES and after[2].argval == name
    # Only `x[i] += y`, with one load for the index: a longer one might use x in another way.
    return (
        after[0].opname.startswith("LOAD_")
        and dis.stack_effect(after[0].opcode, after[0].arg) == 1
        and (after[1].opname, after[1].arg) in (("COPY", 2), ("DUP_TOP_TWO", None))
        and after[2].opname in ("COPY", "BINARY_SUBSCR")
    )


def _chain(steps: list[dis.Instruction], start: int) -> tuple[str, ...]:
    end = start
    while steps[end].opname in _ATTRIBUTE_LOADS:
        end += 1
    return tuple(step.argval for step in steps[start:end])


def _collect(code: CodeType, found: Uses, captured: tuple[str, ...]) -> None:
    steps = [step for step in dis.get_instructions(code) if step.opname not in _FILLER]
    for at, step in enumerate(steps):
        name = step.argval
        if step.opname in _GLOBAL_LOADS or step.opname in _CELL_LOADS:
            scope = found.globals if step.opname in _GLOBAL_LOADS else found.cells
            variable = scope.setdefault(name, Variable())
            variable.chains.add(_chain(steps, at + 1))
            variable.tally &= _is_tally(name, steps, at + 1)
        elif step.opname == "IMPORT_NAME":
            found.imports.append((name, steps[at - 2].argval, steps[at - 1].argval or ()))
            continue
        elif step.opname in _STORES:
            # Any other cell is a local variable that a comprehension or inner function uses.
            if name in captured or not step.opname.endswith("DEREF"):
                found.assigned.add(name)
            continue
        elif step.opname == "LOAD_CONST" and isinstance(name, str):
            is_store = steps[at + 1].opname in _ITEM_STORES
            (found.keys_assigned if is_store else found.keys_read).add(name)
            continue
        elif step.opname not in _ATTRIBUTE_LOADS and step.opname != "LOAD_SUPER_ATTR":
            continue
        found.read.add(name)
        if _is_written(steps, at + 1):
            found.written.add(name)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            _collect(constant, found, captured)


@functools.lru_cache(maxsize=4096)
def uses(code: CodeType) -> Uses:
    """Covers the functions, classes and comprehensions inside `code` too."""
    found = Uses()
    _collect(code, found, code.co_freevars)
    return found
