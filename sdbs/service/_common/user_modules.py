"""Makes a worker use its client's version of the user's modules, even after they are edited."""

import importlib
import importlib.machinery
import itertools
import os
import sys
import threading
import time
from typing import Any

from sdbs._fingerprint import packages

_CLOCK_SLACK = 0.02  # seconds by which a file's time may lag

_imported_since = time.time()
_lock = threading.Lock()


def _attribute(module: str, name: str) -> Any:
    return getattr(sys.modules.get(module), "__dict__", {}).get(name)


def _file_that_import_finds(module: str) -> str | None:
    """The file that a fresh process with the same `sys.path` would import."""
    file, folders = None, None
    for name in itertools.accumulate(module.split("."), "{}.{}".format):
        specs = (finder.find_spec(name, folders) for finder in sys.meta_path)
        if not (spec := next(filter(None, specs), None)):
            return None
        file, folders = spec.origin, spec.submodule_search_locations or []
        if file and file == _attribute(name, "__file__"):  # a package may add to its own folders
            folders = _attribute(name, "__path__") or []
    return file


def was_loaded_by_path(name: str) -> bool:
    """Whether importing this user's module by its name would fail, or find another file."""
    file = str(_attribute(name, "__file__"))
    is_plain = file.endswith(".py") and _attribute(name, "__name__") == name
    if not is_plain or name.startswith("__") or packages.version(name):
        return False
    try:
        found = _file_that_import_finds(name)
    except (KeyError, AttributeError):  # a namespace package asks for a parent that is not loaded
        return True
    return not found or os.path.realpath(found) != os.path.realpath(file)


def _is_outdated(name: str, file: str) -> bool:
    found = None if "." in name else importlib.machinery.PathFinder.find_spec(name)
    try:
        edited = os.stat(file).st_ctime > _imported_since - _CLOCK_SLACK
        return edited or bool(found and found.origin and not os.path.samefile(found.origin, file))
    except OSError:
        return False  # in an archive, or gone: nothing could take its place


def refresh() -> None:
    """Forget all the user's modules if one was edited, or its name now means another file."""
    global _imported_since
    with _lock:
        now = time.time()
        importlib.invalidate_caches()
        files = {
            name: file
            for name in sys.modules.copy()
            if isinstance(file := _attribute(name, "__file__"), str) and not name.startswith("__")
        }
        if all(packages.version(name) for name in files if _is_outdated(name, files[name])):
            return
        _imported_since = now
        # An extension cannot be loaded twice, so neither can its package.
        fixed = {name.partition(".")[0] for name in files if packages.extension_file(name)}
        for name in files:
            if name.partition(".")[0] not in fixed and not packages.version(name):
                sys.modules.pop(name, None)
