"""A file that changes once its chunks are in memory, where no read would notice."""

import gzip
import os

import pytest
from formats import parquet
from shards import save
from support import require

import sdbs


def write_parquet(path, word):
    require("pyarrow")
    return save(path, parquet([{"word": word}] * 3))


def write_packed(path, word):
    return save(path, gzip.compress(f'{{"word": "{word}"}}\n'.encode() * 3))


@pytest.fixture(
    params=[
        (sdbs.from_parquet, write_parquet, "a.parquet"),
        (sdbs.from_jsonl, write_packed, "a.gz"),
    ],
    ids=["parquet", "gzip"],
)
def case(request, tmp_path):
    """A source of "old" rows, and what rewrites its file."""
    source, write, name = request.param
    path = write(tmp_path / name, "old")
    return lambda: source(path), lambda: write(path, "newer")


def words(dataset):
    return [row["word"] for row in dataset]


def test_the_next_pass_raises(case):
    make, rewrite = case
    dataset = make()
    assert words(dataset) == ["old"] * 3
    rewrite()
    with pytest.raises(sdbs.FileChangedError, match="make the dataset again"):
        next(iter(dataset))


USES = {
    "indexed": lambda rows, path: words(rows.cache(path)),
    "stream": lambda rows, path: words(rows.filter(bool).cache(path)),
    "lookups": lambda rows, path: [rows.cache(path)[n]["word"] for n in range(3)],
    "held": lambda rows, path: words(sdbs.range(3).map(lambda n: rows[n]).cache(path)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_old_rows_are_never_stored_for_the_new_file(case, use, tmp_path):
    make, rewrite = case
    dataset = make()
    assert words(dataset) == ["old"] * 3
    rewrite()
    with pytest.raises(sdbs.FileChangedError):
        use(dataset, tmp_path / "cache")
    assert use(make(), tmp_path / "cache") == ["newer"] * 3


def test_a_change_in_mid_pass_is_no_bad_element(tmp_path):
    paths = [save(tmp_path / name, b"row\n") for name in "ab"]
    rows = iter(sdbs.from_lines(paths).ignore_errors().loader(threads=0))
    assert next(rows) == "row"
    os.utime(paths[1])
    with pytest.raises(sdbs.FileChangedError):
        list(rows)


def test_a_relative_path_means_the_folder_of_the_call(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        save(tmp_path / name / "rows", name.encode())
    monkeypatch.chdir(tmp_path / "a")
    dataset = sdbs.from_lines("rows")
    monkeypatch.chdir(tmp_path / "b")
    assert list(dataset) == ["a"]
