"""How decoding, gathering and packing speed up from one core to all, with default settings."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np

import sdbs
from benchmarks import photo_files
from benchmarks.bench_text import BATCH, LENGTH, log_normal, write_corpus
from benchmarks.harness import peer
from benchmarks.photo_peers import SIDE


def physical_cores() -> list[set[int]]:
    """The CPUs that this process may use, grouped by the core that they share."""
    cores: dict[str, set[int]] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list")
        cores.setdefault(siblings.read_text() if siblings.exists() else str(cpu), set()).add(cpu)
    return list(cores.values())


def batches_a_second(endless: sdbs.Dataset, cpus: set[int], seconds: float) -> float:
    """A loader's threads inherit this thread's CPUs, and it counts them to choose how many."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        with endless.loader() as loader:
            batches = iter(loader)
            for duration in seconds / 3, seconds:  # the first round warms up
                start, count = time.perf_counter(), 0
                while not count or time.perf_counter() - start < duration:
                    next(batches)
                    count += 1
            return count / (time.perf_counter() - start)
    finally:
        os.sched_setaffinity(0, before)


def scale(title: str, endless: sdbs.Dataset, items: int, unit: str, seconds: float) -> None:
    cores = physical_cores()
    counts = sorted({len(cores), *(1 << power for power in range(len(cores).bit_length()))})
    print(f"\n{title}")
    rates = []
    for count in counts:
        cpus = set().union(*cores[:count])
        rates.append(items * batches_a_second(endless, cpus, seconds))
        where, share = f"cores: {count}, CPUs: {len(cpus)}", rates[-1] / (count * rates[0])
        print(f"  {where:<34}{rates[-1]:>16,.0f} {unit}/s{share:>7.0%} of linear", flush=True)


def main(tiny: bool = False) -> None:
    seconds, count = (0, 4) if tiny else (3, 256)
    with tempfile.TemporaryDirectory() as name:
        os.environ["SDBS_INDEX_DIR"], folder = name, Path(name)
        if peer("PIL"):
            photos = sdbs.from_image_folder(photo_files.made_up(folder, count)).shuffle().repeat()
            crops = photos.load_image("image", size=SIDE, crop="random", flip=True)
            scale("Decoding random crops", crops.batch(32), 32, "photos", seconds)
        rows = sdbs.from_arrays(np.ones((1000 * count, 3072), np.uint8)).shuffle().repeat()
        scale("Gathering rows of 3 KB", rows.batch(256), 256, "rows", seconds)
        documents = sdbs.from_tokens(write_corpus(folder / "corpus", log_normal(400 * count)))
        packed = documents.pack(LENGTH).shuffle().repeat().batch(BATCH)
        scale("Packing tokens", packed, BATCH * LENGTH, "tokens", seconds)
        del os.environ["SDBS_INDEX_DIR"]
