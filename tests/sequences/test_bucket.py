import numpy as np
import pytest
from support import require

import sdbs


def streamed(rows):
    return sdbs.from_generator(lambda: rows)


@pytest.fixture(params=["list", "cache", "stream"])
def source(request):
    return {
        "list": sdbs.from_sequence,
        "cache": lambda rows: streamed(rows).cache(),
        "stream": streamed,
    }[request.param]


def test_each_row_comes_once_within_the_budget_and_with_little_padding(source):
    lengths = np.random.default_rng(0).lognormal(np.log(400), 1, 3000).astype(int).clip(0, 2048)
    ds = source([{"ids": np.ones(n, np.int8), "row": i} for i, n in enumerate(lengths)])
    batches = list(ds.bucket(8192, max_rows=20))
    for batch in batches:
        rows, width = batch["ids"].shape
        assert rows <= 20 and rows * width <= 8192 and width % 8 == 0
        assert (batch["ids"] == (np.arange(width) < lengths[batch["row"], None])).all()
    assert sorted(row for batch in batches for row in batch["row"]) == list(range(3000))
    assert lengths.sum() > 0.98 * sum(batch["ids"].size for batch in batches)


def test_each_epoch_has_other_batches_and_as_many():
    ds = sdbs.from_sequence([[i] * (1 + i % 20) for i in range(1, 400)]).bucket(64)
    epochs = [[(batch.shape[1], *sorted(batch[:, 0])) for batch in ds] for _ in range(2)]
    assert len(epochs[0]) == len(epochs[1]) == len(ds)
    assert [batch[0] for batch in epochs[0]] != [batch[0] for batch in epochs[1]]
    assert len(set(epochs[0]) & set(epochs[1])) < 5


def test_elements_keep_their_structure_and_pad_as_in_pack(source):
    rows = [
        {"input_ids": [5] * n, "attention_mask": [1] * n, "labels": [300 * n] * n, "name": str(n)}
        for n in (1, 2)
    ]
    (batch,) = source(rows).bucket(8, multiple=4, pad=9)
    short = batch["name"].index("1")
    assert list(batch) == list(rows[0])
    assert [batch[name][short].tolist() for name in list(batch)[:3]] == [
        [5, 9, 9, 9],
        [1, 0, 0, 0],
        [300, -100, -100, -100],
    ]
    (batch,) = source(rows).bucket(8, multiple=4, pad={"labels": -1})
    assert (batch["labels"].min(), batch["input_ids"].min()) == (-1, 0)
    ((ids, label),) = source([([1, 2], 7)]).bucket(8, multiple=4, pad=3)
    assert (ids.tolist(), label.tolist()) == ([[1, 2, 3, 3]], [7])


def test_the_longest_field_is_a_rows_length(source):
    rows = [{"input_ids": [1] * 2, "labels": [1] * 7}] * 4
    assert [batch["labels"].shape for batch in source(rows).bucket(16)] == [(2, 8)] * 2


@pytest.mark.parametrize("rows", [[[], [1, 2]], [np.int8([1]), np.int32([1, 2])], [[1], [1.5, 2]]])
def test_rows_of_unlike_types_are_padded_to_the_multiple_too(rows):
    (batch,) = sdbs.from_sequence(rows).bucket(8, multiple=4)
    assert sorted(batch.tolist()) == sorted([*row, 0, 0, 0, 0][:4] for row in rows)


def test_tensors_count_as_arrays():
    torch = require("torch")
    ds = sdbs.from_sequence([(torch.ones(n), ["word"] * 30) for n in (3, 9)]).bucket(16)
    assert sorted(audio.shape for audio, _ in ds) == [(1, 8), (1, 16)]


def test_lengths_group_what_is_not_yet_loaded():
    frames, loaded = np.arange(1, 41), []

    def load(row):
        loaded.append(row)
        return np.ones((frames[row], 3), np.float32)

    ds = sdbs.range(40).map(load).bucket(80, lengths=frames, multiple=10)
    assert (len(ds), loaded) == (2 + 3 + 5 + 5, [])
    shares = [list(ds.auto_shard(3, rank)) for rank in range(3)]
    assert sorted(loaded) == list(range(40))
    assert {batch.shape[1:] for share in shares for batch in share} == {
        (n, 3) for n in (10, 20, 30, 40)
    }


def test_lengths_may_group_what_has_no_array():
    ds = sdbs.from_sequence(["a", "bbbbb", "c"]).bucket(8, lengths=[1, 5, 1], multiple=1)
    assert sorted(map(sorted, ds)) == [["a", "c"], ["bbbbb"]]


def test_no_rows_make_no_batches(source):
    assert list(source([]).bucket(8)) == []


@pytest.mark.parametrize("length", [17, 100])
def test_a_row_over_the_budget_raises(source, length):
    with pytest.raises(ValueError, match=f"row 1 has length {length}, .* over max_tokens=20"):
        list(source([[1], [1] * length]).bucket(20))


def test_an_element_without_arrays_raises(source):
    with pytest.raises(TypeError, match="tokenise it first, or pass lengths="):
        list(source(["some text"]).bucket(20))


def test_a_row_that_has_grown_never_breaks_the_budget():
    rows = [[1], [2]]
    ds = sdbs.from_sequence(rows).bucket(16)
    assert len(ds) == 1
    rows[0] += [1] * 20
    with pytest.raises(ValueError, match="longer than when bucket"):
        list(ds)


@pytest.mark.parametrize(
    "change",
    [{"max_tokens": 32}, {"lengths": [2, 1]}, {"max_rows": 1}, {"multiple": 4}, {"seed": 1}],
)
def test_a_state_of_other_buckets_is_refused(change):
    rows, usual = sdbs.from_sequence([[1], [1, 2]]), {"max_tokens": 16, "lengths": [1, 2]}
    state = rows.bucket(**usual).loader().state_dict()
    with pytest.raises(ValueError, match="another shape"):
        rows.bucket(**usual | change).loader().load_state_dict(state)


@pytest.mark.parametrize(
    ("ds", "arguments", "error", "complaint"),
    [
        (sdbs.range(2), {"lengths": [1]}, ValueError, "1 lengths for a dataset of 2"),
        (sdbs.range(2), {"lengths": []}, ValueError, "0 lengths for a dataset of 2"),
        (sdbs.range(2), {"lengths": [1, -1]}, ValueError, "row 1 has the negative length"),
        (sdbs.range(2), {"lengths": [1.5, 2]}, TypeError, "array of integers"),
        (sdbs.range(2), {"lengths": [1, 99]}, ValueError, "row 1 has length 99"),
        (sdbs.range(2).shuffle(), {"lengths": [1, 2]}, ValueError, "another row's length"),
        (streamed([1]), {"lengths": [1]}, ValueError, "call cache"),
        (sdbs.range(2), {"multiple": 32}, ValueError, "no row padded to multiple=32"),
        (sdbs.range(2), {"max_rows": 0}, ValueError, "at least 1"),
    ],
)
def test_refusals_name_the_cause(ds, arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        ds.bucket(16, **arguments)
