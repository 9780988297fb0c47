"""Checks that refuse a bad argument where it is given, with its value and the fix."""

import operator
import os
import re
import reprlib
from collections.abc import Collection
from typing import Any

import numpy as np

from sdbs import _core

MAX_LENGTH = 2**63 - 1
_SIZE = re.compile(r"\s*(\d+\.?\d*)\s*(?:([kmgt])(i?)b?|b)?\s*", re.IGNORECASE)


def integer(name: str, value: Any, least: float = 0, most: float = MAX_LENGTH) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"{name} must be an integer, not {reprlib.repr(value)}")
    number = operator.index(value)
    if number < least:
        raise ValueError(f"{name} must be at least {least:,}, not {number}")
    if number > most:
        raise ValueError(f"{name} must be at most {most:,} (the limit), not {number}")
    return number


def seed(value: Any) -> int:
    return integer("seed", value, most=2**64 - 1)


def byte_count(name: str, value: Any) -> int:
    if isinstance(value, str):
        if not (size := _SIZE.fullmatch(value)):
            raise ValueError(
                f'{name} must be bytes, or a size such as "4GiB" or "500MB", not {value!r}'
            )
        power = " kmgt".index((size[2] or " ").lower())
        value = int(float(size[1]) * (1024 if size[3] else 1000) ** power)
    return integer(name, value)


def folder(name: str, value: Any) -> str:
    if not isinstance(value, str | bytes | os.PathLike):
        raise TypeError(f"{name} must be a folder, not {reprlib.repr(value)}")
    path = os.fsdecode(value)
    if not path or "://" in path or "\0" in path:
        raise ValueError(f"{name} must be a folder on this machine, not {path!r}")
    return os.path.abspath(os.path.expanduser(path))


def thread_count(value: Any, least: int = 1) -> int | None:
    return None if value is None else integer("threads", value, least, _core.MAX_THREADS)


def function(name: str, value: Any) -> None:
    if not callable(value):
        raise TypeError(
            f"{name} must be a function, not {reprlib.repr(value)}: "
            "pass the function itself, without calling it"
        )


def choice(name: str, value: Any, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        listed = ", ".join(map(repr, choices))
        raise ValueError(f"{name} must be one of {listed}, not {reprlib.repr(value)}")


def pad(value: Any) -> Any:
    """A private copy of `value`: one scalar, or a tuple or mapping with one per field."""

    def check(leaf: Any, field: str) -> Any:
        if leaf is True and field == "the element":
            raise TypeError(f"pad is the value to fill with, as in pad=0, not {leaf}")
        if not (leaf is None or np.isscalar(leaf)):
            raise TypeError(
                f"pad must be a scalar, or a tuple or dict with one per field, "
                f"not {reprlib.repr(value)}"
            )
        return leaf

    return _core.map_leaves(value, check)
