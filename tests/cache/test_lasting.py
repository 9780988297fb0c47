"""Stored caches outlive upgrades and their graphs, and say why they were not found."""

import json
import pickle
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import sdbs
from sdbs import _cli
from sdbs._fingerprint import packages

RELEASED = Path(__file__).parent / "format_1"

# As the first release computes them.
PINNED = {
    "fffa5918c039e32820c8e6ffb0dfd7fc": lambda: sdbs.range(2, 40, 3),
    "3ef6b55d768265831a52ce2dc0682f91": lambda: (
        sdbs.range(40).shuffle(seed=3, reshuffle=False).skip(1).take(9).repeat(2)
    ),
    "eb6d0b9e9530e5d77a4835ece959ae73": lambda: sdbs.zip(
        sdbs.range(8).shard(2, 1), sdbs.range(9).split(0.5, 0.5)[1]
    ).batch(2),
    "1a57a7ace49d976f2ba98906324d0dc2": lambda: sdbs.from_sequence(
        [(i, f"é{i}", i / 3, 2**i, None) for i in range(99)]
    ),
}


@pytest.mark.parametrize("digits", PINNED)
def test_a_fingerprint_is_the_same_in_every_release(digits, monkeypatch):
    monkeypatch.setattr(sdbs, "__version__", "99.0")
    assert PINNED[digits]().cache().cache_stats().fingerprint == digits


def test_an_upgrade_keeps_the_caches_of_functions_that_use_sdbs(monkeypatch):
    inner, make = sdbs.range(3), sdbs.range
    ds = sdbs.range(2).flat_map(lambda _: sdbs.zip(inner, make(3))).cache()
    before = ds.cache_stats().fingerprint
    monkeypatch.setattr(sdbs, "__version__", "99.0")
    monkeypatch.setattr(make, "__module__", "sdbs._elsewhere")
    assert ds.cache_stats().fingerprint == before


def rows_of(ds):
    return [repr(row) for row in ds]


@pytest.mark.parametrize("stream", [False, True])
def test_from_cache_gives_the_rows_and_the_draws_of_the_cache(tmp_path, stream):
    source = sdbs.range(30).filter(lambda x: x % 3) if stream else sdbs.range(20)
    cached = source.map(lambda x: {"ids": np.arange(x % 4), "text": str(x)}).cache(tmp_path / "a")
    want = rows_of(cached)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    (folder,) = (tmp_path / "b").iterdir()
    for copy in map(sdbs.from_cache, [tmp_path / "b", folder]):
        assert (len(copy), repr(copy[-1]), rows_of(copy)) == (20, want[-1], want)
        assert rows_of(pickle.loads(pickle.dumps(copy)).cache()) == want

    def train(ds):
        drawn = ds.shuffle().random_map(lambda row, rng: (row["ids"], rng.random()))
        return rows_of(drawn.auto_shard(2, 1).batch(4, pad=0))

    assert train(copy) == train(cached)


def test_from_cache_opens_the_released_format(tmp_path):
    shutil.copytree(RELEASED, tmp_path / "old")
    for folder in (tmp_path / "old").glob("[12]*"):
        ds = sdbs.from_cache(folder)
        assert len(list(ds)) == len(ds) > 0
    with pytest.raises(ValueError, match=r"holds 2 caches(.|\n)*11111(.|\n)*22222"):
        sdbs.from_cache(tmp_path / "old")


def test_from_cache_refuses_what_is_missing_unfinished_or_damaged(tmp_path):
    with pytest.raises(FileNotFoundError, match="no cache in"):
        sdbs.from_cache(tmp_path)
    cached = sdbs.range(9).map(str).cache(tmp_path)
    assert cached[0] == "0"
    with pytest.raises(ValueError, match="not complete: it has 1 of 9 rows"):
        sdbs.from_cache(tmp_path)
    list(cached.loader(threads=0))
    (rows,) = tmp_path.glob("*/rows")
    with rows.open("r+b") as file:
        file.seek(-1, 2)
        file.write(b"x")
    with pytest.raises(sdbs.CorruptDataError, match=r"row 8 of the cache in .* is damaged"):
        list(sdbs.from_cache(tmp_path))


def told(ds):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        list(ds)
        list(ds)
    return [str(each.message) for each in seen]


CELL = """
import types
size, config = {size}, types.SimpleNamespace(side={side}, secret="hunter2")
def decode(x): return len(x) * size * config.side + {code} + len(config.secret)
"""


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        ({"size": 3}, "map(decode): the global `size` changed"),
        ({"side": 3}, "map(decode): the global `config.side` changed"),
        ({"code": 3}, "map(decode): its code changed"),
        ({"take": 3}, "take(2) became take(3)"),
        ({"key": 3}, "`key` changed"),
        ({"touched": 3}, "3 files changed"),
        ({"files": 6}, "2 files added"),
    ],
)
def test_a_miss_is_explained_once(tmp_path, capsys, edit, words):
    def build(size=2, side=2, code=2, take=2, key=2, touched=0, files=4):
        for i in range(files):
            if i < touched or not (tmp_path / f"{i}.txt").exists():
                (tmp_path / f"{i}.txt").write_text("a" * touched)
        names = {"__name__": "__main__"}
        exec(CELL.format(size=size, side=side, code=code), names)
        ds = sdbs.from_files(tmp_path / "*.txt").map(names["decode"]).take(take)
        return ds.cache(tmp_path / "rows", key=key)

    assert told(build()) == []
    (older,) = (tmp_path / "rows").iterdir()
    (message,) = told(build(**edit))
    assert (
        f"{words}. The older one holds " in message and "KiB" in message and str(older) in message
    )
    assert ";" not in message and "hunter2" not in (older / "notes").read_text()
    _cli.main(["cache", "list", str(tmp_path / "rows")])
    assert f"begun after {older.name}, which holds" in (listed := capsys.readouterr().out)
    assert words in listed


def test_an_upgraded_package_is_named(tmp_path, monkeypatch):
    ds = sdbs.range(2).map(np.negative).cache(tmp_path)
    list(ds)
    real = packages.version
    monkeypatch.setattr(packages, "version", lambda m: "numpy-9" if "numpy" in m else real(m))
    assert "became numpy-9" in told(ds)[0]


def test_other_datasets_in_the_folder_are_not_remarked_on(tmp_path):
    for name in "ab":
        (tmp_path / name).write_text(name)
        assert told(sdbs.read_lines(tmp_path / name).cache(tmp_path / "rows")) == []
    for ds in (sdbs.range(4).map(str), sdbs.range(4).map(int)):
        for rank in range(2):
            assert told(ds.auto_shard(2, rank).cache(tmp_path / "rows")) == []


@pytest.mark.parametrize("notes", [None, "{", json.dumps({"format": 2})])
def test_an_older_cache_without_notes_is_still_pointed_out(tmp_path, notes):
    list(sdbs.range(2).cache(tmp_path, key=1))
    (file,) = tmp_path.glob("*/notes")
    file.write_text(notes) if notes else file.unlink()
    assert "what changed is not known" in told(sdbs.range(2).cache(tmp_path, key=2))[0]
