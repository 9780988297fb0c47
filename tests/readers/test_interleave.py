"""The files of an interleave are read at the same time, and nothing else shows it."""

import random
import threading

import pytest
from formats import before_damage
from support import PATIENCE

import sdbs
from sdbs._readers import storage


@pytest.fixture
def read(monkeypatch):
    """read(blocks, names, width) has `blocks(name)` give the content of each file."""

    def read(blocks, names, width):
        monkeypatch.setattr(storage, "blocks", lambda path, *_: blocks(path))
        return sdbs.read_lines(sdbs.from_sequence(names), interleave=width, encoding="utf-8")

    return read


def test_every_block_is_read_beside_those_of_the_other_files(read):
    together = threading.Barrier(4, timeout=PATIENCE)

    def blocks(name):
        for n in range(3):
            together.wait()
            yield f"{name}{n}\n".encode()

    lines = read(blocks, list("abcd"), 4).loader(threads=1)
    assert list(lines) == [f"{name}{n}" for n in range(3) for name in "abcd"]


def test_the_next_files_are_opened_ahead_but_no_more(read):
    opened, ahead = [], threading.Event()

    def blocks(name):
        opened.append(name)
        if len(opened) == 4:
            ahead.set()
        while True:
            yield b"line\n"

    with read(blocks, list("abcdefgh"), 2).batch(50).loader(threads=1) as loader:
        batches = iter(loader)
        assert next(batches) == ["line"] * 50
        assert ahead.wait(PATIENCE)
    assert sorted(opened) == list("abcd")


def test_without_threads_the_consumer_reads_everything(read):
    def blocks(name):
        yield b"%d\n" % threading.get_ident()

    assert set(read(blocks, list("abc"), 2).loader(threads=0)) == {str(threading.get_ident())}


def test_draws_and_order_are_those_of_one_thread(write):
    draw = random.Random(0)
    files = ["".join(f"{n}-{i}\n" for i in range(draw.choice([0, 1, 90, 900]))) for n in range(90)]
    paths = [write(text.encode(), str(n)) for n, text in enumerate(files)]
    for width in (2, 7, 40):
        lines = sdbs.read_lines(paths, interleave=width).batch(100)
        drawn = lines.random_map(lambda batch, rng: (batch, rng.random()))
        assert list(drawn.loader(threads=2)) == list(drawn.loader(threads=0))


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize(("bad", "error"), [(7, TypeError), ("gone", FileNotFoundError)])
def test_a_file_that_cannot_be_opened_fails_at_its_turn(write, threads, bad, error):
    paths = [write(b"a\nb\nc\n", "0"), write(b"x\n", "1"), bad]
    got = []
    with pytest.raises(error) as caught:
        got.extend(sdbs.read_lines(sdbs.from_sequence(paths), interleave=2).loader(threads=threads))
    assert got == list("axbc")
    assert len(caught.value.__notes__) == 1


def test_a_failure_that_is_never_reached_is_never_raised(write):
    paths = [write(b"a\nb\n", "0"), write(b"x\ny\n", "1"), write(b"\xff", "2")]
    lines = sdbs.read_lines(paths, interleave=2)
    assert list(lines.take(4)) == before_damage(lines, "2, line 1") == list("axby")


def test_a_read_that_outlasts_its_loader_closes_its_file_afterwards(read):
    stuck, free, closed = threading.Event(), threading.Event(), threading.Event()

    def blocks(name):
        try:
            yield b"line\n"
            if name == "b":
                stuck.set()
                free.wait(PATIENCE)
            yield b"line\n"
        finally:
            if name == "b":
                closed.set()

    lines = iter(read(blocks, list("ab"), 2).loader(threads=1))
    assert next(lines) == "line" and stuck.wait(PATIENCE)
    del lines
    free.set()
    assert closed.wait(PATIENCE)
