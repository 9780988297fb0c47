"""Workers that raise, die, freeze or stop, in mid-epoch."""

import ctypes
import gc
import itertools
import os
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import numpy as np
import pytest
from clusters import (
    ON_RAY,
    SHORT_TIMEOUT,
    eventually,
    first_time,
    is_running,
    local_only,
    numbers,
    ray_only,
)
from support import FREE_THREADED

import sdbs

COUNT = 400


@pytest.fixture
def gate(tmp_path):
    """A map that holds back the second half of each hundred, until `gate.open()`."""
    opened = str(tmp_path / "opened")

    def held(x):
        if int(x) % 100 >= 50:
            eventually(lambda: os.path.exists(opened))
        return int(x)

    held.open = lambda: first_time(opened)
    yield held
    held.open()


def under_each_policy(cluster, folder, gate):
    """Datasets of the numbers below COUNT, each with how often it yields them."""
    for i in range(COUNT // 100):
        (folder / f"{i}.txt").write_text("\n".join(map(str, range(100 * i, 100 * i + 100))))
    lines, indexed = sdbs.read_lines(str(folder / "*.txt")), sdbs.range(COUNT)
    generated = sdbs.from_generator(lambda: range(COUNT))
    cases = [
        *((ds, "dynamic") for ds in (indexed, lines, generated)),
        *((ds, "data") for ds in (indexed, lines)),
        *((lines, policy) for policy in ("file", "file_or_data")),
        *((ds.shard_hint(), "hint") for ds in (indexed, generated)),
        *((ds, "off") for ds in (indexed, lines)),
    ]
    return [
        (ds.map(gate).distribute(cluster, policy=policy), 2 if policy == "off" else 1)
        for ds, policy in cases
    ]


def check_each_arrives_once(cases, gate, mishap):
    passes = [iter(ds) for ds, _ in cases]
    starts = [list(itertools.islice(each, 2)) for each in passes]
    mishap()
    gate.open()
    results = [start + list(rest) for start, rest in zip(starts, passes, strict=True)]
    assert results[0] == list(range(COUNT))
    for (ds, times), result in zip(cases, results, strict=True):
        assert sorted(result) == sorted([*range(COUNT)] * times), ds


def test_a_killed_worker_is_replaced_and_each_element_arrives_once(cluster, tmp_path, gate):
    victim, other = cluster.workers
    cases = under_each_policy(cluster, tmp_path, gate)
    check_each_arrives_once(cases, gate, lambda: os.kill(victim.pid, signal.SIGKILL))
    eventually(lambda: len(cluster.workers) == 2 and not is_running(victim.pid))
    replacement = cluster.workers[0]
    assert (replacement.index, cluster.workers[1]) == (0, other)
    assert replacement.pid != victim.pid


def test_so_is_a_frozen_one(new_cluster, tmp_path, gate):
    def freeze():
        frozen.append(eventually(lambda: cluster.workers)[0].pid)
        os.kill(frozen[0], signal.SIGSTOP)

    cluster, frozen = new_cluster(2, worker_timeout=SHORT_TIMEOUT), []
    check_each_arrives_once(under_each_policy(cluster, tmp_path, gate), gate, freeze)
    eventually(lambda: len(cluster.workers) == 2 and not is_running(frozen[0]))


def test_a_stopped_workers_shares_go_to_another_and_an_added_one_joins_in(
    new_cluster, tmp_path, gate
):
    cluster = new_cluster(2)
    stopped = cluster.workers[0]
    cases = under_each_policy(cluster, tmp_path, gate)
    check_each_arrives_once(cases, gate, lambda: cluster.stop_worker(0))
    assert [worker.index for worker in cluster.workers] == [1]
    eventually(lambda: not is_running(stopped.pid))

    endless = iter(sdbs.range(1).repeat().map(lambda _: os.getpid()).distribute(cluster))
    assert next(endless) == cluster.workers[0].pid
    added = cluster.add_worker()
    assert added.index == 2
    assert added.pid in itertools.islice(endless, 10**6)


@local_only
def test_a_pass_raises_once_every_worker_has_been_stopped(new_cluster):
    cluster = new_cluster(1, worker_timeout=SHORT_TIMEOUT)
    endless = iter(sdbs.range(1).repeat().distribute(cluster))
    next(endless)
    cluster.stop_workers()
    with pytest.raises(sdbs.ServiceError, match="no worker has been left"):
        list(endless)
    assert cluster.workers == []
    with pytest.raises(sdbs.ServiceError, match="no workers"):
        list(sdbs.range(4).distribute(cluster, policy="data"))


@ray_only
def test_a_whole_node_is_removed(ray_nodes, new_cluster, tmp_path, gate):
    doomed = ray_nodes.add_node(num_cpus=1, resources={"pair": 1}, object_store_memory=100 << 20)
    cluster = new_cluster(2, resources={"CPU": 0, "pair": 1}, worker_timeout=SHORT_TIMEOUT)
    sockets = {node["NodeID"]: node["RayletSocketName"] for node in sys.modules["ray"].nodes()}
    places = [sockets[worker["machine"]] for worker in cluster.state()["workers"]]
    assert doomed.raylet_socket_name in places
    cases = under_each_policy(cluster, tmp_path, gate)
    check_each_arrives_once(cases, gate, lambda: ray_nodes.remove_node(doomed))
    eventually(lambda: len(cluster.workers) == 1)


@local_only
def test_workers_killed_again_and_again(cluster):
    rows = np.random.default_rng(0).integers(0, 255, (20_000, 3072), np.uint8)
    ds = sdbs.from_arrays(rows).shuffle().batch(64).repeat(4)
    for step, (got, expected) in enumerate(zip(ds.distribute(cluster), ds, strict=True)):
        assert np.array_equal(got, expected)
        if step % 300 == 1:
            victim = eventually(lambda: cluster.workers)[-1]
            os.kill(victim.pid, signal.SIGKILL)
            eventually(lambda: victim not in cluster.workers)  # noqa: B023


@pytest.mark.parametrize(
    ("source", "changed"),
    [
        (lambda: sdbs.from_generator(lambda: itertools.count(os.getpid() * 100)), "elements"),
        pytest.param(
            lambda: sdbs.range(1).flat_map(lambda _: itertools.count(os.getpid() * 100)),
            "elements",
            marks=local_only,
        ),
        pytest.param(
            lambda: sdbs.zip(*[sdbs.range(10**9).filter(lambda x: hash((x, os.getpid())) % 3)] * 2),
            "source positions",
            marks=local_only,
        ),
    ],
)
def test_a_replay_that_does_not_repeat_raises(cluster, source, changed):
    elements = iter(source().map(lambda x: (os.getpid(), x)).distribute(cluster))
    *_, (pid, _) = itertools.islice(elements, 200)
    os.kill(pid, signal.SIGKILL)
    with pytest.raises(sdbs.ServiceError, match=f"{changed} did not repeat"):
        for maker, _ in elements:
            assert maker == pid


@local_only
def test_a_replay_draws_the_same_from_the_global_generators(cluster):
    ds = sdbs.from_generator(itertools.count).map(lambda x: (x, np.random.random()))
    elements = iter(ds.distribute(cluster))
    start = list(itertools.islice(elements, 50))
    for worker in cluster.workers:
        os.kill(worker.pid, signal.SIGKILL)
    rest = list(itertools.islice(elements, 80_000))
    assert [x for x, _ in start + rest] == list(range(80_050))


def test_work_that_kills_three_workers_raises_with_its_position(cluster):
    before = sum(worker["restarts"] for worker in cluster.state()["workers"])
    ds = sdbs.range(100).map(lambda x: os._exit(1) if x == 37 else x).distribute(cluster)
    seen = []
    with pytest.raises(sdbs.ServiceError, match="on position 37 has killed three workers"):
        seen.extend(ds)
    assert seen == list(range(37))
    eventually(lambda: len(cluster.workers) == 2)
    # A death is put down to the piece before, if its report died with the worker.
    assert sum(worker["restarts"] for worker in cluster.state()["workers"]) - before >= 3


@local_only
def test_a_split_that_kills_three_workers_is_named(cluster):
    ds = sdbs.range(10).filter(lambda x: os._exit(1) if x == 7 else True).distribute(cluster)
    with pytest.raises(sdbs.ServiceError, match="split of source position 7 has killed three"):
        list(ds)


def test_a_function_that_holds_the_gil_is_not_a_dead_worker(new_cluster):
    """If it were taken for one, it would be tried on three workers, and the pass would raise."""
    ds = sdbs.range(1).map(lambda _: ctypes.PyDLL(None).sleep(SHORT_TIMEOUT + 1))
    assert list(ds.distribute(new_cluster(1, worker_timeout=SHORT_TIMEOUT))) == [0]


def test_an_exception_arrives_as_itself_at_its_turn_with_the_workers_traceback(cluster):
    class PickyError(Exception):
        def __init__(self, row, *, why):
            super().__init__(f"row {row} is {why}")
            self.row = row

    def check(x):
        if x == 70:
            raise PickyError(int(x), why="odd")
        return x

    loader, seen = sdbs.range(100).map(check).distribute(cluster).loader(), []
    with pytest.raises(PickyError, match="row 70 is odd") as caught:
        seen.extend(loader)
    assert (seen, caught.value.row) == (list(range(70)), 70)
    assert caught.value.__notes__ == [f"sdbs: in map(check), at element 70: {np.int64(70)!r}"]
    shown = "".join(traceback.format_exception(caught.value))
    assert 'in check\n    raise PickyError(int(x), why="odd")' in shown
    assert loader.state_dict()["position"] == 70


@pytest.mark.parametrize("policy", ["dynamic", "data"])
@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: OSError(2, "gone", "a.txt"), FileNotFoundError, "gone: 'a.txt'"),
        (lambda: ValueError(threading.Lock()), ValueError, "lock object"),
        (lambda: StopIteration(), RuntimeError, "raised StopIteration"),
        (lambda: SystemExit(3), SystemExit, "3"),
    ],
)
def test_awkward_exceptions(cluster, policy, make, kind, message):
    def fail(_):
        raise make()

    with pytest.raises(kind, match=message):
        list(sdbs.range(3).filter(bool).map(fail).distribute(cluster, policy=policy))


def test_what_cannot_be_pickled_raises_with_its_stage(cluster):
    lock, seen = threading.Lock(), []

    def locked(x):
        with lock:
            return x

    with pytest.raises(TypeError, match=r"map\(locked\) cannot be sent.*_thread.lock"):
        list(sdbs.range(3).map(int).map(locked).batch(2).distribute(cluster))
    ds = sdbs.range(50).map(lambda x: threading.Lock() if x == 30 else x)
    with pytest.raises(TypeError, match=r"distribute\(\) cannot send .*lock"):
        seen.extend(ds.distribute(cluster))
    assert numbers(seen) == list(range(30))


def test_an_abandoned_pass_frees_its_workers(cluster):
    def is_idle(state):
        return not (state["tasks"] or state["buffered"] or set(state["datasets"]) - earlier)

    earlier = set(cluster.state()["datasets"])
    endless = sdbs.range(10**9).filter(lambda x: x < 1 or time.sleep(0.01))
    elements = iter(endless.distribute(cluster))
    assert next(elements) == 0
    assert cluster.active_iterations == 1
    assert not all(is_idle(cluster.worker_state(i)) for i in range(2))
    del elements
    eventually(lambda: all(is_idle(cluster.worker_state(i)) for i in range(2)))
    assert cluster.active_iterations == 0


def resident_bytes(pid):
    """On Ray, without the pages of its object store, which has a size of its own."""
    with open(f"/proc/{pid}/statm") as statm:
        _, resident, shared, *_ = map(int, statm.read().split())
    return (resident - shared * ON_RAY) * os.sysconf("SC_PAGE_SIZE")


def test_a_paused_consumer_stops_the_workers_and_memory_stays_flat(cluster):
    def made():
        tasks = (task for i in range(2) for task in cluster.worker_state(i)["tasks"])
        return sum(task["elements"] for task in tasks)

    def is_still():
        before = made()
        time.sleep(0.3)  # at full speed they would make hundreds meanwhile
        return made() == before

    pids = [os.getpid(), cluster.state()["pid"], *(worker.pid for worker in cluster.workers)]
    ds = sdbs.range(10**6).map(lambda x: np.full(1 << 17, x))  # a terabyte
    elements, sizes = iter(ds.distribute(cluster)), []
    for read in 400, 800:
        assert all(row[0] == i for i, row in zip(range(read - 400, read), elements, strict=False))
        eventually(is_still)
        assert made() - read < (500 if ON_RAY else 150)
        sizes.append(sum(map(resident_bytes, pids)))
    assert sizes[1] - sizes[0] < 200 << 20


@local_only
@pytest.mark.skipif(FREE_THREADED, reason="the last pieces wait for the thread that received them")
def test_shared_memory_is_let_go_without_the_cycle_collector(new_cluster):
    def files(pid):
        links = map(os.path.realpath, Path(f"/proc/{pid}/fd").iterdir())
        return sum("memfd:" in link for link in links)

    cluster = new_cluster(1)
    pids = os.getpid(), cluster.state()["pid"], cluster.workers[0].pid
    gc.collect()
    before = sum(map(files, pids))
    gc.disable()
    try:
        assert len(list(sdbs.from_arrays(np.zeros((50, 1 << 14))).distribute(cluster))) == 50
        eventually(lambda: sum(map(files, pids)) <= before)
    finally:
        gc.enable()
