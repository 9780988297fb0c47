"""`load_image` beside its peers, and beside libjpeg-turbo alone.

`python -m benchmarks.bench_images [PART ...]` runs some of the parts.
"""

import argparse
import gc
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import sdbs
from benchmarks import photo_files, photo_peers
from benchmarks.harness import Contender, peer, race
from benchmarks.photo_peers import BATCH, CORES, SIDE, Photos, Transform, counted

RANDOM: dict[str, Any] = {"size": SIDE, "crop": "random", "flip": True}
CENTER: dict[str, Any] = {"size": SIDE, "crop": "center", "resize": 256}
IMAGENET_SIZE = 500, 375


def paths_in(folder: Path) -> list[str]:
    return sorted(map(str, folder.glob("*/*.jpg")))


def epochs(photos: sdbs.Dataset, batch: int = BATCH, **options: Any) -> Contender:
    loader = photos.shuffle().load_image("image", **options).batch(batch).loader()
    return lambda: counted((each["image"], each["label"]) for each in loader)


def data_loaders(folder: Path, transform: Transform, batch: int = BATCH) -> dict[str, Contender]:
    photos = Photos(paths_in(folder), transform)
    return {
        f"DataLoader, Pillow, {workers} workers": photo_peers.data_loader(photos, workers, batch)
        for workers in (CORES, 2 * CORES)
    }


def resident_bytes() -> int:
    gc.collect()
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@dataclass
class Parts:
    scratch: Path
    rounds: int

    def _race(self, title: str, contenders: dict[str, Contender]) -> None:
        race(title, contenders, unit="photos", rounds=self.rounds)

    def _with_dali(self, folder: Path, crop: str) -> dict[str, Contender]:
        if not (peer("nvidia") and peer("nvidia.dali")):
            return {}
        return {"DALI on the CPU": photo_peers.dali(folder, len(paths_in(folder)), crop)}

    def random(self) -> None:
        folder = photo_files.like_imagenet(self.scratch)
        paths = paths_in(folder)
        contenders = {
            "sdbs": epochs(sdbs.from_image_folder(folder), **RANDOM),
            "libjpeg-turbo, decoding only": photo_peers.decoding_only(
                paths, IMAGENET_SIZE, self.scratch
            ),
            **data_loaders(folder, photo_peers.pillow_random),
            **self._with_dali(folder, "random"),
        }
        if peer("spdl"):
            contenders["SPDL, FFmpeg"] = photo_peers.spdl(paths, IMAGENET_SIZE)
        self._race("A random resized crop to 224, and a flip", contenders)

    def center(self) -> None:
        folder = photo_files.like_imagenet(self.scratch)
        contenders = {
            "sdbs": epochs(sdbs.from_image_folder(folder), **CENTER),
            **data_loaders(folder, photo_peers.pillow_center),
            **self._with_dali(folder, "center"),
        }
        self._race("Resize to 256, and a centre crop to 224", contenders)

    def draft(self) -> None:
        folder = photo_files.like_a_phone(self.scratch)
        for name, options, transform in (
            ("centre crop", CENTER, photo_peers.pillow_center),
            ("random crop", RANDOM, photo_peers.pillow_random),
        ):
            contenders = {
                "sdbs": epochs(sdbs.from_image_folder(folder), 2, draft=True, **options),
                **data_loaders(folder, partial(transform, draft=True), 2),
            }
            self._race(f"12 megapixels, with draft: {name}", contenders)

    def cached(self) -> None:
        folder = photo_files.like_imagenet(self.scratch)
        decoded = sdbs.from_image_folder(folder).load_image("image", resize=256).cache()
        contenders = {
            "sdbs": epochs(decoded, **RANDOM),
            **data_loaders(folder, photo_peers.pillow_random),
        }
        self._race("Random crops from a cache() at 256, against the files", contenders)

    def step(self) -> None:
        """A step that gives up the GIL at every operation shows any rival for it."""
        import torch

        torch.set_num_threads(1)
        layers = (each for _ in range(16) for each in (torch.nn.Linear(64, 64), torch.nn.Tanh()))
        model, x = torch.nn.Sequential(*layers), torch.ones(32, 64)
        folder = photo_files.like_imagenet(self.scratch)
        photos = sdbs.from_image_folder(folder).shuffle().repeat()
        in_python = photos.map(lambda row: photo_peers.pillow_random(row["image"]))

        def seconds_per_step(batches: Any) -> float:
            times = []
            for _, _ in zip(range(6), batches, strict=False):
                start = time.perf_counter()
                for _ in range(50):
                    model(x).sum().backward()
                times.append(time.perf_counter() - start)
            return statistics.mean(times)

        def beside(rows: sdbs.Dataset) -> float:
            with rows.batch(BATCH).loader(threads=max(CORES - 1, 1), prefetch=2) as loader:
                return seconds_per_step(loader)

        ways: dict[str, Callable[[], float]] = {
            "alone": lambda: seconds_per_step(range(6)),
            "beside load_image": lambda: beside(photos.load_image("image", **RANDOM)),
            "beside Pillow in a map": lambda: beside(in_python),
        }
        rounds = [[way() for way in ways.values()] for _ in range(self.rounds)]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        print("\nA step of many small PyTorch operations, with a core to itself")
        for name, seconds in zip(ways, medians, strict=True):
            print(f"  {name:<34}{seconds * 1e3:>11.1f} ms  {seconds / medians[0]:.2f}x")

    def memory(self) -> None:
        epoch = epochs(sdbs.from_image_folder(photo_files.like_imagenet(self.scratch)), **RANDOM)
        sizes = [resident_bytes() for _ in range(10) if epoch()]
        print("\nResident MiB after each of ten epochs\n ", *(size >> 20 for size in sizes))


PARTS = ("random", "center", "draft", "cached", "step", "memory")


def main(parts: tuple[str, ...] = PARTS, rounds: int = 5, keep: Path | None = None) -> None:
    if not (photo_files.samples() and peer("PIL") and peer("torch")):
        print("\nThe photo benchmarks need Pillow, torch and sample photos: set SDBS_SAMPLES")
        return
    warnings.filterwarnings("ignore", "This DataLoader will create")
    with tempfile.TemporaryDirectory() as scratch:
        for part in parts:
            getattr(Parts(keep or Path(scratch), rounds), part)()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bench_images")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--keep", type=Path, help="a folder that keeps the photos between runs")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part {', '.join(sorted(unknown))}: choose from {', '.join(PARTS)}")
    main(tuple(arguments.parts) or PARTS, arguments.rounds, arguments.keep)
