"""Forming batches, back-pressure, deadlines, cancellation, errors and closing."""

import asyncio
import concurrent.futures
import dataclasses
import gc
import itertools
import math
import sys
import threading
import time
import traceback
import weakref
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE

import sdbs


def same(x):
    return x


def sizes(batches):
    return [len(batch) for batch in batches]


def test_enqueued_tasks_and_capacity(held_queue):
    queue, _, _ = held_queue()
    states = [(queue.enqueued_tasks, queue.capacity)]
    for size in (100, 100, 200, 700):
        queue.submit_many(np.zeros(size))
        states.append((queue.enqueued_tasks, queue.capacity))
    assert states == [(0, 10000), (1, 9900), (2, 9800), (3, 9600), (4, 8900)]
    queue.submit("of another kind")
    assert queue.capacity == 8899


def test_140_waiting_requests_form_one_batch(held_queue):
    queue, batches, release = held_queue(max_batch_size=256)
    futures = [queue.submit(i) for i in range(140)]
    release()
    assert [future.result() for future in futures] == list(range(140))
    assert sizes(batches) == [140]
    assert isinstance(futures[0], Future)


def test_three_requests_of_three_rows_form_batches_of_six_and_three(held_queue):
    queue, batches, release = held_queue(max_batch_size=8)
    futures = [queue.submit_many(np.arange(3) + 10 * i) for i in range(3)]
    release()
    assert [f.result().tolist() for f in futures] == [[0, 1, 2], [10, 11, 12], [20, 21, 22]]
    assert sizes(batches) == [6, 3]


def test_a_maximum_of_one(held_queue):
    queue, batches, release = held_queue(max_batch_size=1)
    futures = [queue.submit(i) for i in range(5)]
    release()
    assert [future.result() for future in futures] == list(range(5))
    assert sizes(batches) == [1] * 5


def test_with_room_for_four_exactly_six_of_ten_are_refused(held_queue):
    queue, _, release = held_queue(max_batch_size=2, max_enqueued_batches=2)
    futures = []
    for i in range(10):
        try:
            futures.append(queue.submit(i, block=False))
        except sdbs.QueueFullError as error:
            assert "max_enqueued_batches is 2" in str(error)
    assert (queue.capacity, queue.stats().rejected) == (0, 6)
    release()
    assert [future.result() for future in futures] == [0, 1, 2, 3]
    stats = queue.stats()
    assert (stats.completed, stats.enqueued_tasks, stats.running_tasks) == (4, 0, 0)
    assert (queue.enqueued_tasks, queue.capacity) == (0, 4)


def test_a_caller_waits_for_room_and_a_cancel_makes_some(held_queue):
    queue, batches, release = held_queue(max_batch_size=1, max_enqueued_batches=1)
    first = queue.submit(1)
    with pytest.raises(TimeoutError):
        queue.submit(2, timeout=0.02)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(queue.submit, 3)
        assert not concurrent.futures.wait([waiting], timeout=0.02).done
        assert first.cancel()
        third = waiting.result(PATIENCE)
    release()
    assert third.result() == 3
    assert [batch.tolist() for batch in batches] == [[3]]


def test_48_threads_each_get_their_own_row_500_times():
    queue = sdbs.Scheduler(4).add_queue(lambda x: x * 2, max_batch_size=16, max_enqueued_batches=2)

    def call(caller):
        for i in range(500):
            assert queue(np.array([caller, i])).tolist() == [2 * caller, 2 * i]

    with ThreadPoolExecutor(48) as pool:
        list(pool.map(call, range(48)))
    stats = queue.stats()
    assert stats.completed == sum(size * n for size, n in stats.batch_sizes.items()) == 24_000
    assert (stats.enqueued_tasks, stats.running_tasks, queue.capacity) == (0, 0, 32)


def test_one_of_three_waiting_calls_is_cancelled(held_queue):
    queue, batches, release = held_queue()
    first, second, third = (queue.submit(i) for i in range(3))
    assert second.cancel()
    assert concurrent.futures.wait([second], timeout=0).done == {second}
    assert queue.enqueued_tasks == 2
    release()
    assert (first.result(), third.result(), queue(3)) == (0, 2, 3)
    assert [batch.tolist() for batch in batches] == [[0, 2], [3]]
    assert (queue.stats().cancelled, queue.stats().completed) == (1, 3)


def test_a_running_task_can_neither_be_cancelled_nor_expire(gate, until):
    held = gate()
    queue = sdbs.batched(held)
    while not held.batches:  # on a busy machine it may expire first
        future = queue.submit(1, timeout=0.1)
        until(lambda future=future: held.batches or future.done())
    assert future.running() and not future.cancel()
    with pytest.raises(TimeoutError):
        queue(2, timeout=0.1)
    held.open()
    assert future.result() == 1


def test_deadlines_fire_in_order_while_the_only_thread_is_busy(held_queue):
    queue, batches, release = held_queue()
    patient = queue.submit(0, timeout=math.inf)
    late = queue.submit(1, timeout=1000)
    began = time.monotonic()
    soon = queue.submit(2, timeout=0.02)
    with pytest.raises(TimeoutError, match="had not started"):
        queue(3, timeout=0.05)
    assert time.monotonic() - began >= 0.05
    assert isinstance(soon.exception(PATIENCE), TimeoutError)
    release()
    assert (patient.result(), late.result()) == (0, 1)
    assert [batch.tolist() for batch in batches] == [[0, 1]]
    assert queue.stats().expired == 2


@pytest.mark.parametrize(
    ("error", "timeout"), [(ValueError, -1), (ValueError, math.nan), (TypeError, "1")]
)
def test_a_bad_timeout_is_refused(error, timeout):
    with pytest.raises(error, match="timeout"):
        sdbs.batched(same)(1, timeout=timeout)


def test_max_wait_holds_a_batch_until_it_is_full_or_its_time_is_up():
    queue = sdbs.batched(same, max_batch_size=3, max_wait=1e6)
    futures = [queue.submit(1), queue.submit(2)]
    assert not concurrent.futures.wait(futures, timeout=0.02).done
    assert queue(3) == 3
    assert queue.stats().batch_sizes == {3: 1}
    began = time.monotonic()
    assert sdbs.batched(same, max_wait=0.03)(1) == 1
    assert time.monotonic() - began >= 0.03


@pytest.mark.parametrize("max_enqueued_batches", [1, 2])
def test_max_wait_ends_when_the_next_task_does_not_fit(max_enqueued_batches):
    with sdbs.batched(
        same, max_batch_size=3, max_wait=1e6, max_enqueued_batches=max_enqueued_batches
    ) as queue:
        first, second = queue.submit_many([1, 2]), queue.submit_many([3, 4])
        assert first.result(PATIENCE).tolist() == [1, 2]
    assert second.result(0).tolist() == [3, 4]


@pytest.mark.parametrize("company", [0, 1])
def test_max_wait_ends_in_time_for_a_deadline(company):
    for timeout in (0.2, 1, 5, PATIENCE):  # a busy machine may need more than the half that is left
        queue = sdbs.batched(same, max_wait=1e6)
        patient = [queue.submit(0) for _ in range(company)]
        concurrent.futures.wait(patient, timeout=0.02)
        if not (future := queue.submit(1, timeout=timeout)).exception():
            break
    assert future.result() == 1
    assert queue.stats().batch_sizes == {1 + company: 1}


def test_room_is_counted_in_rows_whatever_their_shapes(held_queue):
    queue, _, _ = held_queue(max_batch_size=4, max_enqueued_batches=2)
    for length in range(8):
        queue.submit(np.ones(length), block=False)
    with pytest.raises(sdbs.QueueFullError, match=r"8 rows wait.*room for 8"):
        queue.submit(np.ones(1), block=False)


@pytest.mark.parametrize("way", ["cancel", "expire"])
def test_tasks_that_leave_make_room_and_no_holes(held_queue, way):
    queue, batches, release = held_queue(max_batch_size=32)
    live = []
    for i in range(320):
        if i % 8 == 0:
            live.append(queue.submit(i, block=False))
        else:
            future = queue.submit(i, block=False, timeout=0 if way == "expire" else None)
            assert future.cancel() if way == "cancel" else future.exception(PATIENCE)
    assert queue.capacity == 280
    release()
    assert [future.result() for future in live] == list(range(0, 320, 8))
    assert sizes(batches) == [32, 8]


def test_small_tasks_do_not_take_the_room_that_a_large_one_waits_for(held_queue, until):
    queue, batches, release = held_queue(max_batch_size=4, max_enqueued_batches=1)
    queue.submit(0)
    with ThreadPoolExecutor() as pool:
        large = pool.submit(queue.submit_many, [1, 2, 3, 4])
        until(lambda: queue.capacity == 0)
        with pytest.raises(sdbs.QueueFullError):
            queue.submit(5, block=False)
        release()
    assert large.result().result().tolist() == [1, 2, 3, 4]
    assert sizes(batches) == [1, 4]


def test_max_wait_ends_when_other_shapes_have_taken_the_room():
    with sdbs.batched(same, max_batch_size=2, max_enqueued_batches=1, max_wait=1e6) as queue:
        first, _ = queue.submit([1]), queue.submit([1, 2])
        assert first.result(PATIENCE).tolist() == [1]


def test_cancelling_a_split_task_withdraws_the_pieces_that_have_not_started(gate):
    held = gate()
    queue = sdbs.batched(held, max_batch_size=2, max_enqueued_batches=2, split=True)
    future = queue.submit_many(np.arange(20))
    held.await_arrival()
    assert future.cancel() and queue.capacity == 4
    held.open()
    assert concurrent.futures.wait([future], PATIENCE).done == {future}
    assert queue(7) == 7
    assert [batch.tolist() for batch in held.batches] == [[0, 1], [7]]
    assert (queue.stats().cancelled, queue.stats().running_tasks) == (1, 0)


def test_a_waiting_batch_does_not_hold_up_another_queue():
    with sdbs.Scheduler(1) as scheduler:
        slow = scheduler.add_queue(same, max_wait=1e6).submit(1)
        assert scheduler.add_queue(same, max_wait=0.01)(2) == 2
        assert not slow.done()


def test_fixed_batch_sizes(held_queue):
    queue, batches, release = held_queue(lambda x: x + 1, batch_sizes=[8, 2, 4])
    assert queue.max_batch_size == 8
    futures = [queue.submit(i) for i in range(11)]
    release()
    assert [future.result() for future in futures] == list(range(1, 12))
    assert queue(5) == 6
    assert [batch.tolist() for batch in batches] == [list(range(8)), [8, 9, 10, 10], [5, 5]]


def test_empty_and_oversized_tasks_are_refused():
    queue = sdbs.batched(same, max_batch_size=4)
    with pytest.raises(ValueError, match=r"5 rows is over max_batch_size=4.*split=True"):
        queue.submit_many(np.zeros(5))
    for empty in (np.zeros((0, 3)), [], {}):
        with pytest.raises(ValueError, match="empty"):
            queue.submit_many(empty)
    with pytest.raises(TypeError, match="at least one argument"):
        queue()


@pytest.mark.parametrize("rows", [5, 8, 103])
def test_a_split_task_is_rejoined_in_order(rows):
    def model(x, words):
        assert len(x) <= 4
        return {"x": x * 2, "pair": (words, x[:, 0])}

    queue = sdbs.Scheduler(4).add_queue(model, max_batch_size=4, max_enqueued_batches=2, split=True)
    x, words = np.arange(rows * 2).reshape(rows, 2), [str(i) for i in range(rows)]
    result = queue.submit_many(x, words).result()
    np.testing.assert_equal(result, {"x": x * 2, "pair": (words, x[:, 0])})
    assert (queue.stats().completed, queue.stats().batches) == (1, math.ceil(rows / 4))


def test_a_split_task_is_refused_cancelled_or_failed_as_a_whole(held_queue):
    queue, batches, release = held_queue(
        lambda x: [1 / int(i) for i in x], max_batch_size=2, max_enqueued_batches=3, split=True
    )
    with pytest.raises(sdbs.QueueFullError, match="4 batches never fits max_enqueued_batches=3"):
        queue.submit_many(np.ones(7), block=False)
    assert queue.submit_many(np.ones(6), block=False).cancel()
    assert (queue.enqueued_tasks, queue.capacity) == (0, 6)
    failing = queue.submit_many([1, 2, 0, 4, 5])
    release()
    assert isinstance(failing.exception(), ZeroDivisionError)
    assert sizes(batches) == [2, 2, 1]


def test_pieces_that_cannot_be_rejoined_say_so():
    queue = sdbs.batched(lambda x: np.zeros((len(x), len(x))), max_batch_size=2, split=True)
    with pytest.raises(ValueError, match=r"rejoined.*\(2,\).*\(1,\)"):
        queue.submit_many([1, 2, 3]).result()


@pytest.mark.parametrize("kind", [KeyError, StopIteration, SystemExit, KeyboardInterrupt])
def test_an_error_reaches_its_batch_and_the_queue_goes_on(held_queue, kind):
    def fussy(x):
        if 13 in x:
            raise kind("unlucky")
        return x

    queue, _, release = held_queue(fussy, max_batch_size=2)
    futures = [queue.submit(i) for i in (12, 13, 14)]
    release()
    assert [type(future.exception()) for future in futures] == [kind, kind, type(None)]
    with pytest.raises(kind, match="unlucky") as caught:
        queue(13)
    assert traceback.extract_tb(caught.tb)[-1].name == "fussy"
    assert (queue(1), queue.stats().failed) == (1, 3)


def test_isolate_errors_fails_only_the_guilty(held_queue):
    def fussy(x):
        if bad := {3, 12} & set(x.tolist()):
            x[:] = -1
            raise ValueError(*bad)
        return x

    queue, batches, release = held_queue(fussy, isolate_errors=True, batch_sizes=[4, 16])
    futures = [queue.submit(i) for i in range(16)]
    release()
    assert {i: f.exception().args for i, f in enumerate(futures) if f.exception()} == {
        3: (3,),
        12: (12,),
    }
    assert all(f.exception() or f.result() == i for i, f in enumerate(futures))
    assert len(batches) == 15 and set(sizes(batches)) == {4, 16}


@pytest.mark.parametrize("kind", [ValueError, SystemExit])
def test_a_failing_done_callback_harms_nobody(held_queue, monkeypatch, caplog, kind):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", reported.append)

    def explode(_):
        raise kind

    queue, _, release = held_queue()
    first, second = queue.submit(1), queue.submit(2)
    first.add_done_callback(explode)
    release()
    assert (first.result(), second.result(), queue(3)) == (1, 2, 3)
    assert len(reported) + len(caplog.records) == 1


def test_close_refuses_callers_that_wait_for_room(held_queue):
    queue, _, release = held_queue(max_batch_size=1, max_enqueued_batches=1)
    accepted = queue.submit(1)
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(queue.submit, 2), pool.submit(queue, 3)]
        assert not concurrent.futures.wait(waiting, timeout=0.05).done
        pool.submit(queue.close)
        assert [type(each.exception(PATIENCE)) for each in waiting] == [sdbs.ClosedError] * 2
        release()
    assert accepted.result(0) == 1


@pytest.mark.parametrize("closed", ["queue", "scheduler"])
def test_close_is_safe_from_inside(hold, closed):
    scheduler = sdbs.Scheduler(1)

    def closing(x):
        (queue if closed == "queue" else scheduler).close()
        return x

    queue = scheduler.add_queue(closing, max_batch_size=1)
    release = hold(scheduler)
    futures = [queue.submit(i) for i in range(3)]
    release()
    assert [future.result() for future in futures] == [0, 1, 2]
    with pytest.raises(sdbs.ClosedError, match=f"the {closed} is closed"):
        queue(3)


def test_close_is_safe_from_the_callback_of_an_expired_task(held_queue):
    queue, _, _ = held_queue()
    closed, caller, too_late = threading.Event(), threading.current_thread(), [True]

    def callback(_):
        if threading.current_thread() is caller:  # it expired before the callback was added
            too_late.append(True)
        else:
            queue.close()
            closed.set()

    while too_late:
        too_late.clear()
        queue.submit(1, timeout=0.05).add_done_callback(callback)
    assert closed.wait(PATIENCE)


WAYS_TO_WAIT = {
    "call": lambda queue: queue(1),
    "result": lambda queue: queue.submit(1).result(),
    "timed result": lambda queue: queue.submit(1).result(PATIENCE),
    "exception": lambda queue: queue.submit(1).exception() or 1,
    "as_completed": lambda queue: next(concurrent.futures.as_completed([queue.submit(1)])).result(),
    "wait": lambda queue: len(concurrent.futures.wait([queue.submit(1)]).done),
    "map": lambda queue: next(queue.map([1])),
    "room": lambda queue: [queue.submit(1) for _ in range(3)] and 1,
    "asyncio": lambda queue: asyncio.run(queue.acall(1)),
}


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_a_wait_from_inside_that_can_only_deadlock_raises(way):
    scheduler = sdbs.Scheduler(1)
    inner = scheduler.add_queue(same, max_batch_size=1, max_enqueued_batches=1)
    outer = scheduler.add_queue(lambda x: [WAYS_TO_WAIT[way](inner)])
    with pytest.raises(RuntimeError, match="deadlock"):
        outer(0)
    assert inner(2) == 2


@pytest.mark.parametrize("way", WAYS_TO_WAIT)
def test_a_wait_from_inside_works_with_a_thread_to_spare_whatever_the_limit(way):
    scheduler = sdbs.Scheduler(2, in_flight=1)
    inner = scheduler.add_queue(same, max_batch_size=1, max_enqueued_batches=1)
    outer = scheduler.add_queue(lambda x: [WAYS_TO_WAIT[way](inner)], max_batch_size=1)
    assert list(outer.map(range(5))) == [1] * 5


def test_of_threads_that_all_wait_from_inside_only_the_last_raises():
    scheduler = sdbs.Scheduler(3)
    together = threading.Barrier(3, timeout=PATIENCE)
    inner = scheduler.add_queue(same)
    outer = scheduler.add_queue(lambda x: [inner(together.wait())], max_batch_size=1)
    futures = [outer.submit(i) for i in range(3)]
    assert sum(future.exception() is not None for future in futures) == 1


def test_submitting_from_inside_without_waiting_is_fine():
    scheduler = sdbs.Scheduler(1)
    inner = scheduler.add_queue(same)
    assert scheduler.add_queue(lambda x: [inner.submit(5)])(0).result() == 5


@pytest.mark.parametrize("way", ["call", "result"])
def test_waiting_with_the_device_held_raises_only_if_the_callee_needs_it(way):
    scheduler = sdbs.Scheduler(4)

    def on_device(fn):
        def run(x):
            with scheduler.device:
                return fn(x)

        return scheduler.add_queue(run)

    plain, needy = scheduler.add_queue(same), on_device(same)
    assert on_device(lambda x: [WAYS_TO_WAIT[way](plain)])(0) == 1
    with pytest.raises(RuntimeError, match="deadlock"):
        on_device(lambda x: [WAYS_TO_WAIT[way](needy)])(0)
    assert needy(2) == 2


@pytest.mark.parametrize("started", [False, True])
def test_any_thread_that_holds_the_device_is_told_of_a_deadlock(until, started):
    scheduler, go = sdbs.Scheduler(1), threading.Event()

    def model(x):
        assert go.wait(PATIENCE)
        with scheduler.device:
            return x

    queue = scheduler.add_queue(model)
    future = queue.submit(1)
    with scheduler.device:
        go.set()
        until(lambda: scheduler.stats().waiting_at_device >= started)
        with pytest.raises(RuntimeError, match="deadlock"):
            future.result()
    assert queue(2) == 2


def test_waiting_from_inside_for_another_threads_future_raises(hold):
    scheduler = sdbs.Scheduler(1)
    release = hold(scheduler)
    outer = scheduler.add_queue(lambda x: [inner.result()]).submit(0)
    inner = scheduler.add_queue(same).submit(1)
    release()
    assert "deadlock" in str(outer.exception(PATIENCE))
    assert inner.result() == 1


def test_map_is_ordered_lazy_and_bounded():
    queue = sdbs.Scheduler(4).add_queue(lambda x: x * x, max_batch_size=8)
    source = itertools.count()
    results = queue.map(source)
    assert queue.stats().completed == queue.enqueued_tasks == 0
    assert list(itertools.islice(results, 1000)) == [i * i for i in range(1000)]
    assert next(source) <= 1000 + 8 * 5
    assert list(queue.map([])) == []


def test_map_raises_at_the_items_turn():
    def source():
        yield from (1, 2)
        raise OSError("the source broke")

    queue = sdbs.batched(lambda x: [6 // int(i) for i in x], isolate_errors=True)
    for items, error in ((source(), OSError), ([1, 2, 0, 3], ZeroDivisionError)):
        results = queue.map(items)
        assert (next(results), next(results)) == (6, 3)
        with pytest.raises(error):
            next(results)


def test_leaving_map_cancels_the_rest(gate):
    held, submitted = gate(), threading.Event()

    def source():
        yield 0
        yield 1
        submitted.set()

    def model(x):
        assert submitted.wait(PATIENCE)
        return x if x[0] == 0 else held(x)

    scheduler = sdbs.Scheduler(1)
    queue = scheduler.add_queue(model, max_batch_size=2, max_wait=1e6)
    results = queue.map(itertools.chain(source(), [2]))
    assert next(results) == 0
    results.close()
    assert (queue.enqueued_tasks, queue.stats().cancelled, held.batches) == (0, 1, [])


def test_stats(held_queue):
    queue, _, release = held_queue(lambda x: time.sleep(0.01) or x, max_batch_size=3)
    assert queue.stats().batches == queue.stats().wait_seconds.max == 0
    for i in range(7):
        queue.submit(i)
    release()
    queue.close()
    stats = queue.stats()
    assert (stats.completed, stats.batches, stats.batch_sizes) == (7, 3, {1: 1, 3: 2})
    assert stats.mean_batch_size == pytest.approx(7 / 3)
    assert 0.0096 <= stats.run_seconds.p50 <= stats.run_seconds.max < PATIENCE
    assert stats.wait_seconds.p50 >= 0.0096 and stats.wait_seconds.p99 >= 0.019
    with pytest.raises(dataclasses.FrozenInstanceError):
        stats.completed = 0


def test_no_way_of_ending_keeps_an_example_or_a_result(held_queue):
    class Thing:
        def __init__(self):
            things.add(self)

    def model(x, fails):
        if fails[0]:
            raise ValueError
        return [Thing() for _ in x]

    things = weakref.WeakSet()
    queue, batches, release = held_queue(model, max_batch_size=1, split=True)
    kept = [queue.submit(Thing(), False), queue.submit(Thing(), False, timeout=0.01)]
    kept[0].cancel()
    kept[1].exception()
    queue.submit(Thing(), True)
    queue.submit_many([Thing(), Thing()], [False, True])
    queue.submit_many([Thing(), Thing()], [False, False])
    release()
    queue(Thing(), False)
    queue.close()
    with pytest.raises(sdbs.ClosedError):
        queue.submit(Thing(), False)
    batches.clear()
    gc.collect()
    assert not things
