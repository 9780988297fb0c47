"""One conversion serves `from_arrays(table)` and `from_parquet`, for every type of column."""

import datetime as dt
import itertools
import sys
from decimal import Decimal

import numpy as np
import pytest
from support import require, sample

import sdbs

pa, pq = require("pyarrow"), require("pyarrow.parquet")

BIG = 2**60 + 1
DAY, NOON = dt.date(2024, 2, 29), dt.datetime(2024, 2, 29, 12)
WORDS = ["cat", None, "", "émeu", None]


def dates(unit, *values):
    return np.array(values, f"datetime64[{unit}]")


def ragged(dtype, *rows):
    return [None if row is None else np.array(row, dtype) for row in rows]


# For each kind of column: five values, and the rows that they make.
COLUMNS = {
    **{
        str(kind): (pa.array(np.arange(5, dtype=kind)), np.arange(5, dtype=kind))
        for kind in map(np.dtype, ("i1", "u1", "i2", "u4", "i8", "f4", "f8"))
    },
    "uint64": (pa.array([2**64 - 1] * 5, pa.uint64()), np.full(5, 2**64 - 1, np.uint64)),
    "bool": (pa.array([True, False, False, True, True]), np.array([1, 0, 0, 1, 1], bool)),
    "missing floats": (
        pa.array([0.5, None, 1, None, 2], pa.float32()),
        np.array([0.5, np.nan, 1, np.nan, 2], np.float32),
    ),
    "dates": (pa.array([DAY, None] * 2 + [DAY]), dates("D", DAY, "NaT", DAY, "NaT", DAY)),
    "nanoseconds": (
        pa.array([BIG, None, 0, 1, 2], pa.timestamp("ns", "Europe/Paris")),
        dates("ns", BIG, "NaT", 0, 1, 2),
    ),
    "durations": (
        pa.array([1, None, 3, 4, 5], pa.duration("us")),
        np.array([1, "NaT", 3, 4, 5], "timedelta64[us]"),
    ),
    "text": (pa.array(WORDS), WORDS),
    "large text": (pa.array(WORDS, pa.large_string()), WORDS),
    "no text": (pa.array([None] * 5, pa.string()), [None] * 5),
    "nulls": (pa.nulls(5), [None] * 5),
    "binary": (pa.array([b"\0", None, b"", b"a\0", b"\xff"]), [b"\0", None, b"", b"a\0", b"\xff"]),
    "fixed binary": (
        pa.array([b"a\0", None] * 2 + [b"bc"], pa.binary(2)),
        [b"a\0", None] * 2 + [b"bc"],
    ),
    "decimals": (
        pa.array([Decimal("1.50"), None] * 2 + [None]),
        [Decimal("1.50"), None] * 2 + [None],
    ),
    "times": (pa.array([NOON.time()] * 4 + [None]), [NOON.time()] * 4 + [None]),
    "categories": (pa.array(WORDS).dictionary_encode(), WORDS),
    "no categories": (pa.array([None] * 5, pa.string()).dictionary_encode(), [None] * 5),
    "categories of numbers": (
        pa.array([BIG, 7, 7, BIG, 7]).dictionary_encode(),
        np.array([BIG, 7, 7, BIG, 7]),
    ),
    "fixed lists": (
        pa.array([[n, None] for n in range(5)], pa.list_(pa.float32(), 2)),
        np.array([[n, np.nan] for n in range(5)], np.float32),
    ),
    "tensors": (
        pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(60, dtype="u1").reshape(5, 3, 4)),
        np.arange(60, dtype="u1").reshape(5, 3, 4),
    ),
    "equal lists": (
        pa.array([[n, 1] for n in range(5)], pa.list_(pa.int16())),
        np.array([[n, 1] for n in range(5)], np.int16),
    ),
    "lists of dates": (pa.array([[DAY, None]] * 5), dates("D", *[[DAY, "NaT"]] * 5)),
    "lists of lists": (pa.array([[[BIG], [2]]] * 5), np.array([[[BIG], [2]]] * 5)),
    "lists of text": (
        pa.array([["a", None], [], [], None, ["b"]]),
        [["a", None], [], [], None, ["b"]],
    ),
    "lists of structs": (
        pa.array([[{"id": BIG}, {"id": None}]] * 5),
        [[{"id": BIG}, {"id": None}]] * 5,
    ),
    "maps": (
        pa.array([[("a", BIG), ("b", None)]] * 5, pa.map_(pa.string(), pa.int64())),
        [[("a", BIG), ("b", None)]] * 5,
    ),
    "structs": (
        pa.array([{"f": 0.5, "in": {"t": "a"}}, None] * 2 + [{"f": 1.0, "in": None}]),
        {"f": np.array([0.5, np.nan, 0.5, np.nan, 1]), "in": {"t": ["a", None, "a", None, None]}},
    ),
}


def pick(column, rows):
    if isinstance(column, dict):
        return {name: pick(each, rows) for name, each in column.items()}
    return column[rows]


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, dict):
        assert list(got) == list(expected)
        for name in expected:
            assert_same(got[name], expected[name])
    elif isinstance(expected, list):
        assert len(got) == len(expected)
        for pair in zip(got, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, np.ndarray | np.generic):
        np.testing.assert_array_equal(got, expected, strict=True)
    else:
        assert got == expected


@pytest.fixture(params=["table", "slice", "chunks", "parquet"])
def source(request, tmp_path):
    """source(array, **options) is a dataset of that column, by the name "c"."""
    names = (tmp_path / f"{n}.parquet" for n in itertools.count())

    def source(array, **options):
        if request.param == "slice":
            array = pa.concat_arrays([array[1:], array, array[:1]])[len(array) - 1 : -1]
        if request.param == "chunks":
            array = pa.chunked_array([array[:1], array[:0], array[1:]])
        if request.param != "parquet":
            return sdbs.from_arrays(pa.table({"c": array}), **options)
        pq.write_table(pa.table({"c": array}), path := next(names), row_group_size=3)
        return sdbs.from_parquet(path, **options)

    source.is_file = request.param == "parquet"
    return source


@pytest.mark.parametrize("kind", COLUMNS)
def test_rows_and_batches_have_the_stored_type(source, kind):
    array, expected = COLUMNS[kind]
    dataset = source(array)
    for each in (dataset, dataset.cache(), dataset.map(dict)):
        assert_same([row["c"] for row in each], [pick(expected, n) for n in range(5)])
        for size in (1, 2, 5):
            batches = [pick(expected, slice(n, n + size)) for n in range(0, 5, size)]
            assert_same([batch["c"] for batch in each.batch(size)], batches)


def test_lists_of_any_length_are_padded_in_their_dtype(source):
    dataset = source(pa.array([[1, 2], [], None, [3], None], pa.list_(pa.int8())))
    assert_same([row["c"] for row in dataset], ragged("i1", [1, 2], [], None, [3], None))
    padded = np.array([[1, 2], [9, 9], [9, 9], [3, 9], [9, 9]], "i1")
    for each in (dataset, dataset.map(dict), dataset.cache()):
        assert_same(each.batch(5, pad=9)[0]["c"], padded)
    with pytest.raises(ValueError, match="pad="):
        dataset.batch(2)[0]


def test_lists_of_lists_without_a_shape_stay_lists(source):
    dataset = source(pa.array([[[1], [2, 3]], [[4], None]]))
    rows = [ragged("i8", [1], [2, 3]), ragged("i8", [4], None)]
    assert_same(dataset.batch(2)[0]["c"], rows)


def test_an_empty_list_of_boxes_is_padded_and_cached_beside_the_others(source):
    boxes = source(pa.array([[[1, 2], [3, 4]], [], [[5, 6]]], pa.list_(pa.list_(pa.int16()))))
    padded = np.array([[[1, 2], [3, 4]], [[0, 0], [0, 0]], [[5, 6], [0, 0]]], np.int16)
    for each in (boxes, boxes.cache(key=0)):
        assert_same(each.batch(3, pad=0)[0]["c"], padded)


def test_a_time_of_day_keeps_its_nanoseconds(source):
    dataset = source(pa.array([1001, None], pa.time64("ns")))
    assert [row["c"] for row in dataset] == [np.timedelta64(1001, "ns"), None]


# Each holds BIG in its fourth row and a null in its fifth, at some depth.
WITH_NULLS = {
    "plain": (lambda x: x, lambda x: x),
    "list": (lambda x: [1, x], lambda x: x[..., 1]),
    "nested list": (lambda x: [[1], [x]], lambda x: x[..., 1, 0]),
    "struct": (lambda x: {"a": {"b": x}}, lambda x: x["a"]["b"]),
    "list in a struct": (lambda x: {"a": [x]}, lambda x: x["a"][..., 0]),
}


@pytest.mark.parametrize("depth", WITH_NULLS)
def test_an_integer_beside_a_null_is_never_rounded(source, depth):
    wrap, unwrap = WITH_NULLS[depth]
    array = pa.array(map(wrap, [1, 2, 3, BIG, None]))
    for fill in (-1, {"c": -1}):
        assert_same(unwrap(source(array, fill=fill).batch(5)[0]["c"]), np.array([1, 2, 3, BIG, -1]))
    fault = r"\.parquet, row 5: column 'c.*' has a missing" if source.is_file else "too large"
    with pytest.raises(ValueError, match=fault + ".*fill="):
        list(source(array))


def test_from_arrays_keeps_small_integers_with_nulls_as_floats_and_booleans_as_objects():
    table = pa.table({"n": [1, None], "l": [[1], [None]], "b": [True, None]})
    last = sdbs.from_arrays(table)[1]
    assert np.isnan(last["n"]) and np.isnan(last["l"][0]) and last["b"] is None
    assert_same(sdbs.from_arrays(table, fill=0).batch(2)[0]["b"], np.array([True, False]))


def test_a_missing_fixed_list_is_missing_in_each_item():
    array = pa.array([[0, 0], [1, 2], None], pa.list_(pa.int8(), 2))[1:]
    assert_same(sdbs.from_arrays(array, fill=9).batch(2)[0], np.array([[1, 2], [9, 9]], "i1"))


def test_one_fill_is_for_integers_and_a_named_one_for_anything(source):
    assert np.isnan(source(pa.array([0.5, None]), fill=0)[1]["c"])
    assert source(pa.array([0.5, None]), fill={"c": 0})[1]["c"] == 0
    for array in (pa.array(["a", None]), pa.array(["a", None]).dictionary_encode()):
        assert source(array, fill=0)[1]["c"] is None
        assert source(array, fill={"c": "?"})[1]["c"] == "?"
    structs = pa.array([{"a": 1, "b": 2}, None])
    assert source(structs, fill={"c": {"a": 8, "b": 9}})[1]["c"] == {"a": 8, "b": 9}


@pytest.mark.parametrize(
    ("kind", "fill", "error", "message"),
    [
        (pa.uint8(), -1, ValueError, "'c' is uint8, which cannot hold fill=-1"),
        (pa.int64(), 0.5, ValueError, "cannot hold fill=0.5"),
        (pa.int64(), float("nan"), ValueError, "cannot hold fill=nan"),
        (pa.int64(), 2**70, ValueError, "cannot hold"),
        (pa.bool_(), -1, ValueError, "'c' is bool"),
        (pa.int8(), {"c": "7"}, ValueError, "cannot hold fill='7'"),
        (pa.string(), {"c": 0}, ValueError, "'c' is str"),
        (pa.int8(), {"typo": 0}, ValueError, r"'typo', which is none of \['c'\]"),
        (pa.int8(), [0], TypeError, "fill must be a number"),
    ],
)
def test_a_fill_that_does_not_fit_is_refused(source, kind, fill, error, message):
    with pytest.raises(error, match=message):
        list(source(pa.array([None, None], kind), fill=fill))


def test_a_permuted_tensor_has_its_logical_shape():
    kind = pa.fixed_shape_tensor(pa.int64(), [2, 3, 4], permutation=[2, 0, 1])
    stored = pa.FixedSizeListArray.from_arrays(np.arange(48), 24)
    batch = sdbs.from_arrays(pa.ExtensionArray.from_storage(kind, stored)).batch(2)[0]
    assert batch.shape == (2, 4, 2, 3)
    assert batch[0, :, 1, 2].tolist() == [20, 21, 22, 23]


def test_text_and_numbers_are_not_copied_or_boxed():
    table = pa.table({"t": ["word"] * 50_000, "l": [[1, 2]] * 50_000, "n": np.arange(50_000)})
    sdbs.from_arrays(table[:1])
    before = sys.getallocatedblocks()
    dataset = sdbs.from_arrays(table)
    assert sys.getallocatedblocks() - before < 1000
    assert dataset[49_999]["t"] == "word"


@pytest.mark.parametrize("text", [object, "string[python]", "string[pyarrow]", "category", None])
def test_what_pandas_marks_as_missing(text):
    pd = require("pandas")
    frame = pd.DataFrame(
        {
            "text": pd.Series(["a", np.nan, "b"], dtype=text),
            "id": pd.array([BIG, None, 3], "Int64"),
            "label": pd.Categorical([BIG, None, 3]),
            "in_arrow": pd.array([BIG, None, 3], "int64[pyarrow]"),
            "flag": pd.array([True, None, True], "boolean"),
            "f": pd.array([0.5, None, 1], "Float32"),
            "whole": pd.array([1, 2, 3], "UInt8"),
        }
    )
    ids = np.array([BIG, 0, 3])
    expected = {"text": ["a", None, "b"], "id": ids, "label": ids, "in_arrow": ids}
    expected.update(flag=np.array([1, 0, 1], bool), f=np.array([0.5, np.nan, 1], "f4"))
    expected.update(whole=np.array([1, 2, 3], "u1"))
    dataset = sdbs.from_arrays(frame, fill=0)
    assert_same(dataset.batch(3)[0], expected)
    assert_same(dataset.cache().batch(3)[0], expected)
    assert sdbs.from_arrays(frame["text"]).batch(3)[0] == expected["text"]
    for name in ("id", "label", "in_arrow"):
        with pytest.raises(ValueError, match="too large"):
            sdbs.from_arrays(frame[name])


@pytest.mark.parametrize("kind", ["text", "categories", "fixed lists", "structs", "dates"])
def test_polars_gives_the_same(kind):
    array, expected = COLUMNS[kind]
    frame = require("polars").from_arrow(pa.table({"c": array}))
    assert_same(sdbs.from_arrays(frame).batch(5)[0], {"c": expected})


@pytest.mark.parametrize("name", ["alltypes_plain", "list_columns", "nulls.snappy", "taxi"])
def test_files_that_others_wrote(name):
    path = sample(f"parquet/{name}.parquet")
    rows = list(sdbs.from_parquet(path, fill=-1).take(300))
    assert rows
    assert_same(rows, list(sdbs.from_arrays(pq.read_table(path), fill=-1).take(300)))


@pytest.mark.parametrize("options", [{}, {"chunks": True}])
def test_hdf5_is_mapped_where_it_can_be_and_outlives_its_file(tmp_path, options, monkeypatch):
    h5py = require("h5py")
    monkeypatch.setattr("sdbs._tables.arrays._WORTH_MAPPING_BYTES", 0)
    values = np.arange(60, dtype=">i2").reshape(20, 3)
    with h5py.File(tmp_path / "a.h5", "w", userblock_size=512) as file:
        dataset = sdbs.from_arrays(file.create_dataset("x", data=values, **options))
    assert isinstance(dataset._graph[0].params["arrays"], np.memmap) == (not options)
    assert dataset.batch(20)[0].tolist() == values.tolist()
