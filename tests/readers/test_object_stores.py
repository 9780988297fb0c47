"""S3 through s3fs, against moto on loopback with fake credentials; and fsspec's other systems."""

import gzip
import io
import itertools
import json
import os
import pickle
import random
import socket
import uuid
import zipfile

import pytest
from formats import before_damage
from shards import INDEXED, words
from support import require

import sdbs
from sdbs import _cli, _storage
from sdbs._files import scanning
from sdbs._storage import retry

LINES = [f"{n:099}" for n in range(1000)]
TEXT = "".join(line + "\n" for line in LINES).encode()

pytestmark = pytest.mark.usefixtures("small_parts")


@pytest.fixture(autouse=True)
def no_real_account(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with socket.socket() as deaf:  # for a request that has lost its options
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        yield


def options_for(endpoint):
    require("s3fs")
    return {
        "endpoint_url": endpoint,
        "key": "fake",
        "secret": "fake",
        "client_kwargs": {"region_name": "us-east-1"},
        "config_kwargs": {"retries": {"total_max_attempts": 1}},
    }


@pytest.fixture(scope="module")
def moto():
    server = require("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    yield f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    server.stop()


class Bucket:
    def __init__(self, endpoint):
        self.options = options_for(endpoint)
        self.system = require("fsspec").filesystem("s3", **self.options)
        self.url = f"s3://{uuid.uuid4()}"
        self.system.call_s3("create_bucket", Bucket=self.url.removeprefix("s3://"))

    def put(self, name, data):
        self.system.pipe(f"{self.url}/{name}", data)
        return f"{self.url}/{name}"


@pytest.fixture
def bucket(moto):
    return Bucket(moto)


@pytest.fixture
def calls(monkeypatch):
    """The methods that sdbs calls on S3."""
    made = []

    def call(self, method, original=_storage.s3.S3Store._call, **arguments):
        made.append(method)
        return original(self, method, **arguments)

    monkeypatch.setattr(_storage.s3.S3Store, "_call", call)
    return made


def test_every_format(format, bucket):
    texts = [f"{n:050}" for n in range(300)]
    bucket.put("d/0 é+", format.encode(texts[:-1]))
    bucket.put("d/1", b"")
    bucket.put("d/2.gz", gzip.compress(format.encode(texts[-1:])))
    dataset = format.read(bucket.url + "/d/*", storage_options=bucket.options)
    assert list(pickle.loads(pickle.dumps(dataset))) == list(map(format.element, texts))


@pytest.mark.parametrize("kind", INDEXED)
def test_every_indexed_source(kind, bucket, calls, monkeypatch):
    monkeypatch.setattr(scanning, "CHUNK_BYTES", 8000)
    format, texts = INDEXED[kind], words(30, "w" * 600 * (kind != "tar"))
    bucket.put("d/0 é+", format.encode(texts[:-1]))
    bucket.put("d/1", b"")
    bucket.put("d/2.gz", gzip.compress(format.encode(texts[-1:])))
    rows = list(map(format.element, texts))
    ds = format.source(bucket.url + "/d/*", storage_options=bucket.options)
    assert list(ds) == rows
    calls.clear()
    again = pickle.loads(pickle.dumps(ds))
    assert len(again) == 30
    assert "get_object" not in calls  # the indexes were stored
    assert sorted(again.shuffle(chunks=4), key=rows.index) == rows


def test_a_source_minds_a_replaced_object(bucket):
    url = bucket.put("a", b"old\nrows\n")
    ds = sdbs.from_lines(url, storage_options=bucket.options)
    assert len(ds) == 2
    bucket.put("a", b"newer\nro\n")
    with pytest.raises(sdbs.CorruptDataError, match="/a changed while"):
        ds[1]
    assert list(sdbs.from_lines(url, storage_options=bucket.options)) == ["newer", "ro"]


def test_sdbs_index_spares_the_scan_of_a_bucket(bucket, calls, tmp_path):
    bucket.put("a.txt", TEXT)
    options = ["--storage-options", json.dumps(bucket.options)]
    assert _cli.main(["index", bucket.url + "/*.txt", "--to", str(tmp_path), *options]) == 0
    calls.clear()
    ds = sdbs.from_lines(bucket.url + "/a.txt", storage_options=bucket.options, index=tmp_path)
    assert len(ds) == 1000
    assert "get_object" not in calls


@pytest.mark.parametrize("read", [sdbs.from_parquet, sdbs.read_parquet])
def test_parquet_is_fetched_once(read, bucket):
    pa, stored = require("pyarrow"), io.BytesIO()
    blobs = [random.Random(n).randbytes(2000) for n in range(600)]
    table = pa.table({"id": range(600), "blob": blobs})
    require("pyarrow.parquet").write_table(table, stored, row_group_size=200)
    url, before = bucket.put("a.parquet", stored.getvalue()), _storage.fetched()
    assert [row["blob"] for row in read(url, storage_options=bucket.options)] == blobs
    assert _storage.fetched() - before == pytest.approx(stored.tell(), rel=0.01)


def test_globs_and_ranges(bucket):
    names = ["a/s-0", "a/s-1", "a/s-2", "a/b/s-3", "a/.hidden", "a/.git/s-4", "c/s[5]", "s-6"]
    for name in names:
        bucket.put(name, b"")

    def found(pattern):
        paths = sdbs.from_files(f"{bucket.url}/{pattern}", storage_options=bucket.options)
        return [path.removeprefix(bucket.url + "/") for path in paths]

    assert found("a/*") == found("a/s-{0..2}") == found("*/s-?") == found("a/s-[0-9]") == names[:3]
    assert found("**/s-*") == ["a/b/s-3", *names[:3], "s-6"]
    assert found("c/s[5]") == found("c/**") == ["c/s[5]"]
    assert found("a/.*") == ["a/.hidden"]
    for missing in ("a", "b/*", "a/s-{0..3}", "a/s-7"):
        with pytest.raises(FileNotFoundError, match="no file matches"):
            found(missing)


def test_a_cached_pass_costs_one_listing_and_sees_a_change(bucket, calls):
    paths = [bucket.put(f"d/{n}", b"old\n") for n in range(12)]
    cached = sdbs.read_lines(paths, storage_options=bucket.options).cache()
    assert calls == ["list_objects_v2"]
    assert list(cached) == ["old"] * 12
    calls.clear()
    assert list(iter(cached)) == ["old"] * 12
    assert calls == ["list_objects_v2"]
    bucket.put("d/11", b"new\n")
    assert list(cached) == ["old"] * 11 + ["new"]


def test_a_listing_of_several_pages_and_a_lookup_agree(bucket, monkeypatch):
    def call(self, method, original=_storage.s3.S3Store._call, **arguments):
        assert method == "list_objects_v2"
        return original(self, method, MaxKeys=2, **arguments)

    paths = [bucket.put(f"{n}", bytes(n)) for n in range(5)]
    options = _storage.Options(bucket.options)
    one_by_one = [_storage.identify([path], options)[0] for path in paths]
    monkeypatch.setattr(_storage.s3.S3Store, "_call", call)
    assert _storage.identify(paths, options) == one_by_one
    assert [file.size for file in one_by_one] == list(range(5))


def test_a_replaced_object_is_an_error(bucket):
    url = bucket.put("a", TEXT)
    (file,) = _storage.identify([url], _storage.Options(bucket.options))
    assert _storage.read_many(file, [(5, 10), (99_000, 200_000)]) == [TEXT[5:10], TEXT[99_000:]]
    lines = iter(sdbs.read_lines(url, storage_options=bucket.options).loader(threads=0))
    next(lines)
    for new, how in ((TEXT[::-1], "its etag was"), (b"short", "has 5")):
        bucket.put("a", new)
        with pytest.raises(sdbs.CorruptDataError, match=f"/a changed while .*{how}"):
            _storage.read(file, 10, 20)
    before_damage(lines, "/a changed while")


def test_whoever_may_not_list_can_name_a_range(web):
    for n in range(6):
        web.put(f"b/s-{n}", b"%d\n" % n)
    web.hook = lambda handler: handler.path not in web.files and handler.reply(403)
    lines = sdbs.read_lines("s3://b/s-{0..5}", storage_options=options_for(web.url))
    assert list(lines.cache()) == list("012345")
    with pytest.raises(PermissionError, match="403"):
        sdbs.read_lines("s3://b/s-*", storage_options=options_for(web.url))


def test_s3_is_tried_again_and_then_gives_its_status(web, monkeypatch):
    web.put("b/a", TEXT)
    lines = sdbs.read_lines("s3://b/a", storage_options=options_for(web.url))
    turns = itertools.count()
    faults = {
        0: lambda h: h.reply(429),
        1: lambda h: h.serve_file(cut=700),
        3: lambda h: h.reply(502),
    }
    web.hook = lambda handler: faults.get(next(turns), lambda h: False)(handler)
    assert list(lines) == LINES
    monkeypatch.setenv("SDBS_RETRY_SECONDS", "0")
    web.hook = lambda handler: handler.reply(429)
    with pytest.raises(OSError, match="s3://b/a: the server answered 429"):
        list(lines.cache())


@pytest.fixture
def mock(monkeypatch):
    """Spells its paths as Azure's file system does: the account is in the URL, and not the path."""
    fsspec = require("fsspec")
    monkeypatch.setattr(retry, "_FIRST_PAUSE", 0.001)

    class Mock(fsspec.AbstractFileSystem):
        protocol = "mock"
        files, asked, failures = {}, [], []

        @classmethod
        def _strip_protocol(cls, path):
            box, _, rest = path.removeprefix("mock://").partition("/")
            return f"{box.partition('@')[0]}/{rest}".rstrip("/")

        def _ask(self, what):
            self.asked.append(what)
            if self.failures and (failure := self.failures.pop(0)):
                raise failure

        def _entry(self, name):
            if name not in self.files:
                return {"name": name, "type": "directory", "size": 0}
            data = self.files[name]
            return {"name": name, "type": "file", "size": len(data), "etag": hash(data)}

        def ls(self, path, detail=True):
            self._ask("ls")
            inside = (name.removeprefix(path + "/") for name in self.files if name.startswith(path))
            return [self._entry(f"{path}/{n}") for n in {name.split("/")[0] for name in inside}]

        def info(self, path):
            self._ask("info")
            if (path := self._strip_protocol(path)) not in self.files:
                raise FileNotFoundError(path)
            return self._entry(path)

        def _open(self, path, mode="rb", **_):
            return MockFile(self, path, mode, cache_type="none")

    class MockFile(fsspec.spec.AbstractBufferedFile):
        def _fetch_range(self, start, end):
            self.fs._ask("read")
            return self.fs.files[self.path][start:end]

    fsspec.register_implementation("mock", Mock, clobber=True)
    return Mock


def test_a_glob_keeps_the_whole_url(mock):
    mock.files.update({"box/a.txt": b"a\n", "box/d/b.txt": b"b\n"})
    for chain in ("", "simplecache::"):
        root = chain + "mock://box@account.example"
        assert list(sdbs.from_files(root + "/**/*.txt")) == [root + "/a.txt", root + "/d/b.txt"]
        assert list(sdbs.read_lines(root + "/**/*.txt")) == ["a", "b"]


def test_a_folder_that_cannot_be_listed_is_not_left_out(mock):
    mock.files.update({"box/a.txt": b"", "box/d/b.txt": b""})
    mock.failures[:] = [None, None, ConnectionResetError()]
    assert len(sdbs.from_files("mock://box/**")) == 2
    mock.failures[:] = [None, None, PermissionError("not yours")]
    with pytest.raises(PermissionError, match="not yours"):
        sdbs.from_files("mock://box/**")


def test_a_refusal_that_is_dressed_as_a_missing_file_is_tried_again(mock):
    mock.files["box/a"] = b"a\n"
    disguised = FileNotFoundError("box/a")
    disguised.__cause__ = type("HubError", (Exception,), {"status_code": 429})()
    mock.failures[:] = [disguised]
    assert list(sdbs.read_lines("mock://box/a")) == ["a"]


def test_any_file_system_is_listed_once_for_a_cached_pass(mock):
    mock.files.update({f"box/{n}": b"a\n" for n in range(50)})
    cached = sdbs.read_lines("mock://box/*").cache()
    assert len(cached) == 50
    mock.asked.clear()
    assert sum(1 for _ in cached) == 50
    assert mock.asked == ["ls"]


def test_a_file_system_that_lists_for_each_lookup_is_not_asked_for_each_file(mock, monkeypatch):
    """As Hugging Face's does. Here a listing takes a second."""
    clock = itertools.count()
    monkeypatch.setattr(_storage.store, "time", type("time", (), {"monotonic": clock.__next__}))
    monkeypatch.setattr(mock, "invalidate_cache", lambda self: self.asked.append("forget"))
    mock.files.update({f"box/{n}": b"a\n" for n in range(50)})
    assert len(list(sdbs.read_lines("mock://box/*"))) == 50
    assert 0 < mock.asked.count("forget") < 20


@pytest.mark.parametrize("new", [TEXT[::-1] * 30, TEXT * 20], ids=["same size", "shorter"])
def test_any_file_system_resumes_and_minds_a_replaced_file(mock, new):
    mock.files["box/a"] = TEXT * 30
    lines = sdbs.read_lines("mock://box/a")
    mock.failures[:] = [None, None, None, TimeoutError()]
    assert list(lines) == LINES * 30
    reading = iter(lines.loader(threads=0))
    next(reading)
    mock.files["box/a"] = new
    before_damage(reading, "changed while")


def test_members_of_an_archive(format, tmp_path):
    require("fsspec")
    with zipfile.ZipFile(tmp_path / "all.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for word in "ab":
            archive.writestr(f"d/{word}", format.encode([word]))
    dataset = format.read(f"zip://d/*::file://{tmp_path}/all.zip", interleave=2)
    assert list(dataset) == [format.element("a"), format.element("b")]
