import contextlib
import itertools
import queue
import threading

import numpy as np
import pytest
from model import plain
from support import PATIENCE

import sdbs

each_thread_count = pytest.mark.parametrize("threads", [0, 2])


def test_it_sees_each_epoch_and_repetition():
    rows = sdbs.range(50).shuffle().random_map(lambda n, rng: n + rng.random())
    plainly, applied = rows.loader(), rows.apply(iter).loader()
    assert [list(applied) for _ in range(2)] == [list(plainly) for _ in range(2)]
    assert len(set(rows.apply(iter).repeat(3))) == 150


def test_it_may_return_any_iterable_and_stop_early():
    assert list(sdbs.range(5).apply(lambda rows: sorted(rows, reverse=True))) == [4, 3, 2, 1, 0]
    assert list(sdbs.range(5).repeat().apply(lambda rows: itertools.islice(rows, 2))) == [0, 1]
    assert list(sdbs.range(0).apply(lambda rows: [sum(rows)])) == [0]


def test_a_buffer_that_it_reuses_is_copied():
    def windows(rows):
        window = np.zeros(2, int)
        for row in rows:
            window[:] = window[1], row
            yield window

    assert plain(list(sdbs.range(1, 4).apply(windows))) == [[0, 1], [1, 2], [2, 3]]


def test_it_stays_on_one_thread():
    ds = sdbs.range(20_000).map(int).apply(lambda rows: (threading.get_ident() for _ in rows))
    assert len(set(ds.loader(threads=4))) == 1


def through_a_thread(rows):
    passed = queue.Queue(3)

    def pump():
        for row in rows:
            passed.put(row)
        passed.put(None)

    threading.Thread(target=pump, daemon=True).start()
    yield from iter(passed.get, None)


@each_thread_count
def test_a_thread_of_its_own_may_read_the_iterator(threads):
    ds = sdbs.range(2000).map(int).apply(through_a_thread)
    assert list(ds.loader(threads=threads)) == list(range(2000))


@each_thread_count
def test_an_abandoned_pass_closes_the_generator_and_its_iterator(threads):
    kept, closed = [], threading.Event()

    def keeps(rows):
        kept.append(rows)
        try:
            yield from rows
        finally:
            closed.set()

    with sdbs.range(10**12).apply(keeps).loader(threads=threads) as loader:
        assert next(iter(loader)) == 0
    assert closed.wait(PATIENCE)
    with pytest.raises(sdbs.ClosedError, match="has ended"):
        next(kept[0])


@each_thread_count
def test_a_failure_before_it_arrives_as_itself(threads):
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(
            sdbs.range(9).map(lambda n: 6 // int(3 - n)).apply(iter).loader(threads=threads)
        )
    assert seen == [2, 3, 6]


@pytest.mark.parametrize("tries", [1, 2])
def test_a_failure_that_it_catches_cannot_end_the_pass_quietly(tries):
    def careless(rows):
        for _ in range(tries):
            with contextlib.suppress(ZeroDivisionError):
                yield from rows

    with pytest.raises(ValueError, match="went on after its iterator raised"):
        list(sdbs.range(9).map(lambda n: 6 // int(3 - n)).apply(careless))


def test_its_code_and_its_input_name_a_cache():
    def cached(length, step):
        return plain(list(sdbs.range(length).apply(lambda rows: list(rows)[::step]).cache()))

    assert [cached(4, 2), cached(4, 3), cached(5, 2)] == [[0, 2], [0, 3], [0, 2, 4]]


def test_stats_count_the_stages_before_it():
    loader = sdbs.range(100).map(int).apply(lambda rows: [sum(rows)]).loader()
    assert list(loader) == [4950]
    calls = {stage.name.split("(")[0]: stage.calls for stage in loader.stats().stages}
    assert (calls["map"], calls["apply"]) == (100, 1)


@pytest.mark.parametrize(
    ("fn", "complaint"),
    [
        (lambda rows: None, "returned None"),
        (lambda rows: sdbs.range(2), "a dataset"),
        (lambda rows: {"a": list(rows)}, "returned a dict"),
        (3, "function"),
    ],
)
def test_refusals_name_the_cause(fn, complaint):
    with pytest.raises(TypeError, match=complaint):
        list(sdbs.range(2).apply(fn))
