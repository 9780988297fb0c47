import gzip
import io
import os
import random
import subprocess
import tarfile
import threading

import pytest
from formats import before_damage, tar
from support import require, sample

import sdbs
from sdbs._readers import storage

MEMBERS = [("a.x", "1"), ("a.y", "2"), ("b.x", "3"), ("b.y", "4")]
SAMPLES = [{"__key__": "a", "x": b"1", "y": b"2"}, {"__key__": "b", "x": b"3", "y": b"4"}]
END = 4096  # each member takes two blocks


@pytest.fixture(params=["read_tar", "from_tar"])
def read(request):
    return getattr(sdbs, request.param)


def with_links(*members):
    """A member is a name and its text, or a name, a type of link and its target."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", encoding="utf-8") as archive:
        for name, *rest in members:
            member, content = tarfile.TarInfo(name), b""
            if len(rest) == 2:
                member.type, member.linkname = rest
            else:
                content = rest[0].encode()
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return output.getvalue()


def header(name, size, type=tarfile.REGTYPE):
    member = tarfile.TarInfo(name)
    member.size, member.type = size, type
    return member.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize("format", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
def test_members_group_into_samples(format, read, write):
    long = "é" * 200
    members = [
        ("v1.0", tarfile.DIRTYPE),
        ("v1.0/a.seg.PNG", "1"),
        ("v1.0/README", "dotless"),
        ("v1.0/._a.cls", "what macOS adds"),
        ("v1.0/a.fifo", tarfile.FIFOTYPE),
        ("v1.0/a.cls", ""),
        (f"./{long}.txt", "2"),
        ("caf\udce9.ÉTÉ", "3"),
    ]
    assert list(read(write(tar(members, format)))) == [
        {"__key__": "v1.0/a", "seg.png": b"1", "cls": b""},
        {"__key__": f"./{long}", "txt": b"2"},
        {"__key__": "caf\udce9", "été": b"3"},
    ]


def test_metadata_is_skipped_as_webdataset_does(read, write):
    skipped = ["__meta__/stats.json", "__meta__/deep/a.x", "__a.b__", "____/a.x"]
    kept = ["__a.x", "__b__.x", "__c/d__/e.x", "___/f.x", "d/__meta__/g.x", "./__meta__/h.x"]
    path = write(tar([(name, "1") for name in skipped + kept]))
    assert [sample["__key__"] + ".x" for sample in read(path)] == kept


def test_a_long_name_in_a_ustar_header(read, write):
    key = "d" * 90 + "/" + "e" * 90
    path = write(tar([(f"{key}.x", "1")], tarfile.USTAR_FORMAT))
    assert list(read(path)) == [{"__key__": key, "x": b"1"}]


def test_samples_never_span_files(read, write):
    paths = [write(tar([member]), member[0]) for member in MEMBERS[:2]]
    assert list(read(paths)) == [{"__key__": "a", "x": b"1"}, {"__key__": "a", "y": b"2"}]


def test_members_of_many_blocks(read, write):
    texts = [str(n % 10) * n * storage.BLOCK_BYTES for n in (0, 1, 3, 65)]
    path = write(tar((f"{n}.txt", text) for n, text in enumerate(texts)))
    assert [each["txt"].decode() for each in read(path)] == texts


@pytest.mark.parametrize("dialect", ["gnu", "0.0", "0.1", "1.0"])
def test_sparse_members(dialect, read, write, tmp_path):
    with write(b"start", "a.bin").open("r+b") as file:
        for piece in range(1, 60):
            file.seek(piece * 2**16)
            file.write(b"piece %d" % piece)
        file.truncate(2**22)
    os.truncate(write(b"", "a.hole"), 2**16)
    os.link(tmp_path / "a.bin", tmp_path / "b.bin")
    how = ["--format=gnu"] if dialect == "gnu" else ["--posix", f"--sparse-version={dialect}"]
    command = ["tar", "--sparse", *how, "-cf", "a.tar", "a.bin", "a.hole", "b.bin"]
    subprocess.run(command, cwd=tmp_path, check=True)
    content = (tmp_path / "a.bin").read_bytes()
    assert list(read(tmp_path / "a.tar")) == [
        {"__key__": "a", "bin": content, "hole": bytes(2**16)},
        {"__key__": "b", "bin": content},
    ]


@pytest.mark.parametrize("dialect", ["v7", "oldgnu", "gnu", "ustar", "posix"])
def test_what_the_tar_command_writes(dialect, read, write, tmp_path):
    for name in ("é [1].JPG", "é [1].cls", ".DS_Store", "z z.cls"):
        write(name.encode(), name)
    command = ["tar", "--sort=name", f"--format={dialect}", "-cz", "."]
    archive = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True).stdout
    assert list(read(write(archive, "a.TGZ"))) == [
        {"__key__": "./z z", "cls": b"z z.cls"},
        {"__key__": "./é [1]", "jpg": "é [1].JPG".encode(), "cls": "é [1].cls".encode()},
    ]


UNSORTED = [MEMBERS[i] for i in (0, 2, 1, 3)]


def test_the_stream_warns_once_of_keys_that_come_back(write):
    with pytest.warns(UserWarning, match="comes back to the key 'a'.*from_tar") as seen:
        assert len(list(sdbs.read_tar(write(tar(UNSORTED))))) == 4
    assert len(seen) == 1


def test_the_source_joins_members_that_lie_apart(write):
    assert list(sdbs.from_tar(write(tar(UNSORTED)))) == SAMPLES


def test_a_key_that_is_used_twice_makes_two_samples(write):
    members = [*MEMBERS, ("a.z", "5"), ("a.X", "6"), ("b.z", "7"), ("a.y", "8")]
    with pytest.warns(UserWarning, match=r"keys \(1\) that come back"):
        samples = list(sdbs.from_tar(write(tar(members))))
    assert samples == [
        SAMPLES[0],
        {**SAMPLES[1], "z": b"7"},
        {"__key__": "a", "z": b"5", "x": b"6", "y": b"8"},
    ]


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_links_are_followed(name, read, write):
    data = with_links(
        ("./d/a.x", "1"),
        ("./d/a.y", tarfile.SYMTYPE, "../blobs/later"),
        ("./d/a.x", tarfile.LNKTYPE, "./d/a.x"),
        ("d/b.x", tarfile.LNKTYPE, "d/a.x"),
        ("d/b.y", tarfile.SYMTYPE, "a.y"),
        ("e.d", tarfile.DIRTYPE, ""),
        ("d/b.folder", tarfile.SYMTYPE, "../e.d"),
        ("blobs/later", "2"),
    )
    path = write(gzip.compress(data) if name.endswith("gz") else data, name)
    assert list(read(path)) == [{"__key__": key, "x": b"1", "y": b"2"} for key in ("./d/a", "d/b")]


@pytest.mark.parametrize(
    "link",
    [
        (tarfile.SYMTYPE, "/a.x"),
        (tarfile.SYMTYPE, "../a.x"),
        (tarfile.SYMTYPE, "a.y"),
        (tarfile.SYMTYPE, ""),
        (tarfile.LNKTYPE, "gone"),
    ],
)
def test_a_link_that_leads_out_of_the_archive_warns(link, read, write):
    path = write(with_links(("a.x", "1"), ("a.y", *link)))
    with pytest.warns(UserWarning, match="links.*not in the archive.*--dereference"):
        assert list(read(path)) == [{"__key__": "a", "x": b"1"}]


def test_a_link_in_a_pipe_warns(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    data = with_links(("a.x", "1"), ("a.y", tarfile.LNKTYPE, "a.x"))
    threading.Thread(target=pipe.write_bytes, args=[data], daemon=True).start()
    with pytest.warns(UserWarning, match="'a.y', which cannot be followed"):
        assert list(sdbs.read_tar(pipe)) == [{"__key__": "a", "x": b"1"}]


def test_only_the_named_suffixes_are_read(write):
    path = write(tar([*MEMBERS, ("c.É", "5")]))
    assert list(sdbs.from_tar(path, suffixes=[".Y", "é"])) == [
        {"__key__": "a", "y": b"2"},
        {"__key__": "b", "y": b"4"},
        {"__key__": "c", "é": b"5"},
    ]
    with pytest.raises(TypeError, match="suffixes must be a list"):
        sdbs.from_tar(path, suffixes="jpg")


@pytest.mark.parametrize("name", ["b.x", "b.X", "b.__key__"])
def test_a_repeated_suffix_raises(name, write):
    path = write(tar([*MEMBERS, (name, "")]))
    assert before_damage(sdbs.read_tar(path), f"byte {END}: '{name}' repeats") == SAMPLES[:1]
    before_damage(sdbs.from_tar(path), f"data, byte {END}: '{name}' repeats")


def test_a_cut_anywhere_is_damage_and_gives_no_partial_sample(write):
    data = tar(MEMBERS)
    for size in (block + extra for block in range(0, END + 1, 512) for extra in (0, 1, 511)):
        if size:
            got = before_damage(sdbs.read_tar(write(data[:size])), r"data, byte \d+: .*cut off")
            assert got == SAMPLES[: size >= 2048 + 512]
            before_damage(sdbs.from_tar(write(data[:size])), r"data, byte \d+: .*cut off")


@pytest.mark.parametrize(
    ("replacement", "problem"),
    [
        (b"?" * 512, "header is damaged"),
        (bytes(512), "data follows the end marker"),
        (header("b.y", 2**30 - 1), "cut off"),
        (header("b.y", 2**30), f"sample 'b' has .* limit of {2**30}"),
        (header("b.y", 2**80), "limit"),
        (header("dotless", 2**80), "cut off"),
        (header("long", 2**40, tarfile.GNUTYPE_LONGNAME), "limit"),
        (header("pax", 2**40, tarfile.XHDTYPE), "limit"),
        (header("b.y", -512), "negative size|header is damaged"),
        (header("dotless", -1024), "negative size|header is damaged"),
    ],
    ids=range(10),
)
def test_a_bad_header_is_damage(replacement, problem, write):
    data = tar(MEMBERS)
    path = write(data[:3072] + replacement + data[3072 + 512 :])
    assert before_damage(sdbs.read_tar(path), problem) == SAMPLES[:1]
    before_damage(sdbs.from_tar(path), f"byte 3072: .*({problem}|cut off)")


def test_archives_joined_with_cat_do_not_end_quietly(read, write):
    path = write(tar(MEMBERS) + tar([("c.x", "")]))
    before_damage(read(path), f"byte {END}: .*tar --concatenate")


def test_any_header_with_a_right_checksum_is_read_or_called_damage(write):
    data = tar([("é" * 60 + ".x", "1"), *MEMBERS])
    draw = random.Random(0)
    refused = 0
    for _ in range(500):
        changed = bytearray(data)
        start = draw.choice([0, 1024, 2048])
        changed[start + 156] = draw.choice(b"0xgLKS")
        for _ in range(draw.randrange(4)):
            at = draw.choice([*range(124, 136), *range(386, 530)])
            changed[start + at] = draw.choice(b"0179-= \x80\xff")
        changed[start + 148 : start + 156] = b" " * 8
        changed[start + 148 : start + 155] = b"%06o\0" % sum(changed[start : start + 512])
        try:
            list(sdbs.read_tar(write(changed)))
        except sdbs.CorruptDataError:
            refused += 1
    assert 50 < refused < 450


@pytest.mark.parametrize(
    ("name", "count"), [("compressed.tar", 3), ("sample.tgz", 90), ("torchdata_wds.tar", 10)]
)
def test_real_shards_read_as_webdataset_reads_them(name, count, read):
    path = sample(f"webdataset/{name}")
    expected = list(require("webdataset").WebDataset(str(path), shardshuffle=False))
    for each in expected:
        del each["__url__"]
        each.pop("__local_path__", None)
    assert len(expected) == count
    assert list(read(path)) == expected
