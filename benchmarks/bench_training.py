"""Real training steps, fed by sdbs and by DataLoader, beside a batch that stays on the device.

`python -m benchmarks.bench_training` needs only PyTorch and Pillow, and makes its own data.
`--device cpu --tiny` checks that it runs, and measures nothing of use.
"""

import argparse
import io
import itertools
import os
import tarfile
import tempfile
import time
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sdbs
from benchmarks import bench_scaling, photo_files
from benchmarks.bench_text import log_normal, write_corpus
from benchmarks.harness import peer
from benchmarks.photo_peers import CORES, SIDE, pillow_random

WEIGHTS = 0.6, 0.3, 0.1  # of the three corpora
RESIDENT = "a batch kept on the device"

Batch = dict[str, Any]
Feeds = dict[str, Callable[[], Iterable[Batch]]]


@dataclass(frozen=True)
class Size:
    seconds: float = 10  # for each feed
    warm_up: int = 20  # steps, after which the batches that were read ahead no longer help
    photos: int = 1024
    photo_batch: int = 256
    channels: int = 64
    length: int = 1024
    token_batch: int = 16
    width: int = 512
    depth: int = 6
    workers: Sequence[int] = (max(1, CORES // 2), CORES)


# With only two channels, PyTorch's convolutions crash on some CPUs.
TINY = Size(0, 0, 8, 2, channels=16, length=16, token_batch=2, width=8, depth=1, workers=(1,))


class PhotoRows:
    """Photos as DataLoader takes them. In a shard each is one read, at a place that is known."""

    def __init__(self, places: Sequence[tuple[Path, int, int, int]]) -> None:
        self.places = places

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, index: int) -> Batch:
        path, offset, size, label = self.places[index]
        with open(path, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), size, offset)
        return {"image": pillow_random(io.BytesIO(data)), "label": label}


class TokenWindows:
    """The usual way: a window at a random place in a corpus, with no regard for documents."""

    def __init__(self, indexes: Sequence[Path], length: int) -> None:
        self.paths, self.length = [index.with_suffix(".bin") for index in indexes], length
        self.corpora: list[np.ndarray] = []

    def __len__(self) -> int:
        return 1 << 16

    def __getitem__(self, index: int) -> Batch:
        self.corpora = self.corpora or [np.memmap(path, np.uint16, "r") for path in self.paths]
        rng = np.random.default_rng(index)
        tokens = self.corpora[rng.choice(len(WEIGHTS), p=WEIGHTS)]
        start = rng.integers(len(tokens) - self.length)
        ids = np.array(tokens[start : start + self.length], np.int64)
        return {"input_ids": ids, "position_ids": np.arange(self.length)}


def label_of(path: Path) -> int:
    return int(path.parent.name.removeprefix("class"))


def write_shards(paths: Sequence[Path], folder: Path) -> list[tuple[Path, int, int, int]]:
    """Returns where each photo lies, and its label."""
    places = []
    for number in range(4):
        shard, photos = folder / f"{number}.tar", paths[number::4]
        with tarfile.open(shard, "w") as archive:
            for path in photos:
                for suffix, data in ("jpg", path.read_bytes()), ("cls", b"%d" % label_of(path)):
                    member = tarfile.TarInfo(f"{path.stem}.{suffix}")
                    member.size = len(data)
                    archive.addfile(member, io.BytesIO(data))
        with tarfile.open(shard) as archive:
            for member, path in zip(archive.getmembers()[::2], photos, strict=True):
                places.append((shard, member.offset_data, member.size, label_of(path)))
    return places


def image_and_label(sample: dict[str, Any]) -> dict[str, Any]:
    return {"image": sample["jpg"], "label": int(sample["cls"])}


@dataclass
class Training:
    device: str
    size: Size
    folder: Path

    def _by_sdbs(self, batches: sdbs.Dataset) -> Iterator[Batch]:
        with sdbs.torch.Loader(batches, device=self.device) as loader:
            yield from loader

    def _by_data_loader(self, rows: Any, batch: int, workers: int) -> Iterator[Batch]:
        from torch.utils.data import DataLoader, RandomSampler

        endless = RandomSampler(rows, num_samples=1 << 40)
        pinned = self.device != "cpu"
        for each in DataLoader(
            rows, batch, sampler=endless, num_workers=workers, pin_memory=pinned
        ):
            yield {name: value.to(self.device, non_blocking=True) for name, value in each.items()}

    def _data_loaders(self, title: str, rows: Any, batch: int, workers: Iterable[int]) -> Feeds:
        return {
            f"{title}, {count} workers": partial(self._by_data_loader, rows, batch, count)
            for count in workers
        }

    def photo_feeds(self) -> Feeds:
        folder = photo_files.made_up(self.folder, self.size.photos)
        paths, batch = sorted(folder.glob("*/*.jpg")), self.size.photo_batch
        in_files = PhotoRows([(path, 0, path.stat().st_size, label_of(path)) for path in paths])
        in_shards = PhotoRows(write_shards(paths, self.folder))

        def batches(photos: sdbs.Dataset) -> sdbs.Dataset:
            endless = photos.shuffle().repeat()
            return endless.load_image("image", size=SIDE, crop="random", flip=True).batch(batch)

        files = batches(sdbs.from_image_folder(folder))
        shards = batches(sdbs.from_tar(f"{self.folder}/*.tar").map(image_and_label))
        return {
            "sdbs, files": partial(self._by_sdbs, files),
            "sdbs, tar shards": partial(self._by_sdbs, shards),
            **self._data_loaders("DataLoader, files", in_files, batch, self.size.workers),
            **self._data_loaders("DataLoader, tar shards", in_shards, batch, self.size.workers),
        }

    def token_feeds(self) -> Feeds:
        length, batch = self.size.length, self.size.token_batch
        indexes = [
            write_corpus(self.folder / f"corpus{number}", log_normal(20 * length, number))
            for number in range(len(WEIGHTS))
        ]
        corpora = [sdbs.from_tokens(index).pack(length).shuffle() for index in indexes]
        mixed = sdbs.mix(corpora, WEIGHTS, until=1 << 40).batch(batch)
        windows = TokenWindows(indexes, length)
        return {
            "sdbs, mixed and packed": partial(self._by_sdbs, mixed),
            **self._data_loaders("DataLoader, windows", windows, batch, {0, self.size.workers[0]}),
        }

    def _finish_queued_work(self) -> None:
        import torch

        if self.device != "cpu":
            torch.accelerator.synchronize()

    def _steps_a_second(self, batches: Iterable[Batch], step: Callable[[Batch], object]) -> float:
        batches = iter(batches)
        for batch in itertools.islice(batches, self.size.warm_up):
            step(batch)
        self._finish_queued_work()
        start, steps = time.perf_counter(), 0
        for batch in batches:
            step(batch)
            steps += 1
            if time.perf_counter() - start > self.size.seconds:
                break
        self._finish_queued_work()
        return steps / (time.perf_counter() - start)

    def race(
        self, title: str, feeds: Feeds, step: Callable[[Batch], object], items: int, unit: str
    ) -> None:
        """Shares are of the first feed's rate."""
        print(f"\n{title}")
        rates = []
        for name, feed in feeds.items():
            rates.append(items * self._steps_a_second(feed(), step))
            print(
                f"  {name:<38}{rates[-1]:>12,.0f} {unit}/s{rates[-1] / rates[0]:>9.1%}", flush=True
            )

    def train(self, title: str, model: Any, feeds: Feeds, items: int, unit: str) -> None:
        import torch

        model.to(self.device)
        optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
        on_gpu = self.device != "cpu"

        def step(batch: Batch) -> None:
            # Many CPUs only emulate bfloat16, which is very slow.
            with torch.autocast(torch.device(self.device).type, torch.bfloat16, enabled=on_gpu):
                loss = model(batch)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()

        first_feed, *_ = feeds.values()
        kept = next(iter(first_feed()))
        self.race(title, {RESIDENT: lambda: itertools.repeat(kept), **feeds}, step, items, unit)

    def run(self) -> None:
        from benchmarks.networks import GPT, ResNet

        size, photos = self.size, self.photo_feeds()
        self.race("Photos with no model", photos, lambda _: None, size.photo_batch, "photos")
        for depth in 50, 18:
            model = ResNet(depth, size.channels)
            self.train(f"ResNet-{depth}", model, photos, size.photo_batch, "photos")
        model, tokens = GPT(size.length, size.width, size.depth), size.token_batch * size.length
        self.train("A small GPT", model, self.token_feeds(), tokens, "tokens")


def main(device: str = "cuda", size: Size = Size()) -> None:
    torch = peer("torch")
    if not (torch and peer("PIL")) or (device != "cpu" and not torch.cuda.is_available()):
        print("\ntraining: skipped, since it needs PyTorch, Pillow and a CUDA device")
        return
    warnings.filterwarnings("ignore", "This DataLoader will create")
    torch.backends.cudnn.benchmark = True
    print(
        f"\n{CORES} CPUs feed", "the CPU" if device == "cpu" else torch.cuda.get_device_name(device)
    )
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SDBS_INDEX_DIR"] = folder
        Training(device, size, Path(folder)).run()
        del os.environ["SDBS_INDEX_DIR"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bench_training")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--tiny", action="store_true", help="only check that it runs")
    arguments = parser.parse_args()
    main(arguments.device, TINY if arguments.tiny else Size())
    bench_scaling.main(tiny=arguments.tiny)
