import warnings

import numpy as np
import pytest
from model.sequences import packed
from support import require
from token_files import write_megatron

import sdbs

ALL = "labels", "position_ids", "segment_ids"
each_mode = pytest.mark.parametrize("mode", ["split", "whole"])


def streamed(documents):
    return sdbs.from_generator(lambda: documents)


@pytest.fixture(params=["list", "cache", "stream"])
def source(request):
    return {
        "list": sdbs.from_sequence,
        "cache": lambda documents: streamed(documents).cache(),
        "stream": streamed,
    }[request.param]


def lists(rows):
    return [{name: field.tolist() for name, field in row.items()} for row in rows]


def log_normal(count, median, seed=0):
    rng = np.random.default_rng(seed)
    lengths = rng.lognormal(np.log(median), 1, count).astype(int)
    return [rng.integers(0, rng.choice([9, 300, 70_000]), length).tolist() for length in lengths]


def test_split_by_example(source):
    rows = source([[1, 2, 3], [], [4, 9], [5, 6, 7, 8]]).pack(4, separator=9, pad=7, add=ALL)
    assert {name: field.tolist() for name, field in rows.batch(5).head(1)[0].items()} == {
        "input_ids": [[1, 2, 3, 9], [4, 9, 5, 6], [7, 8, 9, 7]],
        "labels": [[-100, 2, 3, 9], [-100, 9, -100, 6], [-100, 8, 9, -100]],
        "position_ids": [[0, 1, 2, 3], [0, 1, 0, 1], [0, 1, 2, 0]],
        "segment_ids": [[1, 1, 1, 1], [1, 1, 2, 2], [1, 1, 1, 0]],
    }


def test_whole_by_example(source):
    rows = source([[1], [2, 2, 2], [], [3] * 11, [4, 4]]).pack(5, mode="whole", add=())
    ids = [[3] * 5, [3] * 5, [2, 2, 2, 4, 4], [1, 3, 0, 0, 0]]
    assert lists(rows) == [{"input_ids": row} for row in ids]


@each_mode
@pytest.mark.parametrize(("length", "separator"), [(1, None), (7, 3), (64, None), (300, 8)])
def test_many_documents_are_as_in_the_model(source, mode, length, separator):
    documents = log_normal(500, min(length, 40), seed=length)
    ds = source(documents).pack(length, mode=mode, separator=separator, add=ALL)
    model = [row for row, _ in packed(documents, length, mode, separator, source is streamed)]
    assert lists(ds) == model
    assert lists(ds.batch(5).unbatch()) == model


@pytest.mark.parametrize("kind", [sdbs.from_sequence, streamed])
def test_whole_fills_its_rows(kind):
    lengths = np.random.default_rng(0).lognormal(np.log(400), 1, 8000).astype(int)
    ones = np.ones(lengths.max(), np.uint8)
    rows = kind([ones[:n] for n in lengths]).pack(2048, mode="whole", add=(), dtype=np.uint8)
    ids = np.concatenate([batch["input_ids"] for batch in rows.batch(64)])
    assert ids.sum() == lengths.sum() > 0.995 * ids.size


@each_mode
@pytest.mark.parametrize("documents", [[], [[]], [[], []], [{"input_ids": [], "labels": []}]])
def test_nothing_packs_to_no_rows(source, mode, documents):
    assert list(source(documents).pack(4, mode=mode, separator=1)) == []


def test_fields_are_packed_alike(source):
    first = {"input_ids": [1, 2], "labels": [-100, 2], "weight": [0.5, 0.25], "kind": [7, 8]}
    second = {"input_ids": [3, 4], "labels": [3, -100], "weight": [1.5, 2.0], "kind": [9, 300]}
    documents = [{**each, "attention_mask": [1, 1]} for each in (first, second)]
    (row,) = source(documents).pack(7, separator=6, pad={"kind": -1}, add=(), dtype=np.int32)
    assert lists([row]) == [
        {
            "input_ids": [1, 2, 6, 3, 4, 6, 0],
            "labels": [-100, 2, 6, 3, -100, -100, -100],
            "weight": [0.5, 0.25, 0.25, 1.5, 2.0, 2.0, 0.0],
            "kind": [7, 8, 8, 9, 300, 300, -1],
        }
    ]
    assert [field.dtype.name for field in row.values()] == ["int32", "int32", "int32", "float64"]
    (row,) = source(documents).pack(5, pad=50, add="labels")
    assert row["labels"].tolist() == [-100, 2, -100, -100, -100]
    assert (row["input_ids"][-1], row["kind"][-1]) == (50, 0)


def test_documents_come_in_any_form():
    torch = require("torch")
    ids = np.array([1, 2, 3])
    forms = [
        ids.astype(">i4"),
        np.repeat(ids, 2)[::2],
        torch.tensor(ids),
        list(ids),
        ids.astype("u8"),
    ]
    forms += [
        {"attention_mask": np.ones(3, kind), "input_ids": ids} for kind in (bool, float, "i1")
    ]
    (row,) = sdbs.from_sequence(forms).pack(24, add=())
    assert lists([row]) == [{"input_ids": [1, 2, 3] * 8}]
    table = sdbs.from_arrays(np.asfortranarray([[1, 2], [3, 4]])).pack(4)
    assert table[0]["input_ids"].tolist() == [1, 2, 3, 4]


def test_the_order_of_fields_and_their_kinds():
    fields = {"b": [True, False], "input_ids": [1, 2], "h": np.float16([-1, 2])}
    documents = [fields, dict(reversed(fields.items()))]
    (row,) = sdbs.from_sequence(documents).pack(5, pad={"b": True, "h": -0.5}, add=())
    assert lists([row]) == [
        {
            "input_ids": [1, 2, 1, 2, 0],
            "b": [True, False, True, False, True],
            "h": [-1, 2, -1, 2, -0.5],
        }
    ]
    assert (row["b"].dtype, row["h"].dtype) == (bool, np.float16)


@pytest.mark.parametrize(
    ("value", "dtype"), [(65536, "uint16"), (-1, "uint32"), (2**31, "int32"), (-129, "int8")]
)
def test_an_id_that_does_not_fit_is_named_after_the_rows_before_it(source, value, dtype):
    seen = []
    with pytest.raises(ValueError, match=f"input_ids has the value {value}, which dtype {dtype}"):
        seen.extend(source([[1] * 100, [2] * 50 + [value, 2]]).pack(100, dtype=dtype))
    assert [row["input_ids"].tolist() for row in seen] == [[1] * 100]


@pytest.mark.parametrize("kind", [sdbs.from_sequence, streamed])
@pytest.mark.parametrize(
    ("document", "arguments", "error", "complaint"),
    [
        ("some text", {}, TypeError, "tokenise it first"),
        (np.ones((1, 3), int), {}, TypeError, r"shape \(1, 3\)"),
        (7, {}, TypeError, "the element is 7"),
        (([1], [2]), {}, TypeError, "a dict of fields"),
        ([1.5], {}, TypeError, "input_ids of dtype float64"),
        ([2**70], {}, TypeError, "lists of numbers"),
        ({}, {}, ValueError, "no field"),
        ({"input_ids": [1], "text": "a"}, {}, TypeError, "field 'text' is 'a': drop"),
        ({"input_ids": [1], "id": 3}, {}, TypeError, "field 'id' is 3"),
        ({"input_ids": [1], "m": None}, {}, TypeError, "field 'm' is None"),
        ({"input_ids": [1], "meta": {"a": [1]}}, {}, TypeError, "field 'meta'"),
        (
            {"input_ids": [1], "labels": [1, 2]},
            {},
            ValueError,
            "'input_ids' has 1 and 'labels' has 2",
        ),
        ({"input_ids": [1, 0], "attention_mask": [1, 0]}, {}, ValueError, "without padding"),
        ({"input_ids": [1], "position_ids": [0]}, {}, ValueError, "has position_ids already"),
        ({"ids": [1]}, {"separator": 1}, ValueError, "named input_ids to add a separator"),
        ({"ids": [1]}, {"add": "labels"}, ValueError, "named input_ids to add labels"),
        ({"ids": [1], "mask": [1]}, {"pad": 5}, ValueError, "would fill both"),
        ([1], {"pad": {"ids": 5}}, ValueError, "a value for 'ids'"),
        ([1], {"pad": -1, "dtype": "u2"}, ValueError, "cannot hold the pad value -1"),
        ({"input_ids": [1], "labels": [1]}, {"dtype": "u2"}, ValueError, "'labels'.*-100"),
    ],
)
def test_a_bad_document_is_refused_by_name(kind, document, arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        list(kind([document]).pack(4, **arguments))


@pytest.mark.parametrize("kind", [sdbs.from_sequence, streamed])
def test_every_document_needs_the_same_fields(kind):
    documents = [{"input_ids": [1] * 4}, {"input_ids": [1] * 4, "labels": [1] * 4}]
    with pytest.raises(ValueError, match=r"same fields.*'labels'"):
        list(kind(documents).pack(4))


@pytest.mark.parametrize(
    ("arguments", "error", "complaint"),
    [
        ({"length": 0}, ValueError, "at least 1"),
        ({"length": 2**24 + 1}, ValueError, "the limit"),
        ({"mode": "best"}, ValueError, "mode must be one of"),
        ({"add": ["attention_mask"]}, ValueError, "name in add must be one of"),
        ({"separator": "</s>"}, TypeError, "separator must be an integer"),
        ({"separator": 70_000, "dtype": "u2"}, ValueError, "70000, for the separator"),
        ({"add": ["labels"], "dtype": "u2"}, ValueError, "-100, for labels"),
        ({"length": 512, "dtype": "u1"}, ValueError, "511, for position_ids"),
        ({"dtype": float}, TypeError, "NumPy's integers"),
        ({"pad": None}, TypeError, "pad must be a number"),
    ],
)
def test_a_bad_argument_is_refused_at_once(arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        sdbs.from_sequence([[1]]).pack(**{"length": 4} | arguments)


def test_what_is_indexed(tmp_path):
    tokens = sdbs.from_tokens(write_megatron(tmp_path / "a", [[1, 2], [3], [4], [5, 6]]))
    mapped = tokens.map(lambda ids: ids)
    indexed = [tokens.split(0.5, 0.5)[0], tokens.shuffle(reshuffle=False), tokens.select([1, 1])]
    for ds in *indexed, mapped.cache().skip(1), tokens.concatenate(tokens), tokens.pack(2, add=()):
        assert len(ds.pack(1)) == len(list(ds.pack(1)))
    for ds in mapped, tokens.shuffle(), tokens.repeat(), tokens.concatenate(mapped):
        assert "stream" in repr(ds.pack(2))
        assert len(ds.pack(2).head(3)) == 3


def test_a_stream_warns_that_every_rank_repeats_its_work():
    stream = streamed([[1, 2]]).pack(4)
    with pytest.warns(UserWarning, match=r"every rank.*cache"):
        stream.batch(2).auto_shard(2, 0)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        stream.cache().auto_shard(2, 0)
        sdbs.from_sequence([[1, 2]]).pack(4).auto_shard(2, 0)


@each_mode
def test_an_endless_stream_is_read_through_a_bounded_window(mode):
    read = []
    rows = sdbs.range(10**12).map(lambda n: read.append(n) or [1, 2, 3]).pack(8, mode=mode)
    assert len(rows.head(3)) == 3
    assert len(read) < 3000


def test_a_failure_in_a_stream_comes_after_the_rows_before_it():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(sdbs.range(9).map(lambda n: [1 // int(5 - n)] * 3).pack(4))
    assert len(seen) == 3


@each_mode
def test_a_list_that_changes_is_planned_again_or_refused(mode):
    documents = [[1, 2], [3]]
    ds = sdbs.from_sequence(documents).pack(4, mode=mode, add=())
    assert lists(ds) == [{"input_ids": [1, 2, 3, 0]}]
    documents[1] = [4, 5]
    assert lists(ds) == [{"input_ids": [1, 2, 4, 5]}]
    documents[1].append(6)
    with pytest.raises(ValueError, match="not as long as when pack"):
        list(ds)


@pytest.mark.parametrize("change", [{"length": 5}, {"mode": "whole"}, {"separator": 0}])
def test_a_state_of_other_packing_is_refused(change):
    documents = sdbs.from_sequence([[1, 2, 3]] * 9)
    state = documents.pack(4).loader().state_dict()
    with pytest.raises(ValueError, match="another shape"):
        documents.pack(**{"length": 4} | change).loader().load_state_dict(state)


def test_a_mix_of_packed_rows_has_the_same_global_batches_on_any_ranks():
    parts = [sdbs.from_sequence(log_normal(60, 200, seed)).pack(512).shuffle() for seed in (1, 2)]
    rows = sdbs.mix(parts, [0.7, 0.3], until=10**12)
    state = rows.auto_shard(2, 0).batch(6).loader().state_dict() | {"position": 10**11}
    wanted = [rows[10**11 + i] for i in range(12)]
    for ranks in 1, 3, 4:
        for rank in range(ranks):
            loader = rows.auto_shard(ranks, rank).batch(12 // ranks).loader()
            loader.load_state_dict(state)
            batch = next(iter(loader))
            assert lists(sdbs.from_arrays(batch)) == lists(wanted[rank::ranks])


@pytest.mark.parametrize("add", ["position_ids", "segment_ids"])
def test_cu_seqlens(add):
    rows = sdbs.from_sequence([[1], [2], [3] * 8, [4]]).pack(4, add=add)
    bounds = sdbs.cu_seqlens(rows.batch(3)[0])
    assert (bounds.tolist(), bounds.dtype) == ([0, 1, 2, 4, 8, 10, 11, 12], np.int32)
    assert sdbs.cu_seqlens(rows[1]).tolist() == [0, 4]
    with pytest.raises(ValueError, match=r"segment_ids or position_ids, not .'input_ids'"):
        sdbs.cu_seqlens({"input_ids": bounds})


def test_cu_seqlens_of_tensors():
    torch = require("torch")
    (batch,) = sdbs.torch.Loader(sdbs.from_sequence([[1], [2, 3, 4]]).pack(2).batch(2))
    bounds = sdbs.cu_seqlens(batch)
    assert (bounds.tolist(), bounds.dtype) == ([0, 1, 2, 4], torch.int32)
