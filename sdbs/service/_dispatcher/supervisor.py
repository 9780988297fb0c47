"""Starts workers, and replaces those that die, on either transport."""

import secrets
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sdbs import _core
from sdbs._errors import ServiceError
from sdbs.service._common.remote import Peer
from sdbs.service._common.rendezvous import settle
from sdbs.service._common.slots import WorkerIndexResolver
from sdbs.service._transports.transport import Link, Options, Process, Reply, Transport

START_SECONDS = 120


@dataclass
class WorkerRecord:
    """One worker of the cluster. Each process that replaces it is a new incarnation."""

    serial: int
    index: int = -1
    stopped: bool = False
    failed_to_start: bool = False  # since it was last alive
    incarnation: int = 0
    restarts: int = -1
    due: float = 0  # when to launch it, or to give up on its launch
    process: Process | None = None
    link: Link | None = None  # set while it is alive
    address: str = ""
    pid: int = 0
    machine: str = ""
    drops: list[tuple[int, int]] = field(default_factory=list)
    first_start: Reply = field(default_factory=Future)

    def describe(self) -> dict[str, Any]:
        state = "stopped" if self.stopped else "running" if self.link else "starting"
        names = "index", "address", "pid", "machine", "restarts"
        return {name: getattr(self, name) for name in names} | {"state": state}


class Supervisor:
    """Its methods run under the dispatcher's lock, which `when_done` takes for a callback."""

    def __init__(
        self,
        transport: Transport,
        options: Options,
        state: _core.DispatcherState,
        when_done: Callable[[Reply, Callable[[Reply], None]], None],
    ) -> None:
        self.workers: list[WorkerRecord] = []
        self.roster_version = 0
        self._transport, self._options, self._state = transport, options, state
        self._when_done = when_done
        self._slots = WorkerIndexResolver(options.worker_slots)
        self._machines: dict[str, int] = {}
        self._now = 0.0

    def machine_number(self, machine: str) -> int:
        return self._machines.setdefault(machine, len(self._machines))

    def add(self) -> Reply:
        self.workers.append(WorkerRecord(len(self.workers)))
        return self.workers[-1].first_start

    def find(self, index: int) -> WorkerRecord:
        for worker in self.workers:
            if worker.index == index:
                return worker
        known = sorted(worker.index for worker in self.workers if worker.index >= 0)
        raise ValueError(f"there is no worker {index}: the cluster has {known}")

    def expects_a_worker(self) -> bool:
        """Whether one is on its way. One that has failed to start is retried, but not awaited."""
        return any(not (each.link or each.stopped or each.failed_to_start) for each in self.workers)

    def roster(self) -> dict[int, Peer]:
        return {
            worker.serial: Peer(worker.address, worker.incarnation, worker.process.locator)
            for worker in self.workers
            if worker.link and worker.process
        }

    def tell_all(self, method: str, *arguments: Any) -> None:
        """A worker on which the call fails is replaced, since it may now hold stale data."""

        def check(serial: int, incarnation: int, reply: Reply) -> None:
            if reply.exception():
                self.lose(serial, incarnation)

        for worker in self.workers:
            if worker.link:
                reply = worker.link.call(method, *arguments)
                self._when_done(reply, partial(check, worker.serial, worker.incarnation))

    def launch_due(self, now: float) -> None:
        """Always called on one thread, since a local worker dies with the thread that began it."""
        self._now = now
        for worker in self.workers:
            if worker.stopped or worker.link or now < worker.due:
                continue
            if worker.process:
                waited = f"it was still waiting for a place after {START_SECONDS} s"
                self._fail_start(worker, ServiceError(waited))
                continue
            worker.incarnation = secrets.randbits(63)
            worker.due = now + START_SECONDS
            try:
                worker.process = self._transport.launch(
                    worker.serial, worker.incarnation, self._options
                )
            except OSError as error:
                self._fail_start(worker, error)
            else:
                self._await_start(worker, worker.process)

    def _await_start(self, worker: WorkerRecord, process: Process) -> None:
        def started(hello: Reply) -> None:
            if worker.process is not process:
                return
            try:
                self._admit(worker, process, *hello.result())
            except Exception as error:
                self._fail_start(worker, error)

        self._when_done(process.started, started)

    def _admit(
        self, worker: WorkerRecord, process: Process, address: str, pid: int, machine: str
    ) -> None:
        self._slots.validate(address)
        self._slots.add(address)
        worker.index = self._slots.index(address) if self._options.worker_slots else worker.serial
        worker.address, worker.pid, worker.machine = address, pid, machine
        worker.restarts += 1
        worker.failed_to_start = False
        worker.link = self._transport.connect(process.locator)
        self.roster_version += 1
        self._state.worker_arrive(worker.serial, worker.incarnation, self.machine_number(machine))
        settle(worker.first_start, worker.describe())

    def _fail_start(self, worker: WorkerRecord, error: Exception) -> None:
        self._end_process(worker)
        worker.failed_to_start = True
        worker.due = self._now + self._options.heartbeat_interval
        worker.stopped = settle(
            worker.first_start, ServiceError(f"a worker could not start: {error}")
        )

    def _end_process(self, worker: WorkerRecord) -> None:
        if worker.link:
            worker.link.close()
        if worker.process:
            worker.process.kill()
        worker.process = worker.link = None
        worker.drops.clear()
        worker.due = self._now
        self.roster_version += 1

    def lose(self, serial: int, incarnation: int) -> None:
        worker = self.workers[serial]
        if worker.link and worker.incarnation == incarnation:
            self._end_process(worker)
            self._state.worker_depart(serial, True)

    def stop(self, worker: WorkerRecord) -> None:
        worker.stopped = True
        settle(worker.first_start, ServiceError("the worker was stopped before it had started"))
        self._end_process(worker)
        self._state.worker_depart(worker.serial, False)
