"""What dispatcher, worker and client say to each other."""

import enum
from typing import Any, NamedTuple

from sdbs.service._common.rendezvous import Key

NOBODY = -1

# How many elements a stream has yielded, and a digest of them. A replay must reach the same digest.
Mark = tuple[int, int]


class Sharing(enum.IntEnum):
    PRIVATE = 0
    DIVIDED = 1
    COORDINATED = 2
    BROADCAST = 3


class Outcome(enum.IntEnum):
    RUNNING = 0
    COMPLETE = 1
    RAISED = 2
    DIVERGED = 3
    POISONED = 4
    NO_WORKERS = 5
    CONSUMER_LOST = 6


class JobTerms(NamedTuple):
    """What all the clients of a job must agree on."""

    dataset: str
    policy: str
    sharing: Sharing
    consumers: int
    local: bool


class Request(NamedTuple):
    """A client's request to read one epoch."""

    session: str
    reader: str  # one `distribute` stage, in one process
    machine: str
    job: str | None
    terms: JobTerms
    consumer: int
    epoch: int
    epoch_key: int  # seeds the epoch's draws. A later `repeat` gives each repetition its own
    random_before: int  # random stages in the client's graph, before the part that it sent
    start: int
    stop: int | None  # None: one share for each worker
    split_size: int  # 0: each position is one element, and the order is kept
    inner_epoch: int = 0  # of the datasets that its generators iterate


class Joined(NamedTuple):
    step: int
    client: int  # NOBODY if the epoch is over
    abandoned: bool  # clients began this epoch, and all have gone since


def already_read_message(request: Request) -> str:
    return (
        f"epoch {request.epoch} of job {request.job!r} was begun by clients that have all gone, "
        "and what they took is not served again: give a new run a new job name"
    )


class Setup(NamedTuple):
    """What a worker needs to begin a task. It comes with the first order."""

    dataset: str
    shared: Any
    policy: str
    epoch_key: int
    random_before: int
    shares: int
    lanes: int  # a piece's rows are dealt into so many parts, one for each consumer
    seed: int  # for the global generators
    inner_epoch: int


class Order(NamedTuple):
    """Tells a worker to make one piece."""

    step: int
    piece: int
    task: int
    number: int  # a task's orders are carried out from 0 up, in whatever order they arrive
    start: int
    stop: int
    offset: int
    size: int
    mark: Mark


class Ticket(NamedTuple):
    """Tells a client which worker has a piece, and how much of it to read."""

    piece: int
    worker: int
    incarnation: int
    lane: int
    size: int
    end: int


class View(NamedTuple):
    """The pieces that a client is to read next, and how the iteration ends after them."""

    version: int
    tickets: list[Any]
    outcome: int
    details: Any
    roster: Any  # None if the client's is current; else a version, and the peers by number


def piece_key(address: str, incarnation: int, piece: int, lane: int) -> Key:
    return Key(address, incarnation, "clients", "piece", lane, piece)
