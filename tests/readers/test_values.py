"""Whatever a reader yields can be batched, cached and distributed."""

import datetime as dt
import json
import random
import uuid
import zoneinfo
from decimal import Decimal

import formats
import numpy as np
import pytest
from support import require, run_script

import sdbs
from sdbs._cache import spelling

NAN = float("nan")
PARIS = zoneinfo.ZoneInfo("Europe/Paris")
VALUES = [
    dt.date(1, 1, 1),
    dt.datetime(2024, 2, 29, 12, 0, 0, 7),
    dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS),
    dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=1),
    dt.datetime(2024, 1, 1, tzinfo=zoneinfo.ZoneInfo("UTC")),
    dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-3, minutes=-30))),
    dt.time(23, 59, 1, 5),
    dt.time(1, tzinfo=dt.timezone.utc),
    dt.timedelta.min,
    dt.timedelta(days=-1, microseconds=1),
    Decimal("1.50"),
    Decimal("-1234567890123456789012345678901234567890.1E-7"),
    uuid.UUID(int=7),
]


def batch(*elements, **options):
    return sdbs.from_sequence(elements).batch(len(elements), **options)[0]


def stored(values, folder):
    """As the second pass over a cache gives them."""
    cached = sdbs.from_generator(lambda: [{"v": values}]).cache(folder, key="k")
    return cached[0]["v"]


def test_dates_and_decimals_come_back_from_a_cache_as_they_were(tmp_path):
    assert repr(stored(VALUES, tmp_path)) == repr(VALUES)


def test_so_do_those_of_pandas(tmp_path):
    pd = require("pandas")
    moment = pd.Timestamp(1_700_000_000_123_456_789)
    values = [moment, moment.tz_localize(PARIS), moment.tz_localize("-03:00"), pd.NaT, pd.NA]
    values += [pd.Timestamp("0001-01-01"), pd.Timedelta(7), moment.tz_localize("UTC")]
    assert repr(stored(values, tmp_path)) == repr(values)


def test_the_stored_spellings_stay():
    assert spelling.spell(VALUES[3]) == b"datetime 2024-10-27T02:30:00+01:00 1 Europe/Paris"
    assert spelling.read_spelled(b"timedelta -86399999999") == VALUES[9]
    assert str(spelling.read_spelled(b"Decimal 1.50")) == "1.50"


def test_a_damaged_spelling_is_a_value_or_is_refused():
    draw, refused = random.Random(0), 0
    for value in VALUES * 100:
        spelled = bytearray(spelling.spell(value))
        spelled[draw.randrange(len(spelled))] = draw.choice(b" 09/.-ea\0\xff")
        try:
            assert type(spelling.read_spelled(bytes(spelled))) is type(value)
        except ValueError:
            refused += 1
    assert refused > 500


@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_what_would_not_come_back_as_itself_is_refused(tmp_path):
    class Rules(dt.tzinfo):
        def utcoffset(self, moment):
            return moment and dt.timedelta(hours=moment.month)

    for value in (dt.datetime(2024, 1, 1, tzinfo=Rules()), type("date", (dt.date,), {})(1, 1, 1)):
        with pytest.raises(TypeError, match=r"field \['v'\] is of type date"):
            stored(value, tmp_path)


def test_a_parquet_stream_with_gaps_is_batched_cached_and_distributed(write):
    row = {"day": VALUES[0].replace(year=2024), "price": VALUES[10], "x": 0.5}
    row["at"] = VALUES[2].replace(day=1, fold=0)  # an hour that comes twice equals nothing in pytz
    row.update(text="a", vector=[0.5, None], image={"bytes": b"a", "path": None})
    gaps = {**dict.fromkeys(row), "vector": [None, 1.0]}
    dataset = sdbs.read_parquet(write(formats.parquet([row, gaps])))
    with sdbs.LocalCluster(1) as cluster:
        for each in (dataset, dataset.cache(), dataset.distribute(cluster)):
            assert list(each) == [row, gaps]
            (got,) = each.batch(2)
            np.testing.assert_array_equal(got.pop("x"), np.array([0.5, NAN]), strict=True)
            np.testing.assert_array_equal(got.pop("vector"), [[0.5, NAN], [NAN, 1]])
            assert got.pop("image") == {"bytes": [b"a", None], "path": [None, None]}
            assert got == {name: [row[name], None] for name in got}


@pytest.mark.parametrize(
    ("elements", "expected"),
    [
        ((None, 1, 2.5), np.array([NAN, 1, 2.5])),
        ((np.float32(1), None), np.array([1, NAN], "f4")),
        ((np.datetime64(3, "D"), None), np.array([3, "NaT"], "M8[D]")),
        (([2**63], [1]), np.array([[2**63], [1]], "u8")),
        (([[2**63 + 1, 1]], [[2, 3]]), np.array([[[2**63 + 1, 1]], [[2, 3]]], "u8")),
        ((np.uint64(2**60 + 1), np.int64(-1)), np.array([2**60 + 1, -1])),
        (([1e300], [0.5]), np.array([[1e300], [0.5]])),
    ],
)
def test_gaps_and_vast_integers_in_a_batch(elements, expected):
    np.testing.assert_array_equal(batch(*elements), expected, strict=True)


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ((2**60 + 1, 0.5, None), "missing values"),
        ((True, None), "missing values"),
        (([0.5], None), "missing values"),
        (({"a": 0.5}, None), "the element is .* None"),
        (([2**63], [-1]), "no 64-bit integer"),
        (([[2**63, -1]],), "no 64-bit integer"),
    ],
)
def test_what_no_array_holds_is_refused(elements, message):
    with pytest.raises(ValueError, match=message):
        batch(*elements)


@pytest.mark.parametrize("rows", [[["a"], [], [], []], [[["a"]], [[]], [[]], [[]]]])
def test_lists_of_text_stay_lists_when_a_batch_has_only_empty_ones(write, rows):
    lines = "\n".join(json.dumps({"tags": row}) for row in rows)
    dataset = sdbs.read_jsonl(write(lines.encode()))
    for each in (dataset, dataset.cache()):
        assert [batch["tags"] for batch in each.batch(2)] == [rows[:2], rows[2:]]


def test_bfloat16_tensors(tmp_path):
    torch = require("torch")
    rows = [torch.tensor(row, dtype=torch.bfloat16) for row in ([1, 2.5], [3], [])]
    dataset = sdbs.from_sequence(rows)
    for each in (dataset, dataset.cache(tmp_path)):
        assert all(map(torch.equal, list(each), rows)) and each[2].dtype == torch.bfloat16
        (padded,) = sdbs.torch.Loader(each.batch(3, pad=-1))
        assert padded.dtype == torch.bfloat16
        assert padded.tolist() == [[1, 2.5], [3, -1], [-1, -1]]
    with pytest.raises(ValueError, match=r"shape .* pad="):
        batch(*rows)


def test_bfloat16_arrays():
    torch, bfloat16 = require("torch"), require("ml_dtypes").bfloat16
    tensor = torch.tensor([[1, 2.5], [3, 4]], dtype=torch.bfloat16)
    dataset = sdbs.from_arrays((tensor, tensor[:, 0]))
    for each in (dataset, dataset.cache()):
        assert [type(each[1][1]), each[1][0].dtype] == [bfloat16, bfloat16]
        ((rows, firsts),) = sdbs.torch.Loader(each.batch(2))
        assert torch.equal(rows, tensor) and torch.equal(firsts, tensor[:, 0])


def test_nanoseconds_without_pandas(tmp_path):
    require("pyarrow")
    script = """
        import sys
        class NoPandas:
            def find_spec(name, path=None, target=None):
                if name == "pandas":
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, NoPandas)
        import datetime, numpy as np, pyarrow as pa, pyarrow.parquet as pq, sdbs
        ns, fine = pa.timestamp("ns"), 1_700_000_000_123_456_789
        deep = pa.struct({"l": pa.list_(ns), "n": pa.int8()})
        table = pa.table({
            "t": pa.array([fine, None], ns),
            "coarse": pa.array([1000, None], ns),
            "deep": pa.array([{"l": [fine], "n": 1}, None], deep),
            "long": pa.array([1, 2], pa.duration("ns")),
        })
        pq.write_table(table, sys.argv[1])
        first, second = sdbs.read_parquet(sys.argv[1]).cache()
        moment = np.datetime64(fine, "ns")
        assert first == {
            "t": moment,
            "coarse": datetime.datetime(1970, 1, 1, 0, 0, 0, 1),
            "deep": {"l": [moment], "n": 1},
            "long": np.timedelta64(1, "ns"),
        }
        for read in (sdbs.read_parquet, sdbs.from_parquet):
            (batch,) = read(sys.argv[1], columns=["t"]).batch(2)
            print(*batch["t"])
    """
    assert (
        run_script(script, tmp_path / "a").split() == ["2023-11-14T22:13:20.123456789", "NaT"] * 2
    )


@pytest.mark.parametrize(
    "arrange",
    [
        lambda read, paths: read(paths, interleave=2),
        lambda read, paths: read(sdbs.from_files(paths).shuffle()).shuffle(buffer_size=5).map(dict),
        lambda read, paths: read(paths[0]).concatenate(read(paths[1:]).filter(bool)).repeat(),
        lambda read, paths: read(sdbs.from_sequence(paths)).cache().shuffle(),
        lambda read, paths: read(paths).auto_shard(2, 1, policy="file"),
        lambda read, paths: sdbs.from_jsonl(paths).shuffle(),
    ],
)
def test_an_error_from_batch_names_the_file_and_the_record(write, arrange):
    lines = [[json.dumps({"ids": [1]})] * 6 for _ in range(3)]
    lines[1][4] = json.dumps({"ids": [1, 2]})
    paths = [write("\n".join(each).encode(), f"part-{n}") for n, each in enumerate(lines)]
    with pytest.raises(ValueError, match="'ids'") as caught:
        list(arrange(sdbs.read_jsonl, paths).batch(6).take(3))
    assert f"record 5 of {paths[1]}" in caught.value.__notes__[-1]
