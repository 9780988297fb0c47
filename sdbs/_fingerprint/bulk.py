"""Hashes a large list, tuple or dict quickly, and in little memory.

The core spells the plain data in it. A record of another kind, such as a path, a small array or a
dataclass, is replaced by plain data here. What is neither is left for the trace to read.
"""

import collections
import copyreg
import datetime
import decimal
import marshal
import os
import pathlib
import sys
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import xxhash

from sdbs import _core
from sdbs._fingerprint import packages
from sdbs._fingerprint.settings import ATOMS

_LARGEST_ARRAY = 1 << 16
_HEAP_TYPE = 1 << 9
_SHOWN_BY_REPR = {decimal.Decimal, uuid.UUID, datetime.date, datetime.timedelta, range}
_NOT_A_RECORD = "__call__", "__getitem__", "__iter__", "__getattr__", "__getattribute__"

# Gives the plain data that stands for an object, or None if this one has none.
_Flatten = Callable[[Any], Any]


class Bulk(NamedTuple):
    digest: bytes
    others: list[object]  # the records' classes, and the objects that the digest leaves out


def _array(array: Any) -> Any:
    dtype = array.dtype
    # One that is read-only may show a file, which is known by its time and not read.
    if dtype.kind not in "biufcSUMm" or array.nbytes > _LARGEST_ARRAY or not array.flags.writeable:
        return None
    return dtype.str, array.shape, array.tobytes()


def _scalar(scalar: Any) -> Any:
    return scalar.dtype.str, scalar.tobytes()


def _set(members: Any) -> Any:
    if not ATOMS.issuperset(map(type, members)):
        return None
    return b"".join(sorted(marshal.dumps(member, 2) for member in members))


def _moment(moment: Any) -> Any:
    is_plain = type(moment.tzinfo) in (type(None), datetime.timezone)
    return (moment.isoformat(), moment.fold) if is_plain else None


def _is_written_in_python(cls: type) -> bool:
    """Whether an instance's attributes are all of its state."""
    return all(
        base.__module__ in ("abc", "typing")
        or (base.__flags__ & _HEAP_TYPE and not packages.version(base.__module__))
        for base in cls.__mro__[:-1]
    ) and not any(packages.extension_file(base.__module__) for base in cls.__mro__)


def _attributes(cls: type) -> _Flatten:
    slots = copyreg._slotnames(cls)  # type: ignore[attr-defined]
    if not slots and cls.__dictoffset__:
        return vars
    return lambda record: [
        *(getattr(record, slot, ...) for slot in slots),
        dict(getattr(record, "__dict__", ())),
    ]


def _flattener(cls: type) -> _Flatten | None:
    pydantic = sys.modules.get("pydantic.main")
    if cls is np.ndarray:
        return _array
    if issubclass(cls, np.number | np.bool_ | np.character | np.datetime64):
        return _scalar
    if cls in (set, frozenset):
        return _set
    if cls in (pathlib.PosixPath, pathlib.PurePosixPath):
        here = os.getcwd()
        return lambda path: text if (text := str(path))[:1] == "/" else (text, here)
    if cls in _SHOWN_BY_REPR:
        return repr
    if cls is datetime.datetime:
        return _moment
    if cls in (collections.OrderedDict, collections.Counter):
        return lambda mapping: None if vars(mapping) else list(mapping.items())
    if issubclass(cls, tuple) and hasattr(cls, "_make"):
        return lambda record: None if getattr(record, "__dict__", None) else list(record)
    if any(name in vars(base) for base in cls.__mro__[:-1] for name in _NOT_A_RECORD):
        is_model = pydantic and issubclass(cls, pydantic.BaseModel) and hasattr(cls, "model_dump")
        return _model if is_model else None
    return _attributes(cls) if _is_written_in_python(cls) else None


def _model(record: Any) -> Any:
    given = sorted(record.__pydantic_fields_set__)
    return [dict(vars(record)), given, record.__pydantic_extra__, record.__pydantic_private__]


def read(container: object, is_known: Callable[[int], bool]) -> Bulk:
    """`is_known` says, of an id, whether the trace has met that object already."""
    others: list[object] = []
    kinds: dict[type, tuple[int, _Flatten | None]] = {}

    def stand_in(thing: object, too_deep: bool) -> tuple[object, ...]:
        cls = type(thing)
        if cls not in kinds:
            kinds[cls] = len(kinds), _flattener(cls)
            others.extend([cls] if kinds[cls][1] else [])
        number, flatten = kinds[cls]
        if flatten and not (too_deep or is_known(id(thing))):
            plain = flatten(thing)
            if plain is not None:
                return number, plain
        others.append(thing)
        return ()

    digest = xxhash.xxh3_128()
    _core.spell_data(container, digest.update, stand_in)
    return Bulk(digest.digest(), others)
