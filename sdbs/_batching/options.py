"""Checks the options of schedulers and queues, and converts them for the core."""

import inspect
import math
import numbers
import reprlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from sdbs import _arguments, _core
from sdbs._display import printable

_LARGEST = 2**31 - 1

Function = Callable[..., Any]
Functions = Function | tuple[Function, ...]
"""One function, or replicas."""


def number(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {reprlib.repr(value)}")
    return float(value)


def seconds(name: str, value: Any) -> float:
    duration = value if type(value) is float else number(name, value)
    if not duration >= 0:
        raise ValueError(f"{name} must be 0 or more seconds, not {value}")
    return duration


def nanoseconds(name: str, value: Any) -> int:
    return math.ceil(min(seconds(name, value) * 1e9, _arguments.MAX_LENGTH))


def batch_functions(fn: Function | Sequence[Function]) -> Functions:
    if isinstance(fn, int):
        raise TypeError(
            "the first argument is the function, and options are given by name: write "
            f"max_batch_size={fn}"
        )
    if not isinstance(fn, list | tuple):
        return _batch_function(fn)
    if not fn:
        raise ValueError("the list of replicas is empty: give at least one function")
    _arguments.integer("the number of replicas", len(fn), 1, _core.MAX_THREADS)
    return tuple(map(_batch_function, fn))


def _batch_function(fn: Any) -> Function:
    _arguments.function("fn", fn)
    if inspect.iscoroutinefunction(fn) or inspect.isasyncgenfunction(fn):
        raise TypeError(
            f"fn runs on a scheduler's thread, so it cannot be the coroutine function {fn!r}: "
            "make it a plain function, and await the queue's acall"
        )
    function: Function = fn
    return function


def function_name(fn: Callable[..., Any]) -> str:
    return printable(str(getattr(fn, "__qualname__", type(fn).__qualname__)))


class QueueOptions(NamedTuple):
    """Checked options, in the order in which the core takes them."""

    max_batch_size: int
    max_enqueued_batches: int
    max_wait_nanoseconds: int
    pad: Any
    batch_sizes: tuple[int, ...]
    split: bool
    isolate_errors: bool


class Ordering(NamedTuple):
    """The checked options that decide which tasks go next. The core takes them after the others."""

    max_tokens: int = 0
    """0 for no limit."""
    length: Callable[..., int] | None = None
    priority: int = 0

    @property
    def by_length(self) -> bool:
        return bool(self.max_tokens) or self.length is not None


def queue_options(
    max_batch_size: int,
    max_enqueued_batches: int,
    max_wait: float,
    pad: Any,
    batch_sizes: Iterable[int] | None,
    split: bool,
    isolate_errors: bool,
) -> QueueOptions:
    most = _arguments.integer("max_batch_size", max_batch_size, 1)
    sizes = () if batch_sizes is None else _fixed_sizes(batch_sizes)
    return QueueOptions(
        min((most, *sizes[-1:])),
        _arguments.integer("max_enqueued_batches", max_enqueued_batches, 1),
        nanoseconds("max_wait", max_wait),
        _arguments.pad(pad),
        sizes,
        bool(split),
        bool(isolate_errors),
    )


def ordering(
    max_tokens: int | None, length: Callable[..., int] | None, priority: int, pad: Any
) -> Ordering:
    if length is not None:
        _arguments.function("length", length)
    elif max_tokens is not None and pad is None:
        raise ValueError(
            "max_tokens needs each example's length: give pad= if the queue is to pad arrays, or "
            "length= if the function pads, such as length=len for strings"
        )
    return Ordering(
        0 if max_tokens is None else _arguments.integer("max_tokens", max_tokens, 1),
        length,
        _arguments.integer("priority", priority, -_LARGEST, _LARGEST),
    )


def _fixed_sizes(batch_sizes: Any) -> tuple[int, ...]:
    if not isinstance(batch_sizes, Iterable):
        raise TypeError(f"batch_sizes must be a list such as [8, 16, 32], not {batch_sizes!r}")
    sizes = {_arguments.integer("each of batch_sizes", size, 1, _LARGEST) for size in batch_sizes}
    if not sizes:
        raise ValueError("batch_sizes is empty: give at least one size, or None")
    return tuple(sorted(sizes))
