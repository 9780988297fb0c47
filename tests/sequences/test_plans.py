"""A plan is made once for a machine, and never used for other documents."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import PATIENCE, run_script
from token_files import write_megatron

import sdbs
from sdbs import _core

COUNT = 10_000


@pytest.fixture
def corpus(tmp_path):
    return write_megatron(tmp_path / "a", [[7] * (i % 4) for i in range(COUNT)])


@pytest.fixture
def made(monkeypatch):
    """Gets an item for each plan of packing that this process makes."""
    calls, plan = [], _core.plan_packing
    monkeypatch.setattr(_core, "plan_packing", lambda *given: calls.append(1) or plan(*given))
    return calls


@pytest.mark.parametrize("mode", ["split", "whole"])
def test_a_restart_does_not_plan_again(corpus, made, mode):
    script = "import sdbs, sys; print(len(sdbs.from_tokens(sys.argv[1]).pack(8, mode=sys.argv[2])))"
    rows = int(run_script(script, corpus, mode))
    ds = sdbs.from_tokens(corpus).pack(8, mode=mode)
    assert sum(np.count_nonzero(batch["input_ids"]) for batch in ds.batch(500)) == 15_000
    assert (len(ds), made) == (rows, [])


def test_one_rank_plans_while_the_others_wait(corpus, monkeypatch):
    calls, plan, lock = [], _core.plan_packing, sdbs._sequences.stored.fcntl.flock
    all_came = threading.Semaphore(0)

    def planned_last(*given):
        calls.append([all_came.acquire(timeout=PATIENCE) for _ in range(3)])
        return plan(*given)

    monkeypatch.setattr(_core, "plan_packing", planned_last)
    monkeypatch.setattr("fcntl.flock", lambda *given: all_came.release() or lock(*given))
    with ThreadPoolExecutor(3) as ranks:
        lengths = list(ranks.map(len, [sdbs.from_tokens(corpus).pack(8) for _ in range(3)]))
    assert (lengths, calls) == ([1875] * 3, [[True] * 3])


def test_each_difference_makes_another_plan(corpus, tmp_path):
    ds = sdbs.from_tokens(corpus).repeat(2)
    wanted = [
        (ds.pack(8), 3750),
        (ds.pack(8, separator=1), 5625),
        (ds.pack(2, mode="whole"), 15_000),
        (ds.pack(3, mode="whole"), 10_000),
        (ds.shard(2, 0).pack(8), 1250),
        (ds.shard(2, 1).pack(8), 2500),
        (ds.select([1] * COUNT).pack(8), 1250),
        (ds.select([3] * COUNT).pack(8), 3750),
        (ds.bucket(40, multiple=4), 2000),
        (ds.bucket(80, multiple=4), 1000),
    ]
    assert [len(rows) for rows, _ in wanted] == [length for _, length in wanted]
    write_megatron(tmp_path / "a", [[7] * (3 - i % 4) for i in range(COUNT)])
    assert len(sdbs.from_tokens(corpus).repeat(2).shard(2, 0).pack(8)) == 2500


def test_a_cache_that_was_built_again_is_planned_again(tmp_path, monkeypatch, made):
    def rows():
        ids = sdbs.range(COUNT).map(lambda n: [1] * int(os.getenv("TOKENS")))
        return len(ids.cache(tmp_path / "tokens").pack(10))

    monkeypatch.setenv("TOKENS", "1")
    assert (rows(), rows(), len(made)) == (1000, 1000, 1)
    shutil.rmtree(tmp_path / "tokens")
    monkeypatch.setenv("TOKENS", "2")
    assert rows() == 2000


def test_a_list_is_planned_once_and_not_stored(plans, made):
    ds = sdbs.from_sequence([[1]] * COUNT).pack(1000)
    assert [len(ds), len(list(ds)), len(list(ds.shuffle())), len(made)] == [10, 10, 10, 1]
    assert not plans.exists()


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-11], lambda data: data[8:16] + data[8:]]
)
def test_a_damaged_plan_is_made_again(corpus, plans, made, damage):
    len(sdbs.from_tokens(corpus).pack(8))
    (stored,) = plans.glob("*.plan")
    whole = stored.read_bytes()
    stored.write_bytes(damage(whole))
    assert len(sdbs.from_tokens(corpus).pack(8)) == 1875
    assert (len(made), stored.read_bytes()) == (2, whole)


def test_a_folder_that_cannot_be_written_costs_only_a_warning(corpus, monkeypatch):
    monkeypatch.setenv("SDBS_INDEX_DIR", corpus)
    with pytest.warns(UserWarning, match="cannot store a plan.*SDBS_INDEX_DIR"):
        assert len(sdbs.from_tokens(corpus).pack(8)) == 1875


def test_plans_that_nobody_uses_are_removed(corpus, plans):
    ds = sdbs.from_tokens(corpus)
    len(ds.pack(8)), len(ds.pack(8, separator=1))
    (plans / "notes.txt").touch()
    for path in plans.iterdir():
        os.utime(path, (0, 0))
    len(ds.pack(8)), len(ds.pack(8, mode="whole"))
    assert sorted(path.suffix for path in plans.iterdir()) == [".lock", ".plan", ".plan", ".txt"]
