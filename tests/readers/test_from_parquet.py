"""Parquet files as an indexed source. For the types of columns, see test_tables.py."""

import gzip
import io
import os
import pickle
import random

import numpy as np
import pytest
from formats import before_damage, parquet
from support import require

import sdbs

pa, pq = require("pyarrow"), require("pyarrow.parquet")

ROWS = [{"id": n, "word": f"word {n}", "a.b": -n, "a": {"b": n / 2}} for n in range(40)]


@pytest.fixture
def paths(write):
    """Row groups of 7, 7, 1, 10, 10 and 5 rows, with two empty files among them."""
    no_rows = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(ROWS)[:0], no_rows)
    contents = [parquet(ROWS[:15], row_group_size=7), b"", no_rows.getvalue()]
    contents.append(parquet(ROWS[15:], row_group_size=10))
    return [write(content, f"{n}.parquet") for n, content in enumerate(contents)]


def ids(batches):
    return [int(n) for batch in batches for n in batch["id"]]


def test_it_is_indexed_and_has_the_rows_of_the_stream(paths):
    dataset = sdbs.from_parquet(paths)
    assert len(dataset) == 40
    assert list(dataset) == list(sdbs.read_parquet(paths)) == ROWS
    assert [dataset[n] for n in (-1, 14, 15)] == [ROWS[39], ROWS[14], ROWS[15]]
    assert list(pickle.loads(pickle.dumps(dataset))) == ROWS


@pytest.mark.parametrize("options", [{}, {"chunks": 8}])
def test_a_shuffle_resumes_on_another_number_of_ranks(paths, options):
    def loaders(ranks, state=None):
        for rank in range(ranks):
            shuffled = sdbs.from_parquet(paths).shuffle(seed=1, **options)
            loader = shuffled.auto_shard(ranks, rank).batch(4 // ranks).loader()
            if state:
                loader.load_state_dict(state)
            yield loader

    (whole,), (first,) = loaders(1), loaders(1)
    order = ids(whole)
    assert order != sorted(order) == list(range(40))
    batches = iter(first)
    assert ids([next(batches), next(batches)]) == order[:8]
    rest = [ids(loader) for loader in loaders(2, first.state_dict())]
    assert sorted(rest[0] + rest[1]) == sorted(order[8:])


def test_columns_come_in_the_order_asked(paths):
    dataset = sdbs.from_parquet(paths, columns=["a.b", "id"])
    assert list(dataset[3].items()) == [("a.b", -3), ("id", 3)]
    with pytest.raises(ValueError, match=r"0\.parquet has no column 'b', only 'id'"):
        len(sdbs.from_parquet(paths, columns=["b"]))


def test_files_of_unlike_types_give_alike_batches(write):
    narrow = pa.table(
        {"n": pa.array([1], pa.int8()), "t": [None], "c": pa.array(["a"]).dictionary_encode()}
    )
    wide = pa.table({"c": ["b"], "t": ["x"], "n": [2**40]})
    for name, table in (("0", narrow), ("1", wide)):
        pq.write_table(table, path := write(b"", name))
    dataset = sdbs.from_parquet(path.parent / "*")
    assert [batch["n"].dtype for batch in dataset.batch(1)] == [np.int64] * 2
    batch = dataset.batch(2)[0]
    assert (batch.pop("n").tolist(), batch) == ([1, 2**40], {"t": [None, "x"], "c": ["a", "b"]})


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"n": 1, "extra": 2}, r"only one of .*/0 and .*/1 has the column 'extra'"),
        ({"n": "text"}, r"'n' is string in .*/1, and int64 in other files"),
        ({"n": 0.5}, r"'n' is int64 in .*/0, and does not fit the double"),
    ],
)
def test_files_that_cannot_agree_are_named(write, other, message):
    paths = [write(parquet([{"n": 2**60 + 1}]), "0"), write(parquet([other]), "1")]
    with pytest.raises(ValueError, match=message):
        list(sdbs.from_parquet(paths))


def test_a_file_compressed_as_a_whole_or_only_named_so(write):
    data = parquet(ROWS, row_group_size=7)
    paths = [write(gzip.compress(data), "a.parquet.gz"), write(data, "b.parquet.gz")]
    assert list(sdbs.from_parquet(paths)) == ROWS * 2


def test_damage_names_the_file_and_rows_and_spares_the_other_groups(write):
    data = bytearray(parquet(ROWS, row_group_size=10, write_page_checksum=True))
    chunk = pq.read_metadata(io.BytesIO(data)).row_group(1).column(0)
    data[chunk.dictionary_page_offset + chunk.total_compressed_size - 1] ^= 1
    dataset = sdbs.from_parquet(write(data, "bad"))
    assert before_damage(dataset, "bad, rows 11 to 20: ") == ROWS[:10]
    assert dataset[20] == ROWS[20]
    for cut in (1, 7, 12, len(data) - 1):
        with pytest.raises(sdbs.CorruptDataError, match="cut, in its footer"):
            len(sdbs.from_parquet(write(data[:cut], "cut")))


@pytest.mark.parametrize("new", [ROWS[:3], ROWS[::-1]], ids=["shorter", "reversed"])
def test_a_file_that_changes_after_its_footer_was_read(write, new):
    path = write(parquet(ROWS, row_group_size=10))
    os.utime(path, (1, 1))
    dataset = sdbs.from_parquet(path)
    assert len(dataset) == 40
    path.write_bytes(parquet(new, row_group_size=10))
    with pytest.raises(sdbs.CorruptDataError, match="changed while it was in use"):
        dataset[39]


@pytest.mark.filterwarnings("ignore:cache.. starts afresh")
def test_a_cache_knows_the_files_and_the_fill(write, tmp_path):
    def cached(fill):
        rows = sdbs.from_parquet(tmp_path / "data", fill=fill).cache(tmp_path / "cache")
        return [row["n"] for row in rows]

    write(parquet([{"n": 1}, {"n": None}]))
    assert (cached(0), cached(9)) == ([1, 0], [1, 9])
    write(parquet([{"n": 2}, {"n": None}]))
    assert cached(0) == [2, 0]


def test_a_remote_file_is_fetched_once_and_only_its_footer_for_a_length(web):
    draw = random.Random(0)
    rows = [{"id": n, "blob": draw.randbytes(200)} for n in range(2000)]
    data = parquet(rows, row_group_size=250)
    web.hook = lambda handler: "Token" not in handler.headers and handler.reply(401)
    url = web.put("a.parquet", data)
    dataset = sdbs.from_parquet(url, storage_options={"headers": {"Token": "t"}})
    assert len(dataset) == 2000
    assert sum(web.sent) < len(data) / 50
    assert sorted(ids(dataset.shuffle(chunks=4).batch(100))) == list(range(2000))
    assert 0.99 < sum(web.sent) / len(data) < 1.01


def written(table, **options):
    pq.write_table(table, output := io.BytesIO(), **options)
    return output.getvalue()


def test_a_missing_integer_does_not_cost_its_row_group_under_ignore_errors(write):
    dataset = sdbs.from_parquet(write(parquet([{"n": 1}, {"n": None}])))
    with pytest.raises(ValueError, match=r"row 2: .*pass fill="):
        list(dataset.ignore_errors())


def test_the_file_of_an_empty_data_frame_has_no_rows(write):
    paths = [write(written(pa.table({})), "empty"), write(parquet(ROWS), "full")]
    assert list(sdbs.from_parquet(paths)) == ROWS


def test_decimals_are_not_rounded_to_fit_another_files_floats(write):
    kinds = {"a": pa.decimal128(30, 0), "b": pa.float64()}
    paths = [write(written(pa.table({"x": pa.array([1], k)})), name) for name, k in kinds.items()]
    with pytest.raises(ValueError, match=r"column 'x' is .*write them alike"):
        len(sdbs.from_parquet(paths))


@pytest.mark.parametrize("source", [sdbs.from_parquet, sdbs.read_parquet])
def test_int96_times_that_nanoseconds_cannot_hold_warn(source, write):
    def dataset(day):
        table = pa.table({"until": [[np.datetime64(day, "us").item()]]})
        return source(write(written(table, use_deprecated_int96_timestamps=True), day))

    assert np.datetime64(next(iter(dataset("2020-01-02")))["until"][0], "D").item().day == 2
    with pytest.warns(UserWarning, match=r"'until.* INT96 times outside"):
        list(dataset("9999-12-31"))
