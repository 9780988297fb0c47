"""Caches on disk: their format, damage to them, and `sdbs cache`."""

import gc
import os
import random
import re
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest
from formats import crc32c
from rows import Point, assert_same, every_kind

import sdbs
from sdbs._cache.opener import Opener
from sdbs._cli import main

FIXTURE = Path(__file__).parent / "format_1"


def row(i):
    return {"id": i, "x": np.full(i % 7 * 50, i, np.int32), "name": None if i % 5 else f"n{i}"}


def fixed_row(i):
    return np.full(3, i, np.float32), i


def cached(path, make=row, stream=False, count=40):
    source = sdbs.from_generator(lambda: range(count)) if stream else sdbs.range(count).map(int)
    return source.map(make).cache(path)


def stored(path, **how):
    """Fills a cache, closes it, and gives its folder."""
    dataset = cached(path, **how)
    list(dataset)
    return path / dataset.cache_stats().fingerprint


def damage(folder, rng):
    file = folder / rng.choice(["header", "index", "index", "rows", "rows", "rows"])
    content = bytearray(file.read_bytes())
    at = rng.randrange(len(content))
    how = rng.choice(["flip", "flip", "cut", "zero", "swap", "remove"])
    if how == "flip":
        content[at] ^= 1 << rng.randrange(8)
    elif how == "cut":
        del content[at:]
    elif how == "zero":
        content[at : at + 512] = bytes(len(content[at : at + 512]))
    elif how == "swap":
        at -= at % 8
        content[at : at + 16] = content[at + 8 : at + 16] + content[at : at + 8]
    file.unlink()
    if how != "remove":
        file.write_bytes(content)


@pytest.mark.parametrize("make", [row, fixed_row])
@pytest.mark.parametrize("stream", [False, True], ids=["indexed", "stream"])
def test_damage_anywhere_never_yields_a_wrong_row(tmp_path, make, stream):
    good, noticed = stored(tmp_path / "good", make=make, stream=stream), 0
    expected = list(sdbs.range(40).map(int).map(make).batch(8, pad=0))
    for seed in range(100):
        folder = shutil.copytree(good, tmp_path / str(seed) / good.name)
        damage(folder, random.Random(seed))
        got = []
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                got.extend(cached(folder.parent, make, stream).batch(8, pad=0))
                assert len(got) == len(expected)
            except sdbs.CorruptDataError as error:
                assert stream and f"sdbs cache remove {folder}" in str(error)
                noticed += 1
        assert_same(got, expected[: len(got)])
        assert all("is damaged" in str(warning.message) for warning in caught)
        noticed += bool(caught)
        if not stream:  # it has been mended
            mended = cached(folder.parent, make)
            assert_same(list(mended.batch(8, pad=0)), expected)
            assert mended.cache_stats().misses == 0
    assert noticed > 50


def test_rows_of_another_cache_are_not_taken_for_its_own(tmp_path):
    own, other = stored(tmp_path, make=fixed_row), stored(tmp_path, make=lambda i: fixed_row(-i))
    for name in ("index", "rows"):
        shutil.copy(other / name, own / name)
    with pytest.warns(UserWarning, match="damaged"):
        assert [i for _, i in cached(tmp_path, fixed_row)] == list(range(40))


@pytest.mark.parametrize("change", ["remove", "cut"])
def test_files_removed_or_cut_between_passes_are_no_signal(tmp_path, change):
    dataset = cached(tmp_path)
    expected = list(dataset)
    folder = tmp_path / dataset.cache_stats().fingerprint
    shutil.rmtree(folder) if change == "remove" else os.truncate(folder / "rows", 10)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert_same(list(dataset), expected)


def test_a_newer_format_is_refused_by_name_and_left_alone(tmp_path):
    file = stored(tmp_path) / "header"
    header = bytearray(file.read_bytes())
    header[12] = 2
    header[:4] = crc32c(header[4:]).to_bytes(4, "little")
    file.write_bytes(header)
    with pytest.raises(sdbs.CorruptDataError, match=r"has format 2, .* reads format 1: upgrade"):
        list(cached(tmp_path))
    assert main(["cache", "prune", str(tmp_path)]) == 0 and file.read_bytes() == header


# FIXTURE was written by the release that introduced format 1. Never write it anew.
FIXTURE_ROWS = {
    "1" * 32: (False, [Point(np.full(3, i, np.float32), i) for i in range(5)]),
    "2" * 32: (True, [{"id": i, "values": every_kind()[i::2]} for i in range(2)]),
}


@pytest.mark.parametrize("name", FIXTURE_ROWS)
def test_a_cache_of_format_1_still_opens(name, tmp_path, monkeypatch):
    stream, rows = FIXTURE_ROWS[name]
    shutil.copytree(FIXTURE / name, tmp_path / name)
    monkeypatch.setattr(Opener, "_digits", lambda *_: name)
    source = sdbs.range(len(rows))
    never = (source.filter(bool) if stream else source).map(lambda _: 1 / 0)
    assert_same(list(never.cache(tmp_path)), rows)


def test_the_format_is_as_the_docs_draw_it():
    folder = FIXTURE / ("1" * 32)
    header, rows = (folder / "header").read_bytes(), (folder / "rows").read_bytes()
    assert header[:16] == crc32c(header[4:]).to_bytes(4, "little") + b"sdbsrows\1\0\0\0"
    assert (header[24], header[40], header[64:96], len(header)) == (5, 1, b"1" * 32, 4096)
    model_checksum = 0
    for slot, entry in enumerate(np.fromfile(folder / "index", "<u8").tolist()):
        assert entry >> 55 == 0xA5 << 1
        offset = entry % 2**55
        checksum, size = np.frombuffer(rows, "<u4", 2, offset).tolist()
        belonging = header[16:24] + np.array([slot, model_checksum], "<u8").tobytes()
        assert checksum == crc32c(belonging + rows[offset + 4 : offset + size])
        model_checksum = model_checksum or checksum
        if slot:
            values = np.full(3, slot - 1, "<f4").tobytes() + (slot - 1).to_bytes(8, "little")
            origin = (slot - 1).to_bytes(8, "little")
            assert rows[offset + 8 : offset + size] == origin + b"\0\0" + values


def command(capsys, *arguments):
    status = main(["cache", *map(str, arguments)])
    return status, "".join(capsys.readouterr())


def test_the_command_lists_and_verifies(tmp_path, capsys):
    def hostile(i):
        return i

    hostile.__name__ = "\x1b[2Jname"
    partial = cached(tmp_path, hostile)
    partial.head(3)
    folder = stored(tmp_path, stream=True)
    status, printed = command(capsys, "list", tmp_path)
    assert status == 0 and "building  3 of 40 rows" in printed and "map(\\x1b[2Jname)" in printed
    assert re.search(
        rf"{folder}  ready  40 rows  [1-9][\d.]* (Ki)?B  from_generator\(<lambda>\)", printed
    )
    del partial
    gc.collect()
    assert "partial  3 of 40 rows" in command(capsys, "list", tmp_path)[1]
    assert command(capsys, "verify", folder) == (0, f"{folder}  good  40 rows\n")
    os.truncate(folder / "rows", (folder / "rows").stat().st_size - 1)
    status, printed = command(capsys, "verify", tmp_path)
    assert status == 1 and "damaged  1 rows: remove" in printed and "good  3 rows" in printed
    assert command(capsys, "list", tmp_path / "typo")[0] == 1
    assert "no caches in" in command(capsys, "list")[1]


def test_the_command_removes_only_idle_caches_and_only_their_files(tmp_path, capsys):
    in_use = cached(tmp_path, fixed_row)
    list(in_use)
    idle, broken = stored(tmp_path), stored(tmp_path, stream=True)
    (broken / "header").write_bytes(b"broken")
    others = [idle / "notes.txt", tmp_path / "rows", tmp_path / ("a" * 32) / "rows"]
    others[2].parent.mkdir()
    for path in others:
        path.write_text("mine")
    status, printed = command(capsys, "remove", tmp_path)
    assert status == 1 and printed.count("removed") == 2 and printed.count("in use") == 1
    assert all(path.read_text() == "mine" for path in others) and not broken.exists()
    assert os.listdir(idle) == ["notes.txt"] and in_use.cache_stats().rows == 40


def test_the_command_prunes_failed_builds_and_old_caches(tmp_path, capsys):
    with pytest.raises(ZeroDivisionError):
        list(cached(tmp_path, lambda i: 1 / 0, stream=True))
    old, reopened = stored(tmp_path), stored(tmp_path, stream=True)
    assert command(capsys, "prune", tmp_path)[1].count("removed") == 1
    for folder in (old, reopened):
        os.utime(folder / "header", (0, 0))
    stored(tmp_path, stream=True)
    assert command(capsys, "prune", tmp_path, "--older-than", 30) == (0, f"{old}  removed\n")
    assert list(tmp_path.iterdir()) == [reopened]
