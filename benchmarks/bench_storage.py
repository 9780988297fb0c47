"""Parquet as an indexed source, files read in parallel, and what remote files cost.

The remote files are behind a server on loopback, in a process of its own.
"""

import gzip
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import sdbs
from benchmarks.bench_readers import BATCH, count, sample
from benchmarks.delayed_server import serving
from benchmarks.harness import evict, peer, race

COLUMNS = 40
GROUP_ROWS = 100_000
FILES = 8
DELAY = 0.02


def write_integers(pa: Any, pq: Any, path: Path, groups: int) -> None:
    values = np.random.default_rng(0).integers(0, 100_000, (COLUMNS, GROUP_ROWS))
    table = pa.table({f"c{n}": column for n, column in enumerate(values)})
    with pq.ParquetWriter(path, table.schema) as writer:
        for _ in range(groups):
            writer.write_table(table)


def race_parquet(
    pa: Any, pq: Any, folder: Path, groups: int, *, rounds: int = 1, cold: bool = False
) -> None:
    path = folder / f"integers-{groups}.parquet"
    if not path.exists():
        write_integers(pa, pq, path, groups)

    def reading(batches: Callable[[], Any]) -> Callable[[], int]:
        def contender() -> int:
            if cold:
                evict(path)
            return count(batch["c0"] for batch in batches())

        return contender

    def in_pyarrow() -> Iterator[dict[str, Any]]:
        for batch in pq.ParquetFile(path).iter_batches(4096):
            yield {name: batch[name].to_numpy() for name in batch.schema.names}

    contenders = {
        "pyarrow's iter_batches": reading(in_pyarrow),
        "from_parquet": reading(lambda: sdbs.from_parquet(path).batch(4096)),
        "from_parquet, shuffle(chunks=4)": reading(
            lambda: sdbs.from_parquet(path).shuffle(chunks=4).batch(4096)
        ),
    }
    title = f"{groups * GROUP_ROWS:,} Parquet rows of {COLUMNS} integers, in batches of 4,096"
    race(title + ", from a cold page cache" * cold, contenders, rounds=rounds)


def lines_read(paths: Any, interleave: int) -> Callable[[], int]:
    return lambda: count(sdbs.read_lines(paths, interleave=interleave).batch(BATCH))


def race_interleave(title: str, paths: Any, rounds: int = 3) -> None:
    contenders = {f"interleave={n}": lines_read(paths, n) for n in (8, 1)}
    race(title, contenders, unit="lines", rounds=rounds)


def race_local_files(folder: Path) -> None:
    rng = np.random.default_rng(0)
    made_up = b" ".join(rng.bytes(size).hex().encode() for size in rng.integers(1, 4, 20_000))
    words = (sample("text/tinyshakespeare.txt") or made_up).split()
    picks = rng.integers(0, len(words), (10_000, 100))
    text = b"".join(b" ".join(words[n] for n in line) + b"\n" for line in picks)
    for suffix, content in ((".gz", gzip.compress(text, 6)), ("", text)):
        paths = [folder / f"{n}.txt{suffix}" for n in range(FILES)]
        for path in paths:
            path.write_bytes(content)
        kind = "gzip" if suffix else "plain"
        race_interleave(f"{FILES} {kind} files, lines of {len(text) // len(picks)} bytes", paths)


def race_slow_reads(fsspec: Any) -> None:
    from fsspec.implementations.memory import MemoryFile, MemoryFileSystem

    class SlowFile(MemoryFile):
        def read(self, size: int = -1) -> bytes:
            time.sleep(DELAY)
            return bytes(super().read(min(size, 256 << 10)))

    class SlowSystem(MemoryFileSystem):
        protocol = "slow"
        cachable = False

        @classmethod
        def _strip_protocol(cls, path: str) -> str:
            return str(super()._strip_protocol(path.removeprefix("slow://")))

        def _open(self, path: str, *_: Any, **__: Any) -> SlowFile:
            return SlowFile(self, path, self.store[path].getvalue())

    fsspec.register_implementation("slow", SlowSystem, clobber=True)
    for n in range(2 * FILES):
        fsspec.filesystem("memory").pipe(f"/slow/{n}", (b"x" * 511 + b"\n") * 2048)
    race_interleave(f"{2 * FILES} files whose every read takes 20 ms", "slow://slow/*", rounds=2)


def race_remote_files(pa: Any, pq: Any, folder: Path) -> None:
    rng, rows, table = np.random.default_rng(0), 60_000, folder / "table"
    sizes = {"text": 600, "meta": 200, "url": 100}
    columns = {name: [rng.bytes(size) for _ in range(rows)] for name, size in sizes.items()}
    pq.write_table(pa.table({**columns, "id": np.arange(rows)}), table)
    for n in range(64):
        (folder / str(n)).write_bytes((b"x" * 511 + b"\n") * 256)
    with serving(folder) as server:
        server.delay.value, url, size = DELAY, server.url, table.stat().st_size
        race_interleave("64 files behind a server that takes 20 ms", url + "/{0..63}", rounds=2)
        print(f"\nA remote Parquet file of {size / 1e6:.0f} MB, in one row group")
        for read in (sdbs.read_parquet, sdbs.from_parquet):
            server.sent.value = 0
            assert count(batch["id"] for batch in read(url + "/table").batch(BATCH)) == rows
            ratio = server.sent.value / size
            print(f"  {read.__name__:<34}{ratio:>14.3f} bytes fetched for each stored")


def main() -> None:
    pa, pq = peer("pyarrow"), peer("pyarrow") and peer("pyarrow.parquet")
    with tempfile.TemporaryDirectory() as folder:
        if pq:
            race_parquet(pa, pq, Path(folder), 12, rounds=3)
            race_parquet(pa, pq, Path(folder), 12, cold=True)
            race_parquet(pa, pq, Path(folder), 120)
        race_local_files(Path(folder))
        if fsspec := peer("fsspec"):
            race_slow_reads(fsspec)
            if pq and peer("aiohttp"):
                race_remote_files(pa, pq, Path(folder))
