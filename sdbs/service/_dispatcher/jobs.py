"""Datasets and jobs by name, and who may join them. The C state machine knows only numbers."""

import secrets
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sdbs import _core
from sdbs._errors import ServiceError
from sdbs.service._common.messages import (
    NOBODY,
    JobTerms,
    Request,
    Setup,
    Sharing,
    already_read_message,
)
from sdbs.service._dispatcher.supervisor import Supervisor

_IDLE_ITERATIONS = 4  # a job keeps so many for late readers, however quickly its epochs pass


class IterationKey(NamedTuple):
    """What tells a job's iterations apart."""

    epoch: int
    epoch_key: int  # a later `repeat` makes many iterations in one epoch
    start: int
    machine: str  # the one that it is confined to, if any


@dataclass
class Job:
    name: str | None
    terms: JobTerms
    members: dict[str, Request] = field(default_factory=dict)  # by reader: its latest request
    iterations: "dict[IterationKey, Iteration]" = field(default_factory=dict)
    finished: set[IterationKey] = field(default_factory=set)
    abandoned: set[IterationKey] = field(default_factory=set)  # begun before the last member left

    def describe(self) -> dict[str, Any]:
        sharing = self.terms.sharing.name.lower()
        return {"name": self.name, **self.terms._asdict(), "sharing": sharing}


@dataclass
class Iteration:
    id: int
    job: Job
    key: IterationKey
    setup: Setup
    # Clients made ahead for readers that are expected to join: by consumer number, or by reader.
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
            differing = [each for each in job.describe().items() if each not in ours.items()]
            field, theirs = differing[-1]
            other = "another graph" if field == "dataset" else f"{field}={theirs!r}"
            cure = "use another name"
            if field == "dataset":
                cure += (
                    ", or if the graphs do give the same elements, pass one key= to distribute()"
                )
            raise ValueError(f"job {job.name!r} already runs with {other}: {cure}")

    def sessions_beside(self, session: str) -> set[str]:
        """Those that read a job together with this one, and itself."""
        groups = ({each.session for each in job.members.values()} for job in self.jobs.values())
        return {session}.union(*(group for group in groups if session in group))

    def join(self, request: Request) -> tuple[Iteration, int] | None:
        """The iteration and the new client; None if the epoch is over."""
        terms = request.terms
        job_key = request.job if request.job is not None else (request.reader, terms.dataset)
        job = self.jobs.setdefault(job_key, Job(request.job, terms))
        job.members[request.reader] = request
        key = _key_of(request)
        self._cancel_reservations(job, request, gone=False)
        iteration = job.iterations.get(key)
        if not iteration and key not in job.finished:
            iteration = self._open(job, request, key)
        client = self._claim_client(iteration, request) if iteration else NOBODY
        if iteration and client != NOBODY:
            return iteration, client
        if terms.sharing is Sharing.DIVIDED:
            return None
        if key in job.abandoned:
            raise ServiceError(already_read_message(request))
        raise ServiceError(
            f"consumer {request.consumer} of job {job.name!r} has already joined epoch "
            f"{request.epoch}, or came too late: give each process its own `consumer`"
            if terms.sharing is Sharing.COORDINATED
            else f"joined epoch {request.epoch} of the broadcast {job.name!r} too late: its first "
            "elements are gone. Start the readers together"
        )

    def is_abandoned(self, request: Request) -> bool:
        job = self.jobs.get(request.job) if request.job is not None else None
        return bool(job and _key_of(request) in job.abandoned)

    def _claim_client(self, iteration: Iteration, request: Request) -> int:
        if request.terms.sharing is Sharing.COORDINATED:
            return iteration.reserved.pop(request.consumer, NOBODY)
        if request.reader in iteration.reserved:
            return iteration.reserved.pop(request.reader)
        return self._new_client(iteration, request)

    def _new_client(self, iteration: Iteration, request: Request, consumer: int = 0) -> int:
        machine = self._supervisor.machine_number(request.machine)
        return self._state.client_join(iteration.id, consumer, machine)

    def _cancel_reservations(self, job: Job, request: Request, *, gone: bool) -> None:
        """Stop waiting for a reader that has left, or has moved on to another iteration."""
        for key, iteration in job.iterations.items():
            skipped = gone or _has_passed(request, key)
            if (
                skipped
                and (client := iteration.reserved.pop(_reserved_as(request), None)) is not None
            ):
                self._state.client_leave(client)

    def _open(self, job: Job, request: Request, key: IterationKey) -> Iteration:
        terms = request.terms
        owners = self._workers_of_shares(request)
        stop = len(owners) if request.stop is None else request.stop
        progress = self._state.progress
        idle = [each for each in job.iterations.values() if not progress(each.id)["clients"]]
        for oldest in idle[:-_IDLE_ITERATIONS]:
            job.finished.add(oldest.key)
            self._state.collect(oldest.id)
        cut = request.start, stop, request.split_size, owners
        step = self._state.open_iteration(*cut, terms.sharing, terms.consumers, terms.local)
        dataset = terms.dataset, self.datasets[terms.dataset], terms.policy
        keys = request.epoch_key, request.random_before
        seed = secrets.randbits(63)
        setup = Setup(*dataset, *keys, len(owners), terms.consumers, seed, request.inner_epoch)
        iteration = Iteration(step, job, key, setup)
        job.iterations[key] = self.iterations[step] = iteration
        if terms.sharing is Sharing.COORDINATED:
            for consumer in range(terms.consumers):
                iteration.reserved[consumer] = self._new_client(iteration, request, consumer)
        elif terms.sharing is Sharing.BROADCAST:
            for reader, latest in job.members.items():
                if not _has_passed(latest, key):
                    iteration.reserved[reader] = self._new_client(iteration, request)
        return iteration

    def _workers_of_shares(self, request: Request) -> tuple[int, ...]:
        """Under a static policy, the worker that is to run each share."""
        terms = request.terms
        workers = [worker for worker in self._supervisor.workers if worker.index >= 0]
        working = [worker for worker in workers if not worker.stopped]
        near = [worker for worker in working if worker.machine == request.machine]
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
            return tuple(worker.serial for worker in (near if terms.local else working))
        if not self._slots:
            return tuple(worker.serial for worker in workers)
        by_index = {worker.index: worker.serial for worker in workers}
        return tuple(by_index.get(index, NOBODY) for index in range(self._slots))

    def renew_reservations(self, session: str, reading: set[str]) -> None:
        """Keep waiting for this session's readers that have not joined an iteration yet.

        A consumer is awaited while its process lives. A broadcast's reader is awaited only while
        it is still reading an earlier epoch.
        """
        for iteration in self.iterations.values():
            for member in iteration.job.members.values() if iteration.reserved else ():
                client = iteration.reserved.get(_reserved_as(member))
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
        del iteration.job.iterations[iteration.key]
        if finished and iteration.job.name is not None:
            iteration.job.finished.add(iteration.key)
        self.drop_unused()

    def forget(self, session: str, reader: str | None = None) -> None:
        """One reader has gone, or all of a session's."""
        for job in self.jobs.values():
            for member in list(job.members.values()):
                if member.session == session and reader in (None, member.reader):
                    del job.members[member.reader]
                    self._cancel_reservations(job, member, gone=True)
        self.drop_unused()

    def drop_unused(self) -> None:
        for job in self.jobs.values():
            if not job.members:
                job.abandoned = job.finished | job.iterations.keys()
        self.jobs = {key: job for key, job in self.jobs.items() if job.members or job.iterations}
        for dataset in self.datasets.keys() - {job.terms.dataset for job in self.jobs.values()}:
            del self.datasets[dataset]
            self._supervisor.tell_all("forget", dataset)


def _key_of(request: Request) -> IterationKey:
    confined = request.machine if request.terms.local and request.terms.policy == "off" else ""
    epoch_key = request.epoch_key if request.job is not None else secrets.randbits(64)
    return IterationKey(request.epoch, epoch_key, request.start, confined)


def _has_passed(request: Request, key: IterationKey) -> bool:
    """Whether its reader is in a later epoch, or has begun this one at another position."""
    elsewhere = request.epoch_key == key.epoch_key and request.start != key.start
    return request.epoch > key.epoch or elsewhere


def _reserved_as(request: Request) -> int | str:
    return request.consumer if request.terms.sharing is Sharing.COORDINATED else request.reader
