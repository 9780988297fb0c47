"""`sdbs.concatenate`, and graphs of thousands of inputs."""

import json
import sys

import numpy as np
import pytest
from model import plain
from timings import Spent, stats_as_if

import sdbs
from sdbs import _core
from sdbs._fingerprint import contents
from sdbs._fingerprint.fingerprint import Fingerprint
from sdbs.service._common.cuts import Splits

TEN = sdbs.range(10)


def tables(count, rows=3):
    """Together they hold the numbers from 0."""
    return [sdbs.from_arrays(np.arange(i * rows, (i + 1) * rows)) for i in range(count)]


def draw(element, rng):
    return int(rng.integers(2**62))


def test_thousands_of_tables_shuffle_as_one_does():
    many, one = sdbs.concatenate(iter(tables(2000))), sdbs.range(6000)
    assert len(many) == 6000 and many[4321] == 4321
    assert plain(list(many.shuffle().batch(64))) == plain(list(one.shuffle().batch(64)))


def test_empty_inputs_and_streams():
    parts = [TEN.take(0), TEN.take(2), TEN.filter(lambda n: n > 7), TEN.take(0), TEN.skip(9)]
    assert list(sdbs.concatenate(parts)) == [0, 1, 8, 9, 9]


def test_one_or_two_inputs_are_the_dataset_and_the_method():
    for joined, twin in [([TEN], TEN), ([TEN, TEN], TEN.concatenate(TEN))]:
        ours, theirs = (ds.random_map(draw).loader() for ds in (sdbs.concatenate(joined), twin))
        assert list(ours) == list(theirs) and ours.state_dict() == theirs.state_dict()


def test_a_dataset_that_comes_again_gets_other_draws():
    assert len(set(sdbs.concatenate([TEN] * 300).random_map(draw))) == 3000


@pytest.mark.parametrize(
    ("datasets", "error", "message"),
    [
        ([], ValueError, "at least one"),
        (TEN, TypeError, r"\[a, b\]\), not a Dataset"),
        ({"train": TEN}, TypeError, "not a dict"),
        ({TEN}, TypeError, "not a set"),
        ("*.npy", TypeError, "not a str"),
        (None, TypeError, "list of datasets"),
        ([TEN, np.arange(3)], TypeError, "from_arrays"),
        ([sdbs.range(2**62)] * 3, ValueError, r"limit of 2\*\*63"),
    ],
    ids=range(8),
)
def test_bad_input(datasets, error, message):
    with pytest.raises(error, match=message):
        sdbs.concatenate(datasets)


def test_inputs_count_toward_the_limit_by_depth():
    deep = TEN
    for _ in range(998):
        deep = deep.skip(0)
    longest = sdbs.concatenate([deep, TEN, deep])
    assert len(list(longest)) == 30
    with pytest.raises(ValueError, match="1,001 stages is past the limit of 1,000"):
        longest.skip(0)


def test_a_state_is_short_and_knows_every_input():
    def loader(parts):
        return sdbs.concatenate(parts).shuffle().batch(10).loader()

    parts = tables(2000)
    first, resumed = loader(parts), loader(parts)
    batches = iter(first)
    next(batches)
    state = json.dumps(first.state_dict())
    resumed.load_state_dict(json.loads(state))
    assert len(state) < 600 and plain(list(resumed)) == plain(list(batches))
    parts[1000] = sdbs.from_arrays(np.arange(4))
    with pytest.raises(ValueError, match="another shape"):
        loader(parts).load_state_dict(json.loads(state))


@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_a_cache_knows_every_input(tmp_path):
    parts = tables(1200)
    assert list(sdbs.concatenate(parts).cache(tmp_path)) == list(range(3600))
    parts[700] = sdbs.from_arrays(np.array([-1, -2, -3]))
    assert sdbs.concatenate(parts).cache(tmp_path)[2101] == -2


def test_it_prints_briefly_and_its_stages_are_blamed_together():
    def nap(n):
        return n

    ds = sdbs.concatenate(sdbs.range(i, i + 1).map(nap) for i in range(600))
    loader = ds.batch(600).map(len).loader(threads=0)
    list(loader)
    assert "1,177 more stages" in repr(ds) and repr(ds).endswith("concatenate(600 datasets)>")
    assert len(repr(ds)) < 600 and len(ds._repr_html_()) < 4000
    stats = stats_as_if(loader, {"map(nap)": Spent(0.001), "map(len)": Spent(0.3)})
    assert len(stats.stages) == 1203 and len(repr(stats).splitlines()) < 12
    assert "600 x range(...)" in repr(stats) and "600 x map(nap)" in repr(stats)
    assert stats.bottleneck.name == "map(nap)"


@pytest.mark.parametrize("count", [3, 17, 700])
def test_the_splits_of_many_streams_are_few_and_hold_each_element_once(count):
    def part(i):
        if i % 7 == 1:
            return sdbs.from_generator(lambda: range(i % 4))
        return sdbs.range([0, 1, 5, 2000][i % 4] if i < 20 else i % 3).filter(lambda n: n != 3)

    ds = sdbs.concatenate(map(part, range(count))).random_map(draw)
    splits = Splits(tuple(ds.stages), whole=False)
    plans = (_core.Plan(splits.descriptions(number)) for number in range(splits.count))
    assert [element for plan in plans for element in _core.Pass(plan)] == list(ds)
    assert 3 < splits.count <= 256 and all(map(splits.name, range(splits.count)))


def python_calls(work):
    """A measure of work that does not depend on the machine's load."""
    calls = 0

    def count(*_):
        nonlocal calls
        calls += 1

    sys.setprofile(count)
    try:
        work()
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.filterwarnings("ignore:the ranks' shares")
def test_python_s_work_grows_in_step_with_the_inputs(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")

    def use(count):
        parts = (sdbs.range(4).map(int).auto_shard().filter(bool) for _ in range(count))
        ds = sdbs.concatenate(parts).filter(bool).batch(8)
        loader = ds.loader(threads=0)
        list(loader)
        loader.load_state_dict(loader.state_dict())
        repr(ds), repr(loader.stats()), ds.distribute(1)
        Fingerprint(tuple(ds.stages))
        Splits(tuple(ds.stages), whole=False).descriptions(0)

    use(2)
    assert python_calls(lambda: use(200)) < 4.2 * python_calls(lambda: use(50))


def test_memory_maps_are_listed_once_and_told_apart(tmp_path, monkeypatch):
    def digits():
        parts = (sdbs.from_arrays(np.load(path, mmap_mode="r")) for path in paths)
        return Fingerprint(tuple(sdbs.concatenate(parts).stages)).digits

    paths = [tmp_path / f"{i}.npy" for i in range(20)]
    for path in paths:
        np.save(path, np.arange(5))
    listings, real = [], contents._list_mappings
    monkeypatch.setattr(contents, "_list_mappings", lambda: listings.append(1) or real())
    before = digits()
    assert len(listings) == 1 and digits() == before
    np.save(paths[13], np.arange(5))  # the same numbers, so only the file's time shows it
    assert digits() != before
