"""Samplers, datasets and iterators that have a `state_dict` of their own."""

import itertools
import json
import sys
import types

import numpy as np
import pytest
from torch_cases import data

import sdbs

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total)")


class Shuffler:
    """Its state is its generator's, which says nothing of the position."""

    def __init__(self):
        self.rng = np.random.default_rng()

    def __len__(self):
        return 10

    def __iter__(self):
        return iter(self.rng.permutation(10).tolist())

    def state_dict(self):
        return self.rng.bit_generator.state

    def load_state_dict(self, state):
        self.rng.bit_generator.state = state


class Positioned:
    """Its state has the order and the position, and nothing else could repeat them."""

    order, done, restored = (), 0, False

    def __iter__(self):
        if not self.restored:
            self.order, self.done = np.random.default_rng(sum(self.order[:3])).permutation(10), 0
        self.restored, self.order = False, [int(index) for index in self.order]
        while self.done < len(self.order):
            self.done += 1
            yield self.order[self.done - 1]

    def state_dict(self):
        return {"order": self.order, "done": self.done}

    def load_state_dict(self, state):
        self.order, self.done, self.restored = state["order"], state["done"], True


class Counter:
    """An iterator that keeps its position."""

    def __init__(self, rows):
        self.rows, self.done = rows, 0

    def __iter__(self):
        return self

    def __next__(self):
        if self.done == len(self.rows):
            raise StopIteration
        self.done += 1
        return self.rows[self.done - 1]

    def state_dict(self):
        return {"rows": self.rows, "done": self.done}

    def load_state_dict(self, state):
        vars(self).update(state)


class Unrepeatable:
    def __len__(self):
        return 10

    def __iter__(self):
        return Counter(np.random.default_rng().permutation(10).tolist())


def own_rows():
    info = data.get_worker_info()
    return [i for i in range(11) if not info or (i % 4 > 0) == info.id]


class Rewinding(data.IterableDataset):
    """Goes back to the start as it runs out, and counts epochs."""

    done = epoch = 0

    def __iter__(self):
        for row in own_rows()[self.done :]:
            self.done += 1
            yield 100 * self.epoch + row
        self.done, self.epoch = 0, self.epoch + 1

    def state_dict(self):
        return {"done": self.done, "epoch": self.epoch}

    def load_state_dict(self, state):
        vars(self).update(state)


class Skipping(data.IterableDataset):
    """A restored position holds for one pass."""

    done = start = 0

    def __iter__(self):
        self.done, self.start = self.start, 0
        for row in own_rows()[self.done :]:
            self.done += 1
            yield row

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


class WithIterator(data.IterableDataset):
    def __iter__(self):
        return Counter(own_rows())


class OwnIterator(Counter, data.IterableDataset):
    def __init__(self):
        super().__init__([])

    def __iter__(self):
        self.rows, self.done = own_rows(), 0
        return self


class Tallied(data.Dataset):
    reads = 0

    def __len__(self):
        return 10

    def __getitem__(self, i):
        self.reads += 1
        return 100 * self.reads + i

    def state_dict(self):
        return {"reads": self.reads}

    def load_state_dict(self, state):
        vars(self).update(state)


LOADERS = {
    "a generator's state": lambda: {"dataset": range(10), "sampler": Shuffler()},
    "a sampler's position": lambda: {"dataset": range(10), "sampler": Positioned()},
    "a rewinding stream": lambda: {"dataset": Rewinding()},
    "a skipping stream": lambda: {"dataset": Skipping()},
    "a stream's iterator": lambda: {"dataset": WithIterator()},
    "a stream that is its iterator": lambda: {"dataset": OwnIterator()},
    "a map-style dataset": lambda: {"dataset": Tallied()},
}
WORKERS = {
    "no workers": {},
    "workers": {"num_workers": 2},
    "persistent": {"num_workers": 2, "persistent_workers": True},
}


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


def make(options, workers):
    return sdbs.torch.DataLoader(**options, batch_size=3, collate_fn=list, **WORKERS[workers])


@pytest.mark.parametrize(
    ("name", "workers"),
    [
        *((name, "no workers") for name in LOADERS),
        *((name, "persistent") for name in LOADERS),
        ("a sampler's position", "workers"),
        ("a skipping stream", "workers"),
    ],
)
def test_every_state_of_an_epoch_resumes_through_the_next(name, workers):
    loader = make(LOADERS[name](), workers)
    list(loader)
    states, batches = [saved(loader)], []
    for batch in loader:
        batches.append(batch)
        states.append(saved(loader))
    following = list(loader)
    for step in range(len(states)) if workers == "no workers" else (0, 3):
        resumed = make(LOADERS[name](), workers)
        resumed.load_state_dict(states[step])
        assert saved(resumed) == states[step]
        assert [list(resumed), list(resumed)] == [batches[step:], following], step


@pytest.mark.parametrize("workers", ["no workers", "workers"])
def test_a_samplers_iterator_resumes(workers):
    loader, resumed, again = (
        make({"dataset": range(10), "sampler": Unrepeatable()}, workers) for _ in "abc"
    )
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(saved(loader))
    assert next(iter(resumed)) == next(batches)
    again.load_state_dict(saved(resumed))
    assert list(again) == list(batches)


def test_a_stream_with_a_state_is_not_read_again():
    class Watched(Skipping):
        def __iter__(self):
            return (read.append(row) or row for row in super().__iter__())

    read = []
    loader, resumed = (make({"dataset": Watched()}, "no workers") for _ in "ab")
    next(iter(loader))
    resumed.load_state_dict(saved(loader))
    list(resumed)
    assert read == list(range(11))


def test_a_state_needs_as_many_workers_as_made_it():
    loader = make({"dataset": Tallied()}, "workers")
    next(iter(loader))
    with pytest.raises(ValueError, match="as many workers as before"):
        make({"dataset": Tallied()}, "no workers").load_state_dict(saved(loader))


@pytest.mark.parametrize("workers", ["no workers", "workers"])
def test_a_state_that_cannot_be_taken_matters_only_to_whoever_saves(workers):
    class Broken(Tallied):
        def state_dict(self):
            raise NotImplementedError("not yet")

    loader = make({"dataset": Broken()}, workers)
    assert len(list(itertools.islice(loader, 4))) == 4
    with pytest.raises(RuntimeError, match=r"cannot be saved.*not yet"):
        loader.state_dict()


def test_a_state_dict_that_takes_arguments_is_left_alone():
    class Particular(Skipping):
        def state_dict(self, samples):
            raise AssertionError

    loader, resumed = (make({"dataset": Particular()}, "no workers") for _ in "ab")
    batches = iter(loader)
    next(batches)
    resumed.load_state_dict(saved(loader))
    assert list(resumed) == list(batches)


@pytest.mark.parametrize("workers", ["no workers", "workers"])
def test_a_failed_batch_is_tried_again_unless_the_loop_went_on(workers):
    def rest(state):
        resumed = make({"dataset": list(range(9))}, workers)
        resumed.load_state_dict(state)
        return list(resumed)

    loader = make({"dataset": {i: i for i in (0, 1, 2, 6, 7, 8, -1, -2, -3)}}, workers)
    batches = iter(loader)
    next(batches)
    with pytest.raises(KeyError):
        next(batches)
    assert rest(saved(loader)) == [[3, 4, 5], [6, 7, 8]]
    next(batches)
    assert rest(saved(loader)) == []


def test_another_ranks_stream_is_read_again_and_its_sampler_refused(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    names, states = ("a rewinding stream", "a generator's state"), []
    for name in names:
        next(iter(loader := make(LOADERS[name](), "no workers")))
        states.append(saved(loader))
    states[0]["datasets"][0]["dataset"]["epoch"] = 7
    monkeypatch.setenv("RANK", "1")
    stream, sampled = (make(LOADERS[name](), "no workers") for name in names)
    stream.load_state_dict(states[0])
    assert next(iter(stream)) == [3, 4, 5]
    with pytest.raises(ValueError, match="each rank its own state"):
        sampled.load_state_dict(states[1])


class Sticky(data.IterableDataset):
    """Like Hugging Face's stream, it begins each pass at the state that was last loaded."""

    start, done = None, 0

    def __iter__(self):
        self.done = self.start["done"] if self.start else 0
        while self.done < 6:
            self.done += 1
            yield self.done - 1

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_a_hugging_face_stream_is_whole_again_after_the_resumed_epoch(options, monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", types.SimpleNamespace(IterableDataset=Sticky))
    first, resumed = (sdbs.torch.DataLoader(Sticky(), 2, **options) for _ in range(2))
    next(iter(first))
    resumed.load_state_dict(first.state_dict())
    epochs = [[row for batch in resumed for row in batch.tolist()] for _ in range(3)]
    assert epochs == [[2, 3, 4, 5], list(range(6)), list(range(6))]
