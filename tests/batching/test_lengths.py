"""`max_tokens` and `length`: batches of like length, within a budget."""

import pickle

import numpy as np
import pytest
from support import PATIENCE, require

import sdbs


def same(x):
    return x


def log_normal(count):
    return np.clip(np.random.default_rng(0).lognormal(3.5, 0.8, count), 1, 512).astype(int).tolist()


@pytest.mark.parametrize(
    "options", [{"max_tokens": 1024}, {"max_tokens": 4096}, {"max_tokens": 10**9}]
)
def test_300_waiting_texts_are_padded_little_and_the_oldest_always_goes(held_queue, options):
    queue, batches, release = held_queue(pad=-1, max_batch_size=32, **options)
    lengths = log_normal(300)
    futures = [queue.submit(np.full(length, i)) for i, length in enumerate(lengths)]
    release()
    for i, (future, length) in enumerate(zip(futures, lengths, strict=True)):
        assert future.result()[future.result() >= 0].tolist() == [i] * length
    waiting = set(range(300))
    for batch in batches:
        assert batch.size <= options["max_tokens"] and len(batch) <= 32
        assert min(waiting) in batch[:, 0]
        waiting -= set(batch[:, 0])
    stats = queue.stats()
    assert (stats.tokens, stats.padded_tokens) == (sum(lengths), sum(b.size for b in batches))
    assert stats.padded_tokens <= 1.3 * stats.tokens
    assert stats.mean_batch_size >= 8


def test_tasks_of_one_length_keep_their_order(held_queue):
    queue, batches, release = held_queue(pad=0, max_tokens=7)
    futures = [queue.submit([i, i]) for i in range(7)]
    release()
    futures[-1].result()
    assert [batch[:, 0].tolist() for batch in batches] == [[0, 1, 2], [3, 4, 5], [6]]


@pytest.mark.parametrize("options", [{"max_tokens": 200}, {"max_batch_size": 4}])
def test_length_groups_strings(held_queue, options):
    queue, batches, release = held_queue(length=len, **options)
    texts = ["a" * 90, "b", "", "c" * 88, "d"]
    futures = [queue.submit(text) for text in texts]
    release()
    assert [future.result() for future in futures] == texts
    assert batches == [["a" * 90, "c" * 88], ["b", "", "d"]]


def test_length_gets_each_argument_of_each_row():
    queue = sdbs.batched(lambda a, b: a, length=lambda a, b: len(a) + len(b), max_tokens=10)
    assert queue("a", "bb") == "a"
    assert queue.submit_many(["a", "aaa"], ["b", "bb"]).result() == ["a", "aaa"]
    assert (queue.stats().tokens, queue.stats().padded_tokens) == (3 + 2 + 5, 3 + 2 * 5)


@pytest.mark.parametrize("make", [np.ones, lambda shape: require("torch").ones(shape)])
def test_the_length_is_the_longest_first_axis_of_a_padded_field(make):
    queue = sdbs.batched(lambda x: x["n"], pad={"a": 0, "b": 0, "n": 0}, max_tokens=5)
    queue({"a": make((5, 9)), "b": make(3), "unpadded": make(99), "n": make(())})
    assert queue.stats().tokens == 5


def test_fixed_batch_sizes_count_against_the_budget(held_queue):
    queue, batches, release = held_queue(pad=0, max_tokens=30, batch_sizes=[2, 8])
    futures = [queue.submit(np.ones(5)) for _ in range(5)]
    with pytest.raises(ValueError, match="length 16, times the least of batch_sizes"):
        queue(np.ones(16))
    release()
    futures[-1].result()
    assert [batch.shape for batch in batches] == [(2, 5)] * 3


def test_a_task_over_the_budget_is_split_or_refused(held_queue):
    rows = [[1], [1, 2, 3, 4], [1, 2], [1], [1]]
    with pytest.raises(ValueError, match=r"5 rows of length 4 is over max_tokens=9.*split=True"):
        sdbs.batched(same, pad=0, max_tokens=9).submit_many(rows)
    queue, batches, release = held_queue(pad=0, max_tokens=9, split=True)
    with pytest.raises(ValueError, match="length 10 is over max_tokens=9"):
        queue(np.ones(10))
    release()
    assert queue.submit_many(rows).result().sum(1).tolist() == [1, 10, 3, 1, 1]
    assert [batch.shape for batch in batches] == [(2, 4), (2, 4), (1, 4)]
    assert queue.stats().tokens == 9


def test_max_wait_ends_when_the_budget_is_full():
    with sdbs.batched(same, length=len, max_tokens=8, max_wait=1e6) as queue:
        first, _ = queue.submit("abcd"), queue.submit("efgh")
        assert first.result(PATIENCE) == "abcd"


@pytest.mark.parametrize(
    ("error", "answer"),
    [(TypeError, 1.5), (TypeError, None), (ValueError, -1), (ValueError, 2**70)],
)
def test_a_bad_length_fails_only_its_call(error, answer):
    queue = sdbs.batched(same, length=lambda text: answer if text == "bad" else np.int32(1))
    with pytest.raises(error, match="what length returns"):
        queue("bad")
    assert queue("good") == "good"


def test_a_string_under_max_tokens_needs_length():
    with pytest.raises(ValueError, match="length=len"):
        sdbs.batched(same, pad=0, max_tokens=9)("text")


def test_the_options_survive_pickling():
    queue = sdbs.batched([lambda x: x] * 2, length=lambda text: 2 * len(text), max_tokens=5)
    copy = pickle.loads(pickle.dumps(queue))
    assert copy("ab") == "ab"
    with pytest.raises(ValueError, match="length 6"):
        copy("abc")
