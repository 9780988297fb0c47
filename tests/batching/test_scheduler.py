"""Choice of batch, the limit and its feedback, and the device gate."""

import contextlib
import gc
import math
import queue as channels
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from support import PATIENCE

import sdbs


def same(x):
    return x


def threads_named(prefix):
    names = []
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):  # it has just ended
            names.append((task / "comm").read_text().strip())
    return [name for name in names if name.startswith(prefix)]


@pytest.mark.parametrize(
    ("error", "option", "value"),
    [
        (ValueError, "threads", 0),
        (ValueError, "threads", 1025),
        (TypeError, "threads", 2.0),
        (ValueError, "in_flight", 0),
        (ValueError, "in_flight", 5),
        (TypeError, "pending", 3),
        (ValueError, "target_pending", 0),
        (ValueError, "target_pending", -1),
        (ValueError, "target_pending", math.inf),
        (ValueError, "target_pending", math.nan),
        (TypeError, "target_pending", "2"),
        (ValueError, "average_over", 0),
        (ValueError, "full_batch_boost", -1e-9),
        (ValueError, "full_batch_boost", math.nan),
        (TypeError, "name", None),
        (TypeError, "clock", 0.0),
    ],
)
def test_a_bad_scheduler_option_is_refused_by_name(error, option, value):
    with pytest.raises(error, match=option):
        sdbs.Scheduler(**{"threads": 4, option: value})


@pytest.mark.parametrize("make", [sdbs.batched, sdbs.Scheduler().add_queue])
@pytest.mark.parametrize(
    ("error", "option", "value"),
    [
        (ValueError, "max_batch_size", 0),
        (ValueError, "max_enqueued_batches", 0),
        (ValueError, "max_wait", -1),
        (ValueError, "max_wait", math.nan),
        (ValueError, "batch_sizes", []),
        (ValueError, "batch_sizes", [0, 4]),
        (TypeError, "batch_sizes", 8),
        (ValueError, "max_tokens", 0),
        (ValueError, "max_tokens", 100),
        (TypeError, "length", 3),
        (TypeError, "priority", 0.5),
        (ValueError, "priority", 2**31),
        (TypeError, "pad", True),
        (TypeError, "pad", [0, 1]),
    ],
)
def test_a_bad_queue_option_is_refused_by_name(make, error, option, value):
    with pytest.raises(error, match=option):
        make(same, **{option: value})


def test_defaults():
    assert sdbs.Scheduler().stats().threads >= 4
    assert sdbs.Scheduler().in_flight_limit == 3
    assert sdbs.Scheduler(2).in_flight_limit == 2
    assert sdbs.Scheduler().low_traffic_ratio == 0


def test_a_third_batch_starts_only_when_one_of_two_ends(gate):
    scheduler = sdbs.Scheduler(threads=3, in_flight=2)
    gates = [gate() for _ in range(3)]
    queues = [scheduler.add_queue(each) for each in gates]
    futures = [queue.submit(1) for queue in queues]
    gates[0].await_arrival()
    gates[1].await_arrival()
    with pytest.raises(TimeoutError):  # a third thread has had its chance
        queues[2](2.0, timeout=0.05)
    assert (scheduler.stats().in_flight, queues[2].enqueued_tasks) == (2, 1)
    gates[1].open()
    gates[2].await_arrival()
    assert not futures[0].done()


def test_the_limit_follows_the_samples_once_traffic_is_high(until):
    asked, samples = channels.SimpleQueue(), channels.SimpleQueue()

    def pending():
        asked.put(None)
        return samples.get(timeout=PATIENCE)

    scheduler = sdbs.Scheduler(3, in_flight=1, average_over=1, target_pending=3, pending=pending)
    queue = scheduler.add_queue(same, max_batch_size=1)
    futures = [queue.submit(i) for i in range(8)]
    for batches, (sample, limit, ratio) in enumerate(
        [(2, 1, 0.1), (3, 1, 0.09), (1, 3, 0.081), (5, 1, 0.0729)], start=1
    ):
        asked.get(timeout=PATIENCE)
        samples.put(sample)
        until(lambda: scheduler.stats().batches == batches)  # noqa: B023
        assert scheduler.in_flight_limit == limit
        assert scheduler.low_traffic_ratio == pytest.approx(ratio)
        if limit == 3:
            until(lambda: scheduler.stats().in_flight == 3)
    for _ in range(4):
        samples.put(3)
    assert [future.result() for future in futures] == list(range(8))


@pytest.mark.parametrize(
    ("boost", "expected"),
    [(10e-6, [1000, 100, 80]), (0, [100, 1000, 80]), (math.inf, [1000, 80, 100])],
)
def test_fuller_batches_count_as_older(hold, boost, expected):
    now, order = 0.0, []
    scheduler = sdbs.Scheduler(threads=1, full_batch_boost=boost, clock=lambda: now)
    release = hold(scheduler)
    for now, size, most in [(0, 100, 1000), (3e-6, 1000, 1000), (8e-6, 80, 100)]:  # noqa: B007
        queue = scheduler.add_queue(lambda x: order.append(len(x)) or x, max_batch_size=most)
        queue.submit_many(np.zeros(size))
    release()
    scheduler.close()
    assert order == expected


def test_closing_a_queue_waits_for_both_batches_even_without_the_scheduler(gate):
    held = gate()
    queue = sdbs.Scheduler().add_queue(held)
    futures = [queue.submit_many(np.full(800, i)) for i in range(2)]
    gc.collect()
    with ThreadPoolExecutor() as pool:
        closing = pool.submit(queue.close)
        held.await_arrival()
        held.await_arrival()
        assert not closing.done()
        held.open()
    assert [future.result(0).tolist() for future in futures] == [[0] * 800, [1] * 800]
    assert [len(batch) for batch in held.batches] == [800, 800]


@pytest.mark.parametrize("start", [1, 16])
def test_the_limit_settles_in_front_of_a_serial_device(start):
    """A device in simulated time: the clock moves when every batch in flight waits for it."""
    scheduler = sdbs.Scheduler(threads=16, in_flight=start)
    changed = threading.Condition()
    now, busy, alarms, finished = 0, 0, [], False

    def spend(milliseconds):
        with changed:
            if not finished:
                alarms.append(end := now + milliseconds)
                assert changed.wait_for(lambda: now >= end or finished, PATIENCE)

    def model(x):
        nonlocal busy
        spend(3)
        with scheduler.device:
            spend(1)
            busy += 1
        return x

    queue = scheduler.add_queue(model, max_batch_size=1, max_enqueued_batches=700)
    for i in range(700):
        queue.submit(i)
    marks, deadline = [], time.monotonic() + PATIENCE
    while len(marks) < 2:
        assert time.monotonic() < deadline
        time.sleep(0)
        with changed:
            stats = scheduler.stats()
            waiting = len(alarms) + stats.waiting_at_device
            if alarms and waiting == stats.in_flight >= stats.in_flight_limit:
                if stats.batches >= 500 + 100 * len(marks):
                    marks.append((now, busy, stats.in_flight_limit))
                now = min(alarms)
                alarms[:] = [alarm for alarm in alarms if alarm > now]
                finished = len(marks) == 2
                changed.notify_all()
    scheduler.close()
    (began, busy_before, limit), (ended, busy_after, _) = marks
    assert 5 <= limit <= 7
    assert busy_after - busy_before >= 0.9 * (ended - began)


def test_with_blocking_callers_the_limit_falls_and_the_batches_grow():
    scheduler = sdbs.Scheduler(threads=16, in_flight=16, average_over=10)
    sizes = []

    def model(x):
        with scheduler.device:
            sizes.append((scheduler.in_flight_limit, len(x)))
            time.sleep(0.003)
        return x

    queue = scheduler.add_queue(model)

    settled, deadline = threading.Event(), time.monotonic() + PATIENCE

    def call_until_done(caller):
        while not settled.is_set() and time.monotonic() < deadline:
            assert queue(caller) == caller
            limits, rows = zip(*sizes[-30:], strict=True)
            if max(limits) <= 8 and np.mean(rows) >= 2:
                settled.set()

    with ThreadPoolExecutor(16) as pool:
        with scheduler.device:  # the callers arrive one by one, and each gets a batch
            callers = []
            for caller in range(16):
                callers.append(pool.submit(call_until_done, caller))
                while scheduler.stats().waiting_at_device <= caller:
                    time.sleep(0.001)
        for caller in callers:
            caller.result()
    assert [size for _, size in sizes[:16]] == [1] * 16
    assert settled.is_set()


def test_the_device_is_first_come_first_served(until):
    scheduler = sdbs.Scheduler()
    order = []

    def use(turn):
        with scheduler.device:
            order.append(turn)

    with ThreadPoolExecutor(8) as pool, scheduler.device:
        for turn in range(8):
            pool.submit(use, turn)
            until(lambda: scheduler.stats().waiting_at_device == turn + 1)  # noqa: B023
        assert order == []
    assert order == list(range(8))


def test_the_device_is_left_on_an_error_and_cannot_be_entered_twice():
    scheduler = sdbs.Scheduler()
    for _ in range(2):
        with pytest.raises(RuntimeError, match="already holds"), scheduler.device:  # noqa: SIM117
            with scheduler.device:
                pass
    with pytest.raises(RuntimeError, match="not held"):
        scheduler.device.__exit__(None, None, None)


@pytest.mark.parametrize(
    "probe", [lambda: 1 / 0, lambda: math.nan, lambda: -1, lambda: None, sys.exit]
)
def test_a_failing_probe_is_skipped_with_one_warning(probe):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with sdbs.Scheduler(8, pending=probe, average_over=1) as scheduler:
            queue = scheduler.add_queue(same)
            assert [queue(i) for i in range(5)] == list(range(5))
    assert ["pending function failed" in str(each.message) for each in caught] == [True]
    assert (scheduler.in_flight_limit, scheduler.low_traffic_ratio) == (3, 0)


def test_a_failing_clock_fails_only_its_task():
    times = iter([0.0, math.nan, "noon", 1.0])
    queue = sdbs.Scheduler(clock=lambda: next(times)).add_queue(same)
    assert queue(1) == 1
    with pytest.raises(ValueError, match="clock"):
        queue(2)
    with pytest.raises(TypeError, match="clock"):
        queue.submit(3)
    assert queue(4) == 4


def test_close_finishes_every_queue_and_stops_the_threads(until):
    with sdbs.Scheduler(name="closing") as scheduler:
        queues = [scheduler.add_queue(same, max_wait=1e6) for _ in range(3)]
        futures = [queue.submit(i, timeout=1e6) for i, queue in enumerate(queues)]
        until(lambda: "closing-0" in threads_named("closing"))
    assert [future.result(0) for future in futures] == [0, 1, 2]
    until(lambda: not threads_named("closing"))
    for refused in (lambda: queues[0](1), lambda: scheduler.add_queue(same)):
        with pytest.raises(sdbs.ClosedError, match="scheduler is closed"):
            refused()
    scheduler.close()
    assert [stats.completed for stats in scheduler.stats().queues] == [1, 1, 1]


def test_threads_stop_once_nothing_refers_to_them(gate, until):
    held = gate()
    future = sdbs.Scheduler(name="dropped").add_queue(held).submit(7, timeout=1e6)
    gc.collect()
    held.await_arrival()
    assert threads_named("dropped")
    held.open()
    assert future.result() == 7
    until(lambda: not threads_named("dropped"))
