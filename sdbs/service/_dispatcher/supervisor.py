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
class Post:
    """A place in the cluster, which one incarnation of a worker holds after another."""

    serial: int
    index: int = -1
    stopped: bool = False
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
        self.posts: list[Post] = []
        self.roster_version = 0
        self._transport, self._options, self._state = transport, options, state
        self._when_done = when_done
        self._slots = WorkerIndexResolver(options.worker_slots)
        self._machines: dict[str, int] = {}
        self._now = 0.0

    def machine_number(self, machine: str) -> int:
        return self._machines.setdefault(machine, len(self._machines))

    def add(self) -> Reply:
        self.posts.append(Post(len(self.posts)))
        return self.posts[-1].first_start

    def find(self, index: int) -> Post:
        for post in self.posts:
            if post.index == index:
                return post
        known = sorted(post.index for post in self.posts if post.index >= 0)
        raise ValueError(f"there is no worker {index}: the cluster has {known}")

    def roster(self) -> dict[int, Peer]:
        return {
            post.serial: Peer(post.address, post.incarnation, post.process.locator)
            for post in self.posts
            if post.link and post.process
        }

    def tell_all(self, method: str, *arguments: Any) -> None:
        """A worker that misses this, or fails at it, holds what it should not, and is replaced."""

        def check(serial: int, incarnation: int, reply: Reply) -> None:
            if reply.exception():
                self.lose(serial, incarnation)

        for post in self.posts:
            if post.link:
                reply = post.link.call(method, *arguments)
                self._when_done(reply, partial(check, post.serial, post.incarnation))

    def tend(self, now: float) -> None:
        """Launch what is due. Always on the same thread, since a local worker dies with that."""
        self._now = now
        for post in self.posts:
            if post.stopped or post.link or now < post.due:
                continue
            if post.process:
                waited = f"it was still waiting for a place after {START_SECONDS} s"
                self._fail_start(post, ServiceError(waited))
                continue
            post.incarnation = secrets.randbits(63)
            post.due = now + START_SECONDS
            try:
                post.process = self._transport.launch(post.serial, post.incarnation, self._options)
            except OSError as error:
                self._fail_start(post, error)
            else:
                self._await_start(post, post.process)

    def _await_start(self, post: Post, process: Process) -> None:
        def started(hello: Reply) -> None:
            if post.process is not process:
                return
            try:
                self._admit(post, process, *hello.result())
            except Exception as error:
                self._fail_start(post, error)

        self._when_done(process.started, started)

    def _admit(self, post: Post, process: Process, address: str, pid: int, machine: str) -> None:
        self._slots.validate(address)
        self._slots.add(address)
        post.index = self._slots.index(address) if self._options.worker_slots else post.serial
        post.address, post.pid, post.machine = address, pid, machine
        post.restarts += 1
        post.link = self._transport.connect(process.locator)
        self.roster_version += 1
        self._state.worker_arrive(post.serial, post.incarnation, self.machine_number(machine))
        settle(post.first_start, post.describe())

    def _fail_start(self, post: Post, error: Exception) -> None:
        self._end_process(post)
        post.due = self._now + self._options.heartbeat_interval
        post.stopped = settle(post.first_start, ServiceError(f"a worker could not start: {error}"))

    def _end_process(self, post: Post) -> None:
        if post.link:
            post.link.close()
        if post.process:
            post.process.kill()
        post.process = post.link = None
        post.drops.clear()
        post.due = self._now
        self.roster_version += 1

    def lose(self, serial: int, incarnation: int) -> None:
        post = self.posts[serial]
        if post.link and post.incarnation == incarnation:
            self._end_process(post)
            self._state.worker_depart(serial, True)

    def stop(self, post: Post) -> None:
        post.stopped = True
        settle(post.first_start, ServiceError("the worker was stopped before it had started"))
        self._end_process(post)
        self._state.worker_depart(post.serial, False)
