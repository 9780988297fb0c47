"""Clients that name the same job."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from clusters import SHORT_TIMEOUT, eventually, local_only, numbers, ray_only
from support import PATIENCE

import sdbs
import sdbs.testing


@pytest.fixture
def job(request):
    return request.node.name


def in_step(datasets):
    """One epoch of each, read in turns after all have begun."""
    columns = zip(*itertools.zip_longest(*datasets), strict=True)
    return [[x for x in column if x is not None] for column in columns]


def at_once(datasets):
    with ThreadPoolExecutor(len(datasets)) as pool:
        return list(pool.map(list, datasets, timeout=PATIENCE))


@pytest.mark.parametrize("policy", ["dynamic", "data"])
def test_clients_divide_each_epoch(cluster, job, policy):
    def client():
        return sdbs.range(5000).map(lambda x: int(x)).distribute(cluster, job=job, policy=policy)

    first, second, late = client(), client(), client()
    for _ in range(2):
        shares = in_step([first, second])
        assert all(shares)
        assert numbers(itertools.chain(*shares)) == list(range(5000))
    assert list(late) == []
    with pytest.raises(TypeError, match="no length"):
        len(first)
    with pytest.raises(TypeError, match="no fixed order"):
        first.loader().state_dict()


def test_a_new_run_under_an_old_name_is_told_so(cluster, job):
    def run(name, **options):
        with sdbs.connect(cluster.address) as connection:
            return list(sdbs.range(10).distribute(connection, job=name, **options))

    def gone():
        jobs = cluster.state()["jobs"]
        return not any(each["readers"] for each in jobs if job in str(each["name"]))

    seat = {"consumers": 1, "consumer": 0}
    assert run(job + "/seats", **seat) == numbers(run(job)) == list(range(10))
    eventually(gone)
    with pytest.warns(UserWarning, match="new job name"):
        assert run(job) == []
    with pytest.raises(sdbs.ServiceError, match="new job name"):
        run(job + "/seats", **seat)


def test_a_peek_takes_nothing_from_a_job(cluster, job):
    ds = sdbs.range(10).distribute(cluster, job=job)
    assert ds.head(3) == [0, 1, 2]
    assert numbers(ds) == list(range(10))


def consumers(ds, cluster, job, count, **options):
    how = {"job": job, "consumers": count, **options}
    return [ds.distribute(cluster, consumer=i, **how).loader() for i in range(count)]


def test_coordinated_consumers_get_consecutive_elements_in_each_round(cluster, job):
    ds = sdbs.range(1001).shuffle()
    loaders = consumers(ds, cluster, job, 3)
    assert len(loaders[0]) == 333
    for _ in range(2):
        whole = list(ds)
        assert at_once(loaders) == [whole[i:999:3] for i in range(3)]


def test_coordinated_consumers_resume_together(cluster, job):
    loaders = consumers(sdbs.range(100), cluster, job, 2)
    for loader in loaders:
        loader.load_state_dict(loader.state_dict() | {"position": 48})
    assert at_once(loaders) == [[96, 98], [97, 99]]


def test_coordinated_consumers_of_a_stream_take_equal_steps(cluster, job):
    shares = at_once(consumers(sdbs.range(201).filter(bool), cluster, job, 3, policy="data"))
    assert list(map(len, shares)) == [66] * 3
    assert len(set(itertools.chain(*shares))) == 198


def test_losing_a_consumer_raises_on_the_others(cluster, job):
    stays, leaves = map(iter, consumers(sdbs.range(10**6), cluster, job, 2))
    assert (next(stays), next(leaves)) == (0, 1)
    with pytest.raises(sdbs.ServiceError, match=r"consumer 1 of job .* has already joined"):
        list(consumers(sdbs.range(10**6), cluster, job, 2)[1])
    leaves.close()
    with pytest.raises(sdbs.ServiceError, match="consumer 1 has left"):
        list(stays)


def test_a_broadcast_is_computed_once_for_all(cluster, job):
    ds = sdbs.range(3000).map(lambda x: (int(x), os.urandom(8)))
    readers = [ds.distribute(cluster, job=job, broadcast=True) for _ in range(3)]
    epochs = [in_step(readers) for _ in range(2)]
    for first, *others in epochs:
        assert [x for x, _ in first] == list(range(3000))
        assert others == [first, first]
    assert epochs[0] != epochs[1]


@local_only
def test_readers_of_a_broadcast_may_begin_at_different_positions(cluster, job):
    ds = sdbs.range(100_000)
    readers = [ds.distribute(cluster, job=job, broadcast=True).skip(n) for n in (5, 0)]
    assert in_step(readers) == [list(range(5, 100_000)), list(range(100_000))]


def test_the_slowest_reader_holds_a_broadcast_and_a_late_one_raises(cluster, job):
    def reader():
        ds = sdbs.range(600).map(lambda x: np.full(1 << 17, x))  # far more than the window
        return (int(row[0]) for row in ds.distribute(cluster, job=job, broadcast=True))

    def handed_out():
        return next(i["elements"] for i in cluster.state()["iterations"] if i["job"] == job)

    fast, slow, seen = reader(), reader(), []
    assert (next(fast), next(slow)) == (0, 0)
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(seen.extend, fast)
        eventually(lambda: len(seen) > 50 and len(seen) + 1 == handed_out())
        assert handed_out() < 300
        assert list(itertools.islice(slow, 299)) == list(range(1, 300))
        with pytest.raises(sdbs.ServiceError, match="too late"):
            next(reader())
        slow.close()
        reading.result(PATIENCE)
    assert seen == list(range(1, 600))


@pytest.mark.parametrize("sharing", [{}, {"broadcast": True}, {"consumers": 2}])
@local_only
def test_sharing_survives_a_killed_worker(cluster, job, sharing):
    seats = [{"consumer": i} if "consumers" in sharing else {} for i in range(2)]
    ds = sdbs.range(20_000).map(int)
    passes = [iter(ds.distribute(cluster, job=job, **sharing, **seat)) for seat in seats]
    starts = [[next(each)] for each in passes]
    os.kill(cluster.workers[0].pid, signal.SIGKILL)
    got = numbers(itertools.chain(*starts, *in_step(passes)))
    assert got == sorted([*range(20_000)] * (2 if "broadcast" in sharing else 1))


def test_a_name_reused_for_something_else_raises(cluster, job):
    def dataset(offset):
        return sdbs.range(10).map(lambda x: x + offset)

    first = dataset(0).distribute(cluster, job=job)
    list(first)
    for ds, options, message in [
        (dataset(1), {}, "another graph"),
        (dataset(0).shuffle(), {}, "another graph"),
        (dataset(0), {"policy": "data"}, "policy='dynamic'"),
        (dataset(0), {"broadcast": True}, "sharing='divided'"),
    ]:
        with pytest.raises(ValueError, match=message):
            list(ds.distribute(cluster, job=job, **options))
    assert list(dataset(0).distribute(cluster, job=job)) == []


CLIENT = """
    import os, sys
    import sdbs
    if sys.argv[1].startswith("ray:"):
        import ray
        ray.init(address=sys.argv[3], logging_level="ERROR", log_to_driver=False)
    ds = sdbs.range(10**6).map(lambda x: 2 * x)
    cluster = sdbs.connect(sys.argv[1])
    loader = ds.distribute(cluster, job=sys.argv[2], consumers=2, consumer=1).loader()
    loader.set_epoch(1)
    elements = iter(loader)
    print(next(elements), flush=True)
    sys.stdin.readline()
    try:
        list(elements)
    except sdbs.ServiceError as error:
        print(error)
"""


@pytest.mark.parametrize("name", [pytest.param("SIGKILL", marks=local_only), "SIGSTOP"])
def test_a_client_that_dies_or_misses_heartbeats_is_released(new_cluster, request, job, name):
    cluster = new_cluster(1, client_timeout=2 * SHORT_TIMEOUT if name == "SIGSTOP" else PATIENCE)
    # A consumer that has joined one epoch is awaited in the next, however late it comes.
    own = consumers(sdbs.range(10**6).map(lambda x: 2 * x), cluster, job, 2)[0]
    with contextlib.suppress(sdbs.ServiceError):
        next(iter(own))
    own.set_epoch(1)
    on_ray = cluster.address.startswith("ray:")
    ray_address = request.getfixturevalue("ray_nodes").address if on_ray else ""
    command = [sys.executable, "-c", textwrap.dedent(CLIENT), cluster.address, job, ray_address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as other:
        try:
            eventually(lambda: any(each["epoch"] for each in cluster.state()["iterations"]))
            elements = iter(own)
            assert (next(elements), other.stdout.readline()) == (0, "2\n")
            other.send_signal(getattr(signal, name))
            with pytest.raises(sdbs.ServiceError, match="consumer 1 has left"):
                list(elements)
            if name == "SIGSTOP":
                other.send_signal(signal.SIGCONT)
                assert "was released" in other.communicate("\n", PATIENCE)[0]
        finally:
            other.kill()


def test_an_iteration_is_collected_once_it_has_no_client(new_cluster, job):
    cluster = new_cluster(
        1, job_gc_interval=0.01, job_gc_timeout=0.01, client_timeout=SHORT_TIMEOUT
    )
    held = sdbs.testing.create_iteration(cluster, sdbs.range(4), "off")
    assert [task.worker for task in held.tasks] == [cluster.workers[0].address]
    shared = iter(sdbs.range(10**9).distribute(cluster, job=job))
    next(shared)
    assert cluster.active_iterations == 2
    shared.close()
    eventually(lambda: len(cluster.state()["iterations"]) == 1)
    # A seat that nobody takes is given up after client_timeout, which the held client outlives.
    with pytest.raises(sdbs.ServiceError, match="consumer 1 has left or never came"):
        list(consumers(sdbs.range(10**9), cluster, "alone", 2)[0])
    eventually(lambda: len(cluster.state()["iterations"]) == 1)
    assert [task["id"] for task in cluster.worker_state(0)["tasks"]] == [held.tasks[0].id]
    held.close()
    eventually(lambda: not cluster.state()["iterations"] and not cluster.worker_state(0)["tasks"])

    cluster.stop_workers()
    with pytest.raises(sdbs.ServiceError, match="no tasks"):
        sdbs.testing.create_iteration(cluster, sdbs.range(4), "dynamic")
    with pytest.raises(sdbs.ServiceError, match="no worker on this machine"):
        list(sdbs.range(4).distribute(cluster, target="local"))


@local_only
def test_on_one_machine_every_worker_is_local(cluster):
    shares = sdbs.testing.read_by_worker(cluster, sdbs.range(4), "data", target="local")
    assert sorted(shares.values()) == [[0, 2], [1, 3]]


@ray_only
def test_local_reads_leave_other_nodes_out_unless_that_loses_data(cluster):
    import ray

    here = ray.get_runtime_context().get_node_id()
    (near,) = [each["address"] for each in cluster.state()["workers"] if each["machine"] == here]
    for policy in "dynamic", "off":
        read = sdbs.testing.read_by_worker(cluster, sdbs.range(50), policy, target="local")
        assert read == {near: list(range(50))}
    with pytest.raises(sdbs.ServiceError, match="would lose the data of 1 workers"):
        list(sdbs.range(50).distribute(cluster, policy="data", target="local"))
