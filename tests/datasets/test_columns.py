"""Rows that stay in typed columns come out as they would by way of Python objects."""

import numpy as np
import pytest
from rows import Point, assert_same

import sdbs
from sdbs import _core
from sdbs._ops.from_arrays import FromArrays
from sdbs._ragged import Ragged

GRID = np.arange(120).reshape(10, 3, 4)
BOUNDS = np.array([0, 2, 2, 3, 7, 8, 8, 9, 12, 13, 15])
COLUMNS = {
    "plain": GRID.astype(np.float32),
    "strided": GRID[:, ::-1, ::2],
    "swapped": GRID.astype(">i4"),
    "large": np.arange(5000.0).reshape(10, 500),
    "dates": np.arange(10).astype("M8[D]"),
    "structure": {"a": Point(GRID, np.arange(10) > 4), 3: (np.arange(10.0),)},
    "objects": np.array([[i] * 2 for i in range(9)] + [None], object)[[*range(9), 0]],
    "text": Ragged.of_text(["", "naïve", "\udcff.jpg", *"abcdefg"]),
    "missing bytes": Ragged(b"abcdefghij", np.arange(10), [1, 0, *range(3, 11)], "bytes"),
    "lists": Ragged(np.arange(15, dtype=np.int16), BOUNDS[:-1], BOUNDS[1:], "array"),
    "boxes": Ragged(np.arange(60.0).reshape(15, 4), BOUNDS[:-1], BOUNDS[1:], "array"),
}


def table(name):
    return sdbs.Dataset((FromArrays(COLUMNS[name], 10),))


def through_objects(ds):
    return ds.map(lambda element: element)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_gather_equals_collation(name):
    for ds in (table(name).shuffle(), table(name).concatenate(table(name).skip(3)).shuffle()):
        assert_same(list(ds.batch(4, pad=0)), list(through_objects(ds).batch(4, pad=0)))


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("stream", [False, True])
def test_a_zip_of_columns_equals_one_of_objects(name, stream):
    def zipped(convert):
        left = table(name).filter(lambda _: True) if stream else table(name)
        inner = sdbs.zip(convert(left), convert(sdbs.range(3, 20)))
        both = sdbs.zip(inner, convert(table("large").cache()))
        return both if stream else both.shuffle()

    quick, slow = zipped(lambda ds: ds), zipped(through_objects)
    assert_same(quick.head(10), slow.head(10))
    assert_same(list(quick.batch(4, pad=0)), list(slow.batch(4, pad=0)))
    draw = lambda _, rng: rng.random()  # noqa: E731
    assert list(quick.random_map(draw)) == list(slow.random_map(draw))


def test_ragged_values_are_what_their_bounds_say():
    assert table("text").head(3) == ["", "naïve", "\udcff.jpg"]
    assert table("missing bytes").batch(3).head(1) == [[b"a", None, b"c"]]
    assert table("lists").batch(3, pad=-1).head(1)[0].tolist() == [[0, 1], [-1, -1], [2, -1]]
    with pytest.raises(ValueError, match="give it a value in pad="):
        table("lists").batch(3).head(1)


def test_tables_of_other_shapes_and_byte_orders_are_padded_together():
    parts = [
        sdbs.from_arrays(np.ones((1, 1, 2), ">i4")),
        sdbs.from_arrays(np.full((1, 2, 1), 2, "<i4")),
    ]
    (batch,) = sdbs.concatenate(parts).batch(2, pad=7)
    assert batch.tolist() == [[[1, 1], [7, 7]], [[2, 7], [2, 7]]]


def test_batches_of_a_zip_never_share_memory():
    batches = list(sdbs.zip(table("plain"), table("large")).repeat(3).batch(5))
    for batch in batches:
        for column in batch:
            assert column.min() >= 0
            column[:] = -1


@pytest.mark.parametrize(("starts", "ends"), [([0], [4]), ([-1], [2]), ([0, 1], [1])])
def test_bounds_outside_the_data_are_refused(starts, ends):
    with pytest.raises(ValueError, match="ragged column"):
        Ragged(b"abc", starts, ends, "bytes")


def test_a_description_must_give_exactly_the_operations_parameters():
    whole = {"kind": "range", "name": "r", "inputs": 0, "start": 0, "step": 1, "length": 3}
    assert _core.Plan((whole,)).length == 3
    with pytest.raises(TypeError, match="lacks 'step'"):
        _core.Plan(({key: value for key, value in whole.items() if key != "step"},))
    with pytest.raises(TypeError, match="more than the operation 'range' takes"):
        _core.Plan(({**whole, "stop": 3},))
    with pytest.raises(ValueError, match="no operation 'rnage'"):
        _core.Plan(({**whole, "kind": "rnage"},))
