"""sdbs.torch.DataLoader beside PyTorch's own, with the same dataset and arguments."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sdbs
from benchmarks.harness import Timed, peer, race


class Rows:
    """A dataset in Python that does next to nothing, so that the loader's own cost shows."""

    def __init__(self, x: Any, make: Callable[[Any, int], Any]) -> None:
        self.x, self.make = x, make

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, index: int) -> Any:
        return self.make(self.x, index)


def pair(x: Any, index: int) -> Any:
    return x[index], index


def record(x: Any, index: int) -> Any:
    return {"x": x[index], "weight": 0.5, "name": "a"}


def worked(x: Any, index: int) -> Any:
    """About 200 microseconds of Python."""
    return x[index], sum(i * i for i in range(4000))


def image(_: Any, index: int) -> Any:
    return np.full((3, 224, 224), index, np.float32), index


def epoch(loader: Any) -> int:
    for _ in loader:
        pass
    return len(loader.dataset)


def compare(title: str, dataset: Any, rounds: int = 9, **arguments: Any) -> None:
    import torch

    kinds = {"sdbs": sdbs.torch.DataLoader, "PyTorch": torch.utils.data.DataLoader}
    loaders = {name: kind(dataset, shuffle=True, **arguments) for name, kind in kinds.items()}
    shown = ", ".join(f"{name}={value}" for name, value in arguments.items())
    contenders = {name: partial(epoch, loader) for name, loader in loaders.items()}
    race(f"{title}; {shown}", contenders, rounds=rounds)


def without_workers() -> None:
    import torch
    from torch.utils.data import TensorDataset

    digits = TensorDataset(torch.rand(60_000, 1, 28, 28), torch.arange(60_000))
    compare("TensorDataset, 3 KB rows", digits, batch_size=256)
    compare("TensorDataset, 3 KB rows", digits, batch_size=32)
    table = TensorDataset(torch.rand(10_000, 16), torch.arange(10_000))
    compare("TensorDataset, 64 B rows", table, batch_size=1)
    compare("TensorDataset, 64 B rows", table, batch_size=1024)
    arrays = np.zeros((10_000, 784), np.float32)
    compare("Python, (array, int)", Rows(arrays, pair), 41, batch_size=64)
    compare("Python, dict with a tensor", Rows(torch.from_numpy(arrays), record), 41, batch_size=64)
    compare("Python, dict with a tensor", Rows(torch.zeros(5000, 16), record), batch_size=1)


def with_workers() -> None:
    two = {"num_workers": 2, "persistent_workers": True}
    arrays = np.zeros((10_000, 784), np.float32)
    compare("Python, (array, int)", Rows(arrays, pair), batch_size=64, **two)
    compare("Python, (array, int)", Rows(arrays, pair), batch_size=64, num_workers=2)
    compare("Python, 200 us a row", Rows(arrays[:3000], worked), batch_size=64, **two)
    compare("Python, 600 KB arrays", Rows(range(512), image), 11, batch_size=32, **two)


def private_megabytes() -> float:
    lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_")) / 1024


def starting(kind: Any, dataset: Any) -> Timed:
    began = time.perf_counter()
    batches = iter(kind(dataset, 64, shuffle=True, num_workers=2))
    next(batches)
    return Timed(1, time.perf_counter() - began)


def worker_megabytes(kind: Any, dataset: Any) -> float:
    import torch

    def collate(rows: list[Any]) -> Any:
        return torch.utils.data.default_collate(rows), private_megabytes()

    loader = kind(dataset, 64, sampler=range(64 * 40), num_workers=2, collate_fn=collate)
    return max(megabytes for _, megabytes in loader)


def hugging_face() -> None:
    import datasets
    import torch

    columns = {"ids": np.arange(5000 * 16).reshape(5000, 16), "label": np.arange(5000)}
    table = datasets.Dataset.from_dict(columns)
    kinds = {"sdbs": sdbs.torch.DataLoader, "PyTorch": torch.utils.data.DataLoader}
    starts = {name: partial(starting, kind, table) for name, kind in kinds.items()}
    race("A Hugging Face dataset, to the first batch of 2 workers", starts, unit="starts")
    for name, kind in kinds.items():
        print(f"  {name}: {worker_megabytes(kind, table):.0f} MB private in a worker")


def main() -> None:
    if peer("torch"):
        without_workers()
        with_workers()
        if peer("datasets"):
            hugging_face()
