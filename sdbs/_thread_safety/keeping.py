"""Whether a function keeps something between calls, as one that opens a file on first use does."""

import dis
import functools
from types import CodeType
from typing import NamedTuple

from sdbs._fingerprint import bytecode
from sdbs._thread_safety.known import OPENS_ONE

_READS = {"read", "readline", "readlines", "fetchall", "namelist", "getnames"}
_KEEPERS = {"setattr", "__setattr__", "setdefault"}


class Keeping(NamedTuple):
    anything: bool  # it stores the result of a call where a later call can find it
    handle: str  # a call, such as "tarfile.open", whose result it puts in a variable or attribute


def _first_callee(statement: list[dis.Instruction]) -> str:
    """The dotted name that a statement begins with."""
    names: list[str] = []
    for step in statement:
        if step.opname in ("LOAD_ATTR", "LOAD_METHOD") or (not names and "LOAD" in step.opname):
            names.append(str(step.argval))
        elif names:
            break
    return ".".join(names)


@functools.lru_cache(maxsize=4096)
def keeping(code: CodeType) -> Keeping:
    uses = bytecode.uses(code)
    # An item may be stored in a dict that is an attribute or a global, but not in the row itself.
    anything = bool(uses.assigned or uses.written or uses.read & _KEEPERS)
    statement: list[dis.Instruction] = []
    calls = False
    for step in dis.get_instructions(code):
        calls |= step.opname.startswith("CALL")
        if not step.opname.startswith(("STORE_", "POP_", "JUMP", "RETURN")):
            statement.append(step)
            continue
        lasts = step.opname in ("STORE_ATTR", "STORE_GLOBAL") or (
            step.opname == "STORE_DEREF" and step.argval in code.co_freevars
        )
        callee = _first_callee(statement) if lasts else ""
        names = {each.argval for each in statement if isinstance(each.argval, str)}
        is_called = any(each.opname.startswith("CALL") for each in statement)
        if is_called and OPENS_ONE.fullmatch(callee) and not names & _READS:
            return Keeping(True, callee)
        statement = []
    return Keeping(anything and calls, "")
