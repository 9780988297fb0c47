"""Keeps a fork from hanging its child while another thread is importing a module.

The child would inherit that module's lock, with no thread to release it. sdbs runs users' functions
on threads, and both they and sdbs import some modules at their first use.
"""

import importlib
import os
import sys
import threading
import time
from typing import Any

_PATIENCE = 10.0  # seconds: the import may itself be waiting for the thread that forks

# Python has no public view of the imports that are under way.
_module_locks: dict[str, Any] = importlib._bootstrap._module_locks  # type: ignore[attr-defined]


def _imported_by_others() -> list[str]:
    owners = {name: getattr(lock(), "owner", None) for name, lock in _module_locks.copy().items()}
    return [name for name, owner in owners.items() if owner not in (None, threading.get_ident())]


def _let_imports_finish() -> None:
    deadline = time.monotonic() + _PATIENCE
    while _imported_by_others() and time.monotonic() < deadline:
        time.sleep(0.001)


def _forget_unfinished_imports() -> None:
    """So that the child imports them afresh."""
    for name in _imported_by_others():
        del _module_locks[name]
        if getattr(getattr(sys.modules.get(name), "__spec__", None), "_initializing", False):
            del sys.modules[name]


def guard_imports() -> None:
    os.register_at_fork(before=_let_imports_finish, after_in_child=_forget_unfinished_imports)
