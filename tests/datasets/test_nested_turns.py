"""A function that has the turn at an object may iterate a dataset that needs the same object."""

import threading
from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from support import PATIENCE
from tape import Tape

import sdbs
from sdbs._thread_safety import turns


def through_a_safe_stage(inner):
    return sdbs.range(8).map(lambda x: list(inner)[x])


NESTED = {
    "threads": lambda inner: inner.loader(threads=3),
    "stream": lambda inner: inner.filter(lambda _: True).loader(threads=3),
    "two deep": lambda inner: through_a_safe_stage(inner).loader(threads=3),
    "two deep by default": through_a_safe_stage,
    "cache of a stream": lambda inner: inner.filter(lambda _: True).cache().loader(threads=3),
}


@pytest.mark.parametrize("case", NESTED)
def test_a_nested_pipeline_borrows_the_turn_and_gives_it_back(case):
    tape = Tape()
    inner = NESTED[case](sdbs.range(8).map(tape.at))
    outer = sdbs.range(6).map(lambda x: [(int(y), tape.at(100 + x)) for y in inner])
    assert list(outer.loader(threads=3)) == [[(y, 100 + x) for y in range(8)] for x in range(6)]


def test_an_iterator_that_was_begun_outside_borrows_it_too():
    tape = Tape()
    inner = iter(sdbs.range(101).map(tape.at).loader(threads=3, prefetch=2))
    next(inner)
    outer = sdbs.from_generator(lambda: ((x, tape.at(x + 100)) for x in inner))
    assert list(outer) == [(x, x + 100) for x in range(1, 101)]


def test_a_nested_pipeline_may_be_left_early():
    tape = Tape()
    inner = sdbs.range(200).map(tape.at)

    def first(x):
        with inner.loader(threads=3) as loader:
            return next(iter(loader)) + tape.at(x)

    assert list(sdbs.range(2).map(first)) == [0, 1]


def test_a_loan_is_only_for_the_pipeline_that_is_waited_for():
    tape, lent, tried = Tape(), threading.Event(), threading.Event()
    inner = sdbs.range(1).map(lambda _: lent.set() or tried.wait(PATIENCE))

    def read_late(x):
        tape.seek(7)
        list(inner.loader(threads=1))
        return tape.read(1)[0]

    with ThreadPoolExecutor(2) as pool:
        late = pool.submit(list, sdbs.range(1).map(read_late))
        assert lent.wait(PATIENCE)
        other = pool.submit(list, sdbs.range(1).map(tape.at))
        assert not wait([other], timeout=0.1).done
        tried.set()
        assert (late.result(), other.result()) == ([7], [0])


def test_waiting_by_way_of_another_thread_raises_and_does_not_hang(monkeypatch):
    monkeypatch.setattr(turns, "_STEP_SECONDS", 0.001)
    tape = Tape()
    inner = sdbs.range(1).map(tape.at)

    def by_a_thread(x):
        with ThreadPoolExecutor(1) as pool:
            return tape.at(x), pool.submit(list, inner).result()

    with pytest.raises(RuntimeError, match="iterate the pipeline in the function itself"):
        list(sdbs.range(1).map(by_a_thread))
    assert list(inner) == [0]
