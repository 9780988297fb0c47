"""Priorities within a queue and across queues."""

import asyncio

import pytest

import sdbs


def test_higher_goes_first_and_lower_fills_its_batch(held_queue):
    queue, batches, release = held_queue(max_batch_size=3)
    for i, priority in enumerate([0, -1, 0, 0, 5, 0, 1]):
        queue.submit(i, priority=priority)
    release()
    queue.close()
    assert [batch.tolist() for batch in batches] == [[4, 6, 0], [2, 3, 5], [1]]


def test_higher_goes_first_among_shapes(held_queue):
    queue, batches, release = held_queue()
    queue.submit([1])
    queue.submit_many([[1, 2]], priority=1)
    release()
    queue.close()
    assert [batch.shape for batch in batches] == [(1, 2), (1, 1)]


def test_lower_ones_fill_a_batch_but_never_lengthen_it(held_queue):
    queue, batches, release = held_queue(length=len, max_tokens=100)
    for text in ("longer text", "tiny", "small"):
        queue.submit(text)
    queue.submit("urgent", priority=1)
    release()
    queue.close()
    assert batches == [["urgent", "tiny", "small"], ["longer text"]]


def test_a_calls_priority_is_added_to_its_queues(hold):
    scheduler, order = sdbs.Scheduler(threads=1), []
    release = hold(scheduler)
    for name, of_queue, of_call in [("a", 0, 0), ("b", 2, 0), ("c", 0, 3), ("d", 2, -1)]:
        queue = scheduler.add_queue(lambda x: order.extend(x) or x, priority=of_queue)
        queue.submit(name, priority=of_call)
    release()
    scheduler.close()
    assert order == ["c", "b", "d", "a"]


def test_bulk_work_leaves_room_even_while_more_of_it_waits(held_queue):
    queue, batches, release = held_queue(max_batch_size=2, max_enqueued_batches=2, split=True)
    queue.submit_many([0] * 100)
    with pytest.raises(sdbs.QueueFullError):
        queue.submit(0, block=False)
    for _ in range(4):
        queue.submit(1, block=False, priority=1)
    with pytest.raises(sdbs.QueueFullError):
        queue.submit(1, block=False, priority=1)
    release()
    queue.close()
    assert [batch.tolist() for batch in batches[:3]] == [[1, 1], [1, 1], [0, 0]]


def test_ever_higher_priorities_cannot_make_the_queue_endless(held_queue):
    queue, _, _ = held_queue(max_batch_size=2, max_enqueued_batches=1)
    with pytest.raises(sdbs.QueueFullError):
        for priority in range(100):
            queue.submit(0, block=False, priority=priority)
    assert queue.enqueued_tasks == 16


class Model:
    @sdbs.batched
    def run(self, x):
        return x


async def astream(queue, priority):
    return [row async for row in queue.astream(1, priority=priority)]


WAYS_TO_CALL = {
    "call": lambda queue, p: queue(1, priority=p),
    "submit": lambda queue, p: queue.submit(1, priority=p),
    "submit_many": lambda queue, p: queue.submit_many([1], priority=p),
    "acall": lambda queue, p: asyncio.run(queue.acall(1, priority=p)),
    "acall_many": lambda queue, p: asyncio.run(queue.acall_many([1], priority=p)),
    "map": lambda queue, p: list(queue.map([1], priority=p)),
    "stream": lambda queue, p: queue.stream(1, priority=p),
    "astream": lambda queue, p: asyncio.run(astream(queue, p)),
    "unbound": lambda _, p: Model.run(Model(), 1, priority=p),
}


@pytest.mark.parametrize("way", WAYS_TO_CALL)
def test_every_way_to_call_checks_its_priority(way):
    for error, priority in (TypeError, "high"), (TypeError, True), (ValueError, -(2**40)):
        with pytest.raises(error, match="priority must be"):
            WAYS_TO_CALL[way](Model().run, priority)
