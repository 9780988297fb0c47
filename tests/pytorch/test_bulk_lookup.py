"""`from_sequence` over a dataset with `__getitems__`."""

import sys
import types

import numpy as np
import pytest
from support import require
from torch_cases import data

import sdbs


class Bulk:
    def __init__(self):
        self.singly, self.together = [], []

    def __len__(self):
        return 3000

    def __getitem__(self, i):
        self.singly.append(i)
        return 7 // (i != 2999) * i

    def __getitems__(self, indices):
        self.together.append(len(indices))
        return [7 // (i != 2999) * i for i in indices]


def rows_of(batches, **options):
    return np.concatenate(list(batches.loader(**options))).tolist()


@pytest.mark.parametrize("size", [64, 2500])
def test_many_rows_are_asked_for_at_once(size):
    batches = sdbs.from_sequence(rows := Bulk()).take(2560).shuffle().batch(size)
    expected = [7 * row for row in sdbs.range(2560).shuffle()]
    assert rows_of(batches, threads=0) == expected
    assert (rows.singly, sum(rows.together)) == ([], 2560)
    assert min(size, 1024) <= max(rows.together) <= 1024
    assert rows_of(batches, threads=3) == expected


def test_an_error_among_many_rows_is_raised_for_its_own_and_can_be_ignored():
    with pytest.raises(ZeroDivisionError) as caught:
        list(sdbs.from_sequence(Bulk()).batch(64))
    assert "2999" in str(getattr(caught.value, "__notes__", caught.value))
    with pytest.warns(UserWarning, match="2999"):
        rows = rows_of(sdbs.from_sequence(Bulk()).ignore_errors().batch(64))
    assert (len(rows), rows[:2999]) == (3000, list(range(0, 7 * 2999, 7)))


class Collated(Bulk):
    def __init__(self, fields):
        super().__init__()
        self.fields = fields

    def __getitems__(self, indices):
        return [indices] * self.fields


class Overridden(Bulk):
    def __getitem__(self, i):
        return -i


@pytest.mark.parametrize("size", [2, 3, 4])
@pytest.mark.parametrize(
    "rows", [*map(Collated, (1, 2, 3)), Overridden(), data.Subset(Overridden(), range(12))]
)
def test_getitems_is_passed_over_where_it_would_give_other_rows(rows, size):
    batches = sdbs.from_sequence(rows).take(12).batch(size)
    assert rows_of(batches, threads=0) == [rows[i] for i in range(12)]


def test_a_dataset_that_opens_a_file_keeps_taking_turns(tmp_path):
    (path := tmp_path / "rows").write_bytes(bytes(range(200)))

    class Seeking:
        file, together = None, 0

        def __len__(self):
            return 200

        def __getitem__(self, i):
            self.file = self.file or open(path, "rb")  # noqa: SIM115
            self.file.seek(i)
            return self.file.read(1)[0]

        def __getitems__(self, indices):
            self.together += 1
            return [self[i] for i in indices]

    rows = Seeking()
    assert rows_of(sdbs.from_sequence(rows).batch(8), threads=3) == list(range(200))
    assert rows.together == 0
    rows.file.close()


@pytest.mark.parametrize(
    ("kind", "column", "in_bulk"),
    [
        (None, [1, None], True),
        ("custom", [1, 2], False),
        ("numpy", [[{"a": 1}]], True),
        ("numpy", [[{"a": 1}, {"a": None}]], False),
        ("numpy", [1, 2], True),
        ("numpy", [0.5, 1.5], False),
        ("torch", [0.5, 1.5], True),
        ("torch", [1, None], False),
    ],
)
def test_a_hugging_face_dataset_whose_rows_affect_each_other(kind, column, in_bulk, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", types.SimpleNamespace(Dataset=Bulk))
    rows = Bulk()
    rows.format, rows.data = {"type": kind}, require("pyarrow").table({"x": column})
    rows_of(sdbs.from_sequence(rows).take(16).batch(8), threads=0)
    assert bool(rows.together) == in_bulk
