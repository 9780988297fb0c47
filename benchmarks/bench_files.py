"""Files in place, beside pread loops and the loaders that convert or index them first.

`python -m benchmarks.bench_files [PART ...] [--scale N] [--cold] [--keep FOLDER]` runs some parts.
Peers that are installed take part: datasets, webdataset, wids, megatron-energon, litdata and
mosaicml-streaming. Each is timed after its conversion, in this process, in its own kind of shuffle.
"""

import argparse
import functools
import io
import itertools
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import sdbs
from benchmarks.bench_readers import BATCH, count, rows_in
from benchmarks.delayed_server import serving
from benchmarks.harness import Contender, Timed, evict, peer, race

SHARDS = 8
LINE_BYTES = 570
LINES = 200_000
SAMPLE_BYTES = 110_000
SAMPLES = 4000
TAR_BATCH = 32


class Setting(NamedTuple):
    folder: Path
    scale: int
    cold: bool

    def race(self, title: str, contenders: Mapping[str, Contender], unit: str = "rows") -> None:
        def timed(contender: Contender) -> int | Timed:
            if self.cold:
                evict(self.folder)
            start = time.perf_counter()
            done = contender()
            return done if isinstance(done, Timed) else Timed(done, time.perf_counter() - start)

        entries = {name: functools.partial(timed, each) for name, each in contenders.items()}
        rounds = 1 if self.scale > 1 else 5
        race(title + ", from a cold page cache" * self.cold, entries, unit=unit, rounds=rounds)

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """A folder that `make` fills, unless an earlier run has."""
        folder = self.folder / f"{name}-{self.scale}"
        if not folder.with_suffix(".done").exists():
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            make(folder)
            os.sync()
            folder.with_suffix(".done").touch()
        return folder


def line_files(setting: Setting) -> list[Path]:
    def make(folder: Path) -> None:
        lengths = np.random.default_rng(0).integers(
            20, (LINE_BYTES - 40) // 5 * 2 - 20, LINES // SHARDS
        )
        rows = (
            {"id": n, "question": "word " * (size // 2), "answer": "more " * (size - size // 2)}
            for n, size in enumerate(lengths.tolist())
        )
        text = "".join(json.dumps(row) + "\n" for row in rows)
        for shard in range(SHARDS * setting.scale):
            (folder / f"{shard:03}.jsonl").write_text(text)

    return sorted(setting.made("lines", make).glob("*.jsonl"))


def tar_files(setting: Setting) -> list[Path]:
    def make(folder: Path) -> None:
        draw = np.random.default_rng(0)
        noise = draw.bytes(2 * SAMPLE_BYTES)
        for shard in range(SHARDS * setting.scale):
            with tarfile.open(folder / f"{shard:03}.tar", "w") as archive:
                for n in range(SAMPLES // SHARDS):
                    image = noise[: draw.integers(SAMPLE_BYTES // 2, SAMPLE_BYTES * 3 // 2)]
                    for suffix, content in (("cls", b"7"), ("jpg", image)):
                        member = tarfile.TarInfo(f"{shard:03}{n:05}.{suffix}")
                        member.size = len(content)
                        archive.addfile(member, io.BytesIO(content))

    return sorted(setting.made("tar", make).glob("*.tar"))


def pread_loop(
    paths: list[Path], places: list[Any], size: int, read: Callable[..., Any]
) -> Contender:
    """`places` has each row's file number and more. Only the reading is timed."""
    shuffled = [places[i] for i in np.random.default_rng(0).permutation(len(places))]

    def contender() -> int:
        files = [os.open(path, os.O_RDONLY) for path in paths]
        rows = count(read(files, shuffled[at : at + size]) for at in range(0, len(places), size))
        for file in files:
            os.close(file)
        return rows

    return contender


def line_places(paths: list[Path]) -> list[tuple[int, int, int]]:
    sizes = list(map(len, paths[0].read_bytes().splitlines(keepends=True)))
    starts = [0, *itertools.accumulate(sizes)]
    return [
        (file, size - 1, starts[n]) for file in range(len(paths)) for n, size in enumerate(sizes)
    ]


def race_lines(setting: Setting) -> None:
    paths = line_files(setting)
    ours = sdbs.from_lines(paths).shuffle().batch(BATCH)
    contenders = {
        "sdbs": lambda: count(ours),
        "a pread loop": pread_loop(
            paths,
            line_places(paths),
            BATCH,
            lambda files, rows: [os.pread(files[f], size, at).decode() for f, size, at in rows],
        ),
    }
    setting.race(f"{LINES * setting.scale:,} shuffled lines of {LINE_BYTES} B", contenders)


def converted(
    setting: Setting, name: str, rows: Callable[[], Iterable[dict[str, Any]]]
) -> dict[str, Contender]:
    """The peers that need a copy in a format of their own."""
    contenders: dict[str, Contender] = {}
    if litdata := peer("litdata"):

        def write_chunks(folder: Path) -> None:
            cache = litdata.streaming.Cache(str(folder), chunk_bytes="64MB")
            for number, row in enumerate(rows()):
                cache[number] = row
            cache.done()
            cache.merge()

        chunks = litdata.StreamingDataset(
            str(setting.made(f"litdata-{name}", write_chunks)), shuffle=True
        )
        contenders["litdata, converted"] = lambda: rows_in(chunks)
    if mosaic := peer("streaming"):

        def write_shards(folder: Path) -> None:
            columns = {key: type(value).__name__ for key, value in next(iter(rows())).items()}
            with mosaic.MDSWriter(out=str(folder), columns=columns) as writer:
                for row in rows():
                    writer.write(row)

        local = str(setting.made(f"mosaic-{name}", write_shards))
        shards = mosaic.StreamingDataset(local=local, shuffle=True, batch_size=TAR_BATCH)
        contenders["Mosaic streaming, converted"] = lambda: rows_in(shards)
    return contenders


def race_json(setting: Setting) -> None:
    paths = line_files(setting)
    ours = sdbs.from_jsonl(paths).shuffle().batch(BATCH)
    contenders: dict[str, Contender] = {"sdbs": lambda: count(batch["id"] for batch in ours)}
    if datasets := peer("datasets"):
        datasets.disable_progress_bars()
        cache = str(setting.folder / "datasets")
        table = datasets.Dataset.from_json(list(map(str, paths)), cache_dir=cache).shuffle(seed=0)
        contenders["datasets, converted"] = lambda: count(
            batch["id"] for batch in table.iter(BATCH)
        )
    # These get one file, since converting them all would take minutes.
    contenders |= converted(setting, "json", lambda: sdbs.read_jsonl(paths[0]))
    setting.race(f"{LINES * setting.scale:,} shuffled JSON lines of {LINE_BYTES} B", contenders)


def tar_places(paths: list[Path]) -> Iterator[tuple[Any, ...]]:
    for number, path in enumerate(paths):
        with tarfile.open(path) as archive:
            members = archive.getmembers()
        for label, image in zip(members[::2], members[1::2], strict=True):
            yield number, label.name[:-4], label.offset_data, image.size, image.offset_data


def read_samples(files: list[int], rows: list[Any]) -> list[dict[str, Any]]:
    return [
        {"__key__": key, "cls": os.pread(files[f], 1, label), "jpg": os.pread(files[f], size, at)}
        for f, key, label, size, at in rows
    ]


def with_energon(setting: Setting, paths: list[Path]) -> Contender:
    from megatron import energon
    from megatron.energon.dataset_config import get_dataset_from_config

    def prepare(folder: Path) -> None:
        for path in paths:
            os.link(path, folder / path.name)
        energon.BaseWebdatasetFactory.prepare_dataset(
            folder, [path.name for path in paths], split_parts_ratio=[("train", 1.0)], workers=2
        )
        kind = "__module__: megatron.energon\n__class__: CrudeWebdataset\n"
        (folder / ".nv-meta" / "dataset.yaml").write_text(kind)

    factory = get_dataset_from_config(
        setting.made("energon", prepare),
        split_part="train",
        training=True,
        decoder=None,
        worker_config=energon.WorkerConfig(rank=0, world_size=1, num_workers=0),
        max_samples_per_sequence=1,
    )
    loader = energon.get_loader(factory.build())
    return lambda: rows_in(itertools.islice(loader, SAMPLES // 4))  # it never ends


def race_tar(setting: Setting) -> None:
    paths = tar_files(setting)
    ours = sdbs.from_tar(paths).shuffle().batch(TAR_BATCH)
    by_chunks = sdbs.from_tar(paths).shuffle(chunks=16).batch(TAR_BATCH)
    contenders: dict[str, Contender] = {
        "sdbs": lambda: count(batch["jpg"] for batch in ours),
        "sdbs, chunks=16": lambda: count(batch["jpg"] for batch in by_chunks),
        "a pread loop": pread_loop(paths, list(tar_places(paths)), TAR_BATCH, read_samples),
    }
    if wids := peer("wids"):
        shards = [{"url": str(path), "nsamples": SAMPLES // SHARDS} for path in paths]
        indexed = wids.ShardListDataset(
            shards, localname=str, lru_size=len(paths), transformations=[]
        )
        order = np.random.default_rng(0).permutation(len(indexed)).tolist()
        contenders["wids"] = lambda: rows_in(indexed[i][".jpg"].read() for i in order)
    if peer("megatron"):
        contenders["Energon"] = with_energon(setting, paths)
    contenders |= converted(setting, "tar", lambda: sdbs.read_tar(paths))
    title = f"{SAMPLES * setting.scale:,} shuffled tar samples of {SAMPLE_BYTES // 1000} kB"
    setting.race(title, contenders, "samples")


def race_stream(setting: Setting) -> None:
    paths = tar_files(setting)
    contenders = {"read_tar": lambda: rows_in(sdbs.read_tar(paths))}
    if webdataset := peer("webdataset"):
        theirs = webdataset.WebDataset(list(map(str, paths)), shardshuffle=False)
        contenders["webdataset"] = lambda: rows_in(theirs)
    setting.race("The same samples in order", contenders, "samples")


def bytes_read() -> int:
    return int(Path("/proc/self/io").read_text().split()[1])


def race_indexing(setting: Setting) -> None:
    def indexing(source: Callable[..., sdbs.Dataset], paths: list[Path]) -> Timed:
        with tempfile.TemporaryDirectory(dir=setting.folder) as folder:
            start = time.perf_counter()
            len(source(paths, index=folder))
            seconds = time.perf_counter() - start
        return Timed(sum(path.stat().st_size for path in paths) // 10**6, seconds)

    def counting(paths: list[Path]) -> int:
        subprocess.run(["wc", "-l", *paths], check=True, stdout=subprocess.DEVNULL)
        return sum(path.stat().st_size for path in paths) // 10**6

    def short_lines(folder: Path) -> None:
        (folder / "short").write_bytes(
            b"a line of thirty bytes, or so\n" * 4_000_000 * setting.scale
        )

    short = [setting.made("short", short_lines) / "short"]
    for title, paths in (
        (f"of {LINE_BYTES} B", line_files(setting)),
        ("of 30 B, in one file", short),
    ):
        contenders = {
            "sdbs": functools.partial(indexing, sdbs.from_lines, paths),
            "wc -l": functools.partial(counting, paths),
        }
        setting.race(f"Indexing lines {title}", contenders, "MB")
    paths = tar_files(setting)
    setting.race("Indexing tar", {"sdbs": functools.partial(indexing, sdbs.from_tar, paths)}, "MB")
    before = bytes_read()
    megabytes = indexing(sdbs.from_tar, paths).items
    print(f"  read {(bytes_read() - before) / megabytes / 1e6:.1%} of the files' bytes")


OPENING = """
import resource, sys, time, sdbs
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
def private():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "RssAnon" in line)
before, start = private(), time.perf_counter()
ds = sdbs.from_lines(sys.argv[1] + "/*.txt", index=sys.argv[1] + "/index")
loader = ds.shuffle().auto_shard(8, 3, remainder="drop").batch(256).loader()
loader.load_state_dict({**loader.state_dict(), "position": 70_000_000})
batches = iter(loader)
next(batches)
print(f"  first batch after {time.perf_counter() - start:.2f} s", end="")
for _ in zip(range(400), batches):
    pass
print(f"; after 400 more, {private() >> 10} MiB of private memory, {before >> 10} of it imports")
"""


def time_opening(setting: Setting) -> None:
    def make(folder: Path) -> None:
        for number in range(10_000):
            (folder / f"{number:05}.txt").write_bytes(b"row\n" * 10_000)
        len(sdbs.from_lines(folder / "*.txt", index=folder / "index"))

    folder = setting._replace(scale=1).made("many", make)
    print("\nOpening 10,000 indexed files of 10^8 lines and resuming, with 256 descriptors")
    for _ in range(3):
        if setting.cold:
            evict(folder)
        sys.stdout.flush()
        subprocess.run([sys.executable, "-c", OPENING, folder], check=True)


def race_remote(setting: Setting) -> None:
    paths = tar_files(setting._replace(scale=max(5, setting.scale)))
    with serving(paths[0].parent) as server:
        urls = [f"{server.url}/{path.name}" for path in paths]

        def epoch(delay: float, ranks: int = 1, rank: int = 0) -> Timed:
            ds = sdbs.from_tar(urls, memory="600MiB").shuffle(chunks=16).auto_shard(ranks, rank)
            server.delay.value = delay
            start = time.perf_counter()
            delivered = sum(sum(map(len, batch["jpg"])) for batch in ds.batch(TAR_BATCH))
            return Timed(delivered, time.perf_counter() - start)

        contenders = {"30 ms a request": lambda: epoch(0.03), "no delay": lambda: epoch(0)}
        title = f"{len(paths) * SAMPLES // SHARDS:,} tar samples from a server, chunks=16"
        race(title, contenders, unit="B", rounds=2)
        server.sent.value = 0
        delivered = sum(epoch(0.03, 4, rank).items for rank in range(4))
        print(f"  4 ranks fetched {server.sent.value / delivered:.2f} bytes for each delivered")


PARTS = {
    "lines": race_lines,
    "json": race_json,
    "tar": race_tar,
    "stream": race_stream,
    "indexing": race_indexing,
    "opening": time_opening,
    "remote": race_remote,
}


def main(
    parts: Iterable[str] = PARTS, scale: int = 1, cold: bool = False, keep: str | None = None
) -> None:
    os.environ["LITDATA_DISABLE_VERSION_CHECK"] = os.environ["HF_HUB_OFFLINE"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(keep or scratch).absolute()
        folder.mkdir(exist_ok=True)
        os.environ["SDBS_INDEX_DIR"] = str(folder / "index")
        for part in parts:
            PARTS[part](Setting(folder, scale, cold))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.bench_files")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--scale", type=int, default=1, help="times the usual size")
    parser.add_argument("--cold", action="store_true", help="empty the page cache before each run")
    parser.add_argument("--keep", metavar="FOLDER", help="keep the files there, for the next run")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"no part {', '.join(sorted(unknown))}")
    main(arguments.parts or PARTS, arguments.scale, arguments.cold, arguments.keep)
