"""Calls over Unix sockets, between processes of one user.

A message is `magic | u32 length | pickle of (call id, method or outcome, arguments or result)`.
Files of shared memory ride along with its first byte.
"""

import collections
import contextlib
import errno
import itertools
import os
import pickle
import socket
import struct
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import Any, NoReturn

from sdbs import _core
from sdbs.service._common.rendezvous import settle
from sdbs.service._transports.transport import Call, Reply, answer, nanoseconds

_MAGIC = b"sdb1"
_HEADER = struct.Struct("<4sI")
_MOST_BYTES = 1 << 28
_MOST_FILES = 4
_NO_REPLY, _PULSE = -1, -2
_ACCEPT_AGAIN_SECONDS = 0.1

_in_transit = threading.local()


class SharedFile:
    """An open file that can be part of a message. It is closed when the last holder drops it."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        weakref.finalize(self, os.close, descriptor).atexit = False

    def __reduce__(self) -> tuple[Callable[[], "SharedFile"], tuple[()]]:
        _in_transit.outgoing.append(self)
        return _next_incoming_file, ()


def _next_incoming_file() -> SharedFile:
    file: SharedFile = _in_transit.incoming.pop(0)
    return file


def _frame(message: tuple[int, Any, Any]) -> tuple[bytes, list[SharedFile]]:
    files: list[SharedFile] = []
    outer, _in_transit.outgoing = getattr(_in_transit, "outgoing", None), files
    try:
        body = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    finally:
        _in_transit.outgoing = outer
    return _HEADER.pack(_MAGIC, len(body)) + body, files


def _check_same_user(connection: socket.socket) -> None:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    _, user, _ = struct.unpack("iII", credentials)
    if user != os.geteuid():
        raise PermissionError(f"the other end belongs to another user ({user})")


@contextlib.contextmanager
def _short(path: str) -> Iterator[str]:
    """Another name for a path, which fits in the 108 bytes of a socket's."""
    if path.startswith("\0"):
        yield path
        return
    folder = os.open(os.path.dirname(path), os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{os.path.basename(path)}"
    finally:
        os.close(folder)


def _open_socket(path: str, *, listening: bool) -> socket.socket:
    with contextlib.ExitStack() as on_failure, _short(path) as name:
        opened = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        opened.settimeout(None)  # whatever default the user's program has set
        if listening:
            opened.bind(name)
            opened.listen(socket.SOMAXCONN)
        else:
            opened.connect(name)
            _check_same_user(opened)
        on_failure.pop_all()
    return opened


listen = partial(_open_socket, listening=True)


def in_background(function: Callable[..., object], *arguments: Any) -> None:
    try:
        threading.Thread(target=function, args=arguments, name="sdbs-service", daemon=True).start()
    except RuntimeError as error:  # reported as the core reports its own threads
        raise OSError(errno.EAGAIN, str(error)) from None


def _describe(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or repr(error)


class _Channel:
    """One connection. Sending never blocks, so a frozen peer holds up nobody."""

    def __init__(self, connection: socket.socket) -> None:
        self._socket = connection
        self._lock = threading.RLock()  # a finalizer may send in the middle of a send
        self._backlog: collections.deque[tuple[bytes, list[SharedFile]]] = collections.deque()
        self._buffer = bytearray(1 << 17)
        self.failure: str | None = None  # the first cause, once it is broken

    def send(self, message: tuple[int, Any, Any]) -> None:
        data, files = _frame(message)
        with self._lock:
            sent = 0 if self._backlog else self._write(data, files, socket.MSG_DONTWAIT)
            if sent < len(data):
                self._backlog.append((data[sent:], [] if sent else files))
                if len(self._backlog) == 1:
                    try:
                        in_background(self._drain)
                    except OSError as error:
                        self.shut(error)

    def _write(self, data: Any, files: list[SharedFile], flags: int) -> int:
        descriptors = struct.pack(f"{len(files)}i", *(file.descriptor for file in files))
        attached = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)] if files else []
        try:
            return self._socket.sendmsg([data], attached, flags | socket.MSG_NOSIGNAL)
        except BlockingIOError:
            return 0
        except OSError as error:
            self.shut(error)
            return len(data)

    def _drain(self) -> None:
        while True:
            data, files = self._backlog[0]
            sent = self._write(data, files, 0)
            while sent < len(data):
                sent += self._write(memoryview(data)[sent:], [], 0)
            with self._lock:
                self._backlog.popleft()
                if not self._backlog:
                    return

    def receive(self) -> Any:
        header, descriptors, flags, _ = socket.recv_fds(self._socket, _HEADER.size, _MOST_FILES)
        _in_transit.incoming = [SharedFile(descriptor) for descriptor in descriptors]
        if flags & socket.MSG_CTRUNC:  # the kernel has dropped a file
            raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        if 0 < len(header) < _HEADER.size:
            header += self._read(_HEADER.size - len(header))
        if not header:
            raise ConnectionError("the connection was closed")
        magic, size = _HEADER.unpack(header)
        if magic != _MAGIC or size > _MOST_BYTES:
            raise ConnectionError("a message was malformed")
        return pickle.loads(self._read(size))

    def _read(self, size: int) -> memoryview:
        whole = memoryview(self._buffer if size <= len(self._buffer) else bytearray(size))[:size]
        rest = whole
        while rest:
            count = self._socket.recv_into(rest)
            if not count:
                raise ConnectionError("the connection was closed")
            rest = rest[count:]
        return whole

    def shut(self, cause: Exception | None = None) -> None:
        """Wakes the receiving thread, which reports it."""
        if cause and not self.failure:
            self.failure = _describe(cause)
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self, cause: Exception | None = None) -> None:
        """For the receiving thread, when it is done."""
        self.shut(cause)
        with self._lock:
            self._socket.close()


class Caller:
    """Calls the service that listens at a path."""

    def __init__(self, path: str) -> None:
        self._ids = itertools.count()
        self._replies: dict[int, Reply] = {}
        self._failure: str | None = None
        self._channel: _Channel | None = None
        try:
            self._channel = _Channel(_open_socket(path, listening=False))
            in_background(self._take_replies, self._channel)
        except OSError as error:
            self._failure = _describe(error)
            if self._channel:
                self._channel.close()

    @property
    def broken(self) -> bool:
        return self._failure is not None

    def call(self, method: str, *arguments: Any) -> Reply:
        call_id = next(self._ids)
        reply = self._replies[call_id] = Future()
        if self._channel:
            self._channel.send((call_id, method, arguments))
        if self._failure:
            self._fail_all()
        return reply

    def tell(self, method: str, *arguments: Any) -> None:
        if self._channel:
            self._channel.send((_NO_REPLY, method, arguments))

    def close(self) -> None:
        if self._channel:
            self._channel.shut()

    def _take_replies(self, channel: _Channel) -> None:
        try:
            while True:
                self._take_reply(*channel.receive())
        except Exception as error:
            channel.close(error)
        self._failure = channel.failure
        self._fail_all()

    def _take_reply(self, call_id: int, _: None, outcome: Any) -> None:
        settle(self._replies.pop(call_id), outcome)

    def _fail_all(self) -> None:
        with contextlib.suppress(KeyError):
            while True:
                settle(self._replies.popitem()[1], ConnectionError(self._failure))


def serve(listener: socket.socket, service: object) -> NoReturn:
    """Answer calls to `service`, on a thread for each connection. Raises if it cannot take one."""
    while True:
        with contextlib.ExitStack() as on_failure:
            in_background(
                _serve_connection, on_failure.enter_context(listener.accept()[0]), service
            )
            on_failure.pop_all()


def keep_serving(listener: socket.socket, service: object) -> NoReturn:
    """For a service that nothing would replace: it waits out a lack of files or threads."""
    while True:
        with contextlib.suppress(OSError):
            serve(listener, service)
        time.sleep(_ACCEPT_AGAIN_SECONDS)


def _serve_connection(connection: socket.socket, service: object) -> None:
    connection.settimeout(None)
    channel = _Channel(connection)
    pulse: list[Call] = []

    def reply_to(call_id: int, reply: Reply) -> None:
        try:
            channel.send((call_id, None, reply.exception() or reply.result()))
        except Exception:
            channel.shut()  # or the caller would wait for ever
            raise

    def take_call(call_id: int, method: str, arguments: tuple[Any, ...]) -> None:
        reply = answer(service, method, arguments)
        if call_id >= 0:
            reply.add_done_callback(partial(reply_to, call_id))
        elif call_id == _PULSE:
            pulse[:] = [(method, arguments)]

    with contextlib.suppress(Exception):  # whatever is wrong with it costs only this connection
        _check_same_user(connection)
        while True:
            take_call(*channel.receive())
    channel.close()
    for method, arguments in pulse:
        answer(service, f"{method}_ended", arguments)


def start_pulse(path: str, call: Call, interval: float) -> Callable[[], None]:
    """Repeat a call from a C thread, which needs no GIL. Returns what stops it."""
    with _open_socket(path, listening=False) as connection:
        message, _ = _frame((_PULSE, *call))
        return [_core.start_pulse(connection.fileno(), message, nanoseconds(interval))].clear
