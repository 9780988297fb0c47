import json
import random

import numpy as np
import pytest
import torch_cases as cases
from torch_cases import assert_same, data, seed_everything, torch

import sdbs

ROWS = [(i,) for i in range(23)]


class NumpyBatches(data.Sampler):
    """Draws when it is asked for an iterator, not when that is read."""

    def __iter__(self):
        return iter(np.random.permutation(20).reshape(5, 4).tolist())


class Counting(data.IterableDataset):
    def __iter__(self):
        return iter(ROWS)


def seeded(seed=5):
    return torch.Generator().manual_seed(seed)


SAMPLINGS = {
    "in order": lambda: {"batch_size": 5},
    "shuffle": lambda: {"batch_size": 5, "shuffle": True},
    "unbatched": lambda: {"batch_size": None, "shuffle": True},
    "generator": lambda: {"batch_size": 5, "shuffle": True, "generator": seeded()},
    "weighted": lambda: {"batch_size": 4, "sampler": data.WeightedRandomSampler([1] * 23, 18)},
    "python's generator": lambda: {"batch_size": 6, "sampler": cases.Backwards()},
    "numpy's generator": lambda: {"batch_sampler": NumpyBatches()},
}


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("sampling", SAMPLINGS)
@pytest.mark.parametrize("dataset", [cases.tensors(), ROWS], ids=["tensors", "list"])
def test_an_epoch_resumes_from_every_step_and_again_from_there(dataset, sampling):
    def make():
        return sdbs.torch.DataLoader(dataset, **SAMPLINGS[sampling]())

    loader = make()
    list(loader)
    steps = [(batch, saved(loader)) for batch in loader]
    batches = [batch for batch, _ in steps]
    for step, (_, state) in enumerate(steps, 1):
        seed_everything(step)
        resumed = make()
        resumed.load_state_dict(state)
        assert (resumed.epoch, saved(resumed)) == (1, state)
        rest = [(batch, saved(resumed)) for batch in resumed]
        assert_same([batch for batch, _ in rest], batches[step:])
        assert [state for _, state in rest] == [state for _, state in steps[step:]]
        assert resumed.epoch == 2


def test_resuming_leaves_the_global_generators_alone():
    def draws():
        return torch.rand(()).item(), np.random.rand(), random.random()

    loader, resumed = (sdbs.torch.DataLoader(ROWS, 6, sampler=cases.Backwards()) for _ in "ab")
    next(iter(loader))
    resumed.load_state_dict(saved(loader))
    seed_everything()
    expected = draws()
    seed_everything()
    list(resumed)
    assert draws() == expected


@pytest.mark.parametrize("dataset", [cases.tensors(), ROWS], ids=["tensors", "list"])
@pytest.mark.parametrize("steps", [2, None])
def test_with_a_generator_the_later_epochs_are_the_same_too(dataset, steps):
    loader = sdbs.torch.DataLoader(dataset, 5, shuffle=True, generator=seeded())
    states = [saved(loader) for _ in loader]
    resumed = sdbs.torch.DataLoader(dataset, 5, shuffle=True, generator=seeded(99))
    resumed.load_state_dict(states[steps - 1] if steps else saved(loader))
    if steps:
        list(resumed)
    assert_same([list(resumed), list(resumed)], [list(loader), list(loader)])


def test_skipped_rows_are_not_read():
    read = []

    class Watched(cases.Mixed):
        def __getitem__(self, i):
            read.append(i)
            return i

    loader, resumed = (sdbs.torch.DataLoader(Watched(), 10) for _ in "ab")
    next(iter(loader))
    resumed.load_state_dict(saved(loader))
    list(resumed)
    assert read == list(range(23))


def test_an_iterable_dataset_is_replayed():
    loader, resumed = (sdbs.torch.DataLoader(Counting(), 5) for _ in "ab")
    batches = iter(loader)
    next(batches), next(batches)
    resumed.load_state_dict(saved(loader))
    assert_same(list(resumed), list(batches))


def distributed(rank=0):
    return sdbs.torch.DataLoader(ROWS, 3, sampler=data.DistributedSampler(ROWS, 2, rank))


def test_a_sampler_that_does_not_repeat_itself_is_noticed():
    loader, resumed = distributed(), distributed()
    loader.set_epoch(3)
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(saved(loader))
    with pytest.raises(ValueError, match="set_epoch"):
        list(resumed)
    resumed.set_epoch(3)
    assert_same(list(resumed), list(batches))


def test_rank_0s_state_serves_a_distributed_sampler_and_no_private_shuffle(monkeypatch):
    def weighted():
        return sdbs.torch.DataLoader(ROWS, **SAMPLINGS["weighted"]())

    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    loaders = distributed(), weighted()
    for loader in loaders:
        next(iter(loader))
    states = [saved(loader) for loader in loaders]
    monkeypatch.setenv("RANK", "1")
    resumed = distributed(1)
    resumed.load_state_dict(states[0])
    assert_same(list(resumed), list(distributed(1))[1:])
    with pytest.raises(ValueError, match="each rank its own state"):
        weighted().load_state_dict(states[1])


@pytest.mark.parametrize(
    ("state", "words"),
    [
        (sdbs.torch.DataLoader(ROWS, 4).state_dict(), "another loader"),
        (sdbs.torch.DataLoader(ROWS[:-1], 5).state_dict(), "another loader"),
        (sdbs.torch.DataLoader(ROWS, 5, shuffle=True).state_dict(), "another loader"),
        (sdbs.range(3).loader().state_dict(), "not a DataLoader's state"),
        ({**sdbs.torch.DataLoader(ROWS, 5).state_dict(), "generators": {"a": "b"}}, "damaged"),
        ({"version": 3}, "upgrade"),
    ],
)
def test_another_loaders_state_is_refused(state, words):
    with pytest.raises(ValueError, match=words):
        sdbs.torch.DataLoader(ROWS, 5).load_state_dict(state)


def test_after_a_state_from_an_epochs_last_batch_the_sampler_may_be_told_the_next():
    def loader(epoch):
        sampler = data.DistributedSampler(ROWS, 1, 0)
        sampler.set_epoch(epoch)
        return sdbs.torch.DataLoader(ROWS, 5, sampler=sampler)

    first, resumed = loader(0), loader(1)
    resumed.load_state_dict([first.state_dict() for _ in first][-1])
    assert_same(list(resumed), list(loader(1)))
    assert resumed.epoch == 2
