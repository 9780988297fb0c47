"""The stored index: its format, its folder, and the processes that share it."""

import fcntl
import os
import random
import shutil
import signal
import struct
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from formats import crc32c, tar
from shards import INDEXED, save, words
from support import PATIENCE

import sdbs
from sdbs._cli import main
from sdbs._files import indexes, progress, scanning
from sdbs._storage import File

FIXTURES = Path(__file__).parent / "index_format_1"


@pytest.fixture
def folder():
    return Path(os.environ["SDBS_INDEX_DIR"])


@pytest.fixture
def scanned(monkeypatch):
    """The names of the files that this process has scanned."""
    names, scan = [], scanning.scan

    def noting(file, *arguments):
        names.append(os.path.basename(file.path))
        return scan(file, *arguments)

    monkeypatch.setattr(scanning, "scan", noting)
    return names


def lines(tmp_path, name="a", count=3):
    return save(tmp_path / name, INDEXED["lines"].encode(words(count)))


@pytest.mark.parametrize("kind", INDEXED)
def test_indexes_of_format_1_still_open(kind, monkeypatch, scanned):
    """They were made for a URL, so that their names do not depend on where the tests are."""
    format, url = INDEXED[kind], f"memory://shards/{kind}"
    content = format.encode(["one", "three"])
    monkeypatch.setattr("sdbs._storage.identify", lambda *_: [File(url, len(content), "v1")])
    monkeypatch.setattr("sdbs._storage.check_unchanged", lambda *_: None)
    monkeypatch.setattr("sdbs._storage.read", lambda file, start, stop: content[start:stop])
    ds = format.source(sdbs.from_sequence([url]), index=FIXTURES)
    assert list(ds) == [format.element("one"), format.element("three")]
    assert scanned == []


def test_the_format_is_as_the_manual_draws_it(tmp_path, folder):
    content = tar([("ab.JPG", "xyz")])
    assert len(sdbs.from_tar(save(tmp_path / "a", content))) == 1
    (image,) = [path.read_bytes() for path in folder.iterdir()]
    entry = struct.pack("<I2s3Q3I3s", 2, b"ab", 512, 3, 3, crc32c(content[:512]), 0, 3, b"jpg")
    body = struct.pack("<2Q", 0, len(entry)) + entry
    fields = b"SDBSINDX", 1, 3, image[16:32], 1, len(content), 1, 0, len(body), 1, 515, crc32c(body)
    head = struct.pack("<8s2I16s7QI", *fields)
    assert image == head + struct.pack("<I", crc32c(head)) + body


def test_only_new_and_changed_files_are_scanned(tmp_path, scanned):
    paths = [lines(tmp_path, name) for name in "abc"]
    assert len(sdbs.from_lines([*paths, paths[0]])) == 12
    assert sorted(scanned) == ["a", "b", "c"]
    paths[1:] = lines(tmp_path, "b", 5), paths[2], lines(tmp_path, "d")
    assert len(sdbs.from_lines(paths)) == 14
    assert sorted(scanned[3:]) == ["b", "d"]
    assert sorted(os.listdir(tmp_path)) == ["a", "b", "c", "d"]


def test_each_way_of_reading_a_file_has_its_own_index(tmp_path):
    path = save(tmp_path / "a", b'\xef\xbb\xbf"a"\n\n')
    for _ in range(2):
        assert list(sdbs.from_jsonl(path)) == ["a"]
        assert list(sdbs.from_lines(path)) == ['"a"', ""]
        assert list(sdbs.from_lines(path, encoding="utf-8")) == ['\ufeff"a"', ""]


def test_where_indexes_live(tmp_path, folder, monkeypatch):
    path = lines(tmp_path)
    len(sdbs.from_lines(path, index=tmp_path / "named"))
    assert not folder.exists()
    monkeypatch.delenv("SDBS_INDEX_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    len(sdbs.from_lines(path))
    assert os.listdir(tmp_path / "caches/sdbs/index") == os.listdir(tmp_path / "named") != []


def test_any_damage_to_an_index_has_it_made_again(tmp_path, folder, scanned):
    path = lines(tmp_path)
    len(sdbs.from_lines(path))
    (stored,) = folder.iterdir()
    good = stored.read_bytes()
    flipped = [good[:at] + bytes([good[at] ^ 1]) + good[at + 1 :] for at in range(len(good))]
    for count, damaged in enumerate([*flipped, b"", good[:-1], good + b"\0"], 2):
        stored.write_bytes(damaged)
        assert list(sdbs.from_lines(path)) == words(3)
        assert (len(scanned), stored.read_bytes()) == (count, good)


@pytest.mark.parametrize("fate", ["damaged", "removed"])
def test_an_index_that_goes_bad_under_a_dataset_is_made_again(fate, tmp_path, folder, scanned):
    ds = sdbs.from_lines(lines(tmp_path, count=30_000))
    assert len(ds) == 30_000
    (stored,) = folder.iterdir()
    if fate == "damaged":
        with stored.open("r+b") as file:
            file.seek(200_000)
            file.write(b"\xff")
        assert (ds[0], scanned) == ("w0000", ["a"])
    else:
        shutil.rmtree(folder)
    assert list(ds) == words(30_000)
    assert scanned == ["a", "a"]


def test_a_folder_that_cannot_be_written_warns_once(tmp_path):
    paths = [lines(tmp_path, name) for name in "ab"]
    ds = sdbs.from_lines(paths, index=paths[0] / "below-a-file")
    with pytest.warns(UserWarning, match="kept in memory.*SDBS_INDEX_DIR") as seen:
        assert [*ds, *ds] == words(3) * 4
    assert len(seen) == 1


def claimed(path, folder):
    """Holds the lock on the file's index, as another process would. Returns the index too."""
    len(sdbs.from_lines(path))
    (stored,) = folder.iterdir()
    image = stored.read_bytes()
    stored.unlink()
    part = stored.with_suffix(".part").open("wb", buffering=0)
    fcntl.flock(part, fcntl.LOCK_EX)
    return part, image, stored


def test_a_file_that_another_process_is_at_is_left_to_it(tmp_path, folder, scanned, monkeypatch):
    paths = [lines(tmp_path, name) for name in "ab"]
    part, image, stored = claimed(paths[0], folder)
    waiting, make = threading.Event(), indexes.Indexes._make

    def watched(self, file, wait, *arguments):
        if wait:
            waiting.set()
        return make(self, file, wait, *arguments)

    def finish():
        with part:
            assert waiting.wait(PATIENCE)
            part.write(image)
            os.replace(part.name, stored)

    monkeypatch.setattr(indexes.Indexes, "_make", watched)
    threading.Thread(target=finish).start()
    assert len(sdbs.from_lines(paths)) == 6
    assert scanned == ["a", "b"]


def test_a_process_that_is_stuck_holds_nobody_up(tmp_path, folder, monkeypatch):
    part, image, stored = claimed(path := lines(tmp_path), folder)
    monkeypatch.setattr(indexes, "PATIENCE_SECONDS", 0.05)
    with part:
        assert len(sdbs.from_lines(path)) == 3
    assert stored.read_bytes() == image


def test_what_a_killed_builder_left_is_no_part_of_the_index(tmp_path, folder):
    part, image, stored = claimed(path := lines(tmp_path), folder)
    with part:
        part.write(b"x" * 2 * len(image))
    assert len(sdbs.from_lines(path)) == 3
    assert stored.read_bytes() == image


def test_a_file_of_very_many_lines(tmp_path):
    ds = sdbs.from_lines(save(tmp_path / "a", b"first\n" + b"\n" * 600_000 + b"last"))
    assert (len(ds), ds[0], ds[200_000], ds[-1]) == (600_002, "first", "", "last")


def test_without_locks_each_process_does_its_own(tmp_path, folder, monkeypatch):
    def refuse(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", refuse)
    assert list(sdbs.from_lines(lines(tmp_path))) == words(3)
    assert [path.suffix for path in folder.iterdir()] == [".index"]


def test_a_long_build_shows_progress(tmp_path, monkeypatch, capsys):
    len(sdbs.from_lines(lines(tmp_path)))
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    len(sdbs.from_lines([lines(tmp_path, name, 500) for name in "bc"]))
    assert (
        capsys.readouterr().err.splitlines()[-1] == "sdbs: indexed 2 of 2 files, 5.9 KiB of 5.9 KiB"
    )


def test_ctrl_c_stops_a_build_and_leaves_nothing(tmp_path, folder, monkeypatch):
    stopped = threading.Event()

    def endless(file, format, identity, progress, cpus):
        os.kill(os.getpid(), signal.SIGINT)
        assert progress.stop.wait(PATIENCE)
        stopped.set()
        progress.advance()

    ds = sdbs.from_lines(lines(tmp_path))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scanning, "scan", endless)
        len(ds)
    assert stopped.wait(PATIENCE)
    assert list(ds) == words(3)
    assert [path.suffix for path in folder.iterdir()] == [".index"]


def test_the_command_builds_a_folder_that_can_be_copied(tmp_path, scanned, capsys):
    names = {"lines": "a.txt", "jsonl": "b.jsonl", "tfrecord": "c.tfrecord-0-of-1", "tar": "d.tar"}
    paths = {
        kind: save(tmp_path / name, INDEXED[kind].encode(words(2))) for kind, name in names.items()
    }
    assert main(["index", str(tmp_path / "?.*"), "--to", str(tmp_path / "built")]) == 0
    assert "from_tar: 2 rows in 1 file, 1 scanned now" in capsys.readouterr().out
    shutil.copytree(tmp_path / "built", tmp_path / "copy")
    for kind, path in paths.items():
        assert len(list(INDEXED[kind].source(path, index=tmp_path / "copy"))) == 2
    assert len(scanned) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a"], "pass --format"),
        (["a", "--format", "tfrecord"], "a, byte 0"),
        (["a", "--format", "lines", "--to", "a/b"], "cannot be stored"),
        (["a", "--format", "lines", "--storage-options", "[]"], "JSON object"),
        (["b.txt"], "no file matches"),
    ],
)
def test_the_command_says_what_is_wrong(arguments, message, tmp_path, monkeypatch, capsys):
    lines(tmp_path)
    monkeypatch.chdir(tmp_path)
    assert main(["index", *arguments]) == 1
    assert message in capsys.readouterr().err


BUILDERS = """
import itertools, os, signal, sys, sdbs

def die_at(moment):
    '''At that call into C, of those that the index's own code makes.'''
    calls = itertools.count()
    def watch(frame, event, argument):
        ours = event.startswith("c_") and "_files" in frame.f_code.co_filename
        if ours and next(calls) == moment:
            os.kill(os.getpid(), signal.SIGKILL)
    __import__("threading").setprofile(watch)

for line in sys.stdin:
    folder, moment = line.split()
    children = []
    for killed in (True, False):
        if not (child := os.fork()):
            if killed:
                die_at(int(moment))
            os._exit(len(sdbs.from_lines(sys.argv[1], index=folder)) != 6 * 3000)
        children.append(child)
    print(*(os.waitpid(child, 0)[1] for child in children), flush=True)
"""


def test_builders_leave_good_indexes_whenever_one_is_killed(tmp_path, scanned):
    for name in "abcdef":
        lines(tmp_path, name, 3000)
    draw, pattern = random.Random(0), str(tmp_path / "?")
    folders = [tmp_path / f"index-{n}" for n in range(2 * int(os.environ.get("SDBS_KILLS", 5)))]
    orders = "".join(f"{folder} {draw.randrange(200)}\n" for folder in folders)
    done = subprocess.run(
        [sys.executable, "-c", BUILDERS, pattern],
        input=orders,
        text=True,
        capture_output=True,
        check=True,
    )
    endings = [line.split() for line in done.stdout.splitlines()]
    assert {survivor for _, survivor in endings} == {"0"}
    assert sum(victim == "9" for victim, _ in endings) >= len(folders) / 4
    for folder in folders:
        assert list(sdbs.from_lines(pattern, index=folder)) == words(3000) * 6
    assert scanned == []
