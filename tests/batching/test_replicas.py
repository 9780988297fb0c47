"""One queue in front of several copies of a model."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import PATIENCE

import sdbs


def same(x):
    return x


def test_each_replica_runs_one_batch_at_a_time(gate):
    gates = [gate() for _ in range(3)]
    queue = sdbs.Scheduler(8).add_queue(gates, max_batch_size=1)
    futures = [queue.submit(i) for i in range(5)]
    for each in gates:
        each.await_arrival()
    with pytest.raises(TimeoutError):  # the spare threads have had their chance
        queue(9, timeout=0.05, priority=1)
    assert queue.enqueued_tasks == 2
    gates[1].open()
    assert [future.result(PATIENCE) for future in futures[3:]] == [3, 4]
    assert [len(each.batches) for each in gates] == [1, 3, 1]


@pytest.mark.parametrize("shared", [False, True])
def test_map_keeps_all_busy_from_the_start(gate, shared):
    gates = [gate() for _ in range(12)]
    scheduler = sdbs.Scheduler(12, in_flight=1) if shared else None
    queue = sdbs.batched(gates, max_batch_size=4, scheduler=scheduler)
    with ThreadPoolExecutor() as pool:
        results = pool.submit(list, queue.map(range(200)))
        for each in gates:
            each.await_arrival()
        for each in gates:
            each.open()
    assert results.result() == list(range(200))


def test_idle_replicas_share_what_waits(hold):
    scheduler, together, sizes = sdbs.Scheduler(3), threading.Barrier(3, timeout=PATIENCE), []

    def model(x):
        sizes.append(len(x))
        together.wait()
        return x

    releases = [hold(scheduler) for _ in range(3)]
    queue = scheduler.add_queue([model] * 3)
    futures = [queue.submit(i) for i in range(30)]
    for release in releases:
        release()
    assert [future.result() for future in futures] == list(range(30))
    assert sizes == [10, 10, 10]


def test_busy_replicas_leave_the_limit_to_other_queues(gate):
    scheduler, held = sdbs.Scheduler(3, in_flight=1), gate()
    scheduler.add_queue([held]).submit(0)
    held.await_arrival()
    assert scheduler.add_queue(same)(1, timeout=PATIENCE) == 1


def test_a_replica_that_fails_goes_on_serving():
    queue = sdbs.batched([lambda x: [1 / int(x[0])]])
    with pytest.raises(ZeroDivisionError):
        queue(0)
    assert queue(2) == 0.5


def test_a_replica_may_not_wait_for_its_own_queue():
    queue = sdbs.Scheduler(4).add_queue([lambda x: [queue(0)] if x[0] else x])
    with pytest.raises(RuntimeError, match="replica waits for its own queue"):
        queue(1)


def test_bad_replicas():
    with pytest.raises(ValueError, match="empty"):
        sdbs.batched([])
    with pytest.raises(TypeError, match="must be a function"):
        sdbs.batched([same, None])
    with pytest.raises(ValueError, match=r"3 replicas.*threads=2"):
        sdbs.Scheduler(2).add_queue([same] * 3)
