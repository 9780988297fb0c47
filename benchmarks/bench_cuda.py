"""On a GPU: training a small net beside DataLoader, and a queue's limit settling on the device."""

import itertools
import os
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import sdbs
from benchmarks.harness import peer, race

BATCH = 256
STEPS = 600
WARM_UP = 50


def small_net() -> Any:
    from torch import nn

    layers: list[Any] = []
    for before, after in itertools.pairwise((3, 32, 64, 128)):
        layers += [nn.Conv2d(before, after, 3, stride=2, padding=1), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(128, 10)).cuda()


def epochs(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        yield from loader


def train(batches: Iterator[Any]) -> tuple[float, float]:
    """Steps a second, and the share of the time that the GPU was between a step's start and end.

    That share leaves out the copy of the batch, and takes in any gaps between a step's kernels.
    """
    import torch

    model = small_net()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    marks = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(WARM_UP + STEPS)]
    for (begun, ended), batch in zip(marks, batches, strict=False):
        images, labels = (tensor.cuda(non_blocking=True) for tensor in batch)
        begun.record()
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(images / 255), labels).backward()
        optimizer.step()
        ended.record()
    torch.cuda.synchronize()
    milliseconds = marks[WARM_UP - 1][1].elapsed_time(marks[-1][1])
    busy = sum(begun.elapsed_time(ended) for begun, ended in marks[WARM_UP:])
    return 1000 * STEPS / milliseconds, busy / milliseconds


def feeding() -> None:
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    rng = np.random.default_rng(0)
    arrays = rng.integers(0, 256, (50_000, 3, 64, 64), np.uint8), rng.integers(0, 10, 50_000)
    rows = TensorDataset(*map(torch.from_numpy, arrays))
    usual = {"batch_size": BATCH, "shuffle": True, "drop_last": True, "pin_memory": True}
    workers = min(8, len(os.sched_getaffinity(0)))
    dataset = sdbs.from_arrays(arrays).shuffle().batch(BATCH, drop_remainder=True)
    loaders = {
        "sdbs.torch.Loader": sdbs.torch.Loader(dataset, device="cuda"),
        "sdbs.torch.DataLoader, pinned": sdbs.torch.DataLoader(rows, **usual),
        "DataLoader, pinned, 0 workers": DataLoader(rows, **usual),
        f"DataLoader, pinned, {workers} workers": DataLoader(
            rows, num_workers=workers, persistent_workers=True, **usual
        ),
        "one batch, kept on the GPU": [[torch.from_numpy(a[:BATCH]).cuda() for a in arrays]],
    }
    print(f"\nA small convolutional net on {torch.cuda.get_device_name()}, batches of {BATCH}")
    for name, loader in loaders.items():
        rate, busy = train(epochs(loader))
        print(f"  {name:<34}{rate:>10,.0f} steps/s  GPU busy {busy:.0%}", flush=True)


def copying() -> None:
    """Rows of 150 KB on their way to the device, beside a batch that is pinned already."""
    import torch

    images = np.ones((8192, 224, 224, 3), np.uint8)
    dataset = sdbs.from_arrays(images).shuffle().repeat(4).batch(BATCH)
    loader = sdbs.torch.Loader(dataset, device="cuda")
    pinned = torch.from_numpy(images[:BATCH]).pin_memory()

    def arrived(batches: Iterable[Any]) -> int:
        rows = sum(map(len, batches))
        torch.cuda.synchronize()
        return rows

    contenders = {
        "sdbs.torch.Loader": lambda: arrived(loader),
        "a bare pinned copy": lambda: arrived(pinned.cuda(non_blocking=True) for _ in range(128)),
    }
    race("Rows of 150 KB to the device", contenders)


def settling(start: int, threads: int = 16) -> None:
    """A backlog of batches that take three times as long to prepare as to run."""
    import torch

    model = small_net().eval()
    images = torch.rand(8 * BATCH, 3, 64, 64, device="cuda")

    def run() -> float:
        begun = time.perf_counter()
        with torch.no_grad():
            model(images).sum().item()  # waits for the GPU
        return time.perf_counter() - begun

    step = min(run() for _ in range(20))
    on_device: list[float] = []
    with sdbs.Scheduler(threads, in_flight=start) as scheduler:

        def serve(batch: Any) -> Any:
            time.sleep(3 * step)
            with scheduler.device:
                on_device.append(run())
            return batch

        queue = scheduler.add_queue(serve, max_batch_size=1, max_enqueued_batches=2 * threads)
        limits, begun = [], time.perf_counter()
        for number, _ in enumerate(queue.map(range(2000)), 1):
            if number % 200 == 0:
                limits.append(scheduler.in_flight_limit)
        busy = sum(on_device) / (time.perf_counter() - begun)
    print(f"  from {start:>2}: {limits}, device held {busy:.0%} of the time", flush=True)


def main() -> None:
    torch = peer("torch")
    if not torch or not torch.cuda.is_available():
        print("\ncuda: skipped, since there is no CUDA device")
        return
    feeding()
    copying()
    print("\nA queue's in-flight limit on the GPU, after every 200 batches")
    for start in (1, 16):
        settling(start)
