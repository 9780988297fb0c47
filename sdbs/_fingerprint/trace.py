"""Hashes a Python object and all that it can reach: for a function, whatever decides its results.

Objects are taken apart as pickle would, and nothing is put together again. Functions, classes and
modules are read if they are the user's own, and named by version if they are installed.
"""

import collections
import copyreg
import functools
import gc
import importlib
import importlib.util
import inspect
import itertools
import marshal
import mmap
import os
import pathlib
import pickle
import sys
import threading
import time
import types
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import xxhash

import sdbs
from sdbs._cache import values
from sdbs._display import printable
from sdbs._fingerprint import bulk, bytecode, contents, kinds, libraries, packages, reach
from sdbs._fingerprint.bytecode import MISSING, cell_value
from sdbs._fingerprint.released import ReleasedFunction
from sdbs._fingerprint.settings import ATOMS, SCRATCH_COST, Names, Settings
from sdbs._graph import Graph, contexts
from sdbs._sharding import resolve

# What an object is made of. The labels only say where an unknown object was found.
Parts = Iterator[tuple[str, Any]]

_TALLIES = (
    *(int, float, list, set, dict, np.ndarray, np.memmap),
    *(collections.deque, collections.Counter, collections.defaultdict),
)
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__qualname__", "__doc__", "__slotnames__"),
    *("__firstlineno__", "__static_attributes__", "_abc_impl"),
}
_DESCRIPTORS = (
    *(types.MemberDescriptorType, types.GetSetDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType),
)
_HEAP_TYPE = 1 << 9
_FILE_COST = 1 << 30  # never quick to check, and never a function's scratch space


class _UnknownError(Exception):
    """The object being taken apart cannot be."""


class Trace:
    """The digest of an object, and what in it could not be read. `settings` gets what it finds.

    `hashes_by_name` tells where two traces differ. For each chain of names, such as
    ("fn", "config", "size"), it has a hash of the object there, without those of its parts that
    have names of their own. A brief trace reads no file or large array.
    """

    def __init__(self, root: object, label: str, settings: Settings, brief: bool = False) -> None:
        self.unknown: list[tuple[str, object]] = []
        self.settings = settings
        self.hashes_by_name: dict[Names, int] = {}
        # By their names: its variables (as in "global", "config.size"), lists, and generators.
        self.variables: dict[Names, tuple[str, str]] = {}
        self.lists: set[Names] = set()
        self.generators: set[Names] = set()
        self.packages: dict[str, str] = {}  # the versions of those that it names
        self._moves_imports = False
        self._doubtful_imports: list[tuple[str, object]] = []
        self._brief = brief
        self._hashes: dict[int, int] = {}  # so that an object counts the same wherever it is met
        # Holds each object, so that no other gets its id.
        self._seen: dict[int, tuple[int, object]] = {}
        self._path: list[str] = []
        self.digest = self._digest(label, root)
        if self._moves_imports:
            self.unknown += self._doubtful_imports
        self._seen, self._hashes = {}, {}

    def _digest(self, label: str, root: object) -> bytes:
        digest = xxhash.xxh3_128()
        stack: list[tuple[object, Parts]] = [(None, iter([(label, root)]))]
        self._path.append("")
        hashes = [0, 0]

        def place(label: str, value: int) -> None:
            if label:
                names = (*self._names(), label)
                self.hashes_by_name[names] = hash((self.hashes_by_name.get(names, 0), value))
            else:
                hashes[-1] = hash((hashes[-1], value))

        while stack:
            try:
                part = next(stack[-1][1], None)
            except _UnknownError as error:
                self.unknown.append(self._located(stack[-1][0], str(error)))
                digest.update(b"?")
                part = None
            if part is None:
                digest.update(b")")
                self._hashes[id(stack.pop()[0])] = finished = hashes.pop()
                place(self._path.pop(), finished)
                continue
            label, thing = part
            if type(thing) in ATOMS:
                digest.update(atom := marshal.dumps(thing, 2))  # later versions record sharing
                place(label, xxhash.xxh3_64_intdigest(atom))
            elif id(thing) in self._seen:
                digest.update(b"@%d;" % self._seen[id(thing)][0])
                place(label, self._hashes[id(thing)])
            else:
                if type(thing) not in (tuple, frozenset):
                    self._seen[id(thing)] = len(self._seen), thing
                digest.update(b"(")
                self._hashes[id(thing)] = 0
                hashes.append(0)
                stack.append((thing, self._parts(thing)))
                self._path.append(label)
        return digest.digest()

    def _names(self) -> Names:
        return tuple(filter(None, self._path))

    def _located(self, thing: object, what: str) -> tuple[str, object]:
        what = what or f"an object of type {type(thing).__module__}.{type(thing).__qualname__}"
        return printable(f"{what} (in {' -> '.join(self._names())})"), thing

    def _version(self, module: Any) -> str | None:
        if version := packages.version(module):
            self.packages[module.partition(".")[0]] = version
        return version

    def _parts(self, thing: Any) -> Parts:
        kind = type(thing)
        if kind in kinds.CONTAINERS:
            yield from self._container(thing)
        elif kind is types.FunctionType:
            yield from self._function(thing)
        elif kind is ReleasedFunction:
            yield "", ("function", thing.name, thing.VERSION, thing.module)
            yield "", (thing.module, thing.name)
            yield "", thing.VERSION
        elif kind is types.CodeType:
            yield from self._code(thing)
        elif issubclass(kind, sdbs.Dataset | sdbs.Loader) and hasattr(thing, "_graph"):
            yield from self._dataset(thing._graph)
        elif issubclass(kind, sdbs.Queue):
            yield "", "queue"
            yield "fn", thing._fn
            yield "", [getattr(thing._options, name) for name in ("pad", "batch_sizes", "split")]
        elif essence := libraries.essence(thing):
            yield "", (kind.__name__, self._version(kind.__module__))
            yield from essence.items()
        elif issubclass(kind, type):
            yield from self._class(thing)
        elif issubclass(kind, types.ModuleType):
            yield from self._module(thing)
        elif kinds.is_ignored(thing):
            yield "", "ignored"
        elif str(kind.__module__).startswith("tqdm."):
            yield "iterable", getattr(thing, "iterable", None)
        elif thing is MISSING:
            yield "", "missing"
        else:
            yield "", kind
            yield from self._instance(thing)

    def _dataset(self, graph: Graph) -> Parts:
        """One that a function or a sequence holds counts as its stages would before the cache."""
        yield "", "dataset"
        for stage, context in contexts(resolve(graph).graph, running=True):
            yield stage.name, (stage.op, stage.identity())
            if not self._brief:
                yield "files", contents.files_digest(stage.files(context), stage.storage_options)
                stage.check_open_files(time.monotonic())

    def _container(self, container: Any) -> Parts:
        yield "", type(container).__name__
        if type(container) is not dict and self._path[-1]:
            self.lists.add(self._names())
        if kinds.is_data(container):
            data = bulk.read(container, self._seen.__contains__)
            yield "", "plain"
            yield "", data.digest
            yield from zip(itertools.repeat(""), data.others)
            return
        copy = container[:] if type(container) is not dict else container.copy()
        for key in libraries.PER_PROCESS_KEYS if type(copy) is dict else ():
            copy.pop(key, None)
        yield "", len(copy)
        if type(copy) is not dict:
            yield from zip(itertools.repeat(""), copy)
            return
        for key, value in copy.items():
            yield "", key
            if type(key) is str:
                self.settings.note_binding(self._names(), container, key, value)
            yield key if type(key) is str else "", value

    def _set(self, members: Any) -> Parts:
        """Each member is hashed on its own, since a set's order differs between processes."""
        digests, known = [], len(self._seen)
        for member in list(members):
            atom = type(member) in ATOMS
            digests.append(marshal.dumps(member, 2) if atom else self._digest("", member))
            while len(self._seen) > known:
                self._seen.popitem()
        yield "", sorted(digests)

    def _code(self, code: types.CodeType) -> Parts:
        self._version("sys")
        yield "", sys.implementation.cache_tag
        yield "", code.co_code
        yield "", getattr(code, "co_exceptiontable", b"")
        yield "", code.co_flags & ~inspect.CO_NESTED
        yield "", (code.co_argcount, code.co_posonlyargcount, code.co_kwonlyargcount)
        yield "", (code.co_names, code.co_varnames, code.co_freevars, code.co_cellvars)
        yield "", code.co_consts

    def _function(self, function: types.FunctionType) -> Parts:
        # A decorator may have copied another's __module__, but not its globals.
        module = function.__globals__.get("__name__")
        version = self._version(module)
        if version == packages.SDBS and not function.__closure__:
            yield "", ("sdbs", function.__qualname__)  # wherever in sdbs it is defined
            return
        if libraries.is_salted(function):
            return
        yield "", ("function", function.__name__, version, version and module)
        if version and packages.is_published(function, function.__module__, function.__qualname__):
            yield "", (function.__module__, function.__qualname__)
            yield "", packages.version(function.__module__)
            return
        if module == "functools" and "registry" in vars(function):  # singledispatch, less its memo
            yield "registry", vars(function)["registry"]
            return
        code, uses = function.__code__, bytecode.uses(function.__code__)
        yield "", code
        yield "defaults", (function.__defaults__, function.__kwdefaults__)
        yield "", function.__dict__
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__classdict__":  # for annotations, in Python 3.14: its class is read anyway
                yield from self._variable(cell, name, cell_value(cell), uses.cells.get(name))
        if version:
            return
        self.settings.modules.add(module)
        owner = function.__qualname__.rpartition(".")[0]
        is_method = owner and not owner.endswith("<locals>") and self._path[-1] == code.co_name
        self.settings.note_function(function, method=bool(is_method))
        self._moves_imports |= reach.moves_imports(function)
        for name, variable in uses.globals.items():
            value = function.__globals__.get(name, function.__builtins__.get(name, MISSING))  # type: ignore[attr-defined, unused-ignore]
            if name not in ("__name__", "__file__"):
                scope = function.__globals__ if name in function.__globals__ else {name: value}
                yield from self._variable(scope, name, value, variable)
            else:
                yield name, "__main__" if value == "__mp_main__" else value
        # A method that fails to import may be one that is never called, such as one that plots.
        may_fail = reach.expects_failed_import(function) or (is_method and code.co_name[:2] != "__")
        for name, level, members in uses.imports:
            yield from self._import("." * level + name, members, function, bool(may_fail))
        if reach.reads_command_line(function):
            yield "sys.argv", sys.argv[1:]
        if way := reach.opaque_way(function):
            raise _UnknownError(f"what {function.__name__} reaches through {way}")

    def _variable(
        self, owner: Any, name: str, value: object, variable: bytecode.Variable | None
    ) -> Parts:
        if variable and variable.tally and type(value) in _TALLIES:
            yield "", "tally"
            return
        if value is sys.modules:
            return  # which the function is refused for
        self.settings.note_binding(self._names(), owner, name, value)
        kind = "variable" if isinstance(owner, types.CellType) else "global"
        is_module = isinstance(value, types.ModuleType) or type(value) in kinds.NAMESPACES
        for chain in sorted(variable.chains) if variable and is_module else [()]:
            yield from self._follow(name, value, chain, kind)

    def _follow(
        self, label: str, value: Any, chain: tuple[str, ...], kind: str = "import"
    ) -> Parts:
        """Of a user's module or parsed arguments, only what is named counts."""
        if patched := kinds.patched(value, chain):
            yield chain[-1], patched
        dotted = label
        for name in chain:
            if not kinds.is_own_namespace(value) or name not in vars(value):
                break
            self.settings.modules.add(vars(value).get("__name__"))
            self.settings.note_binding(self._names(), vars(value), name, vars(value)[name])
            label, value, dotted = name, vars(value)[name], f"{dotted}.{name}"
        self.variables[(*self._names(), label)] = kind, dotted
        yield label, value

    def _import(
        self, name: str, members: tuple[str, ...], function: types.FunctionType, may_fail: bool
    ) -> Parts:
        """An import inside a function. One of the user's modules is imported now, to be read."""
        try:
            name = importlib.util.resolve_name(name, function.__globals__.get("__package__"))
            version = self._version(name)
            module = None if version else __import__(name, fromlist=members)
        except Exception:  # whatever the module's own code raises
            unknown = self._located(function, f"the module {name}, which cannot be imported yet")
            (self._doubtful_imports if may_fail else self.unknown).append(unknown)
            yield "", MISSING
            return
        if version:
            yield "", version
            return
        moved = f"the module {name}, which is imported by code that changes sys.path"
        self._doubtful_imports.append(self._located(function, moved))
        chains: list[tuple[str, ...]] = [(member,) for member in members]
        for chain in chains or [()]:
            yield from self._follow(name, module, chain)

    def _namespace(self, names: Mapping[str, Any], skipped: set[str]) -> Parts:
        for name, value in sorted(names.copy().items()):  # type: ignore[attr-defined]
            if name not in skipped:
                self.settings.note_binding(self._names(), names, name, value)
                yield "", name
                yield name, value

    def _compiled(self, module: Any, name: str) -> Parts:
        """Something with no code to read."""
        file = packages.extension_file(module)
        version = self._version(module) or (file and contents.files_digest([file]))
        if not version:
            raise _UnknownError(f"{name}, which is compiled, and of no known package")
        yield "", ("compiled", module, name, version)

    def _module(self, module: types.ModuleType) -> Parts:
        if not kinds.is_own_namespace(module):
            yield from self._compiled(module.__name__, "module")
        else:
            hidden = {name for name in vars(module) if name.startswith("__")} - {"__getattr__"}
            self.settings.modules.add(module.__name__)
            yield "", "module"
            yield from self._namespace(vars(module), hidden)

    def _class(self, cls: type) -> Parts:
        values.name_class(cls)  # so that stored named tuples come back as this class
        module, name = cls.__module__, cls.__qualname__
        if packages.version(module) == packages.SDBS:
            yield "", ("sdbs", name)
            return
        if packages.is_published(cls, module, name) or not cls.__flags__ & _HEAP_TYPE:
            yield from self._compiled(module, name)
            return
        file = packages.extension_file(module)
        yield "", ("class", cls.__name__, packages.version(module))
        yield "", file and contents.files_digest([file])
        yield "", (type(cls), cls.__bases__)
        # One that dataclasses or namedtuple made up may hold addresses.
        yield "", None if str(cls.__doc__).startswith(f"{cls.__name__}(") else cls.__doc__
        self.settings.modules.add(module)
        yield from self._namespace(vars(cls), _BOOKKEEPING | libraries.DERIVED_IN_CLASSES)

    def _watch(self, read: Callable[[], bytes], cost: int) -> bytes:
        if self._brief and cost > SCRATCH_COST:
            return b""
        digest = read()
        self.settings.note_contents(self._names(), lambda: read() == digest, cost)
        return digest

    def _array(self, array: np.ndarray[Any, Any]) -> Parts:
        yield (
            "",
            (array.dtype.str if array.dtype.kind in "biufc" else str(array.dtype), array.shape),
        )
        if array.dtype.hasobject:
            yield "", np.asarray(array).tolist()
        elif mapped := contents.mapped_file(array):
            path, offset = mapped
            digest = self._watch(functools.partial(contents.files_digest, [path]), _FILE_COST)
            yield "", (digest, offset, array.strides)
        else:
            yield "", self._watch(functools.partial(contents.array_digest, array), array.nbytes)
        if not isinstance(array, np.memmap):
            yield "", getattr(array, "__dict__", None)

    def _tensor(self, tensor: Any) -> Parts:
        try:
            digest = self._watch(functools.partial(contents.tensor_digest, tensor), tensor.nbytes)
        except (RuntimeError, TypeError, NotImplementedError) as error:
            raise _UnknownError from error
        yield "", (str(tensor.dtype), tuple(tensor.shape), tensor.device.type)
        yield "", (tensor.requires_grad, digest, vars(tensor))

    def _instance(self, thing: Any) -> Parts:
        torch = sys.modules.get("torch")
        if isinstance(thing, collections.defaultdict | functools.cached_property):
            self.settings.lazy.add(self._path[-1])
        if kinds.is_generator(thing):
            self.generators.add(self._names())
        if isinstance(thing, np.ndarray):
            yield from self._array(thing)
        elif torch and isinstance(thing, torch.Tensor):
            yield from self._tensor(thing)
        elif isinstance(thing, set | frozenset):
            yield from self._set(thing)
            yield "", getattr(thing, "__dict__", None)
        elif isinstance(thing, memoryview | pickle.PickleBuffer | mmap.mmap):
            yield from self._buffer(thing)
        elif isinstance(thing, pathlib.Path):
            yield "", (str(thing), os.path.abspath(thing))
        elif isinstance(thing, types.MethodType):
            name = getattr(thing, "__name__", "")
            self.settings.note_call(name)
            yield name, thing.__func__
            yield "self", thing.__self__
        elif isinstance(thing, types.BuiltinFunctionType | types.MethodWrapperType):
            yield from self._builtin(thing)
        elif isinstance(thing, _DESCRIPTORS):
            yield "", (thing.__name__, thing.__objclass__)
        elif isinstance(thing, staticmethod | classmethod):
            yield "", thing.__func__
        elif isinstance(thing, property):
            yield "", (thing.fget, thing.fset, thing.fdel)
        elif isinstance(thing, types.MappingProxyType):
            yield "", dict(thing)
        elif isinstance(thing, type({}.keys()) | type({}.values()) | type({}.items())):
            yield "", list(thing)
        elif isinstance(thing, weakref.ref):
            yield "", thing()
        elif isinstance(thing, threading.Event):
            yield "", thing.is_set()
        elif isinstance(thing, np.ufunc):
            yield from self._ufunc(thing)
        elif isinstance(thing, itertools.count):
            yield "", repr(thing)
        else:
            yield from self._reduced(thing)

    def _ufunc(self, ufunc: np.ufunc) -> Parts:
        if home := packages.home_of_ufunc(ufunc):
            yield from self._compiled(home, ufunc.__name__)
        elif wrapped := [part for part in gc.get_referents(ufunc) if callable(part)]:
            yield "", (ufunc.nin, ufunc.nout, ufunc.identity, wrapped)  # np.frompyfunc
        else:
            raise _UnknownError

    def _buffer(self, buffer: Any) -> Parts:
        try:
            array = np.asarray(memoryview(buffer))
        except (ValueError, TypeError) as error:
            raise _UnknownError from error
        yield from self._array(array)

    def _builtin(self, function: Any) -> Parts:
        owner, module = function.__self__, getattr(function, "__module__", None)
        if owner is None or isinstance(owner, types.ModuleType) or packages.is_capsule(owner):
            module = module or getattr(owner, "__name__", "builtins")
            yield from self._compiled(module, function.__qualname__)
        else:
            yield "", function.__name__
            yield "self", owner

    def _reduced(self, thing: Any) -> Parts:
        kind: Any = type(thing)
        try:
            attributes = object.__getattribute__(thing, "__dict__")
        except AttributeError:
            attributes = None
        try:
            reducer = copyreg.dispatch_table.get(kind)
            recipe = reducer(thing) if reducer else kind.__reduce_ex__(thing, 5)
            if not isinstance(recipe, str):
                recipe = (*recipe[:3], *(items and list(items) for items in recipe[3:5]))
        except Exception as error:
            raise _UnknownError from error
        if not isinstance(recipe, str):
            # Python hands out the attributes themselves or a copy, by its version.
            yield "", recipe
            if not packages.version(kind.__module__) or kind is types.SimpleNamespace:
                yield "", attributes  # what __getstate__ leaves out counts too
            return
        # Pickle would only name it, as it does a function with functools.cache.
        module = getattr(thing, "__module__", None) or kind.__module__
        yield "", recipe
        if packages.extension_file(module) or packages.is_published(thing, module, recipe):
            yield from self._compiled(module, recipe)
        elif attributes:
            yield "", packages.version(module)
            yield from self._namespace(attributes, _BOOKKEEPING)
        elif kind.__module__ != "builtins":  # as Ellipsis is
            raise _UnknownError
