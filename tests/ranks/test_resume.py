import itertools
import json
from pathlib import Path

import pytest
import resumable
from model import plain
from support import ROOT, run_script

import sdbs

RELEASED_STATES = json.loads((Path(__file__).parent / "states_v1.json").read_text())


def restored(ds, state):
    loader = ds.loader()
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def state_after(ds, steps):
    loader = ds.loader()
    list(itertools.islice(loader, steps))
    return loader.state_dict()


@pytest.mark.parametrize("graph", ["indexed", "stream"])
def test_from_every_step_of_three_epochs_in_a_new_process(graph):
    loader, steps, states = getattr(resumable, graph)().loader(), [], []
    for epoch in range(3):
        states.append((len(steps), loader.state_dict()))
        for batch in loader:
            steps.append([epoch, batch.tolist()])
            states.append((len(steps), loader.state_dict()))
    states.append((len(steps), loader.state_dict()))
    printed = run_script(
        """
        import json, sys
        sys.path.append(sys.argv[1])
        import resumable
        for _, state in json.loads(sys.argv[3]):
            loader = getattr(resumable, sys.argv[2])().loader()
            loader.load_state_dict(state)
            print([[epoch, b.tolist()] for epoch in range(loader.epoch, 3) for b in loader])
        """,
        ROOT / "tests" / "helpers",
        graph,
        json.dumps(states),
    )
    assert list(map(json.loads, printed.splitlines())) == [steps[done:] for done, _ in states]


def test_one_step_each_on_one_to_four_ranks():
    def global_batch(batches):
        return [row for rows in zip(*batches, strict=True) for row in rows]

    alone = plain(list(resumable.across_ranks(1, 0)))
    state, together = resumable.across_ranks(1, 0).loader().state_dict(), []
    for ranks in (1, 2, 3, 4):
        loaders = [restored(resumable.across_ranks(ranks, rank), state) for rank in range(ranks)]
        together.append(global_batch([plain(next(iter(loader))) for loader in loaders]))
        state = loaders[0].state_dict()
    assert together == alone
    assert list(restored(resumable.across_ranks(2, 1), state)) == []


@pytest.mark.parametrize("graph", RELEASED_STATES)
def test_a_state_of_format_1_still_resumes_to_the_same_elements(graph):
    saved = RELEASED_STATES[graph]
    loader = restored(getattr(resumable, graph)(), saved["state"])
    assert plain(list(loader)) == saved["rest"]


def test_setting_the_restored_epoch_keeps_the_position():
    ds = sdbs.range(6)
    loader = restored(ds, state_after(ds, 4))
    loader.set_epoch(0)
    assert (len(loader), list(loader), list(loader)) == (6, [4, 5], list(range(6)))
    loader = restored(ds, state_after(ds, 4))
    loader.set_epoch(1)
    assert len(list(loader)) == 6


def test_the_position_survives_an_error():
    broken = {5}
    ds = sdbs.range(8).map(lambda n: 1 // (n not in broken) * int(n))
    loader = ds.loader()
    with pytest.raises(ZeroDivisionError):
        list(loader)
    broken.clear()
    assert list(restored(ds, loader.state_dict())) == [5, 6, 7]


def test_indexed_data_resumes_without_touching_what_was_delivered():
    ds = sdbs.range(10**15).shuffle().map(int)
    state = {**state_after(ds, 0), "position": 10**14}
    assert next(iter(restored(ds, state))) == ds[10**14]


def test_a_stream_replays_without_the_maps_that_can_be_skipped():
    seen = []
    ds = sdbs.from_generator(lambda: range(20)).map(lambda n: seen.append(n) or n).batch(4)
    state = state_after(sdbs.from_generator(lambda: range(20)).map(int).batch(4), 3)
    assert plain(list(restored(ds, state))) == [[12, 13, 14, 15], [16, 17, 18, 19]]
    assert sorted(seen) == list(range(12, 20))


@pytest.mark.parametrize(
    "other",
    [
        sdbs.range(11).shuffle(seed=1).batch(2),
        sdbs.range(10).shuffle(seed=2).batch(2),
        sdbs.range(10).shuffle(seed=1).batch(3),
        sdbs.range(10).shuffle(seed=1, reshuffle=False).batch(2),
        sdbs.range(10).batch(2),
    ],
)
def test_a_state_from_another_graph_is_refused_and_changes_nothing(other):
    loader = other.loader()
    with pytest.raises(ValueError, match="another shape, length or seed"):
        loader.load_state_dict(state_after(sdbs.range(10).shuffle(seed=1).batch(2), 2))
    assert len(list(loader)) == len(other)


def test_a_state_that_belongs_to_its_rank_is_refused_elsewhere():
    def ds(rank):
        return sdbs.range(10).auto_shard(2, rank).filter(bool)

    state = state_after(ds(0), 1)
    assert list(restored(ds(0), state)) == [4, 6, 8]
    with pytest.raises(ValueError, match="its own state"):
        restored(ds(1), state)


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "upgrade sdbs"), ({"position": -1}, "position"), ({"epoch": "1"}, "epoch")],
)
def test_a_damaged_state(change, message):
    ds = sdbs.range(3)
    with pytest.raises((ValueError, TypeError), match=message):
        restored(ds, {**state_after(ds, 1), **change})
    with pytest.raises(ValueError, match="not a loader's state"):
        restored(ds, {"model": 1})
