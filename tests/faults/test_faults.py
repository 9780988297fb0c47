"""Whichever allocation, thread start, mapping or write fails, nothing goes wrong quietly."""

import itertools

import numpy as np
import pytest
from formats import tfrecord
from model import plain

import sdbs
from sdbs._cache import folders


def jitter(n, rng):
    return n + rng.integers(100)


def gathered(_):
    rows = np.arange(4 * 300_000).reshape(4, -1)
    return sdbs.from_arrays((rows, np.arange(4))).shuffle().batch(2).map(lambda b: b[0].sum())


def indexed(_):
    rows = sdbs.range(6).shuffle().random_map(jitter, threads=2)
    ragged = sdbs.from_sequence([[1], [2, 3], []]).repeat(2)
    return (
        sdbs.zip(rows, ragged).concatenate(sdbs.zip(rows, ragged)).auto_shard(2, 1).batch(3, pad=0)
    )


def in_columns(_):
    named = sdbs.from_arrays((np.ones((6, 20)), list("abcdef")))
    parts = [sdbs.from_arrays(np.ones((3, width))).skip(1) for width in (9, 10, 11)]
    both = sdbs.zip(sdbs.from_arrays(np.ones((6, 20))), sdbs.range(6))
    padded = sdbs.concatenate(parts).shuffle().batch(6, pad=0)
    return sdbs.concatenate([named.batch(3), both.batch(3), both.take(1), padded])


def stream(_):
    rows = sdbs.from_generator(lambda: range(9)).skip(1).filter(bool).shuffle(buffer_size=3)
    rows = sdbs.zip(rows, sdbs.range(5).flat_map(range)).repeat(2).batch(2).unbatch()
    return rows.map(tuple).auto_shard(2, 1, remainder="pad").batch(2).take(4)


def files(folder):
    (folder / "a.txt").write_text("one\ntwo\n" + "long" * 300_000)
    (folder / "a.tfrecord").write_bytes(tfrecord([b"", b""]))
    records = sdbs.read_tfrecord(folder / "a.tfrecord").batch(2).map(sdbs.parse_example)
    return sdbs.read_lines([folder / "a.txt"] * 2, interleave=2).concatenate(records).map(len)


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("graph", [gathered, indexed, in_columns, stream, files])
def test_a_pass(graph, threads, at_every_fault, tmp_path):
    def scenario():
        with graph(tmp_path).loader(threads=threads) as loader:
            return plain(list(loader))

    at_every_fault(scenario)


def test_a_queue(at_every_fault):
    def scenario():
        with sdbs.Scheduler(threads=2) as scheduler:
            queue = scheduler.add_queue(np.negative, max_batch_size=4, split=True)
            futures = [queue.submit(np.full(600, n), timeout=60) for n in range(6)]
            futures.append(queue.submit_many(np.arange(9)))
            answers = [queue(7), *(future.result() for future in futures)]
            return plain(answers), queue.stats().batch_sizes is not None

    at_every_fault(scenario)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("stored", [True, False], ids=["stored", "spilling"])
@pytest.mark.parametrize("stream", [True, False], ids=["stream", "indexed"])
def test_a_cache_build_and_the_run_after_it(stream, stored, at_every_fault, tmp_path):
    rows = sdbs.range(5).filter(np.isfinite) if stream else sdbs.range(5)
    rows = rows.map(lambda n: ([int(n)] * n, np.full(9000, n), "text"))
    place, keys = {"path": tmp_path} if stored else {"memory": 200_000}, itertools.count()

    def epoch(ds):
        with ds.batch(3, pad=0).loader(threads=2) as loader:
            return plain(list(loader))

    def scenario():
        ds = rows.cache(**place, key=next(keys))
        try:
            first = epoch(ds)
        except (MemoryError, OSError, sdbs.CacheFullError):
            assert epoch(ds) == epoch(rows), "a failed run spoiled the next"
            raise
        else:
            return first, epoch(ds)
        finally:
            folders._leave()

    at_every_fault(scenario, (MemoryError, OSError, sdbs.CacheFullError))
