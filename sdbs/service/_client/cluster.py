"""Clusters, as their users hold them."""

import math
import numbers
import os
import reprlib
import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from sdbs import _arguments
from sdbs._display import Table, counted
from sdbs._errors import ClosedError, ServiceError
from sdbs._machine import usable_cpus
from sdbs._process_local import ProcessLocal

if TYPE_CHECKING:
    from sdbs.service._client.session import Session
    from sdbs.service._transports.transport import Options

MAX_WORKERS = 10_000

_Self = TypeVar("_Self", bound="Cluster")


class WorkerInfo(NamedTuple):
    address: str
    pid: int
    index: int  # type: ignore[assignment]


class _Resources:
    """What is released when a cluster is closed or collected. Only its owner's process ends it."""

    def __init__(self, end: Callable[[], None] | None) -> None:
        self.end, self.owner = end, os.getpid()
        self.session: Session | None = None
        self.lock = ProcessLocal(threading.Lock)  # a fork may come while it is held

    def release(self) -> None:
        try:
            if self.session:
                self.session.close()
        finally:
            if self.end and self.owner == os.getpid():
                self.end()


class Cluster:
    """A dispatcher and its workers, from `LocalCluster`, `RayCluster` or `connect`.

    `address` is what another process passes to `connect`. A pickled or forked copy is connected to
    the same cluster, and does not own it.
    """

    def __init__(self, address: str, end: Callable[[], None] | None = None) -> None:
        self.address = address
        self._resources = _Resources(end)
        self._release = weakref.finalize(self, self._resources.release)

    def _session(self) -> "Session":
        if not self._release.alive:
            raise ClosedError("the cluster was closed")
        resources = self._resources
        if not resources.session or resources.session.pid != os.getpid():
            with resources.lock.get():
                if not resources.session or resources.session.pid != os.getpid():
                    resources.session = _open_session(self.address, new=bool(resources.end))
        return resources.session

    def _start_workers(self, workers: int) -> None:
        try:
            session = self._session()
            for started in [session.link.call("add_worker") for _ in range(workers)]:
                session.result(started)
        except BaseException:
            self.close()
            raise

    @property
    def workers(self) -> list[WorkerInfo]:
        """The running workers by index, each with `address`, `pid` and `index`."""
        return [_info(each) for each in self.state()["workers"] if each["state"] == "running"]

    @property
    def active_iterations(self) -> int:
        """How many epochs have begun, and have a client or elements left, and are not collected."""
        iterations = self.state()["iterations"]
        return sum(each["clients"] > 0 or not each["finished"] for each in iterations)

    def add_worker(self) -> WorkerInfo:
        """Start one more worker and wait for it. It takes dynamic splits at once."""
        return _info(self._session().ask("add_worker"))

    def stop_worker(self, i: int) -> None:
        """Stop the worker whose index is `i`, for good. Its unfinished work goes to the others."""
        self._session().ask("stop_workers", _arguments.integer("i", i))

    def stop_workers(self) -> None:
        """Stop every worker, for good."""
        self._session().ask("stop_workers", None)

    def state(self) -> dict[str, Any]:
        """The dispatcher's options, workers, datasets, jobs and iterations. JSON-safe."""
        return {"address": self.address, **self._session().ask("state")}

    def worker_state(self, i: int) -> dict[str, Any]:
        """The datasets, tasks and buffered results of the worker with index `i`. JSON-safe."""
        return dict(self._session().ask("worker_state", _arguments.integer("i", i)))

    def close(self) -> None:
        """End the cluster and its processes; or, if this came from `connect`, just disconnect."""
        self._release()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Cluster, (self.address,)

    def __repr__(self) -> str:
        closed = "" if self._release.alive else ", closed"
        return f"<{type(self).__name__} at {self.address}{closed}>"

    def _repr_html_(self) -> str:
        title = f"{type(self).__name__} at {self.address}"
        try:
            state = self.state()
        except (ClosedError, ServiceError) as error:
            return Table(title, str(error)).html()
        header = "address", "state", "index", "pid", "restarts"
        rows = [[str(worker[name]) for name in header] for worker in state["workers"]]
        active = sum(not iteration["finished"] for iteration in state["iterations"])
        summary = f"{counted(len(rows), 'worker')}, {counted(active, 'active iteration')}"
        return Table(title, summary, header, rows, labels=2).html()


class LocalCluster(Cluster):
    """Worker processes on this machine: by default, one for each CPU that this process may use.

    It opens no network port, and only the same user can connect. The options, with times in
    seconds: `heartbeat_interval=1`, `worker_timeout=10`, `client_timeout=60`, `job_gc_interval=10`,
    `job_gc_timeout=300`, `worker_slots=None`.
    """

    def __init__(self, workers: int | None = None, **options: Any) -> None:
        from sdbs.service._transports import local

        checked = _checked_options(options)
        if workers is None:
            workers = len(checked.worker_slots) or usable_cpus(shared=False)
        workers = _arguments.integer("workers", workers, most=MAX_WORKERS)
        super().__init__(*local.start(checked))
        self._start_workers(workers)


class RayCluster(Cluster):
    """Workers as actors in the Ray that this process is attached to.

    `resources` is what each worker needs, such as `{"CPU": 2, "GPU": 0.5}`; by default one CPU.
    The options are those of `LocalCluster`.
    """

    def __init__(
        self, workers: int, *, resources: Mapping[str, float] | None = None, **options: Any
    ) -> None:
        checked = _checked_options(options)
        workers = _arguments.integer("workers", workers, most=MAX_WORKERS)
        if not isinstance(resources, Mapping | None):
            raise TypeError(f'resources must be like {{"CPU": 2}}, not {reprlib.repr(resources)}')
        amounts = {name: _amount(name, value) for name, value in (resources or {}).items()}
        from sdbs.service._transports import on_ray

        super().__init__(*on_ray.start(checked, workers, amounts))
        self._start_workers(workers)


def connect(address: str) -> Cluster:
    """Connect to a cluster of either kind, by its `address`. On Ray, call `ray.init` first."""
    if not isinstance(address, str):
        raise TypeError(f"address must be a string, not {reprlib.repr(address)}")
    cluster = Cluster(address.strip())
    cluster._session()
    return cluster


def _open_session(address: str, *, new: bool) -> "Session":
    from sdbs.service._client.session import Session

    scheme, _, place = address.partition(":")
    if scheme == "unix" and place.startswith("/"):
        from sdbs.service._transports.local import LocalTransport, dispatcher_path

        return Session(LocalTransport(place), dispatcher_path(place), address, new=new)
    if scheme == "ray" and "/" in place and not place.startswith("//"):
        from sdbs.service._transports.on_ray import RayTransport, find_dispatcher

        return Session(RayTransport(), find_dispatcher(address), address, new=new)
    raise ValueError(
        f"{reprlib.repr(address)} is not a cluster's address, which is like "
        "'unix:/tmp/sdbs-1a2b3c4d' or 'ray:NAMESPACE/NAME'"
    )


def _info(described: dict[str, Any]) -> WorkerInfo:
    return WorkerInfo(described["address"], described["pid"], described["index"])


def _amount(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} must be a number, not {reprlib.repr(value)}")
    if not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be finite and not negative, not {value}")
    return int(value) if isinstance(value, numbers.Integral) else float(value)


def _checked_options(given: dict[str, Any]) -> "Options":
    from sdbs.service._common.slots import checked_slots
    from sdbs.service._transports.transport import Options

    known = [field.name for field in fields(Options)]
    checked: dict[str, Any] = {}
    for name, value in given.items():
        if name not in known:
            raise TypeError(f"there is no option {name!r}: choose from {', '.join(known)}")
        if name == "worker_slots":
            checked[name] = [] if value is None else checked_slots(value)
        elif (seconds := _amount(name, value)) >= 0.001 or name.startswith("job_gc"):
            checked[name] = seconds
        else:
            raise ValueError(f"{name} must be at least 0.001 seconds, not {value}")
    return Options(**checked)
