"""A real pass feeds the advice. A busy machine lengthens times, so these are lower bounds only."""

import hashlib
import time

import pytest
from clusters import eventually
from support import FREE_THREADED

import sdbs
from sdbs._running.stats import read_timings

SECONDS = 0.05


def compute_with(step):
    until = time.thread_time() + SECONDS
    while time.thread_time() < until:
        step()


def spin(_):
    compute_with(lambda: sum(range(200)))


def digest(_):
    """Computes without the GIL."""
    blob = bytes(4 << 20)
    compute_with(lambda: hashlib.sha256(blob))


def nap(_):
    time.sleep(SECONDS)


def one_call_of(function, threads=1):
    loader = sdbs.range(1).map(function).loader(threads=threads)
    list(loader)
    return read_timings(loader._latest.plan, loader._latest.elements)


@pytest.mark.parametrize("function", [spin, digest, nap])
def test_a_calls_time_counts_for_its_stage_and_for_the_loops_wait(function):
    timings = one_call_of(function, threads=0)
    calls, seconds, computing, asleep = timings.meters[1]
    assert calls == 1
    assert timings.seconds >= timings.waited >= SECONDS and seconds >= SECONDS
    assert computing + asleep <= 1 + 1e-9
    assert function is nap or seconds * computing >= 0.9 * SECONDS


def test_the_loops_own_time_is_no_wait():
    loader = sdbs.range(2).loader()
    for x in loader:
        nap(x)
    assert loader.stats().seconds - loader.stats().wait_seconds >= 2 * SECONDS


# What follows is sampled. A busy machine can spoil a pass's samples, so each pass is tried again.


def test_sleep_is_seen():
    eventually(lambda: one_call_of(nap).meters[1][3] > 0.5)


def test_cores_are_seen_to_be_busy():
    eventually(lambda: one_call_of(digest).busy_cores > 0.01)


@pytest.mark.skipif(FREE_THREADED, reason="this Python has no GIL")
def test_the_gil_is_found_taken():
    eventually(lambda: one_call_of(spin).gil_probes[0] >= 2)


@pytest.mark.parametrize("function", [digest, nap])
def test_the_gil_is_found_free(function):
    def mostly_free():
        taken, probes = one_call_of(function).gil_probes
        return probes - taken > max(taken, 1)

    eventually(mostly_free)
