"""with_valid tells the rows that were put in from the rest."""

import collections

import numpy as np
import pytest
from model import plain

import sdbs

pytestmark = pytest.mark.filterwarnings("ignore:ignore_errors.. took", "ignore:.*unequal again")

Point = collections.namedtuple("Point", "x y")
NUMBERS = np.arange(10)
SOURCES = {
    "range": lambda: sdbs.range(10),
    "arrays": lambda: sdbs.from_arrays({"x": NUMBERS, "y": np.eye(10, dtype=">f4").T}),
    "objects": lambda: sdbs.from_sequence([Point(i, str(i)) for i in range(10)]),
    "cached": lambda: sdbs.range(10).map(lambda i: (np.full(3, i), str(i))).cache(),
    "stream": lambda: sdbs.from_generator(lambda: range(10)),
    "batches": lambda: sdbs.range(29).batch(3),
    "batches of a stream": lambda: sdbs.from_generator(lambda: range(29)).batch(3),
    "shuffled": lambda: sdbs.range(5).concatenate(sdbs.range(5, 10)).shuffle(reshuffle=False),
}


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("ranks", [1, 4, 12])
@pytest.mark.parametrize("source", SOURCES)
def test_elements_are_unchanged_and_only_padding_is_invalid(source, ranks, threads):
    whole = SOURCES[source]()
    for rank in range(ranks):
        padded = whole.auto_shard(ranks, rank, remainder="pad")
        pairs = list(padded.with_valid().loader(threads=threads))
        assert {(type(pair), type(pair[1])) for pair in pairs} == {(tuple, bool)}
        assert repr([element for element, _ in pairs]) == repr(list(padded))
        assert [valid for _, valid in pairs] == [rank + i * ranks < 10 for i in range(len(pairs))]


@pytest.mark.parametrize("source", ["arrays", "cached", "objects", "stream"])
def test_a_batch_has_one_array_of_flags(source):
    padded = SOURCES[source]().auto_shard(4, 3, remainder="pad")
    ((batch, valid),) = padded.with_valid().batch(8)
    assert valid.dtype == bool and valid.tolist() == [True, True, False]
    assert repr(batch) == repr(next(iter(padded.batch(8))))


def test_changing_an_element_does_not_change_the_source():
    data = np.zeros((4, 3))

    def spoil(pair):
        if pair[0].flags.writeable:
            pair[0][:] = 1

    list(sdbs.from_arrays(data).with_valid().map(spoil))
    assert not data.any()


def test_an_evaluation_counts_each_good_row_once_on_any_number_of_ranks():
    for ranks in range(1, 7):
        steps, total = set(), 0
        for rank in range(ranks):
            ds = sdbs.range(103).auto_shard(ranks, rank, remainder="pad")
            ds = ds.map(lambda x: x + 0 // int(x % 50)).ignore_errors().with_valid().batch(8)
            steps.add(len(list(ds)))
            total += sum(int(rows[valid].sum()) for rows, valid in ds)
        assert len(steps) == 1 and total == sum(range(103)) - 150


def test_a_state_moves_between_rank_counts():
    def on_rank(*shard):
        return sdbs.range(11).auto_shard(*shard, remainder="pad").with_valid().batch(2).loader()

    first, later = on_rank(2, 0), on_rank(3, 2)
    iterator = iter(first)
    next(iterator)
    later.load_state_dict(first.state_dict())
    assert plain(list(later)) == [[[6, 9], [True, True]], [[1], [False]]]


def test_padding_is_known_on_either_side_of_distribute():
    def pad(ds):
        return ds.auto_shard(4, 3, remainder="pad")

    with sdbs.LocalCluster(1) as cluster:
        distributed = pad(sdbs.range(10)).distribute(cluster)
        assert list(distributed) == [3, 7, 1]
        for ds in (
            distributed.with_valid(),
            pad(sdbs.range(10)).with_valid().distribute(cluster),
            pad(sdbs.range(10).distribute(cluster)).with_valid(),
        ):
            assert list(ds) == [(3, True), (7, True), (1, False)]


def test_the_dataset_that_it_follows_keeps_its_draws():
    ds = sdbs.range(3).random_map(lambda x, rng: rng.random())
    padded = ds.auto_shard(2, 1, remainder="pad")
    assert padded.with_valid()[0] == (ds[1], True)
    assert list(padded) == [ds[1], ds[0]]


def test_nothing_may_put_rows_in_after_it():
    ds = sdbs.range(10).with_valid().map(tuple)
    with pytest.raises(ValueError, match=r"ignore_errors\(\) after with_valid"):
        ds.ignore_errors()
    with pytest.raises(ValueError, match=r'"pad"\) after with_valid'):
        ds.auto_shard(3, 0, remainder="pad")
    assert list(ds.auto_shard(3, 1, remainder="drop")) == [(1, True), (4, True), (7, True)]


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("batch", lambda ds: ds.batch(2)),
        ("repeat", lambda ds: ds.repeat(2)),
        ("cache", lambda ds: ds.cache()),
        ("zip", lambda ds: sdbs.zip(sdbs.range(9), ds)),
        ("flat_map", lambda ds: ds.flat_map(range)),
    ],
)
def test_it_refuses_to_follow_a_stage_that_loses_track_of_padding(name, step):
    with pytest.raises(ValueError, match=f"call it before {name}"):
        step(sdbs.range(10).auto_shard(4, 3, remainder="pad")).with_valid()
    assert all(valid for _, valid in step(sdbs.range(10).auto_shard(4, 3)).with_valid())
