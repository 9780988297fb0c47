"""The transport on Ray: the dispatcher and each worker is an actor.

A call to an actor needs the GIL, and a heartbeat must not. So each node also has a small watcher,
which takes its workers' pulses on a Unix socket and passes them on.

Nearly every call into Ray starts a Ray if there is none. Those here first check that there is one.
"""

import asyncio
import contextlib
import functools
import os
import queue
import secrets
import signal
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any

import numpy as np

from sdbs import _core, _optional
from sdbs._errors import ServiceError
from sdbs.service._common.rendezvous import settle
from sdbs.service._dispatcher.dispatcher import Dispatcher
from sdbs.service._transports import shared_memory, sockets
from sdbs.service._transports.transport import Call, Options, Reply, answer
from sdbs.service._worker.worker import ENVIRONMENT, Worker

ray = _optional.load("ray", needed_for="RayCluster", extra="ray")


def _require_ray() -> None:
    if not ray.is_initialized():
        raise ServiceError("there is no Ray to attach to: call ray.init() first")


def _kill(actor: Any) -> None:
    if ray.is_initialized():
        with contextlib.suppress(ValueError):  # it belonged to a Ray that was shut down
            ray.kill(actor)


def _get(reference: Any) -> Any:
    """As `ray.get`, which warns in an async actor even on another thread."""
    return reference.future().result()


@functools.cache
def _completions(_process: int) -> "queue.SimpleQueue[Callable[[], object]]":
    """Work for a thread of our own. Ray completes futures on the thread that its blocking calls
    wait for, so a callback that takes a lock there can deadlock."""
    waiting: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def complete() -> None:
        while True:
            waiting.get()()

    sockets.in_background(complete)
    return waiting


class _Link:
    broken = False  # Ray reconnects by itself

    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._waiting: set[Reply] = set()

    def call(self, method: str, *arguments: Any) -> Reply:
        reply: Reply = Future()

        def done(result: Reply) -> None:
            error = result.exception()
            self._waiting.discard(reply)
            settle(reply, ConnectionError(str(error)) if error else result.result())

        self._waiting.add(reply)
        try:
            _require_ray()
            later = _completions(os.getpid()).put
            result = self._actor.call.remote(method, arguments).future()
            result.add_done_callback(lambda result: later(functools.partial(done, result)))
        except Exception as error:
            settle(reply, ConnectionError(str(error)))
        return reply

    def tell(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(Exception):
            _require_ray()
            self._actor.call.remote(method, arguments)

    def view(self, parcel: Any) -> Any:
        return parcel

    def close(self) -> None:
        while self._waiting:
            with contextlib.suppress(KeyError):
                settle(self._waiting.pop(), ConnectionError("the connection was closed"))


class _Actor:
    service: object

    async def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        """An exception is returned, so that it arrives as itself and not in Ray's wrapper."""
        reply = answer(self.service, method, arguments)
        if not reply.done():
            await asyncio.wait([waited := asyncio.wrap_future(reply)])
            waited.exception()
        return reply.exception() or reply.result()


def _start_actor(kind: type, *arguments: Any, **options: Any) -> Any:
    _require_ray()
    # Waiting polls and pulls each count as a running call.
    actor_class = ray.remote(max_concurrency=1 << 20, enable_task_events=False, **options)(kind)
    return actor_class.remote(*arguments)


def _on_node(node: str) -> Any:
    return ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(node, soft=False)


class SdbsDispatcher(_Actor):
    def __init__(self, options: Options, resources: dict[str, float]) -> None:
        self._dispatcher = self.service = Dispatcher(RayTransport(resources), options)
        sockets.in_background(self._dispatcher.run, lambda: True)

    async def call(self, method: str, arguments: tuple[Any, ...]) -> Any:
        if method == "join" and arguments[1] is not None:
            # An object lives as long as the process that put it, and this one is the last to go.
            arguments = arguments[0], await asyncio.to_thread(_put_again, arguments[1])
        return await _Actor.call(self, method, arguments)


def _put_again(shared: Any) -> Any:
    return ray.put(_get(shared))


class SdbsWorker(_Actor):
    def __init__(self, serial: int, incarnation: int) -> None:
        self.service = Worker(RayTransport(), serial, incarnation)
        self._name = serial, incarnation

    async def start_pulse(self, path: str, interval: float) -> None:
        self._stop_pulse = sockets.start_pulse(path, ("beat", (self._name, os.getpid())), interval)


class SdbsWatcher(_Actor):
    def __init__(self, dispatcher: Any, interval: float) -> None:
        self.service = self
        self._dispatcher = _Link(dispatcher)
        self._path = f"\0sdbs-{secrets.token_hex(16)}"  # abstract, so no file is left behind
        self._pids: dict[tuple[int, int], int] = {}
        self._heard: set[tuple[int, int]] = set()
        sockets.in_background(sockets.keep_serving, sockets.listen(self._path), self)
        sockets.in_background(self._pass_on, interval)

    def _pass_on(self, interval: float) -> None:
        while True:
            time.sleep(interval / 2)
            heard = [self._heard.pop() for _ in range(len(self._heard))]
            if heard:
                self._dispatcher.tell("worker_beats", *heard)

    def on_path(self) -> str:
        return self._path

    def on_beat(self, worker: tuple[int, int], pid: int) -> None:
        self._pids[worker] = pid
        self._heard.add(worker)

    def on_beat_ended(self, worker: tuple[int, int], pid: int) -> None:
        del self._pids[worker]
        self._dispatcher.tell("worker_beats_ended", worker)

    def on_kill(self, worker: tuple[int, int]) -> None:
        """Ray asks an actor to exit, which a frozen one cannot do."""
        with contextlib.suppress(KeyError, ProcessLookupError):
            os.kill(self._pids[worker], signal.SIGKILL)


class _WorkerProcess:
    def __init__(self, transport: "RayTransport", name: tuple[int, int], options: Options) -> None:
        resources = {"CPU": 1, **transport.resources}
        self.started: Reply = Future()
        self.locator = _start_actor(
            SdbsWorker,
            *name,
            num_cpus=resources.pop("CPU"),
            num_gpus=resources.pop("GPU", None),
            memory=resources.pop("memory", None),
            resources=resources | _slot_placement(options.worker_slots, name[0]),
            scheduling_strategy="SPREAD",
            runtime_env={"env_vars": {"PYTHONHASHSEED": ENVIRONMENT["PYTHONHASHSEED"]}},
        )
        self._name = name
        self._watcher: _Link | None = None
        sockets.in_background(self._start, transport, options.beat)

    def _start(self, transport: "RayTransport", interval: float) -> None:
        try:
            hello = _Link(self.locator).call("hello").result()
            self._watcher, path = transport.watcher_on(hello[-1], interval)
            _get(self.locator.start_pulse.remote(path, interval))
            settle(self.started, hello)
        except Exception as error:
            settle(self.started, error)

    def kill(self) -> None:
        _kill(self.locator)
        if self._watcher:
            self._watcher.tell("kill", self._name)


def _slot_placement(slots: list[str], serial: int) -> dict[str, float]:
    """Ray gives each node a resource that is named after its address."""
    if serial >= len(slots):
        return {}
    names = {f"node:{slots[serial]}", f"node:{slots[serial].rpartition(':')[0]}"}
    return dict.fromkeys(names & ray.cluster_resources().keys(), 0.001)


class RayTransport:
    piece_seconds = 0.1
    piece_bytes = 16 << 20
    shares_files = False
    sees_exits = False

    connect = _Link

    def __init__(self, resources: dict[str, float] | None = None) -> None:
        _require_ray()
        self.resources = resources or {}
        self.host: str = ray.util.get_node_ip_address()
        self.machine: str = ray.get_runtime_context().get_node_id()
        self._watchers: dict[str, _Link] = {}
        self._lock = threading.Lock()
        self._segments = shared_memory.SegmentPool()

    def pulse(self, locator: Any, call: Call, interval: float) -> Callable[[], None]:
        stopped, link = threading.Event(), _Link(locator)

        def beat() -> None:
            while not stopped.wait(interval) and ray.is_initialized():
                link.tell(call[0], *call[1])

        def stop() -> None:
            stopped.set()
            link.tell(f"{call[0]}_ended", *call[1])

        sockets.in_background(beat)
        return stop

    def launch(self, serial: int, incarnation: int, options: Options) -> _WorkerProcess:
        return _WorkerProcess(self, (serial, incarnation), options)

    def watcher_on(self, node: str, interval: float) -> tuple[_Link, str]:
        watcher = self._watchers.get(node)
        if not watcher or watcher.call("path").exception():
            with self._lock:
                if self._watchers.get(node) is watcher:
                    dispatcher = ray.get_runtime_context().current_actor
                    place = {"num_cpus": 0, "scheduling_strategy": _on_node(node)}
                    actor = _start_actor(SdbsWatcher, dispatcher, interval, **place)
                    self._watchers[node] = _Link(actor)
        watcher = self._watchers[node]
        return watcher, watcher.call("path").result()

    def share(self, parts: Sequence[memoryview]) -> Any:
        _require_ray()
        return ray.put([np.frombuffer(part, np.uint8) for part in parts])

    def unshare(self, shared: Any) -> Any:
        return _get(shared)

    def pack(self, rows: _core.EncodedRows) -> Any:
        parcel = self._segments.pack(rows)
        return parcel if isinstance(parcel, bytes) else parcel.as_array()

    def retire_parcels(self) -> None:
        self._segments.retire()


def start(
    options: Options, workers: int, resources: dict[str, float]
) -> tuple[str, Callable[[], None]]:
    """Start a dispatcher on this node. Returns its address, and what ends it with its workers."""
    transport = RayTransport()
    available = ray.cluster_resources()
    for resource, amount in {"CPU": 1, **resources}.items():
        if amount * workers > available.get(resource, 0):
            warnings.warn(
                f"{workers} workers need {amount * workers:g} of {resource!r} and Ray has "
                f"{available.get(resource, 0):g}: waiting for it to grow",
                stacklevel=3,
            )
    name = f"sdbs-{secrets.token_hex(8)}"
    place = {"num_cpus": 0, "scheduling_strategy": _on_node(transport.machine)}
    actor = _start_actor(SdbsDispatcher, options, resources, name=name, **place)
    return f"ray:{ray.get_runtime_context().namespace}/{name}", lambda: _kill(actor)


def find_dispatcher(address: str) -> Any:
    _require_ray()
    namespace, _, name = address.removeprefix("ray:").rpartition("/")
    try:
        return ray.get_actor(name, namespace)
    except ValueError as error:
        raise ServiceError(f"no dispatcher at {address} in this Ray") from error


def attach() -> None:
    """Attach to the Ray that runs on this machine, or at RAY_ADDRESS. This never starts one."""
    ray.init(address="auto", logging_level="ERROR", log_to_driver=False)
