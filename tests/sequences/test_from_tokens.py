import gzip
import os
import resource
import struct

import cloudpickle
import numpy as np
import pytest
from model import plain
from token_files import megatron_index, write_megatron

import sdbs

DOCUMENTS = [[1, 2, 3], [], [4], [5, 6, 7, 8, 9], [10, 11]]
FLAT = list(range(1, 12))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16", "uint16", "int32", "int64"])
@pytest.mark.parametrize("sentence", [None, 2])
def test_an_index_gives_its_documents(tmp_path, dtype, sentence):
    ds = sdbs.from_tokens(write_megatron(tmp_path / "a", DOCUMENTS, dtype, sentence))
    assert len(ds) == 5
    assert plain(list(ds)) == DOCUMENTS
    assert ds[-2].dtype == dtype
    assert ds.batch(2, pad=0)[1].tolist() == [[4, 0, 0, 0, 0], [5, 6, 7, 8, 9]]


def test_an_index_may_end_with_modes(tmp_path):
    path = write_megatron(tmp_path / "a", DOCUMENTS)
    with open(path, "ab") as file:
        file.write(bytes(5))
    assert plain(list(sdbs.from_tokens(path))) == DOCUMENTS


def test_files_follow_each_other_and_may_be_empty(tmp_path):
    for name, documents in zip("abcde", [[], DOCUMENTS, [], [[7]], []], strict=True):
        write_megatron(tmp_path / name, documents)
    ds = cloudpickle.loads(cloudpickle.dumps(sdbs.from_tokens(tmp_path / "*.idx")))
    assert plain(list(ds)) == [*DOCUMENTS, [7]]
    assert list(sdbs.from_tokens(tmp_path / "a.idx").pack(4)) == []


def test_more_files_than_can_be_open_at_once(tmp_path):
    for number in range(150):
        write_megatron(tmp_path / f"{number:03}", [[number]])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 60, limits[1]))
    try:
        assert plain(list(sdbs.from_tokens(tmp_path / "*.idx"))) == [[n] for n in range(150)]
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def with_header(tokens, count=None):
    header = struct.pack("<iii", 20240520, 1, count or len(tokens)).ljust(1024, b"\0")
    return header + np.array(tokens, np.uint16).tobytes()


@pytest.fixture(params=["bin", "npy", "bare npy", "header"])
def flat(request, tmp_path):
    """The arguments that name FLAT, in each way that it may be stored."""
    path, tokens = tmp_path / f"a.{'npy' if 'npy' in request.param else 'bin'}", np.uint16(FLAT)
    if request.param == "npy":
        np.save(path, tokens)
    else:
        path.write_bytes(with_header(FLAT) if request.param == "header" else tokens.tobytes())
    return {"files": path, "dtype": "uint16" if request.param in ("bin", "bare npy") else None}


def test_windows_leave_out_a_short_end(flat):
    ds = sdbs.from_tokens(**flat, window=4)
    assert ds.batch(5)[0].tolist() == [FLAT[:4], FLAT[4:8]]


@pytest.mark.parametrize(
    ("separator", "documents"), [(3, [FLAT[:3], FLAT[3:]]), (11, [FLAT]), (0, [FLAT])]
)
def test_documents_end_with_each_separator_and_with_the_file(flat, separator, documents):
    ds = sdbs.from_tokens(**flat, separator=separator)
    assert len(ds) == len(documents)
    assert plain(list(ds)) == documents


def test_separators_in_a_large_file_are_found_once(tmp_path, plans, monkeypatch):
    tokens = np.ones(2**24 + 5, np.uint8)
    tokens[[0, 2**20 - 1, 2**20, 2**24]] = 0
    tokens.tofile(tmp_path / "a.bin")
    for _ in range(2):
        ds = sdbs.from_tokens(tmp_path / "a.bin", dtype=np.uint8, separator=0)
        assert [len(each) for each in ds] == [1, 2**20 - 1, 1, 2**24 - 2**20, 4]
        monkeypatch.setattr("sdbs._ops.from_tokens.document_ends", lambda *_: 1 / 0)


def test_a_table_gives_its_rows_and_an_index_gives_windows(tmp_path):
    np.save(tmp_path / "a.npy", np.arange(6).reshape(2, 3))
    assert plain(list(sdbs.from_tokens(tmp_path / "a.npy"))) == [[0, 1, 2], [3, 4, 5]]
    windows = sdbs.from_tokens(write_megatron(tmp_path / "b", DOCUMENTS), window=5)
    assert plain(list(windows)) == [FLAT[:5], FLAT[5:10]]


def test_an_element_is_the_receivers_own(tmp_path):
    ds = sdbs.from_tokens(write_megatron(tmp_path / "a", DOCUMENTS))
    first = ds.map(lambda ids: np.add(ids, 1, out=ids))[0]
    assert ds[0].tolist() == [1, 2, 3]
    del ds
    assert first.tolist() == [2, 3, 4]


def test_files_that_were_written_again_are_opened_again(tmp_path):
    ds = sdbs.from_tokens(write_megatron(tmp_path / "a", DOCUMENTS))
    rows, cached = ds.pack(4, add=()), ds.cache()
    state = rows.loader().state_dict()
    assert (len(rows), len(list(cached))) == (3, 5)
    write_megatron(tmp_path / "a", [[9, 9]])
    assert [row["input_ids"].tolist() for row in rows] == [[9, 9, 0, 0]]
    assert plain(list(cached)) == [[9, 9]]
    with pytest.raises(ValueError, match="another shape"):
        rows.loader().load_state_dict(state)


@pytest.mark.parametrize(
    ("suffix", "damage", "complaint"),
    [
        (".bin", lambda data: data[:-2], "describes 22 bytes .* has 20: the .bin is shorter"),
        (".bin", lambda data: b"", "the .bin is shorter"),
        (".bin", lambda data: data + b"ab", "not a pair"),
        (".idx", lambda data: data[:-3], "cut off"),
        (".idx", lambda data: b"", "not a Megatron index"),
        (".idx", lambda data: b"TNTIDX\0\0" + data[8:], "not a Megatron index"),
        (".idx", lambda data: data[:17] + b"\x63" + data[18:], "unknown dtype code 99"),
        (".idx", lambda data: data[:18] + b"\xff" * 8 + data[26:], "cut off or damaged"),
        (".idx", lambda data: megatron_index([5, 6], [0, 1], "uint16"), "must end each document"),
        (".idx", lambda data: megatron_index([5, 6], [0, 2], "uint16", [0, -9]), "overflow"),
    ],
)
def test_a_damaged_pair_is_refused_at_once(tmp_path, suffix, damage, complaint):
    index, damaged = write_megatron(tmp_path / "a", DOCUMENTS), tmp_path / f"a{suffix}"
    damaged.write_bytes(damage(damaged.read_bytes()))
    with pytest.raises(sdbs.CorruptDataError, match=f"a.idx .*{complaint}"):
        sdbs.from_tokens(index)


def test_offsets_that_overflowed_32_bits_are_refused(tmp_path):
    lengths = np.full(5, 2**29)
    with open(tmp_path / "a.bin", "wb") as file:
        file.truncate(int(lengths.sum()) * 2)
    wrapped = (np.arange(5) * 2**30).astype(np.int32)
    (tmp_path / "a.idx").write_bytes(megatron_index(lengths, range(6), "uint16", wrapped))
    with pytest.raises(sdbs.CorruptDataError, match="overflowed"):
        sdbs.from_tokens(tmp_path / "a.idx")


def test_a_wrong_offset_in_the_middle_never_gives_wrong_tokens(tmp_path):
    path = write_megatron(tmp_path / "a", [FLAT])
    with open(path, "wb") as file:
        file.write(megatron_index([3, 1, 5, 2], range(5), "uint16", [0, 6, 10, 18]))
    ds = sdbs.from_tokens(path)
    assert ds[0].tolist() == [1, 2, 3]
    for read in lambda: ds[1], lambda: ds[2], lambda: len(ds.pack(4)):
        with pytest.raises(sdbs.CorruptDataError, match="offsets around sequence"):
            read()


@pytest.mark.parametrize(
    ("files", "arguments", "error", "complaint"),
    [
        ("a.bin", {"window": 2}, ValueError, "name its index"),
        ("odd.bin", {"window": 2}, ValueError, "pass dtype="),
        ("a.bin", {"dtype": "u2"}, ValueError, "pass window= .* or separator="),
        ("a.bin", {"dtype": "u2", "window": 2, "separator": 1}, ValueError, "not both"),
        ("a.bin", {"dtype": "u2", "window": 0}, ValueError, "window must be at least 1"),
        ("a.bin", {"dtype": "u2", "separator": 100257}, ValueError, "no token in it is 100257"),
        ("a.bin", {"dtype": float, "window": 2}, TypeError, "one of NumPy's integers"),
        ("a.idx", {"dtype": "i4"}, ValueError, "tokens are uint16, not int32"),
        ("a.idx", {"separator": 1}, ValueError, "give separator= to pack"),
        ("[ab].idx", {}, ValueError, "a.idx holds uint16 and .*b.idx holds int32"),
        ("floats.idx", {}, ValueError, "floating-point"),
        ("alone.idx", {}, FileNotFoundError, "alone.bin"),
        ("odd.bin", {"dtype": "u2", "window": 2}, sdbs.CorruptDataError, "no whole number"),
        ("short.bin", {"window": 2}, sdbs.CorruptDataError, "its header says 99 tokens"),
        ("short.npy", {"window": 2}, sdbs.CorruptDataError, "needs 88"),
        ("garbled.npy", {"window": 2}, sdbs.CorruptDataError, "damaged .npy header"),
        ("floats.npy", {"window": 2}, ValueError, "holds float64"),
        ("columns.npy", {}, ValueError, "Fortran order"),
        ("a.bin.gz", {"dtype": "u1", "window": 2}, ValueError, "unpack it first"),
    ],
)
def test_refusals_name_the_cause(tmp_path, monkeypatch, files, arguments, error, complaint):
    monkeypatch.chdir(tmp_path)
    for name, dtype in [("a", "uint16"), ("b", "int32"), ("floats", "float32"), ("alone", "int8")]:
        write_megatron(name, DOCUMENTS, dtype)
    os.remove("alone.bin")
    np.save("short.npy", FLAT)
    os.truncate("short.npy", 200)
    np.save("floats.npy", np.ones(4))
    np.save("columns.npy", np.ones((2, 3), int, order="F"))
    contents = {"odd.bin": b"abc", "short.bin": with_header(FLAT, 99)}
    contents |= {"garbled.npy": b"\x93NUMPY\1\0\4\0{'a(", "a.bin.gz": gzip.compress(b"abcd")}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(error, match=complaint):
        sdbs.from_tokens(files, **arguments)


def test_a_url_is_refused_before_it_is_opened():
    with pytest.raises(ValueError, match=r"copy memory://a.idx to this machine"):
        sdbs.from_tokens("memory://a.idx")
