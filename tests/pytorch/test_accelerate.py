"""`sdbs.torch.Loader` under Accelerate, in one process. test_hugging_face.py has two ranks."""

import copy
import itertools
import warnings

import pytest
from support import require
from torch_cases import data, torch

import sdbs

accelerate = require("accelerate")


@pytest.fixture(autouse=True)
def _forget_accelerators():
    yield
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()


def prepared(pipeline, **options):
    accelerator = accelerate.Accelerator(cpu=True, **options)
    return accelerator, accelerator.prepare(sdbs.torch.Loader(pipeline))


def listed(batches):
    return [batch.tolist() for batch in batches]


def test_prepare_returns_the_loader_itself_with_all_that_it_did_before():
    pipeline = sdbs.range(6).shuffle().batch(2)
    loader, plain = sdbs.torch.Loader(pipeline), sdbs.torch.Loader(pipeline)
    assert accelerate.Accelerator(cpu=True).prepare(loader) is loader
    assert not isinstance(loader, data.DataLoader), "or Lightning would rebuild it"
    assert type(copy.copy(loader)) is sdbs.torch.Loader
    for _ in range(2):
        for ours, theirs in zip(loader, plain, strict=True):
            assert (ours.tolist(), loader.state_dict()) == (theirs.tolist(), plain.state_dict())
        assert (loader.epoch, loader.state_dict()) == (plain.epoch, plain.state_dict())
    assert len(loader.stats().stages) == 3


@pytest.mark.parametrize(
    ("places", "device", "expected"),
    [(True, None, "meta"), (False, None, "cpu"), (True, "cpu", "cpu")],
)
def test_batches_go_to_the_accelerators_device(places, device, expected):
    accelerator = accelerate.Accelerator(cpu=True, device_placement=places)
    accelerator.state.device = torch.device("meta")
    loader = accelerator.prepare(sdbs.torch.Loader(sdbs.range(2).batch(2), device=device))
    assert next(iter(loader)).device.type == expected


def test_gradients_are_synchronised_at_the_end_of_a_stream():
    stream = sdbs.from_generator(lambda: range(4)).batch(1)
    accelerator, loader = prepared(stream, gradient_accumulation_steps=3)
    synchronised = []
    for _ in loader:
        with accelerator.accumulate():
            synchronised.append(accelerator.sync_gradients)
    assert synchronised == [False, False, True, True]


@pytest.mark.parametrize(("loads", "skips"), [(True, False), (False, True), (True, True)])
def test_batches_that_are_done_are_not_read_and_not_skipped_twice(loads, skips, tmp_path):
    read = []
    pipeline = sdbs.range(10).shuffle().auto_shard().map(lambda i: read.append(i) or i).batch(2)
    accelerator, loader = prepared(pipeline)
    batches = iter(loader)
    next(batches), next(batches)
    accelerator.save_state(tmp_path)
    rest, following = listed(batches), listed(loader)
    read.clear()
    accelerator, loader = prepared(pipeline)
    if loads:
        accelerator.load_state(tmp_path)
    resumed, draws = accelerator.skip_first_batches(loader, 2), torch.get_rng_state()
    assert (len(resumed), listed(resumed if skips else loader), len(read)) == (3, rest, 6)
    assert torch.equal(draws, torch.get_rng_state())
    assert listed(loader) == following
    assert listed(accelerator.skip_first_batches(loader, 99)) == []


def test_a_state_from_the_last_batch_begins_the_next_epoch(tmp_path):
    pipeline = sdbs.range(6).shuffle().batch(2)
    accelerator, loader = prepared(pipeline)
    for _ in loader:
        accelerator.save_state(tmp_path)
    following = listed(loader)
    accelerator, loader = prepared(pipeline)
    accelerator.load_state(tmp_path)
    assert listed(loader) == following


def test_a_checkpoint_of_another_pipeline_still_loads(tmp_path):
    prepared(sdbs.range(6).batch(2))[0].save_state(tmp_path)
    accelerator, loader = prepared(sdbs.range(2).batch(2))
    with pytest.warns(UserWarning, match="left this loader where it was"):
        accelerator.load_state(tmp_path)
    assert listed(loader) == [[0, 1]]


def as_ranks(ranks, pipeline, monkeypatch, state=None):
    """What `gather_for_metrics` makes of an epoch, with the ranks run one after another."""
    accelerator, steps = accelerate.Accelerator(cpu=True), []
    with monkeypatch.context() as patch:
        patch.setenv("WORLD_SIZE", str(ranks))
        for rank in range(ranks):
            patch.setenv("RANK", str(rank))
            loader = accelerator.prepare(sdbs.torch.Loader(pipeline, threads=0))
            loader.load_state_dict(loader.state_dict() | (state or {}))
            steps.append([(b.tolist(), accelerator.gradient_state.remainder) for b in loader])
    gathered = []
    for step in zip(*steps, strict=True):
        ((_, real),) = {(len(batch), real) for batch, real in step}
        gathered += [row for batch, _ in step for row in batch][: real or None]
    return gathered


@pytest.mark.parametrize("ranks", [2, 3, 4])
def test_each_row_is_gathered_once_whatever_the_numbers(ranks, monkeypatch):
    for count, drops in itertools.product(range(1, 4 * ranks + 6), (False, True)):
        rows = sdbs.range(count).shuffle().random_map(lambda i, rng: i + rng.random())
        (whole := rows.loader()).set_epoch(1)
        expected = list(whole)
        batches = rows.batch(4, drops).auto_shard()
        kept = count - count % 4 * drops
        assert as_ranks(ranks, batches, monkeypatch, {"epoch": 1}) == expected[:kept]
        for done in (0, 1) if not drops else ():
            state = {"epoch": 1, "position": done}
            gathered = as_ranks(ranks, rows.auto_shard().batch(4), monkeypatch, state)
            assert sorted(gathered) == sorted(expected[done:])


def test_padding_that_nobody_chose_and_nobody_cuts_off_warns_once(monkeypatch):
    pipelines = [sdbs.range(5).auto_shard(remainder=r).batch(2) for r in (None, "pad", "keep")]
    loaders = [prepared(each)[1] for each in (*pipelines, sdbs.range(4).auto_shard().batch(2))]
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        rows = [[listed(loader) for _ in range(2)][1] for loader in loaders]
    assert rows == [[[1, 3], [0]], [[1, 3], [0]], [[1, 3]], [[1, 3]]]
    assert [("repeat a few rows" in str(w.message), w.filename) for w in caught] == [
        (True, __file__)
    ]


def test_padding_that_cannot_be_told_apart_warns_whoever_gathers():
    stream = sdbs.from_generator(lambda: range(5)).auto_shard(2, 1, remainder="pad").batch(2)
    accelerator, loader = prepared(stream)
    with pytest.warns(UserWarning, match="with_valid"):
        listed(map(accelerator.gather_for_metrics, loader))
