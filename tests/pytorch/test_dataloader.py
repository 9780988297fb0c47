"""sdbs.torch.DataLoader beside PyTorch's own, without workers."""

import copy
import gc
import itertools
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch_cases as cases
from torch_cases import assert_same, data, seed_everything, torch

import sdbs


def generator():
    return torch.Generator().manual_seed(5)


DATASETS = {
    "mixed": cases.Mixed,
    "noisy": cases.Noisy,
    "bulk": cases.Bulk,
    "list": lambda: [(np.arange(3) * i, i) for i in range(23)],
    "tensors": cases.tensors,
    "subset of a subset": lambda: data.Subset(
        data.Subset(cases.tensors(60), range(59, 5, -2)), torch.arange(-23, 0)
    ),
    "subclass": lambda: cases.Doubled(torch.arange(23)),
    "with gradients": lambda: data.TensorDataset(torch.ones(23, 2, requires_grad=True)),
    "concatenated": lambda: cases.tensors(11) + cases.tensors(12),
}


class Rewinding:
    """A batch sampler that is its own iterator."""

    def __len__(self):
        return 3

    def __iter__(self):
        self.left = 3
        return self

    def __next__(self):
        self.left -= 1
        if self.left < 0:
            raise StopIteration
        return [self.left, 9]


ARGUMENTS = {
    "own iterator": lambda: {"batch_sampler": Rewinding()},
    "defaults": dict,
    "batches": lambda: {"batch_size": 5},
    "one short batch": lambda: {"batch_size": 99},
    "no batch at all": lambda: {"batch_size": 99, "drop_last": True},
    "unbatched": lambda: {"batch_size": None, "shuffle": True},
    "shuffle": lambda: {"batch_size": 5, "shuffle": True, "drop_last": True},
    "generator": lambda: {"batch_size": 5, "shuffle": True, "generator": generator()},
    "replacement": lambda: {"batch_size": 5, "sampler": data.RandomSampler(range(23), True, 40)},
    "weighted": lambda: {"batch_size": 5, "sampler": data.WeightedRandomSampler([1, 5, 9], 12)},
    "subset": lambda: {"batch_size": 2, "sampler": data.SubsetRandomSampler([4, 8, 15, 16, 22])},
    "distributed": lambda: {"batch_size": 5, "sampler": data.DistributedSampler(range(23), 2, 1)},
    "list sampler": lambda: {"batch_size": 2, "sampler": [3, 3, -1]},
    "own sampler": lambda: {"batch_size": 6, "sampler": cases.Backwards()},
    "ragged batches": lambda: {"batch_sampler": [[0, 5, 2], [7], [22, 1]]},
    "batch sampler": lambda: {"batch_sampler": data.BatchSampler(range(3, 20), 4, True)},
    "collate": lambda: {"batch_size": 5, "shuffle": True, "collate_fn": cases.as_text},
}


def two_epochs(loader):
    """With a draw after each batch, as dropout makes."""
    seed_everything()
    return [[(batch, torch.rand(())) for batch in loader] for _ in range(2)]


@pytest.mark.parametrize("arguments", ARGUMENTS)
@pytest.mark.parametrize("dataset", DATASETS)
def test_batches_and_random_draws_equal_pytorchs(dataset, arguments):
    ours, theirs = (
        kind(DATASETS[dataset](), **ARGUMENTS[arguments]())
        for kind in (sdbs.torch.DataLoader, data.DataLoader)
    )
    assert len(ours) == len(theirs)
    assert_same(two_epochs(ours), two_epochs(theirs))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"batch_size": None},
        {"batch_size": 5},
        {"batch_size": 5, "drop_last": True},
        {"batch_size": 5, "collate_fn": cases.as_text},
    ],
    ids=lambda options: ", ".join(
        f"{key}={getattr(value, '__name__', value)}" for key, value in options.items()
    ),
)
def test_an_iterable_dataset_equals_pytorchs(arguments):
    ours = sdbs.torch.DataLoader(cases.Stream(), **arguments)
    assert_same(two_epochs(ours), two_epochs(data.DataLoader(cases.Stream(), **arguments)))
    with pytest.raises(TypeError, match="len"):
        len(ours)


@pytest.mark.parametrize("name", ["tensors", "subset of a subset"])
@pytest.mark.parametrize("arguments", ["shuffle", "distributed", "own sampler"])
def test_a_tensor_dataset_is_never_read_row_by_row(name, arguments, monkeypatch):
    monkeypatch.setattr(data.TensorDataset, "__getitem__", None)
    assert list(sdbs.torch.DataLoader(DATASETS[name](), **ARGUMENTS[arguments]()))


@pytest.mark.parametrize("arguments", ["shuffle", "generator"])
def test_a_long_permutation_equals_pytorchs(arguments):
    options = ARGUMENTS[arguments]() | {"batch_size": 9000}
    ours = sdbs.torch.DataLoader(data.TensorDataset(torch.arange(40_000)), **options)
    options = ARGUMENTS[arguments]() | {"batch_size": 9000}
    theirs = data.DataLoader([(i,) for i in range(40_000)], **options)
    assert_same(two_epochs(ours), two_epochs(theirs))


def test_a_gathered_batch_is_a_copy_and_the_next_epoch_sees_new_values():
    x = torch.zeros(4)
    loader = sdbs.torch.DataLoader(data.TensorDataset(x), 4)
    next(iter(loader))[0].fill_(9)
    x[2] = 1
    assert next(iter(loader))[0].tolist() == [0, 0, 1, 0]


@pytest.mark.parametrize("dataset", [cases.tensors, DATASETS["list"]])
def test_an_index_out_of_range_raises_at_its_turn(dataset):
    batches = iter(sdbs.torch.DataLoader(dataset(), 2, sampler=[0, 1, 2, 23]))
    next(batches)
    with pytest.raises(IndexError):
        next(batches)


@pytest.mark.parametrize("dataset", [cases.tensors, DATASETS["list"]])
def test_a_sampler_may_be_endless(dataset):
    loader = sdbs.torch.DataLoader(dataset(), 2, sampler=itertools.cycle([1, 2, 3]))
    assert [b[1].tolist() for b in itertools.islice(loader, 3)] == [[1, 2], [3, 1], [2, 3]]


def test_keys_need_not_be_integers():
    loader = sdbs.torch.DataLoader({"a": 1, ("b", 0): 2}, 2, sampler=[("b", 0), "a"])
    assert_same(list(loader), [torch.tensor([2, 1])])


def test_an_empty_dataset_has_no_batches():
    assert list(sdbs.torch.DataLoader(cases.tensors(0), 4)) == []


def test_the_dataset_is_called_on_the_loops_own_thread_and_not_ahead():
    calls = []

    class Watched(cases.Mixed):
        def __getitem__(self, i):
            calls.append((i, threading.get_ident()))
            return i

    for step, _ in enumerate(sdbs.torch.DataLoader(Watched(), 2), 1):
        assert calls == [(i, threading.get_ident()) for i in range(min(2 * step, 23))]


def test_two_passes_can_be_open_at_once():
    loader = sdbs.torch.DataLoader(range(2))
    assert [(int(a), int(b)) for a in loader for b in loader] == [(0, 0), (0, 1), (1, 0), (1, 1)]


def test_types_added_to_the_default_collate_are_honoured(monkeypatch):
    by_type = data._utils.collate.default_collate_fn_map
    monkeypatch.setitem(by_type, np.ndarray, lambda batch, collate_fn_map: len(batch))
    assert list(sdbs.torch.DataLoader([np.ones(1)] * 3, 2)) == [2, 1]


def test_attributes_read_and_change_as_pytorchs_do():
    dataset, sampler = list(range(4)), [3, 1]
    loader = sdbs.torch.DataLoader(dataset, 2, sampler=sampler)
    assert loader.dataset is dataset
    assert loader.sampler is sampler
    assert (loader.batch_size, list(loader.batch_sampler)) == (2, [[3, 1]])
    loader.collate_fn = sum
    assert list(loader) == [4]
    with pytest.raises(ValueError, match="batch_size"):
        loader.batch_size = 3


@pytest.mark.parametrize("dataset", [cases.tensors, cases.Mixed, cases.Stream])
@pytest.mark.parametrize(
    "change",
    [
        lambda batches: setattr(batches, "batch_size", 7),
        lambda batches: setattr(batches, "drop_last", True),
        lambda batches: setattr(batches, "sampler", range(22, -9, -1)),
        lambda batches: setattr(batches.sampler, "data_source", range(9)),
    ],
    ids=["batch_size", "drop_last", "sampler", "the sampler's attribute"],
)
def test_a_change_to_the_batch_sampler_counts(dataset, change):
    ours, theirs = (kind(dataset(), 5) for kind in (sdbs.torch.DataLoader, data.DataLoader))
    for loader in ours, theirs:
        change(loader.batch_sampler)
    assert_same(two_epochs(ours), two_epochs(theirs))


def test_the_class_takes_a_type_argument_as_annotations_give_it():
    assert list(sdbs.torch.DataLoader[int]([3], None)) == [3]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"shuffle": True, "sampler": [0]}, "mutually exclusive"),
        ({"batch_size": 0}, "batch_size"),
        ({"num_workers": -1}, "num_workers"),
    ],
)
def test_arguments_that_cannot_be_honoured_raise(arguments, words):
    with pytest.raises(ValueError, match=words):
        sdbs.torch.DataLoader(range(4), **arguments)


def test_an_sdbs_dataset_is_sent_to_the_other_loader():
    with pytest.raises(TypeError, match=r"sdbs\.torch\.Loader"):
        sdbs.torch.DataLoader(sdbs.range(4))


@pytest.mark.parametrize("dataset", [cases.tensors, DATASETS["list"]])
def test_iter_draws_the_seed_and_has_a_length(dataset):
    def zipped(kind):
        seed_everything()
        one, other = (iter(kind(dataset(), 8, shuffle=True)) for _ in "ab")
        return len(one), torch.rand(()), list(zip(one, other, strict=True))

    assert_same(zipped(sdbs.torch.DataLoader), zipped(data.DataLoader))


@pytest.mark.parametrize("dataset", [cases.tensors, DATASETS["list"]])
def test_a_loop_that_catches_an_error_goes_on(dataset):
    ours, theirs = (
        cases.outcomes(kind(dataset(), 2, sampler=[0, 1, 2, 23, 4, 5]))
        for kind in (sdbs.torch.DataLoader, data.DataLoader)
    )
    assert ours[1] == "IndexError"
    assert_same(ours, theirs)


def test_a_stream_that_is_longer_than_its_length_warns():
    class Longer(cases.Stream):
        def __len__(self):
            return 2

    loader = sdbs.torch.DataLoader(Longer())
    len(loader)
    with pytest.warns(UserWarning, match="Length of IterableDataset .*Longer"):
        list(loader)


@pytest.mark.parametrize("dataset", [cases.tensors, DATASETS["list"]])
def test_each_batch_shows_in_the_profiler(dataset):
    with torch.autograd.profiler.profile() as profile:
        list(sdbs.torch.DataLoader(dataset(), 12))
    names = [event.name for event in profile.function_events]
    assert sum(name.startswith("enumerate(DataLoader)") for name in names) == 3  # one for the end


def test_a_subclass_may_use_any_name_and_replace_the_batch_sampler():
    class Own(sdbs.torch.DataLoader):
        def __init__(self, dataset):
            self.name = self._epochs = "train"
            super().__init__(dataset)
            self.epoch, self.progress = "mine", 0.5
            object.__setattr__(self, "batch_sampler", [[1, 0]])

    loader = Own(range(4))
    assert isinstance(loader, data.DataLoader)
    assert_same(list(loader), [torch.tensor([1, 0])])
    assert (loader.name, loader.epoch, loader.state_dict()["epoch"]) == ("train", "mine", 1)


def test_the_default_samplers_are_pytorchs_own():
    loader = sdbs.torch.DataLoader(range(4), 2, shuffle=True)
    assert type(loader.sampler) is data.RandomSampler
    assert type(loader.batch_sampler) is data.BatchSampler
    assert loader.batch_sampler.sampler is loader.sampler


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_a_copy_has_attributes_and_epochs_of_its_own(clone):
    loader = sdbs.torch.DataLoader(range(4), 2)
    batches = iter(loader)
    next(batches)
    copied = clone(loader)
    copied.collate_fn = sum
    assert list(copied) == [1, 5]
    assert (loader.state_dict()["position"], loader.epoch, copied.epoch) == (1, 1, 2)
    assert_same(list(batches), [torch.tensor([2, 3])])


def test_a_dropped_loader_frees_its_dataset_without_the_collector():
    loader = sdbs.torch.DataLoader(cases.Mixed(), 2, shuffle=True)
    next(iter(loader))
    dataset = weakref.ref(loader.dataset)
    gc.disable()
    try:
        del loader
        assert dataset() is None
    finally:
        gc.enable()


def test_stats_name_the_dataset(capsys):
    loader = sdbs.torch.DataLoader(cases.Mixed(), 4, progress=True)
    list(loader)
    stats = loader.stats()
    assert stats.elements == 6
    assert "map(Mixed)" in [stage.name for stage in stats.stages]
    assert all(stage.seconds > 0 for stage in stats.stages)
    assert "6/6" in capsys.readouterr().err


def test_stats_offer_workers_only_where_they_would_help():
    def advice(slow, *arguments, **options):
        list(loader := sdbs.torch.DataLoader(*arguments, **options))
        times = {"began": 1, "ended": 2, "sampling": 0, "fetching": 0, "collating": 0, slow: 0.9}
        vars(loader._sdbs_epochs.meter).update(times)
        return loader.stats().advice

    assert "pass num_workers" in advice("fetching", range(1))
    assert "get_worker_info" in advice("fetching", cases.Stream())
    assert "make the sampler cheaper" in advice("sampling", range(1))
    assert "threads gather" in advice("fetching", cases.tensors(), batch_sampler=[[0, 1]])


def test_a_loader_can_be_pickled_for_a_spawned_rank():
    loader = sdbs.torch.DataLoader(cases.Mixed(), 5, shuffle=True, generator=generator())
    next(iter(loader))
    assert_same(list(pickle.loads(pickle.dumps(loader))), list(loader))


def test_a_closed_loader_refuses():
    loader = sdbs.torch.DataLoader(range(4))
    batches = iter(loader)
    next(batches)
    loader.close()
    for closed in batches, iter(loader):
        with pytest.raises(sdbs.ClosedError):
            next(closed)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("rows", [20, 22])
def test_a_break_leaves_the_generator_where_pytorchs_does(rows, workers):
    def orders(kind, taken):
        dataset, generator = data.TensorDataset(torch.arange(rows)), torch.Generator()
        loader = kind(dataset, 4, True, num_workers=workers, generator=generator.manual_seed(1))
        return list(itertools.islice(loader, taken)), list(loader)

    for taken in range(1, 8):
        assert_same(orders(sdbs.torch.DataLoader, taken), orders(data.DataLoader, taken))
