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


def _step(method: _Method) -> _Method:
    """Run under the lock, then carry out what followed.

    Any call to a dead worker may run the callbacks of earlier ones. So a step can begin inside
    another, and then leaves what follows to that one, whose view of the state must hold.
    """

    @functools.wraps(method)
    def locked(self: "Dispatcher", *arguments: Any) -> Any:
        with self._lock:
            if self._in_step:
                return method(self, *arguments)
            self._in_step = True
            try:
                return method(self, *arguments)
            finally:
                try:
                    self._carry_out()
                finally:
                    self._in_step = False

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
        self._in_step = False
        self._later: collections.deque[Callable[[], None]] = collections.deque()
        self._supervisor = Supervisor(transport, options, self._state, self._when_done)
        self._jobs = Jobs(self._state, self._supervisor, len(options.worker_slots))
        self._clients: dict[int, _Client] = {}
        self._heard: dict[str, float] = {}  # by session
        self._now = 0.0
        self._wake = threading.Event()
        self._fault: Exception | None = None

    def run(self, keep_going: Callable[[], bool]) -> None:
        """Keep the time, until the cluster is closed or this dispatcher fails."""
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

    @_step
    def _tick(self, elapsed: float) -> None:
        self._now += elapsed
        self._state.tick(nanoseconds(self._now))
        self._carry_out()
        self._supervisor.tend(self._now)
        for session, heard in list(self._heard.items()):
            if self._now - heard > self._options.client_timeout:
                del self._heard[session]
                self._jobs.forget(session)
        for post in self._supervisor.posts:
            if post.drops and post.link:
                post.link.tell("drop", post.drops)
                post.drops = []

    def _when_done(self, reply: Reply, callback: Callable[[Reply], None]) -> None:
        reply.add_done_callback(lambda _: self._after_step(functools.partial(callback, reply)))

    @_step
    def _after_step(self, work: Callable[[], None]) -> None:
        self._later.append(work)

    def _carry_out(self) -> None:
        """The events come first: each batch of them refers to the state just as it is."""
        try:
            while (events := self._state.take_events()) or self._later:
                for kind, *arguments in events:
                    getattr(self, f"_{kind}")(*arguments)
                if not events:
                    self._later.popleft()()
        except Exception as fault:  # events were lost, and somebody may be waiting for them
            self._fault = fault
            raise

    # The events.

    def _order(self, serial: int, fields: tuple[Any, ...]) -> None:
        post, order = self._supervisor.posts[serial], Order(*fields)
        iteration, incarnation = self._jobs.iterations[order.step], post.incarnation
        setup = None
        if order.turn == 0:
            setup = iteration.setup

        def made(reply: Reply) -> None:
            if reply.exception():
                self._lose(serial, incarnation)
            elif reply.result():
                report, failure = reply.result()
                if failure:
                    iteration.failures[order.piece] = failure
                self._state.worker_report(serial, incarnation, order.step, order.piece, report)

        assert post.link
        drops, post.drops = post.drops, []
        self._when_done(post.link.call("make", fields, setup, drops), made)

    def _drop(self, serial: int, step: int, piece: int) -> None:
        self._supervisor.posts[serial].drops.append((step, piece))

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
        self._lose(serial, self._supervisor.posts[serial].incarnation)

    def _released(self, client_id: int) -> None:
        self._jobs.released(client_id)
        if client := self._clients.pop(client_id, None):
            # It may yet wake, and look at what it had pulled.
            self._supervisor.tell_all("retire_parcels")
            if client.poll:
                settle(client.poll, self._too_late())

    def _collected(self, step: int, finished: bool) -> None:
        self._supervisor.tell_all("cleanup", step)
        self._jobs.collected(step, finished)

    def _lose(self, serial: int, incarnation: int) -> None:
        self._supervisor.lose(serial, incarnation)
        self._wake.set()

    def _too_late(self) -> ServiceError:
        return ServiceError(
            f"this client was released: it sent no heartbeat for {self._options.client_timeout} s "
            "(client_timeout)"
        )

    # What workers and clients call.

    def on_ping(self) -> Options:
        if self._fault:
            raise ServiceError(f"the dispatcher has failed: {self._fault!r}")
        return self._options

    @_step
    def on_worker_beats(self, *workers: tuple[int, int]) -> None:
        for serial, incarnation in workers:
            self._state.worker_beat(serial, incarnation)

    @_step
    def on_worker_beats_ended(self, worker: tuple[int, int]) -> None:
        self._lose(*worker)

    @_step
    def on_session_beat(self, session: str) -> None:
        self._heard[session] = self._now
        reading = set()
        for client_id, client in self._clients.items():
            if client.request.session == session:
                self._state.client_beat(client_id)
                reading.add(client.request.reader)
        self._jobs.keep_places(session, reading)

    @_step
    def on_session_beat_ended(self, session: str) -> None:
        for client_id, client in list(self._clients.items()):
            if client.request.session == session:
                self.on_leave(client_id)
        self._jobs.forget(session)

    @_step
    def on_join(self, request: Request, shared: Any) -> Joined | None:
        """None if the dataset is unknown, and must be sent."""
        self._heard[request.session] = self._now
        if shared is not None:
            self._jobs.datasets.setdefault(request.terms.dataset, shared)
        try:
            self._jobs.check(request)
            if request.terms.dataset not in self._jobs.datasets:
                return None
            deserted = self._jobs.is_deserted(request)
            joined = self._jobs.join(request)
        finally:
            self._jobs.sweep()
        if not joined:
            return Joined(NOBODY, NOBODY, deserted)
        iteration, client_id = joined
        self._clients[client_id] = _Client(request, iteration, known={Outcome.RUNNING})
        return Joined(iteration.id, client_id, deserted)

    @_step
    def on_poll(self, client_id: int, done: int, seen: int, roster_seen: int) -> Reply:
        """Answered once the view is newer than `seen`; with None if a later poll replaces it."""
        client = self._clients.get(client_id)
        if not client:
            raise self._too_late()
        if client.poll:
            settle(client.poll, None)
        poll = client.poll = Future()
        client.seen, client.roster_seen = seen, roster_seen
        self._state.client_advance(client_id, done)
        self._news(client_id)
        return poll

    @_step
    def on_leave(self, client_id: int, done: int = 0) -> None:
        client = self._clients.pop(client_id, None)
        if client and client.poll:
            settle(client.poll, None)
        self._state.client_advance(client_id, done)
        self._state.client_leave(client_id)

    @_step
    def on_forget(self, session: str, reader: str) -> None:
        self._jobs.forget(session, reader)

    # What a cluster's methods call.

    @_step
    def on_add_worker(self) -> Reply:
        self._wake.set()
        return self._supervisor.add()

    @_step
    def on_stop_workers(self, index: int | None) -> None:
        supervisor = self._supervisor
        for post in supervisor.posts if index is None else [supervisor.find(index)]:
            supervisor.stop(post)

    @_step
    def on_worker_state(self, index: int) -> Reply:
        post = self._supervisor.find(index)
        state: Reply = Future()

        def complete(reply: Reply) -> None:
            settle(state, post.describe() | ({} if reply.exception() else reply.result()))

        if post.link:
            self._when_done(post.link.call("state"), complete)
        else:
            settle(state, post.describe())
        return state

    @_step
    def on_state(self) -> dict[str, Any]:
        posts = [post for post in self._supervisor.posts if post.index >= 0]
        return {
            "pid": os.getpid(),
            "options": asdict(self._options),
            "workers": sorted((post.describe() for post in posts), key=lambda each: each["index"]),
            "datasets": sorted(self._jobs.datasets),
            "jobs": [
                job.describe() | {"readers": len(job.members)} for job in self._jobs.jobs.values()
            ],
            "iterations": [
                {
                    "id": step,
                    "job": iteration.job.name,
                    "policy": iteration.job.terms.policy,
                    "epoch": iteration.occasion[0],
                    **self._state.progress(step),
                    "tasks": [
                        {"id": task, "worker": post.address}
                        for post in posts
                        if (task := self._state.task(step, post.serial)) != NOBODY
                    ],
                }
                for step, iteration in self._jobs.iterations.items()
            ],
        }
