"""`stream` and `astream`, for functions that yield one batch for each step; and `acall_many`."""

import asyncio
import gc
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, run_script

import sdbs


def count_up(x):
    for _ in range(3):
        x += 1  # the same buffer at each step
        yield x


def endless(closed):
    def steps(x):
        try:
            for step in itertools.count():
                yield x + step
        finally:
            closed.set()

    return steps


def test_each_caller_iterates_its_own_rows(held_queue):
    queue, batches, release = held_queue(count_up, batch_sizes=[4])
    streams = [queue.stream(np.array([10 * i])) for i in range(3)]
    release()
    rows = [[row.item() for row in stream] for stream in streams]
    assert rows == [[1, 2, 3], [11, 12, 13], [21, 22, 23]]
    assert (len(batches), queue.stats().completed, list(streams[0])) == (1, 3, [])


def test_rows_arrive_before_the_next_step_and_a_caller_may_leave(held_queue):
    turn = threading.Semaphore(0)

    def steps(x):
        for step in range(3):
            yield {"token": x + step}
            assert turn.acquire(timeout=PATIENCE)

    queue, _, release = held_queue(steps)
    leaves, stays = queue.stream(0), queue.stream(10)
    release()
    assert (next(leaves), next(stays)) == ({"token": 0}, {"token": 10})
    leaves.close()
    turn.release(3)
    assert (list(leaves), list(stays)) == ([], [{"token": 11}, {"token": 12}])


def test_the_generator_is_closed_once_all_have_left():
    closed = threading.Event()
    with sdbs.batched(endless(closed)) as queue:
        for row in queue.stream(0):
            if row == 5:
                break
        assert closed.wait(PATIENCE)


def test_leaving_before_the_start_withdraws_the_task(held_queue):
    queue, _, _ = held_queue(count_up)
    stream = queue.stream(0)
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(list, stream)
        stream.close()
    assert (reader.result(), queue.enqueued_tasks, queue.stats().cancelled) == ([], 0, 1)
    with pytest.raises(TimeoutError):
        next(queue.stream(0, timeout=0))


def test_an_error_comes_after_its_rows_and_a_retry_repeats_none(held_queue):
    def steps(x):
        if 13 in x:
            raise KeyError
        yield x
        raise OSError

    queue, _, release = held_queue(steps, isolate_errors=True)
    *streams, guilty = (queue.stream(x) for x in (1, 2, 3, 13))
    release()
    with pytest.raises(KeyError):
        next(guilty)
    for x, stream in enumerate(streams, start=1):
        assert next(stream) == x
        with pytest.raises(OSError):
            next(stream)


def test_the_wrong_kind_of_call_says_which_is_right(held_queue):
    queue, _, release = held_queue(count_up)
    plain, stream = queue.submit(0), queue.stream(0)
    release()
    assert "call the queue's stream" in str(plain.exception())
    assert list(stream) == [1, 2, 3]
    with pytest.raises(TypeError, match="yields one batch for each step"):
        next(sdbs.batched(lambda x: x).stream(0))
    with pytest.raises(ValueError, match="2 rows"):
        next(sdbs.batched(lambda x: iter([[1, 2]])).stream(0))


def test_a_stream_from_inside_that_can_only_deadlock_raises():
    scheduler = sdbs.Scheduler(1)
    inner = scheduler.add_queue(count_up)
    with pytest.raises(RuntimeError, match="deadlock"):
        scheduler.add_queue(lambda x: [list(inner.stream(0))])(0)


def test_coroutines_and_threads_share_a_batch(held_queue):
    queue, batches, release = held_queue(count_up)

    async def read(stream):
        return [row async for row in stream]

    async def main():
        streams, of_thread = [queue.astream(10 * i) for i in range(3)], queue.stream(30)
        cancelled = asyncio.create_task(read(streams.pop()))
        await asyncio.sleep(0)
        cancelled.cancel()
        await asyncio.wait([cancelled])
        assert queue.enqueued_tasks == 3
        release()
        return *await asyncio.gather(*map(read, streams)), list(of_thread)

    assert asyncio.run(main()) == ([1, 2, 3], [11, 12, 13], [31, 32, 33])
    assert [len(batch) for batch in batches] == [3]


@pytest.mark.parametrize("way", ["break", "aclose", "close the loop"])
def test_a_coroutine_that_leaves_stops_the_generator(way):
    closed, kept = threading.Event(), []
    queue = sdbs.batched(endless(closed))

    async def main():
        stream = queue.astream(0)
        assert await anext(stream) == 0
        if way != "break":
            kept.append(stream)
        if way == "aclose":
            await stream.aclose()
        del stream
        assert way == "close the loop" or closed.wait(PATIENCE)

    asyncio.run(main())
    assert closed.wait(PATIENCE)


def test_an_error_reaches_a_coroutine_and_is_not_logged_for_one_that_left(held_queue, caplog):
    def steps(x):
        yield x
        raise OSError

    queue, _, release = held_queue(steps)

    async def main():
        stays, leaves = queue.astream(1), queue.astream(2)
        release()
        async with leaves:
            assert await anext(leaves) == 2
        assert await anext(stays) == 1
        with pytest.raises(OSError):
            await anext(stays)

    asyncio.run(main())
    gc.collect()
    assert not caplog.records


def test_exit_does_not_wait_for_an_endless_stream():
    source = """
        import itertools, sdbs
        stream = sdbs.batched(itertools.repeat).stream(7)
        print(next(stream))
    """
    assert run_script(source) == "7\n"


def test_acall_many_is_split_rejoined_and_withdrawn(gate):
    held = gate()
    queue = sdbs.batched(held, max_batch_size=2, split=True)

    async def main():
        abandoned = asyncio.create_task(queue.acall_many(np.zeros(50, int)))
        await asyncio.sleep(0)
        held.await_arrival()
        abandoned.cancel()
        await asyncio.wait([abandoned])
        held.open()
        return await queue.acall_many([1, 2, 3])

    assert asyncio.run(main()).tolist() == [1, 2, 3]
    assert [batch.tolist() for batch in held.batches] == [[0, 0], [1, 2], [3]]


def test_the_wrong_kind_of_stream_names_the_right_one():
    queue = sdbs.batched(lambda x: (yield x))
    with pytest.raises(RuntimeError, match=r"in a coroutine, or use stream\(\)"):
        queue.astream(1)

    async def main():
        with pytest.raises(TypeError, match=r"use astream\(\)"):
            aiter(queue.stream(1))
        with pytest.raises(TypeError, match=r"use stream\(\)"):
            iter(queue.astream(1))

    asyncio.run(main())
