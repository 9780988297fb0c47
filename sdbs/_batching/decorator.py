"""`@sdbs.batched`: a queue that stands in for a function or a method."""

import functools
import os
import pickle
import reprlib
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

from sdbs._batching.options import (
    Functions,
    Ordering,
    QueueOptions,
    batch_functions,
    function_name,
    ordering,
    queue_options,
)
from sdbs._batching.queue import Queue
from sdbs._batching.scheduler import Scheduler

_started: "weakref.WeakSet[BatchedFunction]" = weakref.WeakSet()
_adopting = threading.Lock()


class _StartOnUse:
    """Stands for `_core` until the instance has its own."""

    def __get__(self, function: "BatchedFunction | None", owner: type) -> Any:
        return self if function is None else function._start()


class BatchedFunction(Queue):
    """A queue that starts at its first use, and afresh after a fork."""

    _core: Any = _StartOnUse()

    def __init__(
        self, fn: Functions, options: QueueOptions, order: Ordering, scheduler: Scheduler | None
    ) -> None:
        super().__init__(fn, options, order)
        self._shared_scheduler = scheduler
        self._method_of: type | None = None
        functools.update_wrapper(self, self._fn, updated=())

    def _start(self) -> Any:
        scheduler = self._shared_scheduler or Scheduler(threads=len(self._replicas) or 1)
        _started.add(self)
        # Of threads that race here one wins, and the others' schedulers never start a thread.
        return vars(self).setdefault("_core", scheduler._attach(self))

    def close(self) -> None:
        super().close()
        if self._shared_scheduler is None:
            self._core.scheduler.close()

    def __set_name__(self, owner: type, name: str) -> None:
        self._method_of = owner if _binds(self._replicas or self._fn) else None

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None or not _binds(self._replicas or self._fn):
            return self if self._method_of is None else self._unbound(self._method_of)
        queues = _queues_of(instance, self._fn)
        key = id(self)
        if key not in queues:
            method = types.MethodType(self._fn, instance)
            queue = BatchedFunction(method, self._options, self._ordering, self._shared_scheduler)
            queues.setdefault(key, queue)
        return queues[key]

    def _unbound(self, owner: type) -> Callable[..., Any]:
        @functools.wraps(self._fn)
        def method(
            instance: object, *args: Any, timeout: float | None = None, priority: int = 0
        ) -> Any:
            if not isinstance(instance, owner):
                raise TypeError(
                    f"{function_name(self._fn)} is a method of {owner.__name__}, so its first "
                    f"argument must be such an object, not {reprlib.repr(instance)}: for a plain "
                    "function in a class, write staticmethod(sdbs.batched(fn))"
                )
            return self.__get__(instance)(*args, timeout=timeout, priority=priority)

        return method

    def __reduce__(self) -> str | tuple[Any, ...]:
        name = function_name(self._fn)
        module = sys.modules.get(self.__module__)
        if getattr(module, name, None) is self:
            return name
        if self._shared_scheduler is not None:
            raise TypeError(f"{name} cannot be pickled with its scheduler: import it by name")
        import cloudpickle

        # Plain pickle would look `fn` up by its name, and find this object there.
        arguments = cloudpickle.dumps(self._replicas or self._fn), self._options
        if self._ordering == Ordering():
            return _unpickle, arguments
        return _unpickle, (*arguments, cloudpickle.dumps(self._ordering))


def _binds(fn: Functions) -> bool:
    """Whether `fn` itself, as an attribute of a class, would be given the object."""
    return hasattr(type(fn), "__get__") and not isinstance(fn, types.MethodType | staticmethod)


def _unpickle(fn: bytes, options: QueueOptions, order: bytes | None = None) -> BatchedFunction:
    return BatchedFunction(
        pickle.loads(fn), options, pickle.loads(order) if order else Ordering(), None
    )


class _MethodQueues(dict[int, BatchedFunction]):
    """An object's queues, by the id of the method."""

    owner: object = None  # a shallow copy of the object starts out with the original's

    def __reduce__(self) -> tuple[Any, ...]:
        return _MethodQueues, ()


def _queues_of(instance: object, fn: Callable[..., Any]) -> _MethodQueues:
    if isinstance(instance, type):
        raise TypeError(
            f"the batched method {function_name(fn)} has a queue for each object, so it cannot be "
            "a class method: make it a @staticmethod, or a plain method"
        )
    attributes = getattr(instance, "__dict__", None)
    if not isinstance(attributes, dict):
        raise TypeError(
            f"the batched method {function_name(fn)} keeps its queue in its object's __dict__, and "
            f"{reprlib.repr(instance)} has none to write to: add '__dict__' to __slots__, or "
            "batch a function"
        )
    queues: _MethodQueues | None = attributes.get("_sdbs_queues")
    if queues is not None and queues.owner is instance:
        return queues
    own = _MethodQueues()
    own.owner = instance
    with _adopting:
        if attributes.get("_sdbs_queues") is queues:
            attributes["_sdbs_queues"] = own
    return _queues_of(instance, fn)


def _start_afresh() -> None:
    global _adopting
    _adopting = threading.Lock()
    for function in list(_started):
        vars(function).pop("_core", None)


os.register_at_fork(after_in_child=_start_afresh)


@overload
def batched(
    fn: Callable[..., Any] | Sequence[Callable[..., Any]],
    *,
    max_batch_size: int = 32,
    max_enqueued_batches: int = 10,
    max_wait: float = 0.0,
    pad: Any = None,
    batch_sizes: Iterable[int] | None = None,
    split: bool = False,
    isolate_errors: bool = False,
    max_tokens: int | None = None,
    length: Callable[..., int] | None = None,
    priority: int = 0,
    scheduler: Scheduler | None = None,
) -> Queue: ...


@overload
def batched(
    *,
    max_batch_size: int = 32,
    max_enqueued_batches: int = 10,
    max_wait: float = 0.0,
    pad: Any = None,
    batch_sizes: Iterable[int] | None = None,
    split: bool = False,
    isolate_errors: bool = False,
    max_tokens: int | None = None,
    length: Callable[..., int] | None = None,
    priority: int = 0,
    scheduler: Scheduler | None = None,
) -> Callable[[Callable[..., Any]], Queue]: ...


def batched(
    fn: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    *,
    max_batch_size: int = 32,
    max_enqueued_batches: int = 10,
    max_wait: float = 0.0,
    pad: Any = None,
    batch_sizes: Iterable[int] | None = None,
    split: bool = False,
    isolate_errors: bool = False,
    max_tokens: int | None = None,
    length: Callable[..., int] | None = None,
    priority: int = 0,
    scheduler: Scheduler | None = None,
) -> Queue | Callable[[Callable[..., Any]], Queue]:
    """Turn a function of batches into a `Queue` that is called with single examples.

    It works with or without arguments, and on methods, where each object gets its own queue. The
    options are those of `Scheduler.add_queue`. Without `scheduler`, the queue starts one thread of
    its own at the first call, so the function never runs twice at once.

    A list of functions is replicas, as one for each GPU. They share the queue, and each runs one
    batch at a time.
    """
    options = queue_options(
        max_batch_size, max_enqueued_batches, max_wait, pad, batch_sizes, split, isolate_errors
    )
    order = ordering(max_tokens, length, priority, pad)
    if not isinstance(scheduler, Scheduler | None):
        raise TypeError(f"scheduler must be an sdbs.Scheduler, not {reprlib.repr(scheduler)}")

    def decorate(fn: Callable[..., Any] | Sequence[Callable[..., Any]]) -> Queue:
        return BatchedFunction(batch_functions(fn), options, order, scheduler)

    return decorate if fn is None else decorate(fn)
