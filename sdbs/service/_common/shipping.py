"""A graph on its way to workers: a pickle, with its large arrays beside it."""

import collections
import contextlib
import functools
import io
import marshal
import os
import pickle
import sys
import types
from collections.abc import Sequence
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from sdbs import _core
from sdbs._batching.decorator import BatchedFunction
from sdbs._cache import values
from sdbs._fingerprint import contents
from sdbs._graph import Graph
from sdbs.service._common import user_modules

_SHARED_BYTES = 1 << 16  # a smaller array is not worth pages of its own

# The classes that were pickled by value, as those of a script or a notebook are. The key is the
# same in each client of a job. Workers send that key back instead of the class, because unpickling
# a copy would overwrite the methods of the client's own class.
Classes = dict[tuple[str, str, int], type]


class Packed(NamedTuple):
    parts: list[memoryview]  # where the client is, its pickle, and the arrays of that
    classes: Classes


def _map_again(path: str, mode: Any, offset: int, shape: Any, dtype: Any, strides: Any) -> Any:
    return np.ndarray(shape, dtype, np.memmap(path, np.uint8, mode), offset, strides)


def _as_memmap(array: Any) -> Any:
    return array.view(np.memmap)


def _as_tensor(array: Any) -> Any:
    return values.as_tensor(np.require(array, requirements="W"))


def _memoised(function: Any, maxsize: int | None, typed: bool) -> Any:
    return functools.lru_cache(maxsize, typed)(function)


def _cached_property(function: Any, name: str | None) -> Any:
    made = functools.cached_property(function)
    made.attrname = name
    return made


def _is_importable(wrapper: Any) -> bool:
    """Whether a worker finds it by its name, which is all that its own pickle would hold."""
    module = str(getattr(wrapper, "__module__", None))
    if module in ("__main__", "__mp_main__") or user_modules.was_loaded_by_path(module):
        return False
    found: Any = sys.modules.get(module)
    is_file = (
        hasattr(found, "__file__") and module not in cloudpickle.list_registry_pickle_by_value()
    )
    for part in getattr(wrapper, "__qualname__", "").split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return is_file and found is wrapper


def _reduce_wrapper(thing: Any) -> Any:
    """A decorated function of a script travels as the function, and is decorated again."""
    if type(thing) is functools.cached_property:  # which holds a lock, before Python 3.12
        return _cached_property, (thing.func, thing.attrname)
    if type(thing) is functools._lru_cache_wrapper and not _is_importable(thing):
        size = thing.cache_parameters()
        return _memoised, (thing.__wrapped__, size["maxsize"], size["typed"])
    if type(thing) is BatchedFunction and not _is_importable(thing):
        # A scheduler belongs to its process, so a worker's copy starts one of its own.
        return BatchedFunction, (
            thing._replicas or thing._fn,
            thing._options,
            thing._ordering,
            None,
        )
    return None


class _GraphPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves large arrays out of the pickle, so that all workers can use one copy."""

    def __init__(self, file: io.BytesIO, shares_files: bool) -> None:
        arrays: list[memoryview] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _SHARED_BYTES:
                return True
            arrays.append(buffer.raw())
            return False

        super().__init__(file, protocol=5, buffer_callback=stays_inside)
        self.arrays = arrays
        self.classes: Classes = {}
        self._namesakes: collections.Counter[tuple[str, str]] = collections.Counter()
        self._shares_files = shares_files
        self._modules_seen: set[str] = set()

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, types.CodeType):  # cloudpickle would drop the file from tracebacks
            return marshal.loads, (marshal.dumps(thing),)
        if type(thing) in (np.ndarray, np.memmap):
            return self._reduce_array(thing)
        if wrapper := _reduce_wrapper(thing):
            return wrapper
        array = values.as_array(thing)
        if array is not None and array.nbytes >= _SHARED_BYTES and not vars(thing):
            return _as_tensor, (array,)
        if isinstance(thing, type | types.FunctionType):
            self._copy_if_not_importable(thing.__module__)
        elif isinstance(thing, types.ModuleType):
            self._copy_if_not_importable(thing.__name__)
        recipe = super().reducer_override(thing)
        if isinstance(thing, type) and recipe is not NotImplemented:
            name = thing.__module__, thing.__qualname__
            self.classes[(*name, self._namesakes[name])] = thing
            self._namesakes[name] += 1
        return recipe

    def _copy_if_not_importable(self, module: object) -> None:
        if isinstance(module, str) and module not in self._modules_seen:
            self._modules_seen.add(module)
            if user_modules.was_loaded_by_path(module):
                cloudpickle.register_pickle_by_value(sys.modules[module])

    def _reduce_array(self, array: Any) -> Any:
        if array.dtype.hasobject or (type(array) is np.ndarray and array.nbytes < _SHARED_BYTES):
            return NotImplemented
        if type(array) is np.memmap:
            return _as_memmap, (np.asarray(array),)
        for access, mode in ((b"r--s", "r"), (b"rw-s", "c")) if self._shares_files else ():
            if place := contents.mapped_file(array, access):
                return _map_again, (
                    place[0],
                    mode,
                    place[1],
                    array.shape,
                    array.dtype,
                    array.strides,
                )
        # NumPy leaves out only a plain array whose bytes are in one piece.
        whole = np.asarray(array, order="K" if array.flags.forc else "C")
        return whole.__reduce_ex__(5)


@contents.listing_mappings_once()
def pack(graph: Graph, *, shares_files: bool) -> Packed:
    pickler = _GraphPickler(file := io.BytesIO(), shares_files)
    for stage in graph:
        try:
            pickler.dump(stage)
        except Exception as error:
            raise TypeError(
                f"{stage} cannot be sent to the workers ({error}): make what cannot be pickled "
                "inside the function, or move this stage after distribute()"
            ) from error
    pickler.dump(pickler.classes.copy())
    search_path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    place = pickle.dumps((len(graph), (os.getcwd(), search_path) if shares_files else None))
    return Packed(
        [memoryview(place), memoryview(file.getvalue()), *pickler.arrays], pickler.classes
    )


def adopt_client_paths(parts: Sequence[Any]) -> None:
    """Make paths and imports mean, on this thread, what they do to the client."""
    _, place = pickle.loads(parts[0])
    if place:
        folder, search_path = place
        sys.path[:] = dict.fromkeys([*search_path, *sys.path])
        _core.own_working_folder()
        with contextlib.suppress(FileNotFoundError):
            os.chdir(folder)


def unpack(parts: Sequence[Any]) -> tuple[Graph, Classes]:
    count, _ = pickle.loads(parts[0])
    user_modules.refresh()
    unpickler = pickle.Unpickler(io.BytesIO(parts[1]), buffers=parts[2:])
    return tuple(unpickler.load() for _ in range(count)), unpickler.load()
