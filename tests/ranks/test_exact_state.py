"""States and epochs under signals, other threads, and datasets inside generators."""

import itertools
import signal
import threading

import pytest
from support import PATIENCE

import sdbs


@pytest.mark.parametrize("progress", [False, True])
def test_ctrl_c_just_before_an_element_arrives_does_not_skip_it(progress):
    waiting, got, main = threading.Event(), [], threading.get_ident()

    def load(i):
        if i == 5:
            assert waiting.wait(PATIENCE)
            threading.Event().wait(0.01)  # either order is right, but this one is the test
            signal.pthread_kill(main, signal.SIGINT)
        return int(i)

    loader = sdbs.range(10).map(load).loader(threads=1, prefetch=1, progress=progress)
    with pytest.raises(KeyboardInterrupt):
        for row in loader:
            got.append(row)
            if row == 4:
                waiting.set()
    resumed = sdbs.range(10).map(int).loader()
    resumed.load_state_dict(loader.state_dict())
    assert got + list(resumed) == list(range(10))


def test_a_state_from_another_thread_as_an_epoch_begins():
    inside, begun, states = threading.Event(), threading.Event(), []

    class Rows(list):
        def __len__(self):
            if threading.current_thread() is saver:
                inside.set()
                assert begun.wait(PATIENCE)
            return 100

    saver = threading.Thread(target=lambda: states.append(loader.state_dict()))
    loader = sdbs.from_sequence(Rows(range(100))).loader()
    saver.start()
    assert inside.wait(PATIENCE)
    rows = iter(loader)
    next(rows)
    begun.set()
    saver.join()
    assert (states[0]["epoch"], states[0]["position"]) == (0, 0)


def documents():
    return sdbs.range(12).shuffle(seed=0).map(int)


def order(epoch):
    loader = documents().loader()
    loader.set_epoch(epoch)
    return list(loader)


def nested(how):
    inner = documents().loader() if how == "loader" else documents()

    def rows(*_):
        yield from documents() if how == "fresh" else inner

    if how == "two deep":
        middle = sdbs.from_generator(rows)
        return sdbs.from_generator(lambda: middle)
    return sdbs.range(1).flat_map(rows) if how == "flat_map" else sdbs.from_generator(rows)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("how", ["dataset", "loader", "fresh", "flat_map", "two deep"])
def test_an_inner_dataset_follows_the_outer_epoch(how, threads):
    ds = nested(how)
    assert ds.head(3) == ds.head(3) == order(0)[:3]
    loader = ds.loader(threads=threads)
    for epoch in (0, 5, 2):
        loader.set_epoch(epoch)
        assert list(loader) == order(epoch)


def test_an_inner_dataset_that_is_read_again_reshuffles_and_resumes():
    def build():
        inner = documents()
        return sdbs.from_generator(lambda: itertools.chain(inner, inner)).repeat(2)

    loader = build().loader()
    assert list(loader) == [row for epoch in range(4) for row in order(epoch)]
    rows = iter(loader)
    seen = list(itertools.islice(rows, 30))
    resumed = build().loader()
    resumed.load_state_dict(loader.state_dict())
    rest = list(rows)
    assert list(resumed) == rest
    assert len({tuple((seen + rest)[at : at + 12]) for at in range(0, 48, 12)}) == 4


def test_the_loops_own_datasets_are_not_nested():
    other = documents()
    passes = [list(other) for _ in nested("dataset").take(2).loader(threads=0)]
    assert passes == [order(0), order(1)]


def test_an_inner_loader_whose_epoch_was_set_keeps_it():
    inner = documents().loader()
    inner.set_epoch(7)
    assert list(sdbs.from_generator(lambda: inner)) == order(7)


def test_workers_follow_the_outer_epoch_too():
    inner = sdbs.range(12).shuffle(seed=0).map(int)
    loader = sdbs.from_generator(lambda: inner).distribute(1).loader()
    loader.set_epoch(3)
    assert list(loader) == order(3)


def test_names_cannot_steer_the_terminal(tmp_path):
    def function(x):
        raise KeyError

    function.__name__ = function.__qualname__ = name = "a\x1b[2J"
    (tmp_path / f"{name}.jsonl").write_text("{\n")
    texts = [repr(sdbs.range(1).map(function)), repr(sdbs.batched(function))]
    for fails in (
        lambda: list(sdbs.range(1).map(function)),
        lambda: list(sdbs.read_jsonl(tmp_path / "*.jsonl")),
        lambda: list(sdbs.read_tar(tmp_path / "*.jsonl")),
        lambda: list(sdbs.read_tfrecord(tmp_path / "*.jsonl")),
        lambda: list(sdbs.read_lines(tmp_path / f"{name}.txt")),
        lambda: sdbs.from_cache(tmp_path / name),
    ):
        with pytest.raises((KeyError, OSError, sdbs.Error)) as caught:
            fails()
        texts.append(" ".join([str(caught.value), *getattr(caught.value, "__notes__", ())]))
    assert all("\\x1b[2J" in text and "\x1b" not in text for text in texts), texts
