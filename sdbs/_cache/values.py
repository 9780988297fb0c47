"""The rare values that the row encoding hands to Python. Nothing here runs what it reads."""

import collections
import functools
import json
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib import format as npy

# The named tuple classes that this process has met, the latest of each name.
_classes: dict[bytes, type] = {}


def as_array(value: Any) -> Any:
    """A memory map, a plain CPU tensor or a bfloat16 as an array; anything else as None."""
    if isinstance(value, np.generic) and type(value).__module__ == "ml_dtypes":
        return np.asarray(value)
    if type(value) is np.memmap:
        return value
    torch = sys.modules.get("torch")
    if torch and type(value) is torch.Tensor:
        try:
            return value.numpy()
        except (TypeError, RuntimeError):  # on a device, sparse, bfloat16, or with a gradient
            return None
    return None


def as_tensor(array: Any) -> Any:
    import torch

    return torch.from_numpy(array)


def refusal(value: Any) -> str:
    """Why `value` cannot be stored, to follow the name of its field."""
    kind = type(value).__name__
    if hasattr(value, "dtype"):
        kind += f" of {value.dtype}"
    array_like = hasattr(value, "__array__") or hasattr(value, "__array_interface__")
    fix = "a plain NumPy array of numbers" if array_like else "one of those"
    return (
        f"is of type {kind}, and a cache stores only arrays, CPU tensors, numbers, dates, times, "
        "decimals, str, bytes and None, and lists, tuples and dicts of them: turn it into "
        f"{fix} before cache(), or make it in a map after cache()"
    )


@functools.lru_cache(maxsize=256)
def describe_dtype(dtype: np.dtype[Any]) -> bytes | None:
    """None for a dtype that would not come back as itself."""
    if dtype.hasobject:
        return None
    if dtype.type.__module__ == "ml_dtypes" and dtype.isnative:  # NumPy describes these as void
        return json.dumps({"ml_dtypes": dtype.name}).encode()
    try:
        description = json.dumps(dtype.descr if dtype.names else dtype.str).encode()
        return description if parse_dtype(description) == dtype else None
    except (TypeError, ValueError):
        return None


def _fields(description: Any) -> Any:
    """JSON has no tuples, and NumPy tells them from lists."""
    if isinstance(description, str):
        return description
    return [(name, _fields(kind), *map(tuple, shape)) for name, kind, *shape in description]


def _of_ml_dtypes(name: Any) -> np.dtype[Any]:
    import ml_dtypes

    kind = vars(ml_dtypes).get(name)
    if not (isinstance(kind, type) and issubclass(kind, np.generic)):
        raise ValueError("not a dtype")
    return np.dtype(kind)


@functools.lru_cache(maxsize=256)
def parse_dtype(description: bytes) -> np.dtype[Any]:
    try:
        parsed = json.loads(description)
        if isinstance(parsed, dict):
            return _of_ml_dtypes(parsed.get("ml_dtypes"))
        dtype: np.dtype[Any] = npy.descr_to_dtype(_fields(parsed))
    except (SyntaxError, OverflowError, RecursionError) as error:
        raise ValueError("not a dtype") from error
    if dtype.hasobject or dtype.subdtype:
        raise ValueError("not the dtype of plain bytes")
    return dtype


def _name(cls: Any) -> bytes | None:
    if isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_make"):
        return " ".join([cls.__module__, cls.__qualname__, *getattr(cls, "_fields", ())]).encode()
    return None


def name_class(cls: type, dump: Callable[[Any], bytes] | None = None) -> bytes | None:
    """What stands for a named tuple's class, which is remembered. None for any other class."""
    name = _name(cls)
    if name and dump:
        return dump(cls)
    if name:
        _classes[name] = cls
    return name


def find_class(name: bytes) -> type:
    """The class of that name if this process has it, else a new one with the same fields."""
    if name in _classes:
        return _classes[name]
    module, path, *fields = name.decode().split(" ")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    if _name(found) != name:
        make: Any = collections.namedtuple
        found = make(part, fields, rename=True, module=module)
    return _classes.setdefault(name, found)
