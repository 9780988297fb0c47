"""The ways in which a function's code reaches things without naming them."""

import sys
from types import FunctionType

from sdbs._fingerprint import bytecode

_OPAQUE_BUILTINS = "globals", "eval", "exec", "__import__"
_OPAQUE_CALLS = (
    *("import_module", "__subclasses__", "_getframe", "currentframe"),
    *("exec_module", "run_path", "run_module"),
)
_PARSERS = {
    *("parse_args", "parse_known_args", "parse_intermixed_args", "parse_known_intermixed_args"),
    "parse_args_into_dataclasses",
}


def _reads_from_sys(function: FunctionType, name: str) -> bool:
    uses, scope = bytecode.uses(function.__code__), function.__globals__
    imported = [members for module, _, members in uses.imports if module == "sys"]
    cells = (bytecode.cell_value(cell) for cell in function.__closure__ or ())
    for variable, use in uses.globals.items():
        value = scope.get(variable)
        if value is getattr(sys, name) or (value is sys and any(name in c for c in use.chains)):
            return True
    has_sys = bool(imported) or any(value is sys for value in cells)
    return (has_sys and name in uses.read) or any(name in members for members in imported)


def opaque_way(function: FunctionType) -> str | None:
    """Something through which it can reach any object at all, if there is such a thing."""
    uses = bytecode.uses(function.__code__)
    for name in (*_OPAQUE_BUILTINS, *_OPAQUE_CALLS):
        builtin = name in uses.globals and name not in function.__globals__
        if builtin or (name in _OPAQUE_CALLS and name in uses.read):
            return f"{name}()"
    return "sys.modules" if _reads_from_sys(function, "modules") else None


def reads_command_line(function: FunctionType) -> bool:
    """Through a parser, or a `sys` that it imports itself. A global `sys` is followed as usual."""
    uses = bytecode.uses(function.__code__)
    imports_sys = any(module == "sys" for module, _, _ in uses.imports)
    return bool(uses.read & _PARSERS) or (imports_sys and _reads_from_sys(function, "argv"))


def moves_imports(function: FunctionType) -> bool:
    """Whether it may change what an import finds."""
    names = bytecode.uses(function.__code__).read
    return "addsitedir" in names or any(
        _reads_from_sys(function, name) for name in ("path", "meta_path")
    )


def expects_failed_import(function: FunctionType) -> bool:
    names = bytecode.uses(function.__code__).globals
    return "ImportError" in names or "ModuleNotFoundError" in names
