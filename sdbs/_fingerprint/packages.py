"""Tells installed packages, which a version names, from the user's own modules, which are read."""

import functools
import importlib.machinery
import importlib.util
import os
import sys
import sysconfig
from pathlib import Path
from typing import Any

import xxhash

_PYTHON = f"{sys.implementation.name} {sys.version_info.major}.{sys.version_info.minor}"
# Stands for every version of sdbs, whose operations keep their meaning. Stored caches depend on it.
SDBS = "sdbs 0.1.0"
_SITES = ("site-packages", "dist-packages")


def _location(top: str) -> str | None:
    """Where a top-level module is, without importing it."""
    if top in sys.modules:
        known = getattr(sys.modules[top], "__dict__", {})
        file, folders = known.get("__file__"), known.get("__path__")
    elif spec := importlib.util.find_spec(top):
        file, folders = spec.has_location and spec.origin, spec.submodule_search_locations
    else:
        return None
    return file or next(iter(folders or ()), None)


def _records(site: Path, top: str) -> list[str]:
    """The installer's hashes of a package's files, which tell two builds of one version apart."""
    every = sorted(site.glob("*.dist-info"))
    likely = [info for info in every if info.name.lower().startswith(f"{top.lower()}-")]
    prefixes = (f"{top}/".encode(), f"{top}.".encode())
    found = []
    for info in likely or every:
        try:
            record = (info / "RECORD").read_bytes()
        except OSError:
            continue
        if any(b"\n" + prefix in b"\n" + record for prefix in prefixes):
            lines = [line for line in record.splitlines() if line.startswith(prefixes)]
            hashed = b"".join(sorted(line for line in lines if not line.endswith(b",,")))
            found.append(f"{info.stem} {xxhash.xxh3_64_hexdigest(hashed)}")
    return found


@functools.cache
def _installed(top: str, location: str) -> str | None:
    path = Path(location)
    site = next((parent for parent in path.parents if parent.name in _SITES), None)
    if site is None:
        standard = os.path.dirname(sysconfig.__file__)
        roots = (os.path.dirname(os.__file__), standard, sysconfig.get_path("platstdlib"))
        in_library = top in sys.stdlib_module_names and any(map(path.is_relative_to, roots))
        return _PYTHON if in_library else None
    if records := _records(site, top):
        return ", ".join(records)
    # A system's package manager keeps no records here.
    version = getattr(importlib.import_module(top), "__version__", None)
    return f"{top} {version}" if isinstance(version, str) else None


def version(module: object) -> str | None:
    """What names the package of a module's name, or None if the module is the user's own."""
    top = module.partition(".")[0] if isinstance(module, str) else ""
    if top in ("", "__main__", "__mp_main__"):
        return None
    if top == "sdbs":
        return SDBS
    if location := _location(top):
        return _installed(top, location)
    return _PYTHON if top in sys.stdlib_module_names or top in sys.builtin_module_names else None


def is_published(thing: object, module: Any, name: str) -> bool:
    """Whether an installed package has `thing` under that name."""
    found = sys.modules.get(module) if version(module) else None
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found is thing


def is_capsule(owner: object) -> bool:
    """Binding generators hang a module's functions on a record of their own."""
    name = type(owner).__name__
    return name == "PyCapsule" or name.startswith("pybind11_detail_function_record")


def extension_file(module: Any) -> str | None:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if str(file).endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)) else None


def home_of_ufunc(ufunc: Any) -> str | None:
    """Most do not say which module made them."""
    for name, module in sys.modules.copy().items():
        if extension_file(name) and vars(module).get(ufunc.__name__) is ufunc:
            return name
    return None
