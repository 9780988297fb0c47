"""A short search of what a function or a sequence can reach, for what is unsafe on threads.

It goes breadth first and stops at fixed limits. It calls none of the user's code.
"""

import collections
import functools
import gc
import itertools
import logging
import os
import sys
import threading
import types
import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sdbs._fingerprint import bytecode
from sdbs._fingerprint.settings import ATOMS
from sdbs._thread_safety import known
from sdbs._thread_safety.keeping import keeping

_MOST_OBJECTS = 2000
_MOST_ITEMS = 64  # of one list, dict or set
_MOST_ATTRIBUTES = 500
_MOST_FUNCTIONS = 200
_MOST_INSTALLED_FUNCTIONS = 8
_MOST_FINDINGS = 16

_LIBRARY = os.path.dirname(os.__file__) + os.sep
_CALLED_BY_SYNTAX = {
    *("__call__", "__getitem__", "__getitems__", "__getattr__", "__iter__", "__next__"),
    *("__enter__", "__missing__", "__contains__", "forward"),
}
_READS_ANY_NAME = {"getattr", "vars", "__dict__", "attrgetter", "methodcaller"}
_NOT_ENTERED = (np.ndarray, np.generic, logging.Filterer, logging.LoggerAdapter, types.FrameType)
# These lock what they hold, or hold nothing that a row is read from.
_SAFE_PACKAGES = {"tqdm", "rich", "loguru", "wandb", "botocore", "urllib3", "requests", "asyncio"}
_MEMOS = (functools._lru_cache_wrapper, functools.cached_property, collections.defaultdict)


class Finding(NamedTuple):
    words: str  # as in "an open archive (tar)"
    thing: object  # None if it is yet to be opened


class Look(NamedTuple):
    unsafe: list[Finding]
    may_open: bool  # its first call may open something, and keep it
    needs_one_thread: bool  # taking turns is not enough


def _is_installed(file: object) -> bool:
    """By the path alone, which is quicker than finding a package's version."""
    if not isinstance(file, str):
        return False
    return file.startswith((_LIBRARY, "<frozen")) or "-packages" + os.sep in file


def _is_own(module: object) -> bool:
    name = str(getattr(module, "__name__", ""))
    file = getattr(module, "__dict__", {}).get("__file__")
    if name in ("__main__", "__mp_main__"):  # even if an installed program runs it
        return True
    return not (_is_installed(file) or name in sys.builtin_module_names or _is_sdbs(name))


def _is_sdbs(module: str) -> bool:
    """A dataset or a queue guards its own functions. sdbs.torch only wraps the user's."""
    return module.partition(".")[0] == "sdbs" and not module.startswith("sdbs.torch")


@functools.lru_cache(maxsize=1024)
def _is_all_read(cls: type) -> bool:
    """Whether the search reads all the code that could use this class's attributes."""
    own = [_is_own(sys.modules.get(base.__module__)) for base in cls.__mro__]
    installed = (base for base, is_own in zip(cls.__mro__, own, strict=True) if not is_own)
    return own[0] and all(
        base.__name__ in ("object", "Generic", "ABC", "Dataset", "IterableDataset")
        and "__call__" not in vars(base)
        for base in installed
    )


class _Search:
    def __init__(self, root: object) -> None:
        self._queue: collections.deque[tuple[str, Any]] = collections.deque([("", root)])
        self._seen: dict[int, object] = {}
        self._names = set(_CALLED_BY_SYNTAX)  # that the code found so far reads
        # Attributes and methods that count only once some code names them.
        self._waiting: dict[str, list[object]] = {}
        self._functions = self._installed_functions = 0
        self._candidates: list[tuple[known.Kind, str, object]] = []
        self._openers: list[str] = []
        self._keeps = self._has_thread_local = self._names_any = False

    def run(self) -> Look:
        while self._queue and len(self._seen) < _MOST_OBJECTS:
            name, thing = self._queue.popleft()
            if type(thing) not in ATOMS and id(thing) not in self._seen:
                self._seen[id(thing)] = thing
                self._visit(name, thing)
        unsafe = [
            Finding(f"{kind.words} ({name or type(thing).__name__})", thing)
            for kind, name, thing in self._candidates
            if not kind.only_with or kind.only_with & self._names
        ][:_MOST_FINDINGS]
        openers = [] if self._has_thread_local else self._openers
        needs_one_thread = any(known.belongs_to_one_thread(each.thing) for each in unsafe) or (
            not unsafe and "sqlite3.connect" in openers
        )
        unsafe += [Finding(f"what it keeps from {call}()", None) for call in openers[:1]]
        # A descriptor is only a number, so all that shows is the code that moves it.
        if "lseek" in self._names:
            unsafe.append(Finding("a file descriptor that it moves with os.lseek()", None))
        may_open = self._keeps and any(map(known.MAY_OPEN_ONE.search, self._names))
        return Look(unsafe, may_open or bool(openers), needs_one_thread)

    def _add(self, name: str, things: Iterable[object]) -> None:
        self._queue.extend((name, thing) for thing in things if type(thing) not in ATOMS)

    def _add_if_named(self, name: str, thing: object) -> None:
        if name in self._names or (self._names_any and name != "__init__"):
            self._queue.append((name, thing))
        else:
            self._waiting.setdefault(name, []).append(thing)

    def _learn(self, names: set[str]) -> None:
        self._names |= names
        self._names_any |= not names.isdisjoint(_READS_ANY_NAME)
        named = self._waiting.keys() - {"__init__"} if self._names_any else set()
        for name in sorted(named | (self._waiting.keys() & names)):
            self._add(name, self._waiting.pop(name))

    def _visit(self, name: str, thing: Any) -> None:
        cls: Any = type(thing)
        if cls is types.FunctionType:
            self._function(thing)
        elif cls in (list, tuple, dict):
            self._items(name, thing)
        elif issubclass(cls, type):
            self._class(thing)
        elif issubclass(cls, types.ModuleType):
            for attribute, value in vars(thing).copy().items() if _is_own(thing) else ():
                if not attribute.startswith("__"):
                    self._add_if_named(attribute, value)
        elif issubclass(cls, threading.local):
            self._has_thread_local = True  # each thread has its own of what is in there
        elif kind := known.kind_of(cls):
            if not known.is_only_written(thing):
                self._candidates.append((kind, name, thing))
        elif cls is weakref.ref:
            self._add(name, [thing()])
        elif not issubclass(cls, _NOT_ENTERED):
            module = str(cls.__module__)
            if not _is_sdbs(module) and module.partition(".")[0] not in _SAFE_PACKAGES:
                self._instance(name, thing)

    def _items(self, name: str, container: Any) -> None:
        base = next(each for each in (list, tuple, dict) if issubclass(type(container), each))
        items = dict.values(container) if base is dict else base.__iter__(container)
        self._add(name, list(itertools.islice(items, _MOST_ITEMS)))

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add(name, [bytecode.cell_value(cell)])
        self._add(code.co_name, (function.__defaults__, function.__kwdefaults__, vars(function)))
        module = str(function.__globals__.get("__name__"))
        if _is_installed(code.co_filename) or _is_sdbs(module):
            # An installed dataset class may open its file at the first lookup, as the user's may.
            if code.co_name != "__getitem__":
                return
            self._installed_functions += 1
            if self._installed_functions > _MOST_INSTALLED_FUNCTIONS:
                return
        self._functions += 1
        if self._functions > _MOST_FUNCTIONS:
            return
        uses, kept = bytecode.uses(code), keeping(code)
        self._keeps |= kept.anything
        # What a constructor opens is either found in its object, or made anew for each row.
        if kept.handle and code.co_name not in ("__init__", "__enter__"):
            self._openers.append(kept.handle)
        self._learn(uses.read | {member for *_, members in uses.imports for member in members})
        for name in uses.globals:
            self._add(name, [function.__globals__.get(name)])
        for name, level, _ in uses.imports:
            package = str(function.__globals__.get("__package__")).rsplit(".", max(level - 1, 0))[0]
            self._add(name, [sys.modules.get(f"{package}.{name}".strip(".") if level else name)])

    def _class(self, cls: type) -> None:
        own = [base for base in cls.__mro__ if _is_own(sys.modules.get(base.__module__))]
        follow = self._add_if_named if _is_all_read(cls) else self._add_unless_constructor
        for base in own:
            for name, value in vars(base).copy().items():
                if type(value) not in ATOMS and name not in ("__dict__", "__weakref__"):
                    follow(name, value)
        lookups = (vars(base).get("__getitem__") for base in cls.__mro__)
        self._add("__getitem__", itertools.islice(filter(None, lookups), 1))

    def _add_unless_constructor(self, name: str, thing: object) -> None:
        if name != "__init__":
            self._queue.append((name, thing))

    def _instance(self, name: str, thing: Any) -> None:
        cls: Any = type(thing)
        self._keeps |= issubclass(cls, _MEMOS)
        self._add(name, [cls])
        try:
            attributes = object.__getattribute__(thing, "__dict__")
        except AttributeError:
            attributes = {}
        follow = self._add_if_named if _is_all_read(cls) else self._add_unless_constructor
        for attribute, value in list(itertools.islice(attributes.items(), _MOST_ATTRIBUTES)):
            if type(value) not in ATOMS:
                follow(str(attribute), value)
        if issubclass(cls, list | tuple | dict):
            self._items(name, thing)
        elif issubclass(cls, set | frozenset | collections.deque):
            self._add(name, list(itertools.islice(thing, _MOST_ITEMS)))
        else:
            # Slots, and what objects made in C hold: a method's self, a partial's arguments.
            named = {id(attributes), *map(id, list(attributes.values())[:_MOST_ATTRIBUTES])}
            held = gc.get_referents(thing)[:_MOST_ITEMS]
            self._add(name, (each for each in held if id(each) not in named))


def look(root: object) -> Look:
    return _Search(root).run()
