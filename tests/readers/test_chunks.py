"""Chunks of compressed and remote files, their pool, and shuffle(chunks=)."""

import gzip
import re
import threading
import warnings

import numpy as np
import pytest
from formats import before_damage, tar
from model.files import in_lanes
from model.keys import fold, mix
from shards import INDEXED, pool_of, save, words
from support import PATIENCE

import sdbs
from sdbs._files import advice, scanning
from sdbs._files.source import Chunk, Loaded, table_source
from sdbs._ragged import Ragged
from sdbs._sharding import resolve
from sdbs._storage import DEFAULT


@pytest.fixture
def small_chunks(monkeypatch):
    """200 numbers to a chunk."""
    monkeypatch.setattr(scanning, "CHUNK_BYTES", 1000)


def numbers(start, stop):
    return b"".join(b"%04d\n" % n for n in range(start, stop))


@pytest.fixture
def packed(tmp_path):
    """48 chunks of 1,000 bytes."""
    contents = [gzip.compress(numbers(200 * n, 200 * n + 200)) for n in range(48)]
    return [save(tmp_path / f"{n}.gz", content) for n, content in enumerate(contents)]


@pytest.mark.parametrize("lanes", [4, 7, 2000])
def test_the_order_is_that_of_the_lanes(lanes, small_chunks, tmp_path):
    one = sdbs.from_lines(save(tmp_path / "a", numbers(0, 1130))).map(int)
    other = sdbs.from_lines(save(tmp_path / "b.gz", gzip.compress(numbers(1130, 1430))))
    ds = one.concatenate(other).map(int).shuffle(seed=5, chunks=lanes)
    for epoch in range(2):
        expected = in_lanes(fold(5, 0, mix(epoch)), [*[200] * 5, 130, 300], lanes)
        assert list(ds) == expected
        assert sorted(expected) == list(range(1430))
        assert epoch or [ds[i] for i in (0, 777, 1429)] == [expected[i] for i in (0, 777, 1429)]


def test_the_order_never_changes(packed):
    assert scanning.CHUNK_BYTES == 16 * 2**20
    first = ["7205", "3835", "0545", "3653", "7326", "3927"]
    assert sdbs.from_lines(packed).shuffle(seed=1, chunks=4).head(6) == first


@pytest.mark.parametrize("kind", INDEXED)
def test_the_order_does_not_depend_on_where_files_are(kind, small_chunks, web, tmp_path):
    format = INDEXED[kind]
    content = format.encode(words(600 if kind != "tar" else 30))
    here, there = format.source(save(tmp_path / "a", content)), format.source(web.put("a", content))
    assert pool_of(here)["chunks"] > 3
    assert list(there) == list(here)
    assert list(there.shuffle(chunks=4)) == list(here.shuffle(chunks=4))


def test_each_chunk_is_read_about_once_over_all_ranks(packed):
    whole, loads = list(sdbs.from_lines(packed).shuffle(chunks=8)), 0
    for rank in range(2):
        ds = sdbs.from_lines(packed, memory=12_000).shuffle(chunks=8).auto_shard(2, rank).batch(10)
        loader = ds.loader(threads=0)
        assert [row for batch in loader for row in batch] == whole[rank::2]
        assert pool_of(ds)["held_bytes"] <= 12_000
        assert loader.stats().bytes_read_per_byte == 1
        assert "1.00 bytes" in repr(loader.stats())
        loads += pool_of(ds)["loads"]
    assert loads == 48


def test_a_resume_reads_only_the_chunks_that_it_needs(packed):
    def start():
        ds = sdbs.from_lines(packed, memory=12_000).shuffle(chunks=4).batch(8)
        return ds, ds.loader(threads=0)

    (whole, first), (ds, resumed) = start(), start()
    resumed.load_state_dict({**first.state_dict(), "position": 1000})
    assert next(iter(resumed)) == whole[1000]
    assert pool_of(ds)["loads"] <= 4


def test_a_whole_shuffle_past_memory_is_right_and_warns_once(packed):
    ds = sdbs.from_lines(packed, memory=3000).shuffle().take(300).batch(4)
    with pytest.warns(UserWarning, match=r"from_lines reads a whole chunk.*chunks=64") as seen:
        rows = [int(row) for batch in ds for row in batch]
    assert rows == sdbs.range(9600).shuffle().head(300)
    assert len(seen) == 1
    assert pool_of(ds)["held_bytes"] <= 3000


def test_a_whole_shuffle_within_memory_reads_each_chunk_once(packed):
    ds = sdbs.from_lines(packed).shuffle()
    assert len([*ds, *ds]) == 2 * 9600
    assert pool_of(ds)["loads"] == 48


def test_a_file_larger_than_memory_is_unpacked_to_disk(packed):
    ds = sdbs.from_lines(packed[:2], memory=100).shuffle()
    assert sorted(map(int, ds)) == list(range(400))
    assert (pool_of(ds)["loads"], pool_of(ds)["held_bytes"]) == (2, 50)


def test_remote_rows_at_random_take_a_request_each(small_chunks, web):
    ds = sdbs.from_lines(web.put("a", numbers(0, 9000)), memory=2000)
    assert len(ds) == 9000
    web.sent.clear()
    assert [ds[i] for i in (7000, 3)] == ["7000", "0003"]
    assert web.sent == [5, 5]


def test_a_remote_tar_is_indexed_and_read_without_its_large_members(web):
    sizes = [("cls", 1), ("mp4", 5 * 2**20)]
    url = web.put("a", tar((f"{n}.{end}", f"{n}" * size) for n in range(3) for end, size in sizes))
    assert [each["cls"] for each in sdbs.from_tar(url, suffixes=["cls"])] == [b"0", b"1", b"2"]
    assert sum(web.sent) < 2**19


def test_remote_members_that_lie_far_apart(small_chunks, web):
    members = [(f"{n}.{end}", f"{n}" * 9000) for end in "xy" for n in range(9)]
    assert list(sdbs.from_tar(web.put("a", tar(members))).shuffle(chunks=4).map(len)) == [3] * 9


def test_a_remote_file_that_is_replaced_raises_and_is_indexed_again(web):
    ds = sdbs.from_lines(url := web.put("a", b"1\n22\n"))
    assert len(ds) == 2
    web.put("a", b"11\n2\n")
    assert before_damage(ds, "changed") == []
    assert list(sdbs.from_lines(url)) == ["11", "2"]


def test_a_new_signature_finds_the_same_index(web):
    url = web.put("a", numbers(0, 2))
    assert len(sdbs.from_lines(f"{url}?X-Amz-Signature=one")) == 2
    web.sent.clear()
    assert len(sdbs.from_lines(f"{url}?X-Amz-Signature=two")) == 2
    assert sum(web.sent) < 10


class Tables:
    """Twelve chunks of 80 rows. `hook` is called as each is loaded."""

    chunks = (Chunk(0, 0), *[Chunk(80, 1000)] * 12)

    def __init__(self, hook=lambda chunk: None):
        self.hook = hook

    def load(self, chunk):
        self.hook(chunk - 1)
        ids, starts = np.arange(80) + 80 * (chunk - 1), np.arange(80)
        ends = starts + np.where(ids % 7, 1, -1)
        text = Ragged((ids % 26 + 97).astype(np.uint8), starts, ends, "text")
        return Loaded({"id": ids, "text": text}, 1000)

    def dataset(self, memory=None):
        return table_source(
            "from_tables", __file__, lambda files: [self], memory=memory, storage_options=DEFAULT
        )


def test_the_chunks_of_all_lanes_and_then_their_next_are_fetched_ahead(monkeypatch):
    monkeypatch.setattr("sdbs._files.pools.fetch_threads", lambda remote: 4)
    together, loaded = threading.Barrier(4, timeout=PATIENCE), threading.Semaphore(0)
    ds = Tables(lambda chunk: (together.wait(), loaded.release())).dataset()
    next(iter(ds.shuffle(chunks=4).batch(80).loader(threads=0)))
    assert all(loaded.acquire(timeout=PATIENCE) for _ in range(8))


def test_in_order_the_next_chunks_are_fetched_ahead():
    second = threading.Event()
    ds = Tables(lambda chunk: chunk == 1 and second.set()).dataset(memory=4000)
    next(iter(ds.batch(16).loader(threads=0)))
    assert second.wait(PATIENCE)


def test_a_failed_chunk_raises_where_it_is_needed():
    def fail(chunk):
        if chunk == 2:
            raise sdbs.CorruptDataError("the third")

    rows = before_damage(Tables(fail).dataset(), "the third")
    assert [row["id"] for row in rows] == list(range(160))


def test_rows_at_random_do_not_keep_their_chunks():
    with pytest.warns(UserWarning, match="reads a whole chunk"):
        batches = list(Tables().dataset(memory=2000).shuffle().batch(8))
    ids = [int(each) for batch in batches for each in batch["id"]]
    assert ids == list(sdbs.range(960).shuffle())
    texts = [text for batch in batches for text in batch["text"]]
    assert texts == [chr(each % 26 + 97) if each % 7 else None for each in ids]


@pytest.mark.parametrize(
    ("lanes", "ranks", "memory", "message"),
    [
        (8, 4, None, "only 2 chunks at a time.*chunks=16"),
        (1, 1, None, "only 1 chunk at a time.*chunks=4"),
        (16, 2, 7000, "keeps about 7.8 KiB .* memory= is 6.8 KiB"),
    ],
)
def test_too_few_or_too_many_chunks_warn(lanes, ranks, memory, message, packed):
    ds = sdbs.from_lines(packed, memory=memory).shuffle(chunks=lanes).auto_shard(ranks, 0)
    with pytest.warns(UserWarning, match=message):
        ds.head(1)


def test_workers_that_would_each_read_every_chunk_warn_and_the_cure_works(packed):
    ds = sdbs.from_lines(packed, memory=12_000).shuffle(chunks=8).batch(100)
    with sdbs.LocalCluster(2) as cluster:
        with pytest.warns(UserWarning, match='every worker read every chunk.*policy="file"'):
            assert list(ds.distribute(cluster)) == list(ds)
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            cured = list(ds.distribute(cluster, policy="file"))
            list(sdbs.from_lines(packed).shuffle(chunks=8).batch(100).distribute(cluster))
    assert sorted(int(row) for batch in cured for row in batch) == list(range(9600))
    workers = [{int(row) // 200 % 2 for row in batch} for batch in cured]
    assert sorted(map(tuple, workers)) == [(0,)] * 48 + [(1,)] * 48


def advice_after_reading(ds):
    list(ds.loader(threads=0))
    return advice.for_file_source(resolve(ds._graph).graph, 1, epoch=0)


@pytest.mark.filterwarnings("ignore:.*(reads a whole chunk|over and over)")
@pytest.mark.parametrize(
    ("memory", "then", "expected"),
    [
        (None, lambda ds: ds.shuffle().take(300), "later epochs find them in memory"),
        (3000, lambda ds: ds.batch(200), "only once, raise its memory= to 46.9 KiB"),
        (3000, lambda ds: ds.shuffle().take(99), r"far more .* use shuffle\(chunks=64\)"),
        (3000, lambda ds: ds.shuffle(chunks=16).take(99), "far more .* fits in memory="),
    ],
)
def test_advice_for_a_slow_source_follows_what_it_read(memory, then, expected, packed):
    assert re.search(expected, advice_after_reading(then(sdbs.from_lines(packed, memory=memory))))


def test_advice_for_plain_files_names_their_storage(small_chunks, web, tmp_path):
    here = sdbs.from_lines(save(tmp_path / "a", numbers(0, 1000)))
    assert "long stretches, or faster storage" in advice_after_reading(here.shuffle())
    assert advice_after_reading(here.shuffle(chunks=4)).endswith("use faster storage")
    there = sdbs.from_lines(web.put("a", numbers(0, 9000)), memory=2000)
    assert "a request for every few rows" in advice_after_reading(there.shuffle().take(70))


def test_what_may_not_come_before_it(packed):
    ds = sdbs.from_lines(packed)
    others = [sdbs.range(3), sdbs.read_lines(packed), ds.concatenate(sdbs.range(3))]
    for other in [*others, ds.take(5), ds.batch(2), ds.shuffle(), ds.cache(), ds.auto_shard()]:
        with pytest.raises(ValueError, match=r"shuffle\(chunks=\) cannot follow"):
            other.shuffle(chunks=4)
    with pytest.raises(ValueError, match="chunks must be at least 1"):
        ds.shuffle(chunks=0)
    with pytest.raises(ValueError, match="give only one"):
        ds.shuffle(chunks=4, buffer_size=9)
