"""The dispatcher: carries messages to the C state machine, and its events to the others."""

import collections
import functools
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field
from typing import Any, TypeVar, cast

from sdbs import _core
from sdbs._errors import ServiceError
from sdbs.service._common.messages import NOBODY, Joined, Order, Outcome, Request, View
from sdbs.service._common.rendezvous import settle
from sdbs.service._dispatcher.jobs import Iteration, Jobs
from sdbs.service._dispatcher.supervisor import Supervisor
from sdbs.service._transports.transport import Options, Reply, Transport, nanoseconds

_PIECE_ELEMENTS = 4096
_BROADCAST_BYTES = 64 << 20
_LONGEST_TICK = 0.2

_Method = TypeVar("_Method", bound=Callable[..., Any])


def _locked(method: _Method) -> _Method:
    """Run the method under the lock, and then handle the events that it caused.

    A call to a dead worker can run callbacks at once, so one such method may begin inside another.
    The inner one leaves its events to the outer one, which relies on the state not changing.
    """

    @functools.wraps(method)
    def locked(self: "Dispatcher", *arguments: Any) -> Any:
        with self._lock:
            if self._inside_call:
                return method(self, *arguments)
            self._inside_call = True
            try:
                return method(self, *arguments)
            finally:
                try:
                    self._handle_events()
                finally:
                    self._inside_call = False

    return cast(_Method, locked)


@dataclass
class _Client:
    request: Request
    iteration: Iteration
    version: int = 0
    known: set[Any] = field(default_factory=set)  # the tickets and the outcome of that version
    poll: Reply | None = None
    seen: int = 0
    roster_seen: int = -1


class Dispatcher:
    def __init__(self, transport: Transport, options: Options) -> None:
        self._options = options
        self._sees_exits = transport.sees_exits
        self._state = _core.DispatcherState(
            worker_timeout=nanoseconds(options.worker_timeout),
            client_timeout=nanoseconds(options.client_timeout),
            gc_interval=nanoseconds(options.job_gc_interval),
            gc_timeout=nanoseconds(options.job_gc_timeout),
            piece_time=nanoseconds(transport.piece_seconds),
            piece_bytes=transport.piece_bytes,
            piece_count=_PIECE_ELEMENTS,
            broadcast_bytes=_BROADCAST_BYTES,
        )
        self._lock = threading.RLock()
        self._inside_call = False
        self._deferred: collections.deque[Callable[[], None]] = collections.deque()
        self._supervisor = Supervisor(transport, options, self._state, self._when_done)
        self._jobs = Jobs(self._state, self._supervisor, len(options.worker_slots))
        self._clients: dict[int, _Client] = {}
        self._last_heartbeats: dict[str, float] = {}  # by session
        self._pulses: dict[str, float] = {}  # the same, without those that it was spared
        self._now = 0.0
        self._wake = threading.Event()
        self._fault: Exception | None = None

    def run(self, keep_going: Callable[[], bool]) -> None:
        """Advance the state machine's clock, until the cluster closes or this dispatcher fails."""
        interval = min(self._options.beat, _LONGEST_TICK)
        try:
            while keep_going() and not self._fault:
                began = time.monotonic()
                self._wake.wait(interval)
                self._wake.clear()
                # Time that this process spent stalled is not held against the others.
                self._tick(min(time.monotonic() - began, interval))
        except Exception as fault:
            self._fault = fault
            raise

    def freeze(self) -> None:
        """Act on nothing more, so that the end of the workers is not taken for their death."""
        self._lock.acquire()

    @_locked
    def _tick(self, elapsed: float) -> None:
        self._now += elapsed
        if self._sees_exits:
            self._wait_for_paused_sessions()
        if self._supervisor.expects_a_worker():
            self._state.await_worker()
        self._state.tick(nanoseconds(self._now))
        self._handle_events()
        self._supervisor.launch_due(self._now)
        for session, latest in list(self._last_heartbeats.items()):
            if self._now - latest > self._options.client_timeout:
                del self._last_heartbeats[session]
                self._pulses.pop(session, None)
                self._jobs.forget(session)
        for worker in self._supervisor.workers:
            if worker.drops and worker.link:
                worker.link.tell("drop", worker.drops)
                worker.drops = []

    def _wait_for_paused_sessions(self) -> None:
        """One that is silent but has not exited is paused, as by Ctrl-Z or a debugger.

        Its time runs out only while it holds up another client of its job that is running.
        """
        recently = self._now - 2 * self._options.beat
        running = {session for session, latest in self._pulses.items() if latest >= recently}
        for session in self._pulses.keys() - running:
            if running.isdisjoint(self._jobs.sessions_beside(session)):
                self._renew(session)

    def _renew(self, session: str) -> None:
        self._last_heartbeats[session] = self._now
        reading = set()
        for client_id, client in self._clients.items():
            if client.request.session == session:
                self._state.client_beat(client_id)
                reading.add(client.request.reader)
        self._jobs.renew_reservations(session, reading)

    def _when_done(self, reply: Reply, callback: Callable[[Reply], None]) -> None:
        reply.add_done_callback(lambda _: self._defer(functools.partial(callback, reply)))

    @_locked
    def _defer(self, work: Callable[[], None]) -> None:
        self._deferred.append(work)

    def _handle_events(self) -> None:
        """Events go before deferred work, which could change the state that they refer to."""
        try:
            while (events := self._state.take_events()) or self._deferred:
                for kind, *arguments in events:
                    getattr(self, f"_{kind}")(*arguments)
                if not events:
                    self._deferred.popleft()()
        except Exception as fault:  # events were lost, and somebody may be waiting for them
            self._fault = fault
            raise

    # The events.

    def _order(self, serial: int, fields: tuple[Any, ...]) -> None:
        worker, order = self._supervisor.workers[serial], Order(*fields)
        iteration, incarnation = self._jobs.iterations[order.step], worker.incarnation
        setup = None
        if order.number == 0:
            setup = iteration.setup

        def made(reply: Reply) -> None:
            if reply.exception():
                self._lose(serial, incarnation)
            elif reply.result():
                report, failure = reply.result()
                if failure:
                    iteration.failures[order.piece] = failure
                self._state.worker_report(serial, incarnation, order.step, order.piece, report)

        assert worker.link
        drops, worker.drops = worker.drops, []
        self._when_done(worker.link.call("make", fields, setup, drops), made)

    def _drop(self, serial: int, step: int, piece: int) -> None:
        self._supervisor.workers[serial].drops.append((step, piece))

    def _news(self, client_id: int) -> None:
        client = self._clients.get(client_id)
        view = client and client.poll and self._state.client_view(client_id)
        if not (client and client.poll and view):
            return
        tickets, outcome, details = view
        if not client.known >= (now_known := {*tickets, outcome}):
            client.version += 1
            client.known = now_known
        if client.version > client.seen:
            if outcome == Outcome.RAISED:
                details = client.iteration.failures[details[0]]
            version = self._supervisor.roster_version
            roster = None if version == client.roster_seen else (version, self._supervisor.roster())
            poll, client.poll = client.poll, None
            settle(poll, View(client.version, tickets, outcome, details, roster))

    def _silent(self, serial: int) -> None:
        self._lose(serial, self._supervisor.workers[serial].incarnation)

    def _released(self, client_id: int) -> None:
        self._jobs.released(client_id)
        if client := self._clients.pop(client_id, None):
            # The client may only be stalled, so the memory that it has mapped must not be reused.
            self._supervisor.tell_all("retire_parcels")
            if client.poll:
                settle(client.poll, self._released_error())

    def _collected(self, step: int, finished: bool) -> None:
        self._supervisor.tell_all("cleanup", step)
        self._jobs.collected(step, finished)

    def _lose(self, serial: int, incarnation: int) -> None:
        self._supervisor.lose(serial, incarnation)
        self._wake.set()

    def _released_error(self) -> ServiceError:
        return ServiceError(
            f"this client was released: it sent no heartbeat for {self._options.client_timeout} s "
            "(client_timeout)"
        )

    # What workers and clients call.

    def on_ping(self) -> Options:
        if self._fault:
            raise ServiceError(f"the dispatcher has failed: {self._fault!r}")
        return self._options

    @_locked
    def on_worker_beats(self, *workers: tuple[int, int]) -> None:
        for serial, incarnation in workers:
            self._state.worker_beat(serial, incarnation)

    @_locked
    def on_worker_beats_ended(self, worker: tuple[int, int]) -> None:
        self._lose(*worker)

    @_locked
    def on_session_beat(self, session: str) -> None:
        self._pulses[session] = self._now
        self._renew(session)

    @_locked
    def on_session_beat_ended(self, session: str) -> None:
        self._pulses.pop(session, None)
        for client_id, client in list(self._clients.items()):
            if client.request.session == session:
                self.on_leave(client_id)
        self._jobs.forget(session)

    @_locked
    def on_join(self, request: Request, shared: Any) -> Joined | None:
        """None if the dataset is unknown, and must be sent."""
        self._last_heartbeats[request.session] = self._now
        if shared is not None:
            self._jobs.datasets.setdefault(request.terms.dataset, shared)
        try:
            self._jobs.check(request)
            if request.terms.dataset not in self._jobs.datasets:
                return None
            abandoned = self._jobs.is_abandoned(request)
            joined = self._jobs.join(request)
        finally:
            self._jobs.drop_unused()
        if not joined:
            return Joined(NOBODY, NOBODY, abandoned)
        iteration, client_id = joined
        self._clients[client_id] = _Client(request, iteration, known={Outcome.RUNNING})
        return Joined(iteration.id, client_id, abandoned)

    @_locked
    def on_poll(self, client_id: int, done: int, seen: int, roster_seen: int) -> Reply:
        """Answered once the view is newer than `seen`; with None if a later poll replaces it."""
        client = self._clients.get(client_id)
        if not client:
            raise self._released_error()
        if client.poll:
            settle(client.poll, None)
        poll = client.poll = Future()
        client.seen, client.roster_seen = seen, roster_seen
        self._state.client_advance(client_id, done)
        self._news(client_id)
        return poll

    @_locked
    def on_leave(self, client_id: int, done: int = 0) -> None:
        client = self._clients.pop(client_id, None)
        if client and client.poll:
            settle(client.poll, None)
        self._state.client_advance(client_id, done)
        self._state.client_leave(client_id)

    @_locked
    def on_forget(self, session: str, reader: str) -> None:
        self._jobs.forget(session, reader)

    # What a cluster's methods call.

    @_locked
    def on_add_worker(self) -> Reply:
        self._wake.set()
        return self._supervisor.add()

    @_locked
    def on_stop_workers(self, index: int | None) -> None:
        supervisor = self._supervisor
        for worker in supervisor.workers if index is None else [supervisor.find(index)]:
            supervisor.stop(worker)

    @_locked
    def on_worker_state(self, index: int) -> Reply:
        worker = self._supervisor.find(index)
        state: Reply = Future()

        def complete(reply: Reply) -> None:
            settle(state, worker.describe() | ({} if reply.exception() else reply.result()))

        if worker.link:
            self._when_done(worker.link.call("state"), complete)
        else:
            settle(state, worker.describe())
        return state

    @_locked
    def on_state(self) -> dict[str, Any]:
        workers = [worker for worker in self._supervisor.workers if worker.index >= 0]
        return {
            "pid": os.getpid(),
            "options": asdict(self._options),
            "workers": sorted(
                (worker.describe() for worker in workers), key=lambda each: each["index"]
            ),
            "datasets": sorted(self._jobs.datasets),
            "jobs": [
                job.describe() | {"readers": len(job.members)} for job in self._jobs.jobs.values()
            ],
            "iterations": [
                {
                    "id": step,
                    "job": iteration.job.name,
                    "policy": iteration.job.terms.policy,
                    "epoch": iteration.key.epoch,
                    **self._state.progress(step),
                    "tasks": [
                        {"id": task, "worker": worker.address}
                        for worker in workers
                        if (task := self._state.task(step, worker.serial)) != NOBODY
                    ],
                }
                for step, iteration in self._jobs.iterations.items()
            ],
        }
