"""Readers under the engine: interleaving, sharding, resuming, threads, and letting go of files."""

import collections
import gc
import itertools
import json
import os
import random
import sys
import threading
import time

import pytest
from formats import before_damage
from support import PATIENCE, require

import sdbs
from sdbs._readers import storage
from sdbs._storage import local

Opened = collections.namedtuple("Opened", "name file")
SIZES = [3, 0, 7, 1, 4]
FILES = [[f"{file}-{n}" for n in range(size)] for file, size in enumerate(SIZES)]


@pytest.fixture
def paths(format, write):
    return [str(write(format.encode(words), f"shard-{n}")) for n, words in enumerate(FILES)]


@pytest.fixture
def opened(monkeypatch):
    """Each file that a reader opens."""
    files = []

    def noting(original):
        def open_file(path, *arguments, **options):
            file = original(path, *arguments, **options)
            files.append(Opened(os.fsdecode(path), file))
            return file

        return open_file

    pyarrow = require("pyarrow")
    monkeypatch.setattr(local, "open", noting(open), raising=False)
    monkeypatch.setattr(pyarrow, "OSFile", noting(pyarrow.OSFile))
    return files


def interleaved(files, width):
    """A lane whose file ends loses its turn, and starts the next file at its next."""
    waiting, lanes, words = collections.deque(files), [None] * width, []
    for lane in itertools.cycle(range(width)):
        if not waiting and not any(lanes):
            return words
        if waiting and not lanes[lane]:
            lanes[lane] = iter(waiting.popleft())
        if lanes[lane] and (word := next(lanes[lane], None)):
            words.append(word)
        else:
            lanes[lane] = None


@pytest.mark.parametrize("width", [1, 2, 3, 100])
def test_the_order_depends_on_neither_threads_nor_blocks(format, paths, width, monkeypatch):
    expected = list(map(format.element, interleaved(FILES, width)))
    assert len(expected) == sum(SIZES)
    for threads, block in itertools.product([0, 1, 4], [5, 4096]):
        monkeypatch.setattr(storage, "BLOCK_BYTES", block)
        assert list(format.read(paths, interleave=width).loader(threads=threads)) == expected


@pytest.mark.parametrize("policy", ["file", "file_or_data"])
@pytest.mark.parametrize("ranks", [1, 2, 5])
def test_a_rank_opens_only_its_own_files(format, paths, opened, policy, ranks):
    dataset = format.read(paths, interleave=2)
    for rank in range(ranks):
        opened.clear()
        share = list(dataset.auto_shard(ranks, rank, policy=policy))
        assert share == list(map(format.element, interleaved(FILES[rank::ranks], 2)))
        assert sorted(file.name for file in opened) == paths[rank::ranks]


def test_fewer_files_than_ranks(format, paths):
    dataset = format.read(paths)
    with pytest.raises(sdbs.ShardError, match="from_files"):
        dataset.auto_shard(6, 0, policy="file")
    assert list(dataset.auto_shard(6, 1, policy="file_or_data")) == list(dataset)[1::6]


def test_shuffled_files_are_dealt_without_loss_and_draw_apart(format, paths):
    files = sdbs.from_files(paths).shuffle(seed=1)
    dataset = format.read(files).random_map(lambda element, rng: (repr(element), rng.random()))
    loaders = [dataset.auto_shard(2, rank, policy="file").loader() for rank in range(2)]
    epochs = [[pair for loader in loaders for pair in loader] for _ in range(3)]
    everything = sorted(map(repr, format.read(paths)))
    assert all(sorted(name for name, _ in epoch) == everything for epoch in epochs)
    assert len({tuple(name for name, _ in epoch) for epoch in epochs}) > 1
    assert len({draw for epoch in epochs for _, draw in epoch}) == 3 * sum(SIZES)


@pytest.mark.parametrize("policy", ["file", "data"])
def test_resume_from_every_step(format, paths, policy):
    def new_loader():
        return (
            format.read(sdbs.from_files(paths).shuffle(seed=3), interleave=2)
            .shuffle(seed=0, buffer_size=4)
            .auto_shard(2, 0, policy=policy)
            .random_map(lambda element, rng: f"{element} {rng.random()}")
            .batch(2)
            .loader()
        )

    loader, steps, states = new_loader(), [], []
    for _ in range(3):
        for batch in loader:
            steps.append(batch)
            states.append(json.dumps(loader.state_dict()))
    assert len(steps) >= 6
    for done, state in enumerate(states, 1):
        loader = new_loader()
        loader.load_state_dict(json.loads(state))
        assert [batch for _ in range(loader.epoch, 3) for batch in loader] == steps[done:]


def test_a_state_does_not_fit_other_files_or_another_interleave(format, paths):
    state = format.read(paths).loader().state_dict()
    for other in (format.read(paths[1:]), format.read(paths, interleave=2)):
        with pytest.raises(ValueError, match="another shape"):
            other.loader().load_state_dict(state)


@pytest.mark.parametrize("threads", [0, 2])
def test_damage_arrives_at_its_turn(write, threads):
    paths = [write(b"a\nb\nc\nd\n", "good"), write(b"x\ny\n\xff\nz\n", "bad")]
    loader = sdbs.read_lines(paths, interleave=2).loader(threads=threads)
    assert before_damage(loader, "bad, line 3") == list("axbyc")
    assert loader.state_dict()["position"] == 5


@pytest.mark.parametrize("threads", [0, 2])
def test_files_are_closed_however_a_pass_ends(format, paths, opened, threads, write):
    with format.read(paths, interleave=3).repeat().loader(threads=threads) as loader:
        next(iter(loader))
    with format.read(paths).loader(threads=threads) as loader:
        list(loader)
    with format.read([paths[0], write(b"\xff" * 600)], interleave=2).loader(threads=0) as loader:
        before_damage(loader, "data, ")
    assert len(opened) > len(paths)
    assert all(file.closed for _, file in opened)


def test_a_pipe_is_read_as_it_fills(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    pipe = os.open(tmp_path / "pipe", os.O_RDWR)
    os.write(pipe, b"first\nsec")
    lines = iter(sdbs.read_lines(tmp_path / "pipe"))
    assert next(lines) == "first"
    os.write(pipe, b"ond")
    os.close(pipe)
    assert list(lines) == ["second"]


def test_threads_read_for_a_busy_consumer(write, monkeypatch):
    readers = []

    def blocks(path, compression, options):
        while True:
            readers.append(threading.get_ident())
            yield b"line\n" * 64

    monkeypatch.setattr(storage, "blocks", blocks)
    deadline = time.monotonic() + PATIENCE
    batches = iter(sdbs.read_lines(write(b"")).batch(64).loader(threads=2))
    while not readers or readers[-1] == threading.get_ident():
        assert time.monotonic() < deadline
        assert next(batches) == ["line"] * 64
        time.sleep(1e-3)  # the consumer's work


def test_a_changing_pace_changes_nothing(write):
    lines = list(map(str, range(100_000)))
    draw, got = random.Random(0), []
    for batch in sdbs.read_lines(write("\n".join(lines).encode())).batch(50).loader(threads=3):
        got += batch
        if draw.random() < 0.02:
            time.sleep(0.003)
    assert got == lines


def test_lines_and_their_batches_do_not_leak(write):
    dataset = sdbs.read_lines(write(b"line\n" * 5000)).batch(64)

    def blocks_after(passes):
        for _ in range(passes):
            with dataset.loader() as loader:
                assert sum(map(len, loader)) == 5000
                next(iter(loader))
        return sys.getallocatedblocks()

    before = blocks_after(3)
    assert blocks_after(20) - before < 5000


def test_what_is_held_does_not_grow_with_the_file(format, write, monkeypatch):
    monkeypatch.setattr(storage, "BLOCK_BYTES", 1024)

    def most_objects(count):
        path = write(format.encode([f"word-{n}" for n in range(count)]))
        gc.collect()
        before = sys.getallocatedblocks()
        batches = format.read(path).batch(100).loader(threads=0)
        return max(sys.getallocatedblocks() for _ in batches) - before

    assert most_objects(4000) - most_objects(400) < 1800
