"""Names, which the C state machine does not know: datasets, jobs, and who may join what."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from sdbs import _core
from sdbs._errors import ServiceError
from sdbs.service._common.messages import NOBODY, Request, Setup, Sharing, Terms, read_before
from sdbs.service._dispatcher.supervisor import Supervisor

_IDLE_ITERATIONS = 4  # that one job keeps for latecomers, however quickly its epochs pass

# What tells a job's iterations apart: the epoch, the turn (a later `repeat` makes many), the first
# position, and the machine that it is confined to.
Occasion = tuple[int, int, int, str]


@dataclass
class Job:
    name: str | None
    terms: Terms
    members: dict[str, Request] = field(default_factory=dict)  # by reader: its latest request
    iterations: "dict[Occasion, Iteration]" = field(default_factory=dict)
    finished: set[Occasion] = field(default_factory=set)
    deserted: set[Occasion] = field(default_factory=set)  # begun before the last member left

    def describe(self) -> dict[str, Any]:
        sharing = self.terms.sharing.name.lower()
        return {"name": self.name, **self.terms._asdict(), "sharing": sharing}


@dataclass
class Iteration:
    id: int
    job: Job
    occasion: Occasion
    setup: Setup
    # Clients that hold a place open for someone who is expected: by seat, or by reader.
    reserved: dict[int | str, int] = field(default_factory=dict)
    failures: dict[int, bytes] = field(default_factory=dict)  # by piece


class Jobs:
    def __init__(self, state: _core.DispatcherState, supervisor: Supervisor, slots: int) -> None:
        self.datasets: dict[str, Any] = {}
        self.jobs: dict[str | tuple[str, str], Job] = {}
        self.iterations: dict[int, Iteration] = {}
        self._state, self._supervisor, self._slots = state, supervisor, slots

    def check(self, request: Request) -> None:
        job = self.jobs.get(request.job) if request.job is not None else None
        if job and job.terms != request.terms:
            ours = Job(job.name, request.terms).describe()
            field, theirs = [each for each in job.describe().items() if each not in ours.items()][
                -1
            ]
            other = "another graph" if field == "dataset" else f"{field}={theirs!r}"
            raise ValueError(f"job {job.name!r} already runs with {other}: use another name")

    def join(self, request: Request) -> tuple[Iteration, int] | None:
        """The iteration and the new client; None if the epoch is over."""
        terms = request.terms
        key = request.job if request.job is not None else (request.reader, terms.dataset)
        job = self.jobs.setdefault(key, Job(request.job, terms))
        job.members[request.reader] = request
        occasion = _occasion(request)
        self._give_up_places(job, request, gone=False)
        iteration = job.iterations.get(occasion)
        if not iteration and occasion not in job.finished:
            iteration = self._open(job, request, occasion)
        client = self._take_place(iteration, request) if iteration else NOBODY
        if iteration and client != NOBODY:
            return iteration, client
        if terms.sharing is Sharing.DIVIDED:
            return None
        if occasion in job.deserted:
            raise ServiceError(read_before(request))
        raise ServiceError(
            f"consumer {request.seat} of job {job.name!r} has already joined epoch "
            f"{request.epoch}, or came too late: give each process its own `consumer`"
            if terms.sharing is Sharing.COORDINATED
            else f"joined epoch {request.epoch} of the broadcast {job.name!r} too late: its first "
            "elements are gone. Start the readers together"
        )

    def is_deserted(self, request: Request) -> bool:
        job = self.jobs.get(request.job) if request.job is not None else None
        return bool(job and _occasion(request) in job.deserted)

    def _take_place(self, iteration: Iteration, request: Request) -> int:
        if request.terms.sharing is Sharing.COORDINATED:
            return iteration.reserved.pop(request.seat, NOBODY)
        if request.reader in iteration.reserved:
            return iteration.reserved.pop(request.reader)
        return self._new_client(iteration, request)

    def _new_client(self, iteration: Iteration, request: Request, seat: int = 0) -> int:
        machine = self._supervisor.machine_number(request.machine)
        return self._state.client_join(iteration.id, seat, machine)

    def _give_up_places(self, job: Job, request: Request, *, gone: bool) -> None:
        """Nobody should wait for a reader that has gone, or gone elsewhere."""
        for occasion, iteration in job.iterations.items():
            skipped = gone or _has_passed(request, occasion)
            if skipped and (client := iteration.reserved.pop(_place(request), None)) is not None:
                self._state.client_leave(client)

    def _open(self, job: Job, request: Request, occasion: Occasion) -> Iteration:
        terms = request.terms
        homes = self._homes(request)
        stop = len(homes) if request.stop is None else request.stop
        progress = self._state.progress
        idle = [each for each in job.iterations.values() if not progress(each.id)["clients"]]
        for oldest in idle[:-_IDLE_ITERATIONS]:
            job.finished.add(oldest.occasion)
            self._state.collect(oldest.id)
        cut = request.start, stop, request.split_size, homes
        if request.alone:
            cut = request.start, request.start + 1, request.split_size, (homes[request.start],)
        step = self._state.open_iteration(*cut, terms.sharing, terms.consumers, terms.local)
        dataset = terms.dataset, self.datasets[terms.dataset], terms.policy
        keys = request.turn, request.random_before
        seed = None if request.alone else secrets.randbits(63)
        setup = Setup(*dataset, *keys, len(homes), terms.consumers, seed)
        iteration = Iteration(step, job, occasion, setup)
        job.iterations[occasion] = self.iterations[step] = iteration
        if terms.sharing is Sharing.COORDINATED:
            for seat in range(terms.consumers):
                iteration.reserved[seat] = self._new_client(iteration, request, seat)
        elif terms.sharing is Sharing.BROADCAST:
            for reader, latest in job.members.items():
                if not _has_passed(latest, occasion):
                    iteration.reserved[reader] = self._new_client(iteration, request)
        return iteration

    def _homes(self, request: Request) -> tuple[int, ...]:
        """Under a static policy, the worker that is to run each share."""
        terms = request.terms
        posts = [post for post in self._supervisor.posts if post.index >= 0]
        working = [post for post in posts if not post.stopped]
        near = [post for post in working if post.machine == request.machine]
        if terms.local and not near:
            raise ServiceError('target="local" found no worker on this machine')
        needs_all = terms.sharing > Sharing.DIVIDED or terms.policy not in ("dynamic", "off")
        if terms.local and needs_all and len(near) < len(working):
            raise ServiceError(
                f'target="local" would lose the data of {len(working) - len(near)} workers on '
                'other machines: use policy "dynamic", without `consumers` or `broadcast`'
            )
        if request.stop is not None:
            return ()
        if not working:
            raise ServiceError(f"policy {terms.policy!r} found no workers: add one to the cluster")
        if terms.policy == "off":
            return tuple(post.serial for post in (near if terms.local else working))
        if not self._slots:
            return tuple(post.serial for post in posts)
        by_index = {post.index: post.serial for post in posts}
        return tuple(by_index.get(index, NOBODY) for index in range(self._slots))

    def keep_places(self, session: str, reading: set[str]) -> None:
        """A live consumer keeps its seat. A broadcast waits for a reader busy with its last."""
        for iteration in self.iterations.values():
            for member in iteration.job.members.values() if iteration.reserved else ():
                client = iteration.reserved.get(_place(member))
                expected = member.terms.sharing is Sharing.COORDINATED or member.reader in reading
                if client is not None and member.session == session and expected:
                    self._state.client_beat(client)

    def released(self, client: int) -> None:
        for iteration in self.iterations.values():
            for place in [place for place, each in iteration.reserved.items() if each == client]:
                del iteration.reserved[place]
                iteration.job.members.pop(str(place), None)

    def collected(self, step: int, finished: bool) -> None:
        iteration = self.iterations.pop(step)
        del iteration.job.iterations[iteration.occasion]
        if finished and iteration.job.name is not None:
            iteration.job.finished.add(iteration.occasion)
        self.sweep()

    def forget(self, session: str, reader: str | None = None) -> None:
        """One reader has gone, or all of a session's."""
        for job in self.jobs.values():
            for member in list(job.members.values()):
                if member.session == session and reader in (None, member.reader):
                    del job.members[member.reader]
                    self._give_up_places(job, member, gone=True)
        self.sweep()

    def sweep(self) -> None:
        for job in self.jobs.values():
            if not job.members:
                job.deserted = job.finished | job.iterations.keys()
        self.jobs = {key: job for key, job in self.jobs.items() if job.members or job.iterations}
        for dataset in self.datasets.keys() - {job.terms.dataset for job in self.jobs.values()}:
            del self.datasets[dataset]
            self._supervisor.tell_all("forget", dataset)


def _occasion(request: Request) -> Occasion:
    confined = request.machine if request.terms.local and request.terms.policy == "off" else ""
    turn = request.turn if request.job is not None else secrets.randbits(64)
    return request.epoch, turn, request.start, confined


def _has_passed(request: Request, occasion: Occasion) -> bool:
    """Whether its reader is in a later epoch, or has begun this one at another position."""
    epoch, turn, start, _ = occasion
    return request.epoch > epoch or (request.turn == turn and request.start != start)


def _place(request: Request) -> int | str:
    return request.seat if request.terms.sharing is Sharing.COORDINATED else request.reader
