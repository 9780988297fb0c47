"""Language-model data: packing, planning, mixing, resuming, buckets and tokenising.

`python -m benchmarks.bench_text packing mixing` runs only those parts.
"""

import itertools
import json
import os
import resource
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import sdbs
from benchmarks.harness import Timed, peer, race

LENGTH, BATCH, END = 2048, 8, 50_256
MODES = "split", "whole"


def log_normal(count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).lognormal(np.log(400), 1, count).astype(np.int32) + 1


def write_corpus(prefix: Path, lengths: np.ndarray, *, with_tokens: bool = True) -> Path:
    """A Megatron pair. Without tokens its .bin is a hole of the right size."""
    index, count = prefix.with_suffix(".idx"), len(lengths)
    ends = np.cumsum(lengths, dtype=np.int64)
    with open(index, "wb") as file:
        file.write(struct.pack("<9sQBQQ", b"MMIDIDX", 1, 8, count, count + 1))
        lengths.tofile(file)
        ((ends - lengths) * 2).tofile(file)
        np.arange(count + 1).tofile(file)
    with open(prefix.with_suffix(".bin"), "wb") as file:
        if with_tokens:
            np.random.default_rng(0).integers(END, size=ends[-1], dtype=np.uint16).tofile(file)
        file.truncate(int(ends[-1]) * 2)
    return index


def tokens_in(batches: Iterable[Any], most: int | None = None) -> int:
    return sum(batch["input_ids"].size for batch in itertools.islice(batches, most))


class Documents:
    """A corpus as Grain takes it."""

    def __init__(self, tokens: np.ndarray, lengths: np.ndarray) -> None:
        self.tokens, self.bounds = tokens, [0, *np.cumsum(lengths).tolist()]

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __getitem__(self, index: int) -> dict[str, np.ndarray]:
        return {"input_ids": self.tokens[self.bounds[index] : self.bounds[index + 1]]}


def by_grain(grain: Any, documents: Documents, mode: str) -> int:
    rows, shape = grain.MapDataset.source(documents).shuffle(0), {"input_ids": LENGTH}
    if mode == "whole":  # Grain refuses a document that is longer than a row
        rows = rows.map(lambda row: {"input_ids": row["input_ids"][:LENGTH]})
    stream = rows.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
    if mode == "split":
        stream = grain.experimental.ConcatThenSplitIterDataset(stream, length_struct=shape)
    else:
        stream = grain.experimental.FirstFitPackIterDataset(
            stream, length_struct=shape, num_packing_bins=128
        )
    return tokens_in(stream.batch(BATCH), 64)


def by_windows(tokens: np.ndarray) -> int:
    windows = tokens[: len(tokens) // LENGTH * LENGTH].reshape(-1, LENGTH)
    order = np.random.default_rng(0).permutation(len(windows))
    starts = range(0, len(order), BATCH)
    return sum(windows[order[i : i + BATCH]].astype(np.int64).size for i in starts)


def by_stacked_windows(tokens: np.ndarray) -> int:
    """As nanoGPT draws them."""
    starts = np.random.default_rng(0).integers(len(tokens) - LENGTH, size=(1000, BATCH)).tolist()
    batches = (np.stack([tokens[i : i + LENGTH].astype(np.int64) for i in row]) for row in starts)
    return sum(batch.size for batch in batches)


def packing(folder: Path) -> None:
    lengths = log_normal(100_000)
    index = write_corpus(folder / "corpus", lengths)
    tokens = np.asarray(np.memmap(index.with_suffix(".bin"), np.uint16, "r"))
    mapped = sdbs.from_tokens(index)
    cached = mapped.cache(folder / "cache")
    for mode in MODES:
        rows, stored = (ds.pack(LENGTH, mode=mode) for ds in (mapped, cached))
        bare = mapped.pack(LENGTH, mode=mode, add=())
        stream = mapped.shuffle().take(20_000).pack(LENGTH, mode=mode)
        contenders = {
            "sdbs": partial(tokens_in, rows.shuffle().batch(BATCH)),
            "sdbs, ids alone": partial(tokens_in, bare.shuffle().batch(BATCH)),
            "sdbs, from cache(path)": partial(tokens_in, stored.shuffle().batch(BATCH)),
            "sdbs, as a stream": partial(tokens_in, stream.batch(BATCH)),
            "NumPy windows, by one index": partial(by_windows, tokens),
            "NumPy windows, stacked": partial(by_stacked_windows, tokens),
        }
        if grain := peer("grain"):
            contenders["Grain"] = partial(by_grain, grain, Documents(tokens, lengths), mode)
        race(f"Packed, shuffled batches of {BATCH}, {mode!r}", contenders, unit="tokens", rounds=3)
        streamed = sum(np.count_nonzero(batch["segment_ids"]) for batch in stream.batch(BATCH))
        print(f"  fill: {lengths.sum() / (len(rows) * LENGTH):.3%}", end="")
        print(f", and as a stream {streamed / tokens_in(stream.batch(BATCH)):.3%}")


def planned_anew(index: Path, documents: int, **how: Any) -> Timed:
    with tempfile.TemporaryDirectory(dir=index.parent) as os.environ["SDBS_INDEX_DIR"]:
        start = time.perf_counter()
        len(sdbs.from_tokens(index).pack(LENGTH, **how))
        return Timed(documents, time.perf_counter() - start)


def planning(folder: Path) -> None:
    large = write_corpus(folder / "large", log_normal(10**7), with_tokens=False)
    real = write_corpus(folder / "real", log_normal(200_000))
    for title, index, count, separator in [
        ("10^7 documents", large, 10**7, None),
        ("200,000 documents, each read for a separator", real, 200_000, END),
    ]:
        contenders = {
            mode: partial(planned_anew, index, count, mode=mode, separator=separator)
            for mode in MODES
        }
        race(f"Planning and storing {title}", contenders, unit="documents", rounds=3)


def private_bytes() -> int:
    """Leaves out mapped files, whose pages all processes share and the system can take back."""
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * resource.getpagesize()


def one_start(index: str, mode: str) -> None:
    """In a new process: the time to the first batch from a far position, and the peak memory."""
    peak, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            peak.append(private_bytes())

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    rows = sdbs.from_tokens(index).pack(LENGTH, mode=mode).shuffle()
    loader = sdbs.mix([rows, rows], until=10**12).auto_shard(8, 1).batch(BATCH).loader()
    loader.load_state_dict({**loader.state_dict(), "position": 10**11})
    next(iter(loader))
    seconds = time.perf_counter() - start
    done.set()
    print(f"{seconds * 1000:,.1f} ms, {max(*peak, private_bytes()) / 2**30:.2f} GiB")


def scale(folder: Path) -> None:
    index = write_corpus(folder / "vast", np.tile(log_normal(10**7), 10), with_tokens=False)
    print("\n10^8 documents: from building the graph to the first batch at position 10^11")
    for mode, run in itertools.product(MODES, ("planning", "restart")):
        code = f"import sys, {__spec__.name} as text; text.one_start(*sys.argv[1:])"
        printed = subprocess.check_output([sys.executable, "-c", code, index, mode], text=True)
        print(f"  {mode:<8}{run:<10}{printed}", end="", flush=True)


def resuming(folder: Path) -> None:
    print("\nFrom a state at position 10^11 to the first batch, once planned")
    sources = [write_corpus(folder / f"part{i}", log_normal(200, i)) for i in range(100)]
    for count in 2, 100:
        parts = [sdbs.from_tokens(index).pack(LENGTH).shuffle() for index in sources[:count]]
        ds, times = sdbs.mix(parts, until=10**12).auto_shard(8, 1).batch(BATCH), []
        state = {**ds.loader().state_dict(), "position": 10**11}
        for _ in range(8):
            start = time.perf_counter()
            with ds.loader() as loader:
                loader.load_state_dict(state)
                next(iter(loader))
                times.append(time.perf_counter() - start)
        print(f"  a mix of {count:<4}{statistics.median(times[1:]) * 1000:8.1f} ms")


def rows_in(batches: Iterable[Any]) -> int:
    return sum(map(len, batches))


def mixing(folder: Path) -> None:
    one = sdbs.from_tokens(write_corpus(folder / "one", log_normal(50_000))).pack(LENGTH).shuffle()
    sources = [write_corpus(folder / f"part{i}", log_normal(500, i)) for i in range(100)]
    parts = [sdbs.from_tokens(index).pack(LENGTH).shuffle() for index in sources]
    many = sdbs.mix(parts, range(1, 101), until=len(one))
    contenders = {"a mix of 100": many.batch(BATCH), "one source": one.batch(BATCH)}
    timed = {name: partial(tokens_in, ds) for name, ds in contenders.items()}
    race("Packed, shuffled sources", timed, unit="tokens")

    table = np.zeros((100, 400, 3072), np.uint8) + 1
    many = sdbs.mix([sdbs.from_arrays(part).shuffle() for part in table], until=40_000)
    one = sdbs.from_arrays(table.reshape(-1, 3072)).shuffle()
    contenders = {"a mix of 100": many.batch(256), "one source": one.batch(256)}
    race("Shuffled rows of 3 KB", {name: partial(rows_in, ds) for name, ds in contenders.items()})


def buckets(folder: Path) -> None:
    lengths = log_normal(50_000).clip(1, LENGTH)
    documents = sdbs.from_tokens(write_corpus(folder / "cut", lengths))
    kinds = {
        "bucket": documents.bucket(BATCH * LENGTH),
        "bucket, as a stream": documents.shuffle().bucket(BATCH * LENGTH),
        "batch(pad=0)": documents.shuffle().batch(BATCH, pad=0),
    }

    def real_tokens(ds: sdbs.Dataset) -> int:
        rows_in(ds)
        return int(lengths.sum())

    timed = {name: partial(real_tokens, ds) for name, ds in kinds.items()}
    race(f"Padded batches of at most {BATCH * LENGTH:,} tokens", timed, unit="real tokens")
    for name, ds in kinds.items():
        print(f"  {name}: {lengths.sum() / sum(batch.size for batch in ds):.1%} of tokens are real")


def tokenising(folder: Path) -> None:
    plays = Path(os.environ.get("SDBS_SAMPLES", "."), "text", "tinyshakespeare.txt")
    if not ((tokenizers := peer("tokenizers")) and plays.exists()):
        print("\nTokenising needs the package tokenizers, and sample files in SDBS_SAMPLES")
        return
    prose, rng = plays.read_text(), np.random.default_rng(0)
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([prose[:200_000]], vocab_size=4000, show_progress=False)
    texts = [prose[rng.integers(len(prose) - size) :][:size] for size in log_normal(768) * 3]
    corpus = folder / "corpus.jsonl"
    corpus.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    total = sum(map(len, tokenizer.encode_batch(texts)))

    def tokenize(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        return {"input_ids": [encoding.ids for encoding in tokenizer.encode_batch(batch["text"])]}

    def by_sdbs() -> int:
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            ids = sdbs.read_jsonl(corpus).batch(256).map(tokenize).unbatch().cache(cache)
            assert len(ids) == len(texts)
        return total

    def by_itself() -> int:
        starts = range(0, len(texts), 256)
        return sum(sum(map(len, tokenizer.encode_batch(texts[i : i + 256]))) for i in starts)

    def by_datasets(datasets: Any) -> int:
        with tempfile.TemporaryDirectory(dir=folder) as cache:
            rows = datasets.Dataset.from_json(str(corpus), cache_dir=cache)
            ids = rows.map(tokenize, batched=True, batch_size=256, remove_columns="text")
            assert len(ids) == len(texts)
        return total

    contenders = {"sdbs": by_sdbs, "encode_batch, of texts in memory": by_itself}
    if datasets := peer("datasets"):
        datasets.disable_progress_bars()
        contenders["datasets.map"] = partial(by_datasets, datasets)
    race("Tokenising JSONL into a stored cache", contenders, unit="tokens", rounds=3)


PARTS = packing, planning, scale, resuming, mixing, buckets, tokenising


def main(names: Iterable[str] = ()) -> None:
    os.environ["HF_HUB_OFFLINE"] = "1"
    for part in PARTS:
        if not names or part.__name__ in names:
            with tempfile.TemporaryDirectory() as folder:
                os.environ["SDBS_INDEX_DIR"] = folder
                part(Path(folder))
    del os.environ["SDBS_INDEX_DIR"]


if __name__ == "__main__":
    main(sys.argv[1:])
