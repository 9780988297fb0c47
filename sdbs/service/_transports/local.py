"""The transport on one machine: processes, Unix sockets in a private folder, shared memory."""

import atexit
import contextlib
import json
import os
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

from sdbs import _core
from sdbs.service._transports import shared_memory, sockets
from sdbs.service._transports.transport import Options
from sdbs.service._worker.worker import ENVIRONMENT, Worker

SCHEME = "unix:"
_EXIT_SECONDS = 1
_BOOT = """# sdbs {role}
import json, sys
settings = json.loads(sys.argv.pop())
sys.path[:] = settings.pop("path")
from sdbs.service._transports.local import run_{role}
run_{role}(**settings)
"""


def dispatcher_path(folder: str) -> str:
    return os.path.join(folder, "dispatcher")


def _spawn(role: str, path: str, **settings: Any) -> "subprocess.Popen[bytes]":
    """A fresh interpreter, whose socket can be called at once. Ctrl-C does not reach it."""
    with sockets.listen(path) as listener:
        settings |= {"listener": listener.fileno(), "parent": os.getpid()}
        settings["path"] = [entry for entry in sys.path if isinstance(entry, str)]
        return subprocess.Popen(
            [sys.executable, "-u", "-c", _BOOT.format(role=role), json.dumps(settings)],
            stdin=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            env=ENVIRONMENT | dict(os.environ),
            start_new_session=True,
        )


def _end(processes: "list[subprocess.Popen[bytes]]", grace: float) -> None:
    """Ask them to exit, then kill them with whatever they have started."""
    deadline = time.monotonic() + grace
    for process in processes if grace else ():
        process.terminate()
        process.send_signal(signal.SIGCONT)  # it may be frozen
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


class _Link(sockets.Caller):
    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.view = shared_memory.SegmentViews().view


class _WorkerProcess:
    def __init__(self, transport: "LocalTransport", **settings: Any) -> None:
        self._children = transport.children
        self.locator = os.path.join(transport.folder, f"worker-{settings['incarnation']:x}")
        self._process = _spawn("worker", self.locator, folder=transport.folder, **settings)
        self._children.append(self._process)
        link = sockets.Caller(self.locator)
        self.started = link.call("hello")
        self.started.add_done_callback(lambda _: link.close())

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # stuck in the kernel, on a disk
            self._process.wait(_EXIT_SECONDS)
            self._children.remove(self._process)
        with contextlib.suppress(FileNotFoundError):
            os.unlink(self.locator)


class LocalTransport:
    piece_seconds = 0.05
    piece_bytes = 4 << 20
    shares_files = True
    sees_exits = True
    host = machine = "localhost"

    connect = _Link
    pulse = staticmethod(sockets.start_pulse)
    share = staticmethod(shared_memory.share)

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.children: list[subprocess.Popen[bytes]] = []
        pool = shared_memory.SegmentPool()
        self.pack, self.retire_parcels = pool.pack, pool.retire

    def launch(self, serial: int, incarnation: int, options: Options) -> _WorkerProcess:
        return _WorkerProcess(self, serial=serial, incarnation=incarnation, beat=options.beat)

    def unshare(self, shared: Any) -> Sequence[Any]:
        return shared_memory.unshare(*shared)


def start(options: Options) -> tuple[str, Callable[[], None]]:
    """Start a dispatcher. Returns its address, and what ends it."""
    folder = tempfile.mkdtemp(prefix="sdbs-")
    try:
        process = _spawn("dispatcher", dispatcher_path(folder), folder=folder, **asdict(options))
    except BaseException:
        shutil.rmtree(folder)
        raise

    def reap() -> None:
        process.wait()
        shutil.rmtree(folder, ignore_errors=True)

    def end() -> None:
        if process.returncode is None:
            _end([process], 3 * _EXIT_SECONDS)
        reap()

    try:
        sockets.in_background(reap)
    except BaseException:
        end()
        raise
    return SCHEME + folder, end


def run_dispatcher(folder: str, listener: int, parent: int, **options: Any) -> None:
    from sdbs.service._dispatcher.dispatcher import Dispatcher

    # Each piece in a broadcast's window holds a descriptor, and so does each connection.
    with contextlib.suppress(ValueError):
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 1 << 16), most))
    transport = LocalTransport(folder)
    dispatcher = Dispatcher(transport, Options(**options))
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        sockets.in_background(sockets.keep_serving, socket.socket(fileno=listener), dispatcher)
        dispatcher.run(lambda: os.getppid() == parent)
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        dispatcher.freeze()
        _end(transport.children, _EXIT_SECONDS)
        shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)


def run_worker(
    folder: str, listener: int, parent: int, serial: int, incarnation: int, beat: float
) -> None:
    _core.die_with_parent()
    if os.getppid() != parent:
        return
    os.set_inheritable(listener, False)
    sys.setswitchinterval(0.001)  # or a busy function would delay each message, several times
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    transport = LocalTransport(folder)
    heartbeat = "worker_beats", ((serial, incarnation),)
    _stop_pulse = transport.pulse(dispatcher_path(folder), heartbeat, beat)
    worker = Worker(transport, serial, incarnation)
    try:
        sockets.serve(socket.socket(fileno=listener), worker)
    except OSError as error:  # exit and be replaced, or its callers would wait for ever
        print(f"sdbs: worker {worker.address} cannot take a connection: {error}", file=sys.stderr)
    finally:
        # A full shutdown is slow, and pulls the interpreter from under users' running functions.
        atexit._run_exitfuncs()
        os._exit(0)
