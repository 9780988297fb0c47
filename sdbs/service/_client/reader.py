"""The `distribute` stage: a source, to the engine, whose elements come from a cluster."""

import contextlib
import os
import reprlib
import secrets
import threading
import weakref
from collections.abc import Generator
from functools import partial
from typing import Any, NamedTuple

from sdbs import _arguments, _core
from sdbs._fingerprint.fingerprint import Fingerprint
from sdbs._graph import Description, Graph, Stage, bind, subgraph_start
from sdbs._sharding import POLICIES, resolve, rewrite
from sdbs.service._client.cluster import MAX_WORKERS, Cluster, LocalCluster
from sdbs.service._client.session import Reading, Session
from sdbs.service._common import cuts, shipping
from sdbs.service._common.leaves import Leaves
from sdbs.service._common.messages import Request, Sharing, Terms

_MOST_CONSUMERS = 65_536


def _sharing(job: Any, consumers: Any, consumer: Any, broadcast: bool) -> Sharing:
    if not isinstance(job, str | None):
        raise TypeError(f"job must be a name, not {reprlib.repr(job)}")
    if job == "":
        raise ValueError("job must not be empty: pass None for a job that is not shared")
    if (consumers is None) != (consumer is None):
        raise ValueError(
            f"give both consumers and consumer, or neither, not {consumers} and {consumer}"
        )
    if consumers is not None and broadcast:
        raise ValueError("consumers divide the elements and broadcast copies them: choose one")
    if job is None:
        if consumers is not None or broadcast:
            raise ValueError('readers find each other by name: pass one, as in job="train"')
        return Sharing.PRIVATE
    if consumers is None:
        return Sharing.BROADCAST if broadcast else Sharing.DIVIDED
    count = _arguments.integer("consumers", consumers, least=1, most=_MOST_CONSUMERS)
    if _arguments.integer("consumer", consumer) >= count:
        raise ValueError(f"consumer {consumer} is not one of {count}: use 0 to {count - 1}")
    return Sharing.COORDINATED


def _checked_cluster(cluster: Any, job: str | None) -> Cluster | int:
    if isinstance(cluster, Cluster):
        return cluster
    if not hasattr(cluster, "__index__"):
        raise TypeError(
            f"distribute takes a cluster or a number of workers, not {reprlib.repr(cluster)}: "
            "for an address use sdbs.connect(address)"
        )
    if job is not None:
        raise ValueError(
            f"nobody else can join job {job!r} on workers that this dataset starts for itself: "
            "pass a cluster, from sdbs.LocalCluster or sdbs.connect"
        )
    return _arguments.integer("the number of workers", cluster, least=1, most=MAX_WORKERS)


def distribute_stage(
    graph: Graph,
    cluster: Any,
    policy: str,
    job: str | None = None,
    consumers: int | None = None,
    consumer: int | None = None,
    broadcast: bool = False,
    target: str = "any",
) -> "DistributeStage":
    """Check the arguments, and that `graph` can be divided as they say."""
    _arguments.choice("policy", policy, ("dynamic", *POLICIES))
    _arguments.choice("target", target, ("any", "local"))
    sharing = _sharing(job, consumers, consumer, bool(broadcast))
    cluster = _checked_cluster(cluster, job)
    if any(stage.op == "distribute" for stage in graph):
        raise ValueError("this dataset is already distributed: keep only the last distribute()")

    def plan_of(index: int) -> _core.Plan:
        subgraph = graph[subgraph_start(graph, index) : index + 1]
        return bind(resolve(subgraph, discover=False).graph, running=False)

    if policy == "dynamic":
        cuts.check(graph, plan_of)
    elif policy != "off":
        rewrite(resolve(graph, discover=False).graph, policy, 1, 0)
    ordered = policy == "dynamic" and sharing != Sharing.DIVIDED and plan_of(len(graph) - 1).indexed
    params = {
        "cluster": cluster,
        "policy": policy,
        "job": job,
        "consumers": consumers and int(consumers),
        "consumer": consumer and int(consumer),
        "broadcast": bool(broadcast),
        "target": target,
    }
    shown = [cluster.address if isinstance(cluster, Cluster) else str(cluster)]
    shown += [f"policy={policy!r}"] * (policy != "dynamic") + [f"job={job!r}"] * bool(job)
    count = int(consumers or 1) if ordered else 0
    stage = DistributeStage(
        "distribute", params, kind="remote", shown=", ".join(shown), count=count, shared=bool(job)
    )
    stage.sharing = sharing
    return stage


class _Registered(NamedTuple):
    """A graph, as the cluster has it. It is sent once, however many epochs run."""

    graph: Graph
    likeness: list[Any]
    name: str
    leaves: Leaves


class _Reader:
    """What one stage has running in one process."""

    def __init__(self, cluster: Cluster | int) -> None:
        self.id = secrets.token_hex(8)
        self.process = os.getpid()
        self.lock = threading.Lock()
        self.cluster = cluster
        self.registered: _Registered | None = None
        self._session: Session | None = None

    def session(self) -> Session:
        if not isinstance(self.cluster, Cluster):
            self.cluster = LocalCluster(self.cluster)
        session = self.cluster._session()
        if session is not self._session:
            self._session = session
            weakref.finalize(self, session.tell, "forget", session.id, self.id).atexit = False
        return session


def _likeness(graph: Graph, length: int) -> list[Any]:
    """Tells when a stage's input has changed. Shards are made anew at each pass."""
    return [length, *(stage._description.get("shard", id(stage)) for stage in graph)]


def _name_of(graph: Graph, job: str | None) -> str:
    """The same in each client of a job, if their graphs give the same elements."""
    return secrets.token_hex(8) if job is None else f"{job}/{Fingerprint(graph).digits}"


class DistributeStage(Stage):
    sharing: Sharing
    _reader: _Reader | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    def _describe(self, graph: Graph, index: int, running: bool) -> Description:
        if running and not (self._reader and self._reader.process == os.getpid()):
            self._reader = _Reader(self.params["cluster"])
        return {**self._description, "function": partial(self._rows, graph, index)}

    def _renew(self) -> None:
        if self._reader:
            self._reader.registered = None

    def _rows(self, graph: Graph, index: int, *occasion: int) -> Generator[Any, None, None]:
        """Lists of elements and of their origins. Empty ones let the engine see a close."""
        reading = self.join(graph[subgraph_start(graph, index) : index], *occasion)
        with contextlib.closing(reading):
            for piece in reading.pieces():
                yield piece[:2] if piece else ([], [])
                del piece

    def join(
        self,
        graph: Graph,
        epoch: int,
        turn: int,
        start: int,
        length: int,
        random_before: int,
        *,
        alone: bool = False,
    ) -> Reading:
        """Begin to read one epoch of `graph`, which is resolved and has `length` if indexed."""
        reader, policy, job = self._reader, self.params["policy"], self.params["job"]
        assert reader
        consumers = self.params["consumers"] or 1
        whole, splits, stop = cuts.runs_whole(graph, policy), None, None
        if policy == "dynamic" and bind(graph, running=False).indexed:
            stop = length
        elif policy == "dynamic" or whole:
            splits = cuts.Splits(graph, whole=whole)
            stop = splits.count
        with reader.lock:
            session = reader.session()
            pack = partial(shipping.pack, graph, shares_files=session.transport.shares_files)
            packed, known = None, reader.registered
            if not known or known.likeness != _likeness(graph, length):
                packed = pack()
                name, leaves = _name_of(graph, job), Leaves(packed.classes)
                known = _Registered(graph, _likeness(graph, length), name, leaves)
            request = Request(
                session=session.id,
                reader=reader.id,
                machine=session.transport.machine,
                job=job,
                terms=Terms(
                    known.name, policy, self.sharing, consumers, self.params["target"] == "local"
                ),
                seat=self.params["consumer"] or 0,
                epoch=epoch,
                turn=turn,
                random_before=random_before,
                start=start * consumers,
                stop=stop,
                split_size=int(stop is None or splits is not None),
                alone=alone,
            )
            reader.registered = known
            return Reading(session, request, known.leaves, splits, lambda: (packed or pack()).parts)
