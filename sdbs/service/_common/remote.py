"""A rendezvous whose receives reach into other processes."""

import itertools
import re
import secrets
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, NamedTuple

from sdbs._errors import AbortedError, ServiceError
from sdbs.service._common.rendezvous import Key, Received, Rendezvous, settle
from sdbs.service._transports.transport import Link, Reply

_ADDRESS = re.compile(r".+:\w+")


class Peer(NamedTuple):
    address: str
    incarnation: int
    locator: Any


class WorkerCache:
    """Keeps one link to each live worker, made when it is first needed or has broken."""

    def __init__(self, connect: Callable[[Any], Link]) -> None:
        self._connect = connect
        self._lock = threading.Lock()
        self._peers: dict[str, Peer] = {}
        self._links: dict[tuple[str, int], Link] = {}

    def update(self, peers: Iterable[Peer]) -> None:
        """These are all the live workers: drop the links to any other."""
        with self._lock:
            self._peers = {peer.address: peer for peer in peers}
            dead = self._links.keys() - {peer[:2] for peer in self._peers.values()}
            dropped = [self._links.pop(name) for name in dead]
        for link in dropped:
            link.close()

    def link(self, address: str, incarnation: int) -> Link:
        with self._lock:
            link = self._links.get((address, incarnation))
            if not link or link.broken:
                if not _ADDRESS.fullmatch(address):
                    raise ServiceError(f"the source {address!r} is malformed: it is not host:port")
                if address not in self._peers:
                    raise ServiceError(f"there is no worker {address!r}")
                _check_incarnation(address, self._peers[address].incarnation, incarnation)
                self._links[address, incarnation] = self._connect(self._peers[address].locator)
            return self._links[address, incarnation]


def _check_incarnation(address: str, actual: int, wanted: int) -> None:
    if actual != wanted:
        raise ServiceError(
            f"worker {address!r} has restarted: its incarnation is {actual:016x}, not {wanted:016x}"
        )


class RemoteRendezvous(Rendezvous):
    """Pulls the values whose source is another worker, and serves the pulls of its own.

    With `keeps`, a pull leaves the value where it is, for any number of readers.
    """

    def __init__(
        self, address: str, incarnation: int, workers: WorkerCache, *, keeps: bool = False
    ) -> None:
        super().__init__()
        self.address, self.incarnation, self.workers = address, incarnation, workers
        self._keeps = keeps
        self._pull_ids = itertools.count(secrets.randbits(96))
        self._serving: dict[int, Future[Received]] = {}

    def count_values(self) -> int:
        return self._table.count_values()

    def count_pulls(self) -> int:
        """How many other processes' receives wait here."""
        return len(self._serving)

    def is_over(self, step: int) -> bool:
        return not super().recv_async(step, "").cancel()

    def recv_async(self, step: int, key: Key | str) -> "Future[Received]":
        key = Key.parse(key) if isinstance(key, str) else key
        receiver = super().recv_async(step, key)
        if key.src == self.address or receiver.done():
            return receiver
        try:
            link = self.workers.link(key.src, key.incarnation)
        except ServiceError as refusal:
            self._arrive(step, str(key), refusal)
            return receiver
        pull_id = next(self._pull_ids)
        pull = link.call("pull", step, str(key), key.incarnation, pull_id)

        def arrive(_: Reply) -> None:
            error = pull.exception()
            if error is None:
                self._arrive(step, str(key), pull.result())
            elif isinstance(error, AbortedError):
                settle(receiver, error)
            else:
                settle(receiver, ServiceError(f"cannot pull from worker {key.src!r}: {error}"))
            if error is not None:
                self._table.withdraw(step, str(key), receiver)

        def cancel_pull(_: "Future[Received]") -> None:
            if not pull.done() and (receiver.cancelled() or receiver.exception()):
                link.tell("cancel_pull", pull_id)

        pull.add_done_callback(arrive)
        receiver.add_done_callback(cancel_pull)
        return receiver

    def _arrive(self, step: int, key: str, outcome: Received | Exception) -> None:
        try:
            with suppress(AbortedError):
                self._deliver(step, key, outcome)
        except MemoryError:  # the value is lost, and its readers must not wait for it
            self.abort(step, f"{self.address} ran out of memory")

    def on_pull(self, step: int, key: str, incarnation: int, pull_id: int) -> "Future[Received]":
        _check_incarnation(self.address, self.incarnation, incarnation)
        receiver = self._serving[pull_id] = super().recv_async(step, key)

        def served(_: "Future[Received]") -> None:
            del self._serving[pull_id]
            if self._keeps and not receiver.exception():
                self._arrive(step, key, receiver.result())

        receiver.add_done_callback(served)
        return receiver

    def on_cancel_pull(self, pull_id: int) -> None:
        if receiver := self._serving.get(pull_id):
            settle(receiver, AbortedError("the pull was cancelled"))
