"""All that dispatcher, worker and client know of how they reach each other.

A *service* is an object whose `on_*` methods can be called from another process. A method may
return a future, to answer later. Calls may overtake each other.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Protocol

from sdbs import _core

Reply = Future[Any]
Call = tuple[str, tuple[Any, ...]]


@dataclass(frozen=True)
class Options:
    heartbeat_interval: float = 1
    worker_timeout: float = 10
    client_timeout: float = 60
    job_gc_interval: float = 10
    job_gc_timeout: float = 300
    worker_slots: list[str] = field(default_factory=list)

    @property
    def beat(self) -> float:
        """The time between heartbeats: short enough that one late beat is not a timeout."""
        return min(self.heartbeat_interval, self.worker_timeout / 4, self.client_timeout / 4)


def nanoseconds(seconds: float) -> int:
    return int(min(seconds * 1e9, 2**62))


class Link(Protocol):
    """A way to call one service. If that cannot be reached, replies fail with ConnectionError."""

    @property
    def broken(self) -> bool:
        """Whether only a new link could reach it."""

    def call(self, method: str, *arguments: Any) -> Reply: ...
    def tell(self, method: str, *arguments: Any) -> None: ...
    def view(self, parcel: Any) -> Any:
        """The bytes of what that worker's `Transport.pack` made, until it drops them."""

    def close(self) -> None: ...


class Process(Protocol):
    """A worker, as its supervisor holds it."""

    started: Reply  # of its `on_hello`, once its heartbeat is going
    locator: Any

    def kill(self) -> None: ...


class Transport(Protocol):
    piece_seconds: float  # long enough that a piece's messages cost little beside its work
    piece_bytes: int
    shares_files: bool  # whether a path means the same to a client and its workers
    sees_exits: bool  # whether a pulse's `_ended` always follows its process's end
    host: str
    machine: str

    def connect(self, locator: Any) -> Link: ...
    def pulse(self, locator: Any, call: Call, interval: float) -> Callable[[], None]:
        """Repeat a call until the result is called. `<method>_ended` may follow the last."""

    def launch(self, serial: int, incarnation: int, options: Options) -> Process: ...
    def share(self, parts: Sequence[memoryview]) -> Any:
        """Make one copy of a dataset's bytes, which the dispatcher can pass to every worker."""

    def unshare(self, shared: Any) -> Sequence[Any]: ...
    def pack(self, rows: _core.EncodedRows) -> Any: ...
    def retire_parcels(self) -> None:
        """Never reuse the memory of the parcels made so far."""


def answer(service: object, method: str, arguments: tuple[Any, ...]) -> Reply:
    """Run one call."""
    reply: Reply = Future()
    try:
        result = getattr(service, f"on_{method}")(*arguments)
    except Exception as error:
        reply.set_exception(error.with_traceback(None))  # it would keep the arguments in a cycle
        return reply
    if isinstance(result, Future):
        return result
    reply.set_result(result)
    return reply
