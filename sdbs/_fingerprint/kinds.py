"""Sorts the objects that a trace meets."""

import argparse
import gc
import logging
import random
import sys
import threading
import types
from typing import Any

from sdbs._fingerprint import packages
from sdbs._fingerprint.settings import ATOMS

CONTAINERS = frozenset({list, tuple, dict})
_IGNORED = (
    *(logging.Logger, logging.LoggerAdapter, logging.Handler),
    *(type(threading.Lock()), type(threading.RLock())),
    *(threading.Condition, threading.Semaphore, threading.Barrier),
)
NAMESPACES = (argparse.Namespace, types.SimpleNamespace)
_GENERATORS = {"Generator", "RandomState", "BitGenerator", "count", "cycle"}
_MOST_SETTINGS = 1000
_MOST_PARTS = 64  # a longer container of more than atoms is data, and is not read part by part


def _is_plain(container: Any) -> bool:
    """Whether it is atoms in a few levels of lists, tuples and dicts, as most large data is."""
    level = [container]
    for _ in range(3):
        if sum(len(each) for each in level if type(each) in CONTAINERS) > 100_000:
            return False
        level = gc.get_referents(*level)
        kinds = set(map(type, level)) - ATOMS
        if not kinds or not kinds <= CONTAINERS:
            return not kinds
    return False


def is_data(container: Any) -> bool:
    if type(container) is dict and len(container) <= _MOST_SETTINGS:
        parts = list(container.values())
        return len(parts) > _MOST_PARTS and not ATOMS.issuperset(map(type, parts))
    return len(container) > _MOST_PARTS or (len(container) > 8 and _is_plain(container))


def is_generator(thing: object) -> bool:
    """Whether it gives other values each time, as NumPy's, PyTorch's and itertools' own do."""
    return isinstance(thing, random.Random) or type(thing).__name__ in _GENERATORS


def is_ignored(thing: object) -> bool:
    return (
        isinstance(thing, _IGNORED)
        or type(thing).__module__ == "multiprocessing.synchronize"
        or any(thing is stream for stream in (sys.stdout, sys.stderr))
    )


def is_own_namespace(thing: object) -> bool:
    if isinstance(thing, types.ModuleType):
        return not (packages.version(thing.__name__) or packages.extension_file(thing.__name__))
    return type(thing) in NAMESPACES


def patched(module: object, chain: tuple[str, ...]) -> object:
    """What the user put into an installed module, where the chain names it, or None."""
    found = module
    for name in chain:
        if not isinstance(found, types.ModuleType) or is_own_namespace(found):
            break
        found = vars(found).get(name)
        if found is sys.argv or (
            isinstance(found, types.FunctionType)
            and not packages.version(found.__globals__.get("__name__"))
        ):
            return found
    return None
