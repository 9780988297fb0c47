"""from_lines, from_jsonl, from_tfrecord and from_tar."""

import codecs
import gzip
import os
import pickle
import random
import sys

import pytest
from formats import before_damage, tar, tfrecord
from shards import INDEXED, pool_of, save, words
from support import run_script, sample

import sdbs
from sdbs._files import scanning


@pytest.fixture(params=INDEXED)
def format(request):
    return INDEXED[request.param]


@pytest.fixture
def shards(format, tmp_path):
    """Five files, of which one is empty and one compressed; and their rows."""
    parts = [words(count, f"{n}-") for n, count in enumerate([30, 0, 7, 1, 22])]
    paths = [save(tmp_path / f"{n}", format.encode(part)) for n, part in enumerate(parts)]
    paths[2] = save(tmp_path / "2.gz", gzip.compress(paths[2].read_bytes()))
    return paths, [format.element(word) for part in parts for word in part]


def test_a_source_is_its_stream_indexed(format, shards):
    paths, rows = shards
    ds = format.source(paths)
    assert list(ds) == list(format.read(paths)) == rows
    assert len(ds) == 60
    assert [ds[i] for i in (59, 0, 30, 37, -2)] == [rows[i] for i in (59, 0, 30, 37, -2)]
    assert list(ds.shuffle(seed=3)) == [rows[i] for i in sdbs.range(60).shuffle(seed=3)]
    assert list(pickle.loads(pickle.dumps(ds))) == rows


def test_batches_are_those_of_the_stream(format, shards):
    assert repr(list(format.source(shards[0]).batch(16))) == repr(
        list(format.read(shards[0]).batch(16))
    )


def test_nothing_is_read_until_it_is_needed(format, shards):
    ds = format.source(shards[0]).shuffle(chunks=8).auto_shard(2, 0).batch(4)
    assert "indexed" in repr(ds)
    assert not os.path.exists(os.environ["SDBS_INDEX_DIR"])
    assert len(ds) == 8


def test_large_records_arrive_whole(format, tmp_path):
    texts = [f"{n}" * 9000 for n in range(5)]
    path = save(tmp_path / "a", format.encode(texts))
    assert list(format.source(path)) == [format.element(text) for text in texts]


@pytest.mark.parametrize("kind", ["lines", "jsonl"])
def test_any_line_ends_and_blank_lines_read_as_in_the_stream(kind, tmp_path):
    spaces = [chr(code) for code in range(sys.maxunicode) if chr(code).isspace()]
    draw = random.Random(0)
    paths = []
    for number in range(60):
        lines = [
            "".join([*draw.choices(spaces, k=draw.randrange(3)), *draw.choices(['"é"', "", "[1]"])])
            for _ in range(draw.randrange(30))
        ]
        text = "".join(line + draw.choice(["\n", "\r\n", "\r"]) for line in lines)
        text = "\ufeff" * (number % 2) + text + draw.choice(["", "7", " ", "\u3000"])
        pack, name = (gzip.compress, f"{number}.gz") if number % 3 else (bytes, f"{number}")
        paths.append(save(tmp_path / name, pack(text.encode())))
    assert list(INDEXED[kind].source(paths)) == list(INDEXED[kind].read(paths))


@pytest.mark.parametrize("kind", ["lines", "jsonl"])
def test_one_file_scanned_on_many_threads(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(scanning, "_SMALLEST_PART", 100)
    monkeypatch.setattr("sdbs._files.indexes.usable_cpus", lambda shared: 7)
    path = save(
        tmp_path / "a", codecs.BOM_UTF8 + b"".join(b"%d\r\n \r" % n for n in range(500)) + b"1"
    )
    assert list(INDEXED[kind].source(path)) == list(INDEXED[kind].read(path))


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("utf-8", "\ufeffa\né"),
        ("latin-1", "é\x85\r\nÿ\n"),
        ("cp1252", "€\n\n"),
        ("shift_jis", "表示\nソ"),
        ("gb18030", "汉字\n😀"),
        ("utf-16", "\u0a0a\r\n\u010d\n"),
        ("utf-32-be", "a\nb"),
        ("iso2022_jp", "日本\n語"),
        ("cp500", "a\nb"),
    ],
)
def test_other_encodings(encoding, text, tmp_path):
    path = save(tmp_path / "a", text.encode(encoding))
    expected = text.replace("\r\n", "\n").removesuffix("\n").split("\n")
    assert list(sdbs.from_lines(path, encoding=encoding)) == expected


def test_utf8_is_what_python_says_it_is(tmp_path):
    draw = random.Random(0)
    edges = [
        0x41,
        0x80,
        0x8F,
        0x90,
        0x9F,
        0xA0,
        0xBF,
        0xC1,
        0xC2,
        0xE0,
        0xED,
        0xEF,
        0xF0,
        0xF4,
        0xF5,
    ]
    lines = [
        b"x" * draw.randrange(40)
        + bytes([draw.choice(edges), *draw.choices(edges[:7], k=draw.randrange(4))])
        for _ in range(1500)
    ]
    ds = sdbs.from_lines(save(tmp_path / "a", b"\n".join(lines)))
    for number, line in enumerate(lines):
        if line.decode(errors="ignore").encode() == line:
            assert ds[number] == line.decode()
        else:
            with pytest.raises(sdbs.CorruptDataError, match=f"a, line {number + 1}: .*encoding="):
                ds[number]


@pytest.mark.parametrize(
    ("source", "content", "options", "message"),
    [
        (sdbs.from_lines, b"1\n\xff\n", {}, "a, line 2: byte 0xff .*encoding="),
        (sdbs.from_lines, b"1\n\x81\n", {"encoding": "cp1252"}, "a, line 2: .*encoding="),
        (sdbs.from_jsonl, b"1\n{]\n", {}, "a, line 2: not one whole JSON value"),
        (sdbs.from_jsonl, b"1\n\n2 3\n", {}, r"a, byte 3 \(record 2\): .*Extra data"),
        (sdbs.from_jsonl, b"1\n" + b"[" * 10**5, {}, "a, line 2: the JSON cannot be read"),
        (
            sdbs.from_tfrecord,
            tfrecord([b"1", b"2"])[:-1] + b"?",
            {},
            r"17 \(record 2\): .*checksum",
        ),
    ],
    ids=range(6),
)
def test_a_damaged_record_is_named_after_those_before_it(
    source, content, options, message, tmp_path
):
    assert len(before_damage(source(save(tmp_path / "a", content), **options), message)) == 1


@pytest.mark.parametrize(
    ("source", "name", "content", "message"),
    [
        (sdbs.from_tfrecord, "a", tfrecord([b"1", b"2"])[:-1], r"17 \(record 2\): .*cut off 16"),
        (sdbs.from_tfrecord, "a", tfrecord([b"1", b"2"])[:20], r"17 \(record 2\): .*cut off 3"),
        (sdbs.from_tfrecord, "a", gzip.compress(tfrecord([b"1"])), "byte 0 .*compression="),
        (sdbs.from_tar, "a", gzip.compress(tar([("a.x", "1")])), "byte 0: .*compression="),
        (sdbs.from_lines, "a.gz", gzip.compress(b"1\n2\n")[:-3], "a.gz, line 3: .*cut off"),
    ],
    ids=range(5),
)
def test_a_file_that_cannot_be_indexed_is_named(source, name, content, message, tmp_path):
    with pytest.raises(sdbs.CorruptDataError, match=message):
        len(source(save(tmp_path / name, content)))
    assert not os.listdir(os.environ["SDBS_INDEX_DIR"])


@pytest.mark.parametrize("change", ["shrink", "grow", "rewrite", "replace"])
@pytest.mark.parametrize("was_read", [False, True])
def test_a_file_that_changes_under_a_dataset_raises(change, was_read, format, tmp_path):
    path = save(tmp_path / "a", format.encode(words(50)))
    ds = format.source(path)
    assert len(list(ds) if was_read else ds) == 50
    new = words({"shrink": 1, "grow": 99}.get(change, 50), "x")
    (tmp_path / "b" if change == "replace" else path).write_bytes(format.encode(new))
    if change == "replace":
        os.replace(tmp_path / "b", path)
    assert before_damage(ds, "changed while it was in use") == []
    assert list(format.source(path)) == list(map(format.element, new))


def test_a_file_that_shrinks_in_mid_pass_raises(tmp_path):
    path = save(tmp_path / "a", b"row\n" * 100_000)
    rows = iter(sdbs.from_lines(path).batch(10).loader(threads=0))
    next(rows)
    os.truncate(path, 10)
    before_damage(rows, "changed while it was in use")


def test_a_change_that_keeps_size_and_time_is_caught_where_records_move(format, tmp_path):
    path = save(tmp_path / "a", format.encode(["a", "bbb"]))
    status = path.stat()
    assert len(format.source(path)) == 2
    path.write_bytes(format.encode(["aaa", "b"]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert before_damage(format.source(path), "not as it was when it was indexed") == []


def test_files_rewritten_at_once_are_indexed_again(tmp_path):
    for text in ["a\nbb\n", "aa\nb\n"] * 5:
        (tmp_path / "a").write_text(text)
        assert list(sdbs.from_lines(tmp_path / "a")) == text.split()


def test_a_state_resumes_on_any_number_of_ranks_and_refuses_other_files(shards, format, tmp_path):
    paths, _ = shards

    def loader(ranks, rank, paths=paths):
        return format.source(paths).shuffle().auto_shard(ranks, rank).loader()

    first = loader(3, 0)
    for _ in zip(range(4), first, strict=False):
        pass
    resumed = loader(2, 1)
    resumed.load_state_dict(first.state_dict())
    assert list(resumed) == list(format.source(paths).shuffle())[13::2]
    with pytest.raises(ValueError, match="another shape, length or seed"):
        loader(3, 0, paths[::-1]).load_state_dict(first.state_dict())


def test_the_file_policy_deals_and_indexes_only_a_ranks_files(format, shards):
    paths, rows = shards
    loader = format.source(paths).auto_shard(2, 0, policy="file").loader()
    assert list(loader) == rows[:37] + rows[38:]
    loader.load_state_dict(loader.state_dict())
    assert len(os.listdir(os.environ["SDBS_INDEX_DIR"])) == 3


def test_a_dataset_of_paths(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = sdbs.from_files([save(tmp_path / f"{n}", b"%d\n" % n).name for n in range(8)])
    train, held_out = map(sdbs.from_lines, paths.split(0.75, 0.25))
    assert (len(train), len(held_out)) == (6, 2)
    save(tmp_path / "list", b"3\n1\n")
    for read in (sdbs.read_lines, sdbs.from_lines):
        assert list(sdbs.from_lines(read("list"))) == ["3", "1"]
    assert list(sdbs.from_lines(paths.take(0)).shuffle(chunks=4)) == []
    monkeypatch.chdir("/")
    assert sorted([*train, *held_out]) == list("01234567")
    with pytest.raises(ValueError, match=r"same files in every epoch, and shuffle\(seed=0\)"):
        sdbs.from_lines(paths.shuffle())
    with pytest.raises(ValueError, match="list of files that ends"):
        sdbs.from_lines(paths.repeat())


def test_bad_arguments_are_refused(format, shards, tmp_path):
    for name, value in [("compression", "rar"), ("memory", "lots"), ("index", "s3://bucket")]:
        with pytest.raises(ValueError, match=name):
            format.source(shards[0], **{name: value})
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match=f"not a regular file.*{format.read.__name__}"):
        len(format.source(tmp_path / "pipe"))


def test_a_cache_after_it_is_lazy_and_sees_a_changed_file(tmp_path):
    path = save(tmp_path / "a", b"1\n2\n3\n")
    cached = sdbs.from_lines(path).map(int).cache()
    assert cached[1] == 2
    assert cached.cache_stats().rows == 1
    path.write_bytes(b"4\n5\n6\n")
    assert list(sdbs.from_lines(path).map(int).cache()) == [4, 5, 6]


def test_workers_yield_the_same_rows_in_order(tmp_path):
    paths = [save(tmp_path / f"{n}", INDEXED["tar"].encode(words(20, f"{n}"))) for n in range(4)]
    ds = sdbs.from_tar(paths).shuffle(chunks=4)
    assert list(ds.distribute(1)) == list(ds)


def test_a_forked_child_reads_for_itself(tmp_path):
    script = """
        import os, sys, sdbs
        ds = sdbs.from_lines(sys.argv[1:])
        rows = list(ds)
        if os.fork() == 0:
            os._exit(list(ds) != rows)
        print(os.wait()[1], *ds)
    """
    paths = save(tmp_path / "a", b"1\n"), save(tmp_path / "b.gz", gzip.compress(b"2\n"))
    assert run_script(script, *paths).split() == ["0", "1", "2"]


def test_many_more_files_than_descriptors(tmp_path):
    script = """
        import resource, sys, sdbs
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        print(*sorted(sdbs.from_jsonl(sys.argv[1]).shuffle()))
    """
    for n in range(200):
        save(tmp_path / f"{n}", b"%d\n%d\n" % (n, n + 200))
    assert run_script(script, tmp_path / "*").split() == list(map(str, range(400)))


def test_members_that_are_not_asked_for_are_not_read(tmp_path):
    members = [
        (f"{n}.{suffix}", "x" * size)
        for n in range(9)
        for suffix, size in [("cls", 1), ("jpg", 10**5)]
    ]
    ds = sdbs.from_tar(save(tmp_path / "a", tar(members)), suffixes=["cls"])
    assert len(list(ds)) == 9
    assert pool_of(ds)["read_bytes"] == 9 * 513


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("lines", "text/tinyshakespeare.txt"),
        ("jsonl", "jsonl/gsm8k_test.jsonl"),
        ("tfrecord", "tfrecord/mnist.tfrecord"),
        ("tfrecord", "tfrecord/penguin_train.tfrecord.gz"),
    ],
)
def test_real_files_read_as_their_streams(kind, name):
    assert list(INDEXED[kind].source(sample(name))) == list(INDEXED[kind].read(sample(name)))
