"""Lets a dataset that is iterated inside a generator follow the epoch of the pass around it.

If it counted its own passes, its order would depend on all that the process had done before, and a
resumed loader or another rank would see other rows.
"""

import contextlib
import contextvars
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import xxhash

_binding_for = contextvars.ContextVar("epoch being bound", default=0)
_around: contextvars.ContextVar["Nest | None"] = contextvars.ContextVar("nest", default=None)


@contextlib.contextmanager
def binding_for(epoch: int) -> Iterator[None]:
    """Tell the graphs that this thread binds which epoch they will run. Otherwise it is 0."""
    token = _binding_for.set(epoch)
    try:
        yield
    finally:
        _binding_for.reset(token)


def inner_epoch(outer: int, earlier: int) -> int:
    """For an inner pass that follows so many others in one outer epoch. This must not change."""
    if not (outer and earlier):
        return outer + earlier
    return xxhash.xxh3_64_intdigest(b"%d %d" % (outer, earlier)) >> 4


class Nest:
    """Stands for a function that returns an iterable, in one pass."""

    def __init__(self, fn: Callable[..., Iterable[Any]]) -> None:
        self._fn = fn
        self._epoch = _binding_for.get()
        self._passes: weakref.WeakKeyDictionary[object, int] = weakref.WeakKeyDictionary()

    def __call__(self, *arguments: Any) -> Iterable[Any]:
        # A context of its own, since the loop's code runs on this thread between two steps.
        context = contextvars.copy_context()
        context.run(_around.set, self)
        iterable = context.run(self._fn, *arguments)
        if type(iterable) in (list, tuple, range):
            return iterable
        steps = context.run(iter, iterable)
        return map(context.run, itertools.repeat(next), itertools.repeat(steps))

    def afresh(self) -> "Nest":
        """For another pass, which must not depend on those before."""
        return Nest(self._fn)

    def next_epoch(self, inner: object) -> int:
        earlier = self._passes.get(inner, 0)
        self._passes[inner] = earlier + 1
        return inner_epoch(self._epoch, earlier)


def epoch_for(inner: object) -> int | None:
    """The epoch of the next pass over a dataset or loader, or None if no pass is around it."""
    nest = _around.get()
    return nest.next_epoch(inner) if nest else None
