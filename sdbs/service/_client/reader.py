"""Checks a `distribute`, and reads its elements from the cluster."""

import contextlib
import reprlib
import secrets
import threading
import weakref
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, NamedTuple

import xxhash

from sdbs import _arguments, _core, _nesting
from sdbs._fingerprint.fingerprint import Fingerprint
from sdbs._graph import Graph, bind, subgraph
from sdbs._ops.distribute import Distribute, DistributeOptions
from sdbs._ops.shard import Shard
from sdbs._sharding import POLICIES, resolve, rewrite
from sdbs.service._client.cluster import MAX_WORKERS, Cluster, LocalCluster
from sdbs.service._client.session import Reading, Session
from sdbs.service._common import cuts, shipping
from sdbs.service._common.messages import JobTerms, Request, Sharing
from sdbs.service._common.row_codec import RowCodec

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
    make_reader: "Callable[[DistributeOptions], Reader] | None" = None,
    key: str | int | None = None,
) -> Distribute:
    """Check the arguments, and that `graph` can be divided as they say."""
    _arguments.choice("policy", policy, ("dynamic", *POLICIES))
    _arguments.choice("target", target, ("any", "local"))
    sharing = _sharing(job, consumers, consumer, bool(broadcast))
    cluster = _checked_cluster(cluster, job)
    if not isinstance(key, str | int | None):
        raise TypeError(f'key must be a name such as "v2", or a number, not {reprlib.repr(key)}')
    if key is not None and job is None:
        raise ValueError('key= lets the clients of a job agree: pass one too, as in job="train"')
    if any(isinstance(stage, Distribute) for stage in graph):
        raise ValueError("this dataset is already distributed: keep only the last distribute()")

    def plan_of(index: int) -> _core.Plan:
        return bind(resolve(subgraph(graph, index), discover=False).graph, running=False)

    if policy == "dynamic":
        cuts.check(graph, plan_of)
    elif policy != "off":
        rewrite(resolve(graph, discover=False).graph, policy, 1, 0)
    ordered = policy == "dynamic" and sharing != Sharing.DIVIDED and plan_of(len(graph) - 1).indexed
    if consumers is not None and consumer is not None:
        consumers, consumer = int(consumers), int(consumer)
    options = DistributeOptions(
        cluster, policy, job, consumers, consumer, bool(broadcast), target, key
    )
    shown = [cluster.address if isinstance(cluster, Cluster) else str(cluster)]
    shown += [f"policy={policy!r}"] * (policy != "dynamic") + [f"job={job!r}"] * bool(job)
    return Distribute(options, ordered, make_reader or Reader, ", ".join(shown))


class _Registered(NamedTuple):
    """A graph, as the cluster has it. It is sent once, however many epochs run."""

    graph: Graph
    signature: list[Any]
    name: str
    codec: RowCodec


class PassRequest(NamedTuple):
    """What the engine asks of a `distribute`: what a worker needs to yield its input's elements."""

    epoch: int
    epoch_key: int
    start: int
    length: int  # of the input, if that is indexed
    random_before: int  # how many random stages come before the input, in the whole graph


def _signature(graph: Graph, length: int) -> list[Any]:
    """Differs if a stage's input has changed. Shards count by value: each pass makes new ones."""
    return [
        length,
        *((s.numbers, s.marks_padding) if isinstance(s, Shard) else id(s) for s in graph),
    ]


def _name_of(graph: Graph, job: str | None, key: str | int | None) -> str:
    """The same in each client of a job, if their graphs give the same elements."""
    if job is None:
        return secrets.token_hex(8)
    if key is None:
        return f"{job}/{Fingerprint(graph).digits}"
    outline = [(stage.op, stage.order_fields()) for stage in graph]
    return f"{job}/{xxhash.xxh3_128_hexdigest(ascii((key, outline)).encode())}"


class Reader:
    """What one `distribute` has running in one process. Each `graph` is its resolved input."""

    def __init__(self, options: DistributeOptions) -> None:
        self.registered: _Registered | None = None
        self._options = options
        self._id = secrets.token_hex(8)
        self._lock = threading.Lock()
        self._cluster = options.cluster
        self._session: Session | None = None
        self._repetitions: tuple[int, dict[int, int]] = -1, {}  # an epoch, and its keys' order

    def _open_session(self) -> Session:
        if not isinstance(self._cluster, Cluster):
            self._cluster = LocalCluster(self._cluster)
        session = self._cluster._session()
        if session is not self._session:
            self._session = session
            weakref.finalize(self, session.tell, "forget", session.id, self._id).atexit = False
        return session

    def _inner_epoch(self, asked: PassRequest) -> int:
        """A later `repeat` asks for one epoch many times, each with another key."""
        if self._repetitions[0] != asked.epoch:
            self._repetitions = asked.epoch, {}
        keys = self._repetitions[1]
        return _nesting.inner_epoch(asked.epoch, keys.setdefault(asked.epoch_key, len(keys)))

    def rows(self, graph: Graph, *asked: int) -> Generator[Any, None, None]:
        """Lists of elements and of their origins. Empty ones let the engine see a close.

        The engine calls this with the fields of a `PassRequest`.
        """
        with contextlib.closing(self.join(graph, PassRequest(*asked))) as reading:
            for piece in reading.pieces():
                yield piece[:2] if piece else ([], [])
                del piece

    def join(self, graph: Graph, asked: PassRequest) -> Reading:
        """Begin to read one epoch."""
        _, policy, job, consumers, consumer, broadcast, target, key = self._options
        sharing = _sharing(job, consumers, consumer, broadcast)
        whole, splits, stop = cuts.runs_whole(graph, policy), None, None
        if policy == "dynamic" and bind(graph, running=False).indexed:
            stop = asked.length
        elif policy == "dynamic" or whole:
            splits = cuts.Splits(graph, whole=whole)
            stop = splits.count
        with self._lock:
            session = self._open_session()
            pack = partial(shipping.pack, graph, shares_files=session.transport.shares_files)
            packed, known, signature = None, self.registered, _signature(graph, asked.length)
            if not known or known.signature != signature:
                packed = pack()
                known = _Registered(
                    graph, signature, _name_of(graph, job, key), RowCodec(packed.classes)
                )
            request = Request(
                session=session.id,
                reader=self._id,
                machine=session.transport.machine,
                job=job,
                terms=JobTerms(known.name, policy, sharing, consumers or 1, target == "local"),
                consumer=consumer or 0,
                epoch=asked.epoch,
                epoch_key=asked.epoch_key,
                random_before=asked.random_before,
                start=asked.start * (consumers or 1),
                stop=stop,
                split_size=int(stop is None or splits is not None),
                inner_epoch=self._inner_epoch(asked),
            )
            self.registered = known
            return Reading(session, request, known.codec, splits, lambda: (packed or pack()).parts)
