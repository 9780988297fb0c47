"""The client: one process's connection to a cluster, and its reading of one epoch."""

import os
import secrets
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

from sdbs._errors import AbortedError, ClosedError, ServiceError
from sdbs.service._common import cuts
from sdbs.service._common.messages import (
    NOBODY,
    Outcome,
    Request,
    Sharing,
    Ticket,
    View,
    already_read_message,
    piece_key,
)
from sdbs.service._common.remote import Peer, RemoteRendezvous, WorkerCache
from sdbs.service._common.rendezvous import Received
from sdbs.service._common.row_codec import RowCodec
from sdbs.service._transports.transport import Link, Options, Reply, Transport

_SLICE = 0.1  # seconds. Timeouts count these waits, so they pause while this process is stalled.
_LEAST_TIMEOUT = 5
_START_TIMEOUT = 120


class Session:
    """One process's connection to a cluster. Its heartbeat keeps all of its clients alive."""

    def __init__(self, transport: Transport, locator: Any, address: str, *, new: bool) -> None:
        self.id = secrets.token_hex(8)
        self.pid = os.getpid()
        self.transport, self.address = transport, address
        self.closed = False
        self.roster: tuple[int, dict[int, Peer]] = -1, {}
        self.workers = WorkerCache(transport.connect)
        self._roster_lock = threading.Lock()
        self._timeout: float = _START_TIMEOUT if new else Options.worker_timeout
        self._stop_pulse: Callable[[], None] = lambda: None
        self.link = transport.connect(locator)
        try:
            self.options: Options = self.ask("ping")
            self._timeout = max(self.options.worker_timeout, _LEAST_TIMEOUT)
            beat = "session_beat", (self.id,)
            self._stop_pulse = transport.pulse(locator, beat, self.options.beat)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        if not self.closed and self.pid == os.getpid():
            self.closed = True
            self._stop_pulse()
            self.link.close()
            self.update_roster((sys.maxsize, {}))  # empty for good, so no reader reconnects

    def check_open(self) -> None:
        if self.closed:
            raise ClosedError("the cluster was closed")

    def tell(self, method: str, *arguments: Any) -> None:
        if not self.closed and self.pid == os.getpid():
            self.link.tell(method, *arguments)

    def ask(self, method: str, *arguments: Any) -> Any:
        self.check_open()
        return self.result(self.link.call(method, *arguments))

    def result(self, reply: Reply) -> Any:
        for _ in self.waiting([reply]):
            pass
        self.check_open()
        if isinstance(reply.exception(), ConnectionError):
            raise ServiceError(f"no dispatcher at {self.address}: {reply.exception()}")
        return reply.result()

    def waiting(self, futures: list[Reply]) -> Iterator[None]:
        """Yield after each slice until one is done, while the dispatcher shows signs of life."""
        ping: Reply | None = None
        silence = 0.0
        while not wait(futures, _SLICE, FIRST_COMPLETED).done:
            self.check_open()
            yield
            silence += _SLICE
            if not ping or (ping.done() and silence >= 1):
                if ping:
                    self.result(ping)
                ping, silence = self.link.call("ping"), 0
            elif silence >= self._timeout:
                raise ServiceError(
                    f"the dispatcher at {self.address} has not answered for {self._timeout} s"
                )

    def update_roster(self, roster: tuple[int, dict[int, Peer]]) -> None:
        with self._roster_lock:
            if roster[0] > self.roster[0]:
                self.workers.update(roster[1].values())
                self.roster = roster


class Piece(NamedTuple):
    elements: list[Any]
    origins: list[int]
    worker: str


class _Pull(NamedTuple):
    incarnation: int
    address: str
    link: Link
    future: "Future[Received]"


class Reading:
    """One client. It pulls the pieces that it has tickets for, and opens them in their order."""

    def __init__(
        self,
        session: Session,
        request: Request,
        codec: RowCodec,
        splits: cuts.Splits | None,
        parts: Callable[[], Sequence[memoryview]],
    ) -> None:
        self._session, self._codec, self._splits = session, codec, splits
        self._client = self.step = NOBODY
        self._tickets: list[Ticket] = []
        self._view = View(0, [], Outcome.RUNNING, None, None)
        self._pulls: dict[int, _Pull] = {}  # by piece
        # Not shared, since another client in this process may read the same step, now or later.
        self._rendezvous = RemoteRendezvous(f"client:{session.id}", 0, session.workers)
        self._poll: Reply | None = None
        self._done = 0
        self._stuck = 0.0
        self._ordered = not request.split_size
        joined = self._join(request, None) or self._join(request, session.transport.share(parts()))
        self.step, self._client, abandoned = joined
        if self._client == NOBODY:
            self._view = self._view._replace(outcome=Outcome.COMPLETE)
        if abandoned and request.terms.sharing is Sharing.DIVIDED:
            warnings.warn(already_read_message(request), stacklevel=1)

    def _join(self, request: Request, shared: Any) -> Any:
        session = self._session
        session.check_open()
        reply = session.link.call("join", request, shared)

        def leave(_: Reply) -> None:
            if not reply.exception() and (joined := reply.result()) and joined.client != NOBODY:
                session.tell("leave", joined.client)

        try:
            return session.result(reply)
        except BaseException:
            reply.add_done_callback(leave)
            raise

    def close(self) -> None:
        if self._client != NOBODY and self._session.pid == os.getpid():
            self._pulls.clear()
            self._session.tell("leave", self._client, self._done)
            self._rendezvous.cleanup(self.step)  # which also turns away pieces still on their way
        self._client = NOBODY  # set last: if Ctrl-C interrupts this, `__del__` runs it again

    __del__ = close

    def pieces(self) -> Iterator[Piece | None]:
        """The pieces in order, with a None now and then while it waits."""
        while True:
            self._session.check_open()
            if self._poll and self._poll.done():
                poll, self._poll = self._poll, None
                self._apply_view(self._session.result(poll))
            pull = self._pulls.get(self._tickets[0].piece) if self._tickets else None
            pending = [pull.future] if pull and not pull.future.done() else []  # ask only once
            if pull and not pending and not pull.future.exception():
                yield self._open(pull)
                continue
            if not self._tickets and self._view.outcome != Outcome.RUNNING:
                self.close()
                self._raise_failure()
                return
            for _ in self._session.waiting([self._poll or self._send_poll(), *pending]):
                stuck = self._check_stuck()
                yield None
                if stuck:  # the worker may be well, and only the connection lost
                    self._pull(again=True)
                    break

    def _check_stuck(self) -> bool:
        """Whether to retry the next pull. Raises if the dispatcher does not replace it in time."""
        pull = self._pulls.get(self._tickets[0].piece) if self._tickets else None
        failure = pull.future.exception() if pull and pull.future.done() else None
        self._stuck = self._stuck + _SLICE if failure else 0
        timeout = 2 * self._session.options.worker_timeout + _LEAST_TIMEOUT
        if isinstance(failure, AbortedError):  # the worker is alive, so no replacement will come
            timeout = 1
        if failure and self._stuck > timeout:
            raise ServiceError(str(failure))
        return isinstance(failure, ServiceError)

    def _send_poll(self) -> Reply:
        known = self._done, self._view.version, self._session.roster[0]
        self._poll = self._session.link.call("poll", self._client, *known)
        return self._poll

    def _apply_view(self, view: View | None) -> None:
        if not view:
            return
        if view.roster:
            self._session.update_roster(view.roster)
        self._view = view
        self._tickets = [Ticket(*ticket) for ticket in view.tickets if ticket[-1] > self._done]
        self._pull()

    def _pull(self, *, again: bool = False) -> None:
        """Ask for each piece that has a new ticket; and `again`, for each whose pull failed."""
        rendezvous, peers = self._rendezvous, self._session.roster[1]
        for ticket in self._tickets:
            pull = self._pulls.get(ticket.piece)
            failed = pull and pull.future.done() and pull.future.exception()
            if pull and pull.incarnation == ticket.incarnation and not (again and failed):
                continue
            if pull and (pull.future.cancel() or pull.future.exception()):
                del self._pulls[ticket.piece]
            peer = peers.get(ticket.worker)
            if ticket.piece not in self._pulls and peer and peer.incarnation == ticket.incarnation:
                key = piece_key(peer.address, peer.incarnation, ticket.piece, ticket.lane)
                try:
                    link = rendezvous.workers.link(peer.address, peer.incarnation)
                except ServiceError:
                    continue  # another thread has just learnt of its death
                future = rendezvous.recv_async(self.step, key)
                self._pulls[ticket.piece] = _Pull(peer.incarnation, peer.address, link, future)

    def _open(self, pull: _Pull) -> Piece:
        ticket = self._tickets[0]
        parcel = pull.link.view(pull.future.result().value)
        elements, origins = self._codec.decode(parcel)
        self._session.check_open()  # once it is closed, the worker may have reused that memory
        del self._tickets[0], self._pulls[ticket.piece], elements[ticket.size :]
        self._done = ticket.end
        if self._tickets or self._view.outcome == Outcome.RUNNING:
            self._send_poll()
        return Piece(elements, origins[: ticket.size], pull.address)

    def _raise_failure(self) -> None:
        outcome, details = self._view.outcome, self._view.details
        if outcome == Outcome.RAISED:
            raise self._codec.load_error(details)
        if outcome == Outcome.NO_WORKERS:
            timeout = self._session.options.worker_timeout
            raise ServiceError(f"no worker has been left for {timeout} s (worker_timeout)")
        if outcome == Outcome.CONSUMER_LOST:
            raise ServiceError(
                f"consumer {details[0]} has left or never came, so the others cannot stay in step"
            )
        if outcome == Outcome.POISONED:
            raise ServiceError(f"the work on {self._describe(*details)} has killed three workers")
        if outcome == Outcome.DIVERGED:
            raise ServiceError(
                f"a replay of {self._describe(*details)} did not repeat what was delivered"
            )

    def _describe(self, start: int, stop: int, offset: int, count: int) -> str:
        if self._ordered:
            return cuts.name_positions(start, stop)
        split = self._splits.name(start) if self._splits else f"share {start}"
        return f"{cuts.name_positions(offset, offset + count)} of {split}"
