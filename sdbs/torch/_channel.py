"""Takes the place of the queue on which PyTorch's workers send their batches.

PyTorch makes a new file for each tensor. Here a batch travels in segments of shared memory that
are used again and again, and one short message on a socket says which. Such messages arrive whole,
so the workers share the socket without a lock, and one that dies leaves nothing half written.

A segment's first byte says whether it is on loan. The worker sets that byte, and the loop's process
clears it when it has dropped the last array in the segment.
"""

import contextlib
import errno
import io
import itertools
import os
import pickle
import queue
import select
import socket
import weakref
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from typing import Any

import numpy as np
import torch

from sdbs import _core
from sdbs.torch._tensors import bits_of

_LEAST_LENT_BYTES = 1 << 17  # a smaller array is copied out, so a loop may keep any number
_MOST_LENT_ARRAYS = 1024  # of one batch, so that its message is short
_LONGEST_MESSAGE = 1 << 16
_HEADER = 64
_KEPT_BATCHES = 32  # a segment that goes unused for so many is freed

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


os.register_at_fork(before=_count_fork)


def _rebuilt(bits: Any, dtype: torch.dtype, order: list[int] | None) -> torch.Tensor:
    tensor = torch.from_numpy(bits)
    tensor = tensor if tensor.dtype is dtype else tensor.view(dtype)
    return tensor if order is None else tensor.permute(order)


class _Pickler(pickle.Pickler):
    """Pickles a plain tensor as an array."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) is np.ndarray and not value.flags.writeable:
            return value.__reduce__()  # which arrives writable, as it does in PyTorch
        if (bits := bits_of(value)) is None or vars(value):
            return NotImplemented
        if value.is_shared() and bits.nbytes >= _LEAST_LENT_BYTES:
            return NotImplemented
        if bits.flags.c_contiguous:
            return _rebuilt, (bits, value.dtype, None)
        order = np.argsort([-stride for stride in bits.strides], kind="stable")
        dense = np.ascontiguousarray(bits.transpose(order))  # this keeps channels_last
        return _rebuilt, (dense, value.dtype, np.argsort(order).tolist())


def pickled(value: Any, stays_inside: Callable[[Any], bool] | None = None) -> memoryview:
    """All but plain tensors are pickled as a `multiprocessing` queue does it."""
    pickler = _Pickler(file := io.BytesIO(), 5, buffer_callback=stays_inside)
    pickler.dispatch_table = ForkingPickler(file).dispatch_table
    pickler.dump(value)
    return file.getbuffer()


class Sender:
    """A worker's end."""

    def __init__(self, end: socket.socket) -> None:
        self._end, self._numbers, self._batches = end, itertools.count(), 0
        self._segments: dict[int, Any] = {}
        self._last_used: dict[int, int] = {}

    def send(self, value: Any) -> None:
        arrays: list[tuple[int, int]] = []

        def stays_inside(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _LEAST_LENT_BYTES or len(arrays) == _MOST_LENT_ARRAYS:
                return True
            # At once, since pickling a later tensor may move the storage that this one views.
            arrays.append(self._lend(buffer.raw()))
            return False

        parts = [self._lend(pickled(value, stays_inside)), *arrays]
        self._batches += 1
        old = [n for n, last in self._last_used.items() if last < self._batches - _KEPT_BATCHES]
        for number in old:
            del self._segments[number], self._last_used[number]
        self._tell((parts, old), [])

    def _tell(self, message: Any, descriptors: list[int]) -> None:
        with contextlib.suppress(ConnectionError):  # the loop has stopped listening
            socket.send_fds(self._end, [pickle.dumps((os.getpid(), message))], descriptors)

    def _lend(self, data: memoryview) -> tuple[int, int]:
        """The number of the segment that `data` is copied to, and its size."""
        size = data.nbytes
        for number, memory in self._segments.items():  # noqa: B007
            if not memory[0] and size <= len(memory) - _HEADER <= 4 * size + 4096:
                break
        else:
            number, capacity = next(self._numbers), _HEADER + max(size + size // 8, 4096)
            with open(_core.memory_file(), "rb", buffering=0) as file:
                os.posix_fallocate(file.fileno(), 0, capacity)  # an error now, not a SIGBUS later
                memory = self._segments[number] = _core.map_file(file.fileno(), capacity, True)
                self._tell((number, capacity), [file.fileno()])
        memory[0], self._last_used[number] = 1, self._batches
        memory[_HEADER : _HEADER + size] = np.frombuffer(data, np.uint8)
        return number, size


def _borrowed(memory: Any, size: int) -> Any:
    """An array that lives as long as any view of it, which a plain slice would not."""

    def give_back(forks: int = _forks) -> None:
        if forks == _forks:  # otherwise a forked child may still be reading it
            memory[0] = 0

    contents = np.frombuffer(memory.data, np.uint8, size, _HEADER)
    weakref.finalize(contents, give_back).atexit = False
    return contents


class Receiver:
    """The end in the loop's process, with the methods that PyTorch calls on a queue."""

    def __init__(self) -> None:
        self._end, self.workers_end = socket.socketpair(type=socket.SOCK_SEQPACKET)
        for end in self._end, self.workers_end:
            end.setblocking(True)  # whatever socket.setdefaulttimeout says
        self._poll = select.poll()
        self._poll.register(self._end, select.POLLIN)
        self._segments: dict[tuple[int, int], Any] = {}

    def get(self, timeout: float) -> Any:
        while self._poll.poll(1000 * timeout):
            data, descriptors, flags, _ = socket.recv_fds(self._end, _LONGEST_MESSAGE, 1)
            if flags & socket.MSG_CTRUNC:
                raise OSError(errno.EMFILE, "Too many open files to take a worker's batch")
            if not data:
                break
            worker, message = pickle.loads(data)
            if not descriptors:
                return self._unpacked(worker, *message)
            number, capacity = message
            with open(descriptors[0], "rb", buffering=0) as file:
                self._segments[worker, number] = _core.map_file(file.fileno(), capacity, True)
        raise queue.Empty

    def _unpacked(self, worker: int, parts: list[tuple[int, int]], old: list[int]) -> Any:
        rest, *arrays = (_borrowed(self._segments[worker, n], size) for n, size in parts)
        for number in old:
            del self._segments[worker, number]
        return pickle.loads(rest.data, buffers=arrays)

    def stop(self) -> None:
        """Wake whoever waits, at either end."""
        self._end.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        self._end.close()
        self.workers_end.close()
        self._segments.clear()

    def put(self, *_: object) -> None:
        """PyTorch calls these three as it shuts down, which `stop` and `release` see to."""

    cancel_join_thread = close = put
