"""`select` and `sample`."""

import numpy as np
import pytest
from model import plain

import sdbs

TEN = sdbs.range(10, 20)
STREAM = TEN.filter(bool)


@pytest.mark.parametrize(
    "indices",
    [[3, 3, -1, 0], [], range(8, 2, -3), np.uint8([9]), np.arange(10) % 3 == 0, np.arange(8)[::2]],
)
def test_select_is_numpys_indexing(indices):
    assert plain(list(TEN.select(indices))) == np.arange(10, 20)[indices].tolist()


def test_select_keeps_its_own_copy_and_runs_nothing_else():
    indices, seen = np.array([1, 2]), []
    ds = TEN.map(lambda n: seen.append(n) or n).select(indices)
    indices[0] = 10**9
    assert list(ds) == sorted(seen) == [11, 12]


@pytest.mark.parametrize("ds", [TEN.select([4] * 50), TEN.sample(np.arange(10) == 4, 50)])
def test_a_row_that_comes_twice_gets_other_draws(ds):
    rows = list(ds.random_map(lambda n, rng: (n, rng.integers(2**60))))
    assert {n for n, _ in rows} == {14}
    assert len(set(rows)) == 50


def test_other_indices_make_another_cache():
    assert [plain(list(TEN.select(i).cache())) for i in ([1, 2], [2, 1])] == [[11, 12], [12, 11]]


def test_sample_follows_the_weights_anew_in_each_epoch():
    weights = np.array([0, 1, 2, 0, 5, 1e-3, 10, 0.5, 3, 0])
    ds = TEN.sample(weights, 10**6).batch(10**6)
    (first,), (second,) = ds, ds
    mean = weights / weights.sum() * 10**6
    assert (abs(np.bincount(first - 10, minlength=10) - mean) <= 4 * mean**0.5).all()
    assert (first != second).mean() > 0.5
    assert len(TEN.sample(weights)) == 10


def test_the_draws_never_change():
    assert plain(list(TEN.sample(range(10), seed=3))) == [16, 16, 14, 15, 18, 18, 13, 18, 17, 18]


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (TEN.select([1, 2]), TEN.select([2, 1])),
        (TEN.sample([1] * 10), TEN.sample([1] * 9 + [2])),
        (TEN.sample([1] * 10), TEN.sample([1] * 10, 11)),
        (TEN.sample([1] * 10), TEN.sample([1] * 10, seed=1)),
    ],
)
def test_a_state_of_another_choice_is_refused(saved, other):
    with pytest.raises(ValueError, match="another shape"):
        other.loader().load_state_dict(saved.loader().state_dict())


def test_files_are_chosen_before_they_are_dealt(tmp_path):
    for name in "abcd":
        (tmp_path / name).write_text(name)
    lines = sdbs.read_lines(sdbs.from_files(tmp_path / "*").select([3, 0, 1]))
    assert [list(lines.auto_shard(2, i, policy="file")) for i in range(2)] == [["d", "b"], ["a"]]
    records = sdbs.read_lines(tmp_path / "*").cache().select([1, 0])
    assert [list(records.auto_shard(2, i, policy="file_or_data")) for i in (0, 1)] == [["b"], ["a"]]
    with pytest.raises(sdbs.ShardError, match="goes by positions"):
        records.auto_shard(2, 0, policy="file")


@pytest.mark.parametrize(
    ("make", "error", "complaint"),
    [
        (lambda: TEN.select([10]), ValueError, "index 10, which is out of range .* 10 elements"),
        (lambda: TEN.select([0, -11]), ValueError, "index -11"),
        (lambda: TEN.repeat().select([-1]), ValueError, "endless"),
        (lambda: list(STREAM.cache().select([10])), ValueError, "index 10"),
        (lambda: TEN.select(np.uint64([2**64 - 1])), ValueError, "below 2"),
        (lambda: TEN.select([True] * 9), ValueError, "9 booleans for a dataset of 10"),
        (lambda: TEN.select([1.0]), TypeError, "integers or booleans"),
        (lambda: TEN.select(3), TypeError, "1-D array"),
        (lambda: TEN.select({1, 2}), TypeError, "1-D array"),
        (lambda: STREAM.select([1]), ValueError, "call cache"),
        (lambda: TEN.shuffle().select([True] * 10), ValueError, "another row's boolean"),
        (lambda: TEN.sample([1, 2]), ValueError, "2 weights for a dataset of 10"),
        (lambda: TEN.sample([0] * 10), ValueError, "weight is not 0"),
        (lambda: TEN.sample([1] * 9 + [-1]), ValueError, "row 9 is -1"),
        (lambda: TEN.sample([1] * 9 + [np.inf]), ValueError, "row 9 is inf"),
        (lambda: TEN.shuffle().sample([1] * 10), ValueError, "another row's weight"),
        (lambda: STREAM.sample([1] * 10), ValueError, "call cache"),
        (lambda: TEN.sample([1] * 10).cache(), ValueError, "would freeze"),
        (lambda: TEN.sample([1] * 10).split(0.5, 0.5), ValueError, "after sample"),
    ],
)
def test_refusals_name_the_cause(make, error, complaint):
    with pytest.raises(error, match=complaint):
        make()
