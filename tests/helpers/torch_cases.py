"""Datasets for comparing DataLoaders, in a module that any worker can import."""

import collections
import random

import numpy as np
from support import require

torch = require("torch")
data = torch.utils.data

Point = collections.namedtuple("Point", "x label")


def assert_same(ours, theirs):
    """Equal in structure, types, dtypes and values."""
    assert type(ours) is type(theirs)
    if isinstance(theirs, torch.Tensor):
        assert (ours.dtype, ours.shape, ours.device) == (theirs.dtype, theirs.shape, theirs.device)
        assert ours.requires_grad == theirs.requires_grad
        assert ours.tolist() == theirs.tolist()
    elif isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(theirs, dict):
        assert_same(list(ours.items()), list(theirs.items()))
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs)
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


def seed_everything(seed=0):
    torch.manual_seed(seed)
    np.random.seed(seed)
    random.seed(seed)


class Mixed(data.Dataset):
    """Every kind of leaf and container that PyTorch collates."""

    def __len__(self):
        return 23

    def __getitem__(self, i):
        i = int(i)
        return {
            "int": i,
            "float": i / 3,
            "int or float": i if i % 3 else i / 2,
            "bool": i % 2 == 0,
            "str": f"row {i}",
            "bytes": bytes([abs(i)]),
            "numpy": (np.float32(i), np.full((2, 3), i, np.int8), np.array(i), np.arange(6)[::2]),
            "promoted": np.full(2, i, np.float32 if i % 2 else np.float64),
            "bfloat16": torch.full((3,), i / 7, dtype=torch.bfloat16),
            "named": Point(torch.tensor([i, -i]), f"{i}"),
            "list": [i, [i + 0.5, "s"]],
            "ordered": collections.OrderedDict(b=i, a=torch.tensor(i, dtype=torch.float16)),
        }


class Noisy(data.Dataset):
    """Draws on all three global generators, as augmentations do, and says who made each row."""

    tag = -1

    def __len__(self):
        return 23

    def __getitem__(self, i):
        info = data.get_worker_info()
        who = (info.id, info.num_workers, info.seed, info.dataset is self) if info else ()
        return i, torch.rand(()), np.random.rand(), random.random(), self.tag, who


def tag_dataset(worker):
    data.get_worker_info().dataset.tag = 100 + worker


class Bulk(Mixed):
    def __getitems__(self, indices):
        return [(index, len(indices)) for index in indices]


class Stream(data.IterableDataset):
    """Shards itself, unevenly."""

    def __iter__(self):
        info = data.get_worker_info()
        for i in range(23):
            if not info or (i % 3 > 0) == info.id:
                yield {"i": i, "row": np.full(2, i), "draw": torch.rand(())}


def tensors(rows=23):
    x = torch.arange(rows * 12.0).reshape(rows, 3, 4)
    dtypes = torch.bfloat16, torch.float16, torch.bool, torch.complex64, torch.float8_e5m2
    others = (x[:, 0, :2].to(dtype) for dtype in dtypes)
    return data.TensorDataset(x, torch.arange(rows), x.transpose(1, 2), x[:, :0], *others)


class Doubled(data.TensorDataset):
    def __getitem__(self, index):
        return [2 * column for column in super().__getitem__(index)]


class Backwards(data.Sampler):
    """Of no type that sdbs knows. It shuffles with Python's generator."""

    def __len__(self):
        return 20

    def __iter__(self):
        yield from random.sample(range(-10, 10), 20)


def outcomes(loader):
    """Each batch, or the name of the error in its place."""
    batches, found = iter(loader), []
    while True:
        try:
            found.append(next(batches))
        except StopIteration:
            return found
        except Exception as error:
            found.append(type(error).__name__)


def as_text(samples):
    return np.array([len(samples)]), repr(samples)
