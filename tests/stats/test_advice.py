"""Each piece of advice, from a pipeline that was built to deserve it."""

import hashlib
import itertools
import sys
import time

import numpy as np
import pytest
from support import FREE_THREADED, require

import sdbs
from sdbs._running.advice import Evidence, advise

needs_the_gil = pytest.mark.skipif(FREE_THREADED, reason="this Python has no GIL")

BLOB = bytes(4 << 20)


def spin(x, seconds=0.002):
    """Holds the GIL."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        sum(range(200))
    return x


def digest(x):
    """Computes without the GIL."""
    hashlib.sha256(BLOB).digest()
    return x


def fetch(x):
    time.sleep(0.004)
    return x


def stats_of(dataset, epochs=1, threads=2):
    loader = dataset.loader(threads=threads)
    for _ in range(epochs):
        for _ in loader:
            pass
    stats = loader.stats()
    assert ". " not in stats.advice, "the advice is one sentence"
    return stats


def test_a_slow_loop_is_not_waiting():
    loader = sdbs.range(40).map(lambda x: x).loader()
    for _ in loader:
        time.sleep(0.01)
    assert loader.stats().bottleneck is None
    assert loader.stats().advice.startswith("The loop is not waiting")


@needs_the_gil
@pytest.mark.parametrize("threads", [1, 2, 4])
@pytest.mark.parametrize(("count", "seconds"), [(1500, 0.0001), (80, 0.002), (12, 0.02)])
def test_a_function_that_holds_the_gil_wants_distribute(threads, count, seconds):
    def parse(x):
        return spin(x, seconds)

    stats = stats_of(sdbs.range(count).map(parse).batch(count // 12), threads=threads)
    assert stats.bottleneck.name == "map(parse)"
    assert "holds the GIL" in stats.advice
    assert ".distribute(" in stats.advice


@needs_the_gil
def test_the_holder_of_the_gil_is_blamed_and_not_the_stage_that_queues_for_it():
    def polite(x):
        for _ in range(3):
            time.sleep(1e-5)
        return x

    stats = stats_of(sdbs.range(40).map(polite).map(lambda x: spin(x, 0.006)), threads=4)
    assert stats.bottleneck.name == "map(<lambda>)"


def test_a_function_that_computes_without_the_gil_is_not_said_to_hold_it():
    stats = stats_of(sdbs.range(80).random_map(lambda x, rng: digest(x)))
    assert stats.bottleneck.op == "random_map"
    assert "make it cheaper" in stats.advice


def test_a_function_that_sleeps_waits_for_storage():
    stats = stats_of(sdbs.range(80).map(fetch).batch(4))
    assert stats.bottleneck.name == "map(fetch)"
    assert stats.advice.startswith("The time goes to storage")


@pytest.mark.parametrize(
    ("dataset", "remedy"),
    [
        (sdbs.range(20).map(fetch), ": add .cache() after it"),
        (sdbs.range(20).shuffle().map(fetch), ": move the shuffle"),
        (sdbs.range(20).random_map(lambda x, rng: fetch(x)), "before anything random"),
        (sdbs.range(20).map(fetch, threads=1), "threads=1 holds it back"),
        (sdbs.range(20).filter(fetch), "to a map() before it"),
        (sdbs.from_generator(itertools.count).map(fetch).take(20), "if the generator ends"),
        (sdbs.from_generator(lambda: range(20)).cache().map(fetch), ": add .cache() after it"),
    ],
)
def test_the_remedy_for_a_wait_suits_the_graph(dataset, remedy):
    assert remedy in stats_of(dataset).advice


@needs_the_gil
def test_a_generator_is_not_sent_to_workers_of_which_only_one_would_run_it():
    stats = stats_of(sdbs.from_generator(lambda: range(40)).random_map(lambda x, rng: spin(x)))
    assert "start from an indexed source" in stats.advice


def test_time_in_a_cache_that_fills_is_said_to_pass():
    row = np.ones(1 << 20, np.uint8)
    assert "while the cache fills" in stats_of(sdbs.range(20).map(lambda _: row).cache()).advice


@pytest.mark.parametrize("function", [spin, digest, fetch])
def test_work_that_a_second_epoch_repeats_wants_a_cache(function):
    stats = stats_of(sdbs.range(20).map(function).shuffle().batch(4), epochs=2)
    assert stats.advice.endswith("every epoch: add .cache() after it.")


def test_a_shuffle_in_the_way_of_a_cache_is_named():
    stats = stats_of(sdbs.range(20).shuffle().map(spin), epochs=2)
    assert "move the shuffle after it" in stats.advice


@pytest.mark.parametrize(
    "dataset",
    [
        sdbs.range(20).random_map(lambda x, rng: spin(x)),
        sdbs.range(20).random_map(lambda x, rng: x).map(spin),
        sdbs.range(80).shuffle().batch(4).map(spin),
    ],
)
def test_work_that_differs_between_epochs_is_not_sent_to_a_cache(dataset):
    assert "cache" not in stats_of(dataset, epochs=2).advice


def test_following_the_advice_to_cache_ends_the_work():
    loader = sdbs.range(30).map(fetch).cache().batch(3).loader()
    list(loader)
    assert "while the cache fills" in loader.stats().advice
    list(loader)
    assert [stage.calls for stage in loader.stats().stages if stage.op == "map"] == [0]
    assert "fetch" not in loader.stats().advice


def test_waiting_for_workers_is_not_taken_for_storage():
    with sdbs.LocalCluster(1) as cluster:
        stats = stats_of(sdbs.range(20).map(lambda x: time.sleep(0.004)).distribute(cluster))
    assert stats.advice.startswith("The loop waits for the workers")


def test_no_threads_are_named():
    assert "threads=0" in stats_of(sdbs.range(5).map(spin), threads=0).advice


def test_a_limit_on_threads_is_named():
    assert "threads=1 holds it back" in stats_of(sdbs.range(30).map(digest, threads=1)).advice


def test_a_loop_that_outruns_the_gather_is_told_that_no_python_runs():
    stats = stats_of(sdbs.from_arrays(np.ones((512, 1 << 16), np.uint8)).repeat(8).batch(64))
    assert stats.bottleneck.op == "batch"
    assert "runs no Python" in stats.advice


@pytest.mark.parametrize(
    ("files", "ranks", "policy", "deserved"),
    [(8, 8, "data", True), (8, 8, "file", False), (4, 8, "data", False), (8, 1, "data", False)],
)
def test_ranks_that_read_every_file_want_the_file_policy(tmp_path, files, ranks, policy, deserved):
    for number in range(files):
        (tmp_path / f"{number}.jsonl").write_text('{"ids": [1, 2, 3]}\n' * 10_000)
    dataset = sdbs.read_jsonl(tmp_path / "*.jsonl").auto_shard(ranks, 0, policy=policy).batch(500)
    assert ('policy="file"' in stats_of(dataset).advice) == deserved


def test_the_table_has_every_stage_and_the_advice():
    def slow(x):
        return fetch(x)

    slow.__name__ = "<b>slow</b>"
    stats = stats_of(sdbs.range(12).map(slow).batch(4))
    title, header, *rows = str(stats).splitlines()
    assert title.startswith("Loader: 3 elements in ")
    assert header.split() == ["stage", "calls", "time", "per", "call", "share"]
    assert [row.split()[:2] for row in rows[:3]] == [
        ["range(12)", "12"],
        ["map(<b>slow</b>)", "12"],
        ["batch(4)", "3"],
    ]
    assert " ".join(rows[3:]) == stats.advice
    for html in stats._repr_html_(), sdbs.range(1).map(slow)._repr_html_():
        assert "map(&lt;b&gt;slow&lt;/b&gt;)" in html
        assert "<b>" not in html


def test_stats_before_any_pass_can_be_shown():
    assert str(sdbs.range(3).loader().stats()) == "Loader\nNo pass has begun."


def test_progress_counts_an_epoch_from_its_restored_position(capsys):
    require("tqdm")
    first, second = (sdbs.range(10).loader(progress=shown) for shown in (False, True))
    first.set_epoch(3)
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert list(second) == list(range(1, 10))
    shown = capsys.readouterr().err
    assert all(part in shown for part in ("epoch 3", " 1/10", "10/10"))


def test_progress_shows_a_caches_build_only_when_there_is_one(capsys):
    require("tqdm")
    loader = sdbs.from_generator(lambda: range(1234)).cache().loader(progress=True)
    assert len(loader) == 1234
    assert "building the cache: 1234 rows" in capsys.readouterr().err
    list(loader)
    assert "building" not in capsys.readouterr().err


def test_progress_without_tqdm_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tqdm", None)
    with pytest.raises(ModuleNotFoundError, match=r"sdbs\[progress\]"):
        sdbs.range(3).loader(progress=True)


@needs_the_gil
def test_a_function_that_takes_the_gil_from_the_step_is_named(monkeypatch):
    monkeypatch.setattr(
        "sdbs._running.advice._NOTABLE_SHARE", 0.02
    )  # a busy machine stretches the pass
    loader = sdbs.range(200).map(spin).loader()
    for _ in zip(range(100), loader, strict=False):
        spin(None, 0.003)
    assert "map(spin)" in loader.stats().advice
    assert "holds the GIL" in loader.stats().advice


def test_one_file_is_not_sent_to_more_workers(tmp_path):
    (tmp_path / "lines").write_text("line\n" * 40)
    lines = sdbs.read_lines(tmp_path / "lines")
    assert ".cache() after the reader" in stats_of(lines.map(fetch).distribute(2)).advice
    assert "add workers" in stats_of(lines.cache().map(fetch).distribute(2)).advice


@pytest.mark.filterwarnings("ignore:.*computed each time")
def test_a_full_cache_is_not_said_to_fill():
    rows = sdbs.range(30).map(lambda x: np.full(10**4, spin(x))).cache(memory=10**5, spill=False)
    assert "still lacks rows" in stats_of(rows, epochs=2).advice


def test_a_loaders_own_limit_on_threads_is_named():
    assert "loader's threads=1" in stats_of(sdbs.range(30).map(fetch), threads=1).advice


@pytest.mark.parametrize(("busy_cores", "cause"), [(1.9, "own library's"), (0.2, "storage")])
def test_a_function_that_waits_for_its_librarys_threads_is_not_blamed_on_storage(busy_cores, cause):
    evidence = Evidence(
        graph=sdbs.range(9).map(fetch).stages,
        seconds=[0.0, 6.0],
        computing=[0.0, 0.5],
        asleep=[0.0, 5.4],
        waited=3.0,
        duration=3.0,
        gil_in_use=False,
        busy_cores=busy_cores,
        threads=2,
        may_grow=True,
        epoch=0,
        dealt_by_data=False,
    )
    assert cause in advise(evidence)[1]
