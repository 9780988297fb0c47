"""Each piece of advice, from a real pass with literal times. test_timings.py has the real ones."""

import itertools
import sys

import numpy as np
import pytest
from support import FREE_THREADED, require
from timings import COMPUTES, SLEEPS, SPINS, Spent, stats_as_if, stats_of

import sdbs


def work(x, rng=None):
    return x


def advice(dataset, spent, **options):
    """The advice, if that is how the stage that calls `work` spent its time."""
    (name,) = (stage.name for stage in dataset.stages if "(work" in stage.name)
    return stats_of(dataset, {name: spent}, **options).advice


@pytest.mark.parametrize(("waited", "is_waiting"), [(0, False), (0.1, False), (0.11, True)])
def test_a_slow_loop_is_not_waiting(waited, is_waiting):
    stats = stats_of(sdbs.range(4).map(work), {"map": SLEEPS}, waited=waited)
    assert (stats.bottleneck is not None) == is_waiting
    assert stats.advice.startswith("The loop is not waiting") != is_waiting


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_a_function_that_holds_the_gil_wants_distribute(threads):
    stats = stats_of(sdbs.range(12).map(work).batch(4), {"map": SPINS}, threads=threads)
    assert stats.bottleneck.name == "map(work)"
    assert "holds the GIL" in stats.advice
    assert ".distribute(" in stats.advice


@pytest.mark.parametrize(
    ("probes", "is_held"), [((6, 10), True), ((5, 10), False), ((2, 2), True), ((1, 1), False)]
)
def test_the_gil_must_be_found_taken_mostly_and_more_than_once(probes, is_held):
    said = advice(sdbs.range(4).map(work), COMPUTES, gil_probes=probes)
    assert ("holds the GIL" in said) == is_held


def test_the_holder_of_the_gil_is_blamed_and_not_the_stage_that_queues_for_it():
    spent = {"map(int)": Spent(3, computing=0.01, asleep=0.98), "map(work)": SPINS}
    stats = stats_of(sdbs.range(4).map(int).map(work), spent, threads=4)
    assert stats.bottleneck.name == "map(work)"


@pytest.mark.skipif(FREE_THREADED, reason="this Python has no GIL")
@pytest.mark.parametrize(("computing", "is_named"), [(0.4, True), (0.2, False)])
def test_a_function_that_takes_the_gil_from_the_step_is_named(computing, is_named):
    said = advice(sdbs.range(4).map(work), Spent(1, computing), waited=0.05)
    assert ("map(work) computes for 40% of the pass, and if it holds the GIL" in said) == is_named
    assert ("would gain little" in said) != is_named


def test_a_function_that_computes_without_the_gil_is_not_said_to_hold_it():
    stats = stats_of(sdbs.range(4).random_map(work), {"random_map": COMPUTES})
    assert stats.bottleneck.op == "random_map"
    assert "make it cheaper" in stats.advice


def test_a_function_that_sleeps_waits_for_storage():
    stats = stats_of(sdbs.range(8).map(work).batch(4), {"map": SLEEPS})
    assert stats.bottleneck.name == "map(work)"
    assert stats.advice.startswith("The time goes to storage")


@pytest.mark.parametrize(
    ("dataset", "remedy"),
    [
        (sdbs.range(20).map(work), ": add .cache() after it"),
        (sdbs.range(20).shuffle().map(work), ": move the shuffle"),
        (sdbs.range(20).random_map(work), "before anything random"),
        (sdbs.range(20).map(work, threads=1), "threads=1 holds it back"),
        (sdbs.range(20).filter(work), "to a map() before it"),
        (sdbs.from_generator(itertools.count).map(work).take(20), "if the generator ends"),
        (sdbs.from_generator(lambda: range(20)).cache().map(work), ": add .cache() after it"),
    ],
)
def test_the_remedy_for_a_wait_suits_the_graph(dataset, remedy):
    assert remedy in advice(dataset, SLEEPS)


def test_a_generator_is_not_sent_to_workers_of_which_only_one_would_run_it():
    dataset = sdbs.from_generator(lambda: range(4)).random_map(work)
    assert "start from an indexed source" in advice(dataset, SPINS)


@pytest.mark.parametrize("slow", ["map", "cache"])
def test_time_in_a_cache_that_fills_is_said_to_pass(slow):
    stats = stats_of(sdbs.range(20).map(work).cache(), {slow: COMPUTES})
    assert "while the cache fills" in stats.advice


@pytest.mark.parametrize("spent", [SPINS, COMPUTES, SLEEPS])
def test_work_that_a_second_epoch_repeats_wants_a_cache(spent):
    said = advice(sdbs.range(20).map(work).shuffle().batch(4), spent, epochs=2)
    assert said.endswith("every epoch: add .cache() after it.")


def test_a_shuffle_in_the_way_of_a_cache_is_named():
    assert "move the shuffle after it" in advice(sdbs.range(9).shuffle().map(work), SPINS, epochs=2)


@pytest.mark.parametrize(
    "dataset",
    [
        sdbs.range(20).random_map(work),
        sdbs.range(20).random_map(lambda x, rng: x).map(work),
        sdbs.range(20).shuffle().batch(4).map(work),
    ],
)
def test_work_that_differs_between_epochs_is_not_sent_to_a_cache(dataset):
    assert "cache" not in advice(dataset, SPINS, epochs=2)


def test_following_the_advice_to_cache_ends_the_work():
    loader = sdbs.range(30).map(work).cache().batch(3).loader()
    list(loader)
    assert "while the cache fills" in stats_as_if(loader, {"map": SLEEPS}).advice
    list(loader)
    assert [(s.calls, s.seconds) for s in loader.stats().stages if s.op == "map"] == [(0, 0)]
    assert "while the cache fills" not in stats_as_if(loader, {"cache": COMPUTES}).advice


@pytest.mark.filterwarnings("ignore:.*computed each time")
def test_a_full_cache_is_not_said_to_fill():
    rows = sdbs.range(30).map(lambda x: np.full(10**4, x)).cache(memory=10**5, spill=False)
    assert "still lacks rows" in stats_of(rows, {"map": SPINS}, epochs=2).advice


def test_a_wait_for_workers_is_not_storage_and_one_file_is_not_sent_to_more(tmp_path):
    (tmp_path / "lines").write_text("line\n" * 40)
    lines = sdbs.read_lines(tmp_path / "lines")
    with sdbs.LocalCluster(1) as cluster:
        one_file, cached = (
            stats_of(each.distribute(cluster), {"distribute": SLEEPS}).advice
            for each in (lines, lines.cache())
        )
    assert ".cache() after the reader" in one_file
    assert cached.startswith("The loop waits for the workers") and "add workers" in cached


def test_no_threads_are_named():
    assert "threads=0" in advice(sdbs.range(5).map(work), SPINS, threads=0)


def test_a_limit_on_threads_is_named():
    assert "threads=1 holds it back" in advice(sdbs.range(5).map(work, threads=1), COMPUTES)


@pytest.mark.parametrize("threads", [1, None])
def test_a_loaders_own_limit_on_threads_is_named(threads):
    said = advice(sdbs.range(5).map(work), SLEEPS, threads=threads)
    assert ("loader's threads=" in said) == (threads == 1)


@pytest.mark.parametrize("spent", [COMPUTES, SLEEPS])
def test_a_slow_source_of_files_is_blamed_on_its_storage(spent, tmp_path):
    (tmp_path / "a").write_text("line\n" * 8)
    stats = stats_of(sdbs.from_lines(tmp_path / "a").shuffle(), {"from_lines": spent})
    assert "shuffle(chunks=64), which reads long stretches, or faster storage" in stats.advice


def test_a_loop_that_outruns_the_gather_is_told_that_no_python_runs():
    stats = stats_of(sdbs.from_arrays(np.ones((8, 8))).batch(4), {"batch": COMPUTES})
    assert stats.bottleneck.op == "batch"
    assert "runs no Python" in stats.advice


@pytest.mark.parametrize(
    ("files", "ranks", "policy", "deserved"),
    [(8, 8, "data", True), (8, 8, "file", False), (4, 8, "data", False), (8, 1, "data", False)],
)
def test_ranks_that_read_every_file_want_the_file_policy(tmp_path, files, ranks, policy, deserved):
    for number in range(files):
        (tmp_path / f"{number}.jsonl").write_text('{"ids": [1, 2, 3]}\n' * 16)
    dataset = sdbs.read_jsonl(tmp_path / "*.jsonl").auto_shard(ranks, 0, policy=policy).batch(4)
    assert ('policy="file"' in stats_of(dataset, {"read_jsonl": COMPUTES}).advice) == deserved


@pytest.mark.parametrize(("busy_cores", "cause"), [(1.9, "own library's"), (0.2, "storage")])
def test_a_function_that_waits_for_its_librarys_threads_is_not_blamed_on_storage(busy_cores, cause):
    assert cause in advice(sdbs.range(9).map(work), SLEEPS, busy_cores=busy_cores)


def test_the_table_has_every_stage_and_the_advice():
    def slow(x):
        return x

    slow.__name__ = "<b>slow</b>"
    stats = stats_of(sdbs.range(12).map(slow).batch(4), {"map": SLEEPS})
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
