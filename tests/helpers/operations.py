"""Every source and operation over the same few files, for the soak and for the injected faults."""

import gzip
import itertools
import json
from pathlib import Path

import numpy as np
from formats import parquet, tar, tfrecord
from PIL import Image
from shards import save
from token_files import write_megatron

import sdbs

SHARDS = 2


def document(number):
    return [number + 1] * (1 + number % 5)


def write_inputs(folder, count):
    """Each kind of file holds the numbers below `count`, in its own way."""
    folder = Path(folder)
    for shard, numbers in enumerate(np.arange(count).reshape(SHARDS, -1).tolist()):
        contents = {
            "txt": "".join(f"{n}\n" for n in numbers).encode(),
            "jsonl": "".join(json.dumps({"n": n}) + "\n" for n in numbers).encode(),
            "tar": tar((f"{n}.cls", str(n)) for n in numbers),
            "tfrecord": tfrecord(b"%d" % n for n in numbers),
            "parquet": parquet([{"n": n} for n in numbers], row_group_size=max(2, count // 8)),
        }
        contents["txt.gz"] = gzip.compress(contents["txt"])
        for suffix, content in contents.items():
            save(folder / f"{shard}.{suffix}", content)
    write_megatron(folder / "tokens", list(map(document, range(count))))
    for n in range(count):
        (picture := folder / "photos" / f"{n:04}" / "0.jpg").parent.mkdir(parents=True)
        Image.new("RGB", (24, 16), (n % 256,) * 3).save(picture, quality=100)
    list(sdbs.range(count).cache(folder / "stored"))


def tokens(folder):
    return sdbs.from_tokens(folder / "tokens.idx")


def pictured(row):
    assert (row["image"] == row["label"] % 256).all()
    return row["label"]


def packed(row):
    """The documents that begin in this row, which a whole one never leaves."""
    ids = row["input_ids"]
    numbers = ids[(row["position_ids"] == 0) & (ids > 0)] - 1
    assert ids[ids > 0].tolist() == [token for n in numbers for token in document(n)]
    return numbers


def bucketed(batch):
    assert all(row[row > 0].tolist() == document(row[0] - 1) for row in batch)
    return batch[:, 0] - 1


def from_lines(folder, _):
    return sdbs.from_lines(folder / "*.txt").shuffle().map(int)


def from_compressed_lines(folder, _):
    return sdbs.from_lines(folder / "*.txt.gz").shuffle(chunks=4).map(int)


def from_jsonl(folder, _):
    return sdbs.from_jsonl(folder / "*.jsonl").shuffle().map(lambda row: row["n"])


def from_tar(folder, _):
    return sdbs.from_tar(folder / "*.tar").shuffle(chunks=4).map(lambda row: int(row["cls"]))


def from_tfrecord(folder, _):
    return sdbs.from_tfrecord(folder / "*.tfrecord").shuffle().map(int)


def from_parquet(folder, _):
    rows = sdbs.from_parquet(folder / "*.parquet").shuffle(chunks=4)
    return rows.batch(3).flat_map(lambda batch: batch["n"])


def from_cache(folder, _):
    return sdbs.from_cache(folder / "stored").shuffle()


def load_image(folder, _):
    photos = sdbs.from_image_folder(folder / "photos").shuffle()
    return photos.load_image("image", size=8, crop="random", flip=True).map(pictured)


def pack(folder, _):
    return tokens(folder).pack(8, mode="whole").shuffle().flat_map(packed)


def pack_a_stream(folder, _):
    return tokens(folder).shuffle().filter(len).pack(8, mode="whole").flat_map(packed)


def pack_and_split(folder, _):
    ids = tokens(folder).pack(4, separator=0).flat_map(lambda row: row["input_ids"].tolist())
    return ids.apply(lambda ids: (each - 1 for each, _ in itertools.groupby(ids) if each))


def bucket(folder, _):
    return tokens(folder).bucket(12, multiple=2).flat_map(bucketed)


def bucket_a_stream(folder, _):
    return tokens(folder).filter(len).bucket(12, multiple=2).flat_map(bucketed)


def halves(count):
    return [sdbs.range(count).select(np.arange(count) % 2 == odd).shuffle() for odd in (0, 1)]


def concatenate(_, count):
    return sdbs.concatenate(halves(count)).shuffle()


def each_once(numbers):
    yield from dict.fromkeys(numbers)


def mix(_, count):
    return sdbs.mix(halves(count), until="all").apply(each_once)


def mix_streams(_, count):
    streams = [half.filter(np.isfinite) for half in halves(count)]
    return sdbs.mix(streams, until="all").apply(each_once)


def sample(_, count):
    """Only the number 1 has any weight."""
    ones = sdbs.range(count).sample(np.arange(count) == 1)
    return ones.apply(lambda ones: (total - 1 for total in itertools.accumulate(ones)))


def ignore_errors(_, count):
    """The number `count` fails, and what takes its place is marked."""
    rows = sdbs.range(count + 1).shuffle().map(lambda n: range(count)[n])
    marked = rows.ignore_errors(IndexError).with_valid()
    return marked.filter(lambda pair: pair[1]).map(lambda pair: pair[0])


def ignore_errors_in_a_stream(_, count):
    rows = sdbs.from_generator(lambda: range(count + 1))
    return rows.map(lambda n: range(count)[n]).ignore_errors(IndexError)


# Each takes the folder and the count, and yields every number below the count once in an epoch.
GRAPHS = [
    from_lines, from_compressed_lines, from_jsonl, from_tar, from_tfrecord, from_parquet,
    from_cache, load_image, pack, pack_a_stream, pack_and_split, bucket, bucket_a_stream,
    concatenate, mix, mix_streams, sample, ignore_errors, ignore_errors_in_a_stream,
]  # fmt: skip


def double(batch):
    return batch * 2


def count_up(batch):
    for step in range(3):
        yield batch + step


def not_three(batch):
    if 3 in batch:
        raise KeyError(3)
    return batch


def use_every_kind_of_queue(count):
    """Replicas, a budget of tokens, priorities, streams and isolated errors; checks each answer."""
    with sdbs.Scheduler(threads=2) as scheduler:
        by_length = scheduler.add_queue([double] * 2, pad=0, max_tokens=12, max_batch_size=8)
        steps = scheduler.add_queue(count_up, batch_sizes=[2, 4])
        picky = scheduler.add_queue(not_three, isolate_errors=True, priority=1)
        doubled = [by_length.submit(np.array(document(n)), priority=n % 3) for n in range(count)]
        streams = [steps.stream(n) for n in range(3)]
        checked = [picky.submit(n) for n in range(count)]
        streams.pop().close()
        assert [list(stream) for stream in streams] == [[0, 1, 2], [1, 2, 3]]
        for n, (row, number) in enumerate(zip(doubled, checked, strict=True)):
            assert (row.result()[row.result() > 0] // 2).tolist() == document(n)
            if not (n == 3 and isinstance(number.exception(), KeyError)):
                assert number.result() == n != 3
