"""States that earlier versions saved. Add a file for each new version, and never remake one."""

import json
from pathlib import Path

import numpy as np
import pytest
from torch_cases import data, seed_everything, torch

import sdbs

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total)")

ROWS = [(i,) for i in range(23)]
TENSORS = data.TensorDataset(torch.arange(23))


class Eager:
    """Draws when it is asked for an iterator."""

    def __iter__(self):
        return iter(np.random.permutation(20).reshape(5, 4).tolist())


class Uneven(data.IterableDataset):
    def __iter__(self):
        info = data.get_worker_info()
        return (row for row in ROWS if not info or (row[0] % 3 > 0) == info.id)


class WithState(Uneven):
    done = start = 0

    def __iter__(self):
        self.done, self.start = self.start, 0
        for row in list(super().__iter__())[self.done :]:
            self.done += 1
            yield row

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


def seeded():
    return torch.Generator().manual_seed(5)


LOADERS = {
    "shuffle": lambda kind: kind(ROWS, 4, True),
    "tensors": lambda kind: kind(TENSORS, 4, True),
    "generator": lambda kind: kind(TENSORS, 4, True, generator=seeded()),
    "unbatched": lambda kind: kind(ROWS, None, True),
    "distributed": lambda kind: kind(ROWS, 2, sampler=data.DistributedSampler(ROWS, 2, 1)),
    "workers": lambda kind: kind(ROWS, 4, True, num_workers=2),
    "persistent": lambda kind: kind(
        ROWS, 4, True, num_workers=2, persistent_workers=True, generator=seeded()
    ),
    "eager": lambda kind: kind(ROWS, batch_sampler=Eager(), num_workers=2),
    "stream": lambda kind: kind(Uneven(), 3),
    "stream on workers": lambda kind: kind(Uneven(), 3, num_workers=2),
    "stream with a state": lambda kind: kind(WithState(), 3, num_workers=2),
}


def rows_of(batches):
    return [np.asarray(batch[0]).tolist() for batch in batches]


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_state_resumes(version, name):
    stored = json.loads((Path(__file__).parent / f"states_v{version}.json").read_text())
    seed_everything(99)
    loader = LOADERS[name](sdbs.torch.DataLoader)
    loader.load_state_dict(stored[name]["state"])
    assert stored[name]["state"]["version"] == version
    assert rows_of(loader) == stored[name]["rest"]
    if loader.generator:
        assert rows_of(loader) == stored[name]["next epoch"]
