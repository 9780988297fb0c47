"""What all readers share: compression, URLs, lists of files, and the reporting of damage."""

import bz2
import functools
import gzip
import http.server
import io
import lzma
import os
import pickle
import random
import re
import sys
import threading
import uuid
import zlib

import pytest
from formats import FORMATS, before_damage
from support import require, run_script

import sdbs
from sdbs._readers import storage
from sdbs._storage import local

SUFFIXES = {"gzip": ".gz", "zlib": ".zz", "bz2": ".bz2", "xz": ".xz", "zstd": ".zst"}
WORDS = ["one", "two", "trés"]


def compress(data, compression):
    if compression == "zstd":
        zstd = require("compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd")
        return zstd.compress(data, options={zstd.CompressionParameter.checksum_flag: 1})
    return {"gzip": gzip, "zlib": zlib, "bz2": bz2, "xz": lzma}[compression].compress(data)


def elements(format, words=WORDS):
    return list(map(format.element, words))


@pytest.mark.parametrize("compression", SUFFIXES)
def test_compression_by_name_or_argument(format, compression, write):
    data = compress(format.encode(WORDS), compression)
    suffix = SUFFIXES[compression]
    for name in (f"a{suffix}", f"Café [2] (copy){suffix.upper()}"):
        assert list(format.read(write(data, name))) == elements(format)
    assert list(format.read(write(data), compression=compression)) == elements(format)


@pytest.mark.parametrize(
    ("name", "given", "compression"),
    [
        *(("a", "GZIP", "gzip"), ("a", "ZLIB", "zlib"), ("a.gz", "", None)),
        *((f"a.{each}", "infer", each) for each in ("gzip", "zlib", "zstd")),
    ],
)
def test_tensorflows_spellings_and_the_longer_suffixes(name, given, compression, write):
    data = FORMATS["tfrecord"].encode(WORDS)
    path = write(compress(data, compression) if compression else data, name)
    assert list(sdbs.read_tfrecord(path, compression=given)) == elements(FORMATS["tfrecord"])


def test_the_records_before_a_wrong_gzip_checksum_arrive(write):
    data = bytearray(gzip.compress(b"a\nb\n"))
    data[-6] ^= 1
    assert before_damage(sdbs.read_lines(write(data, "a.gz")), "line 3: bad gzip") == ["a", "b"]


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda path, data: path.write_bytes(data[:10]), "it had 600,000 bytes and has 10"),
        (lambda path, data: os.truncate(path, 500_000), "has 500,000"),
        (lambda path, data: path.write_bytes(data.replace(b"old", b"new")), "written over"),
        (lambda path, data: path.write_bytes(data.replace(b"old", b"newer")), "written over"),
        (lambda path, data: path.touch(), None),
        (lambda path, data: path.write_bytes(data + b"old\n"), None),
        (lambda path, data: path.unlink(), None),
    ],
)
def test_a_file_that_changes_under_its_reader(change, fault, write):
    data = b"old\n" * 150_000
    path = write(data)
    os.utime(path, (1, 1))
    lines = iter(sdbs.read_lines(path).loader(threads=0))
    next(lines)
    change(path, data)
    if fault:
        before_damage(lines, f"data changed while it was in use .*{fault}")
    else:
        assert set(lines) == {"old"}


@pytest.mark.parametrize("name", ["lines", "jsonl", "tfrecord", "tar"])
def test_a_wrong_name_is_explained_and_can_be_overruled(name, write):
    format = FORMATS[name]
    path = write(format.encode(WORDS), "plain.gz")
    assert before_damage(format.read(path), "plain.gz.*pass compression=") == []
    assert list(format.read(path, compression=None)) == elements(format)


@pytest.mark.parametrize("name", ["lines", "jsonl", "tfrecord", "tar"])
def test_compression_that_the_name_hides_is_explained(name, write):
    format = FORMATS[name]
    path = write(gzip.compress(format.encode(WORDS)))
    assert before_damage(format.read(path), "compression=") == []


@pytest.mark.parametrize("suffix", ["", *SUFFIXES.values()])
def test_an_empty_file_among_the_shards(format, suffix, write):
    paths = [write(format.encode(WORDS[:1]), "a"), write(b"", f"b{suffix}")]
    paths += [write(gzip.compress(b""), "c.gz"), write(format.encode([]), "d")]
    paths += [write(format.encode(WORDS[1:]), "e")]
    assert list(format.read(paths)) == elements(format)


@pytest.mark.parametrize("compression", SUFFIXES)
def test_compressed_streams_joined_with_cat(format, compression, write):
    data = format.encode(WORDS)
    path = write(compress(data[:5], compression) + compress(data[5:], compression))
    assert list(format.read(path, compression=compression)) == elements(format)


@pytest.mark.parametrize("compression", SUFFIXES)
def test_zeros_may_follow_a_stream_but_are_not_one(compression, write):
    padding = bytes(40_000)
    path = write(b"".join(compress(line, compression) + padding for line in (b"a\n", b"b\n")))
    assert list(sdbs.read_lines(path, compression=compression)) == ["a", "b"]
    assert before_damage(sdbs.read_lines(write(padding), compression=compression), "line 1") == []


@pytest.mark.parametrize("compression", SUFFIXES)
def test_compressed_data_of_many_blocks(compression, write):
    lines = [random.Random(0).randbytes(100_000).hex(), "a" * 9 * storage.BLOCK_BYTES, "b"]
    path = write(compress("\n".join([*lines, ""]).encode(), compression) * 2)
    assert list(sdbs.read_lines(path, compression=compression)) == lines * 2
    assert max(map(len, storage.blocks(str(path), compression))) <= 4 * storage.BLOCK_BYTES


def test_zstd_with_the_longest_window(write):
    data = bytearray(compress(b"", "zstd")[:4])
    data += bytes([0, (31 - 10) << 3])  # no size and no checksum; a window of 2**31 bytes
    data += (2 << 3 | 1).to_bytes(3, "little") + b"a\n"  # the last block, 2 bytes as they are
    assert list(sdbs.read_lines(write(data, "long.zst"))) == ["a"]


@pytest.mark.parametrize("compression", SUFFIXES)
def test_a_damaged_second_stream_does_not_end_the_file_quietly(compression, write):
    path = write(compress(b"one\n", compression) + b"?" + compress(b"two\n", compression)[1:])
    lines = sdbs.read_lines(path, compression=compression)
    assert before_damage(lines, f"line 2: bad {compression} data") == ["one"]


@pytest.mark.parametrize("compression", SUFFIXES)
def test_a_compressed_file_cut_anywhere_is_damage(format, compression, write):
    data = compress(format.encode(WORDS), compression)
    for size in {1, 2, *range(3, len(data), len(data) // 12), *range(len(data) - 9, len(data))}:
        path = write(data[:size], f"cut{SUFFIXES[compression]}")
        got = before_damage(format.read(path), re.escape(f"{path}, ") + r"(line|byte) \d+")
        assert got == elements(format)[: len(got)]


@pytest.mark.parametrize("compression", SUFFIXES)
def test_a_changed_byte_in_a_compressed_file_never_goes_unnoticed(format, compression, write):
    data = compress(format.encode(WORDS), compression)
    for at in random.Random(0).sample(range(len(data)), min(25, len(data))):
        path = write(data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :])
        try:
            assert list(format.read(path, compression=compression)) == elements(format)
        except sdbs.CorruptDataError as error:
            assert str(path) in str(error)


def test_the_records_before_a_cut_in_a_large_gzip_file_arrive(write):
    words = [f"{n:x}" for n in random.Random(0).sample(range(2**40), 50_000)]
    path = write(gzip.compress("\n".join(words).encode())[:-200], "cut.gz")
    got = before_damage(sdbs.read_lines(path), "the gzip data is cut off")
    assert len(got) > 49_900
    assert got == words[: len(got)]


def test_interleaving_and_datasets_of_paths(format, write):
    paths = [write(format.encode([f"{n}{i}" for i in range(2)]), n) for n in "ab"]
    assert list(format.read(paths, interleave=2)) == elements(format, ["a0", "b0", "a1", "b1"])
    for files in (sdbs.from_files(paths), sdbs.from_sequence(paths)):
        assert list(format.read(files.skip(1))) == elements(format, ["b0", "b1"])


def test_a_reader_can_be_pickled_and_read_twice(format, write):
    dataset = pickle.loads(pickle.dumps(format.read(write(format.encode(WORDS)))))
    assert list(dataset) == list(dataset) == elements(format)


def test_a_file_that_has_gone_is_not_called_damaged(format, write):
    path = write(b"", "gone.gz")
    dataset = format.read(path)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=r"gone\.gz"):
        list(dataset)


@pytest.mark.parametrize("failure", [OSError(5, "I/O error"), TimeoutError(), ValueError("range")])
@pytest.mark.parametrize("compression", [None, "bz2"])
def test_failing_storage_is_not_called_damage(format, compression, failure, write, monkeypatch):
    class Failing(io.FileIO):
        def read(self, size):
            if self.tell():
                raise failure
            return super().read(min(size, 5))

    data = format.encode(WORDS)
    path = write(compress(data, compression) if compression else data)
    monkeypatch.setattr(local, "open", lambda path, *_, **__: Failing(path), raising=False)
    monkeypatch.setattr(require("pyarrow"), "OSFile", Failing)
    with pytest.raises(type(failure)):
        list(format.read(path, compression=compression))


def test_bad_arguments_are_refused_at_once(format, write):
    with pytest.raises(ValueError, match=r"compression must be one of .*'gzip'.*not 'zip'"):
        format.read(write(b""), compression="zip")
    with pytest.raises(ValueError, match="interleave"):
        format.read(write(b""), interleave=0)
    with pytest.raises(FileNotFoundError):
        format.read(write(b"").parent / "*.none")


def test_a_dataset_of_what_are_not_paths_is_refused(format):
    with pytest.raises(TypeError, match="path"):
        list(format.read(sdbs.range(1)))


def test_a_glob_of_urls(format):
    memory = require("fsspec").filesystem("memory")
    root = f"memory://{uuid.uuid4()}"
    memory.pipe(f"{root}/a", format.encode(WORDS[:2]))
    memory.pipe(f"{root}/b.gz", gzip.compress(format.encode(WORDS[2:])))
    assert list(format.read(f"{root}/*")) == elements(format)


@pytest.fixture
def web_folder(tmp_path):
    require("aiohttp")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_http(format, web_folder, write):
    write(format.encode(WORDS[:2]), "a")
    write(gzip.compress(format.encode(WORDS[2:])), "b.gz")
    urls = [f"{web_folder}/a", f"{web_folder}/b.gz?signature=1.2"]
    assert list(format.read(urls)) == elements(format)
    with pytest.raises(FileNotFoundError):
        format.read(f"{web_folder}/c")


def test_optional_packages_are_not_imported_and_are_named_when_missing():
    printed = run_script("""
        import sys, sdbs
        assert not {"fsspec", "pyarrow", "backports.zstd"} & sys.modules.keys()
        sys.modules.update(fsspec=None, pyarrow=None)
        for attempt in (lambda: sdbs.read_lines("memory://a"), lambda: sdbs.read_parquet("a")):
            try:
                attempt()
            except ImportError as error:
                print(error)
    """)
    assert "sdbs[cloud]" in printed
    assert "sdbs[parquet]" in printed
