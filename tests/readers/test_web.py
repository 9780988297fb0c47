"""Files behind a web server that fails, changes its files, or wants a signature."""

import gzip
import io
import itertools
import os
import pickle
import random
import socket
import threading
import traceback

import numpy as np
import pytest
from formats import before_damage
from support import PATIENCE, require, run_script

import sdbs
from sdbs import _storage
from sdbs._storage import retry, urls
from sdbs._storage import web as web_store

LINES = [f"{n:099}" for n in range(1000)]
TEXT = "".join(line + "\n" for line in LINES).encode()
SIGNATURE = "X-Amz-Credential=a%2Fb%3D&X-Amz-Signature=s3cr3t%2B~%7E"

pytestmark = pytest.mark.usefixtures("small_parts")


def failing(*faults):
    """A hook that answers the next requests with these: a status, or a function of the handler."""
    left = list(faults)

    def hook(handler):
        try:
            fault = left.pop(0)
        except IndexError:
            return False
        return handler.reply(fault) if isinstance(fault, int) else fault(handler)

    return hook


def hang_up(handler):
    handler.close_connection = True
    return True


def test_each_byte_is_fetched_once_and_parts_are_in_flight_together(web):
    lines = sdbs.read_lines(web.put("a", TEXT))
    together = threading.Barrier(2, timeout=PATIENCE)
    web.hook = lambda handler: 0 < handler.asked.start <= 20_000 and together.wait() < 0
    web.sent.clear()
    assert list(lines) == LINES
    assert sum(web.sent) == len(TEXT)


@pytest.mark.parametrize("status", [408, 429, 500, 502, 503, 504])
def test_a_passing_refusal_is_tried_again(web, status):
    web.hook = failing(status, status)
    lines = sdbs.read_lines(web.put("a", TEXT))
    web.hook = failing(status, lambda handler: False, status, hang_up, status)
    assert list(lines) == LINES


@pytest.mark.parametrize("prefix", ["", "simplecache::"])
@pytest.mark.parametrize("ranges", [True, False])
def test_connections_that_break_at_seeded_places_change_nothing(web, format, ranges, prefix):
    draw = random.Random(0)
    words = [draw.randbytes(30).hex() for _ in range(60)]
    data = format.encode(words)
    dataset = format.read(prefix + web.put("a", data))
    cuts = [draw.randrange(min(len(data), 9000)) for _ in range(6)]
    web.ranges = ranges
    web.hook = failing(*(lambda h, cut=cut: h.serve_file(ranged=ranges, cut=cut) for cut in cuts))
    assert list(dataset) == list(map(format.element, words))


def test_a_retry_starts_where_the_bytes_stopped(web):
    (file,) = _storage.identify([web.put("a", TEXT)])
    arrived = threading.Event()

    def send_some(handler):
        headers = {"Content-Range": f"bytes 100-899/{len(TEXT)}", "Content-Length": 800}
        handler.reply(206, TEXT[100:400], headers)
        assert arrived.wait(PATIENCE)
        return hang_up(handler)

    async def receive(self, most, original=web_store.Body._receive):
        pieces = await original(self, min(most, 300))
        arrived.set()
        return pieces

    web.requests.clear()
    web.hook = failing(send_some)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(web_store.Body, "_receive", receive)
        assert _storage.read(file, 100, 900) == TEXT[100:900]
    assert [(each.start, each.stop) for each in web.requests] == [(100, 900), (400, 900)]


def test_a_silent_server_is_tried_again(web):
    over = threading.Event()
    options = {"client_kwargs": {"timeout": require("aiohttp").ClientTimeout(sock_read=0.3)}}
    lines = sdbs.read_lines(web.put("a", b"a\n"), storage_options=options)
    web.hook = failing(lambda handler: over.wait(PATIENCE))
    assert list(lines) == ["a"]
    over.set()


def test_pauses_grow_and_heed_the_server(monkeypatch):
    clock, pauses = [0.0], []
    fake = type("time", (), {"monotonic": lambda: clock[0]})
    fake.sleep = lambda seconds: clock.__setitem__(0, clock[0] + seconds + 1e-9)
    monkeypatch.setattr(retry, "time", fake)
    attempts = retry.Attempts("http://host/a")
    with (
        pytest.raises(OSError, match=r"503 Service Unavailable; gave up after \d+ tries in 120 s"),
        pytest.warns(UserWarning, match="503.* keeps trying") as warned,
    ):
        for headers in itertools.chain([{"retry-after": "3"}], itertools.repeat({})):
            start = clock[0]
            attempts.failed(retry.StatusError(503, headers))
            pauses.append(clock[0] - start)
    assert len(warned) == 1
    assert pauses[0] == pytest.approx(3) and pauses[1] <= 0.21
    assert pauses[1:7] == sorted(pauses[1:7]) and 5 <= max(pauses) <= 10.01
    assert clock[0] == pytest.approx(120)


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, OSError),
        (401, PermissionError),
        (403, PermissionError),
        (429, OSError),
        (503, OSError),
    ],
)
def test_a_refusal_arrives_with_its_status_and_is_no_missing_file(web, status, error, monkeypatch):
    monkeypatch.setenv("SDBS_RETRY_SECONDS", "0.02")
    url = web.put("a", TEXT)
    lines = sdbs.read_lines(url)
    web.hook = lambda handler: handler.reply(status)
    for attempt in (lambda: sdbs.read_lines(url), lambda: list(lines), lambda: list(lines.cache())):
        with pytest.raises(error, match=f"{url}: the server answered {status} ") as caught:
            attempt()
        assert not isinstance(caught.value, FileNotFoundError)
        assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_port_where_nobody_listens_fails_at_once(web):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(OSError, match="Cannot connect") as caught:
            sdbs.read_lines(f"http://127.0.0.1:{closed.getsockname()[1]}/a")
    assert "gave up" not in str(caught.value)


def test_a_bad_time_for_retries_is_named(web, monkeypatch):
    monkeypatch.setenv("SDBS_RETRY_SECONDS", "2 min")
    web.hook = failing(503)
    with pytest.raises(ValueError, match=r"SDBS_RETRY_SECONDS .* not '2 min'"):
        sdbs.read_lines(web.put("a", b""))


@pytest.mark.parametrize(
    ("new", "how"),
    [(TEXT[::-1], "its etag was"), (TEXT[:50_000], "has 50,000"), (TEXT[:100], "has 100")],
    ids=["same size", "shorter", "shorter than what was read"],
)
def test_a_file_replaced_in_mid_read_is_an_error(web, new, how):
    lines = sdbs.read_lines(web.put("a", TEXT))
    web.hook = lambda handler: handler.asked.start and web.put("a", new) and False
    assert before_damage(lines, f"/a changed while it was in use .*{how}") == LINES[:100]


def test_a_file_that_ends_before_its_stated_size_is_an_error(web):
    lines = sdbs.read_lines(web.put("a", TEXT))
    span = lambda start: {"Content-Range": f"bytes {start}-{start}/{len(TEXT)}"}  # noqa: E731
    web.hook = lambda h: h.asked.start and h.reply(206, b"", span(h.asked.start))
    assert before_damage(lines, "it ends at byte 10,000, not at 100,000") == LINES[:100]


def test_a_server_that_sends_less_than_asked_is_asked_for_the_rest(web):
    def at_most_3000(handler):
        asked = handler.asked
        handler.asked = asked._replace(stop=min(asked.stop, asked.start + 3000))

    web.hook = at_most_3000
    assert list(sdbs.read_lines(web.put("a", TEXT))) == LINES


def test_a_server_without_ranges_streams_and_has_a_cure_for_seeking(web):
    web.ranges = False
    url = web.put("a", TEXT)
    assert list(sdbs.read_lines(url)) == LINES
    plain, copied = _storage.identify([url, "simplecache::" + url])
    with pytest.raises(ValueError, match=r"range requests: put .simplecache::"):
        _storage.read(plain, 90_000, 90_100)
    assert _storage.read(copied, 90_000, 90_100) == TEXT[90_000:90_100]


def test_a_server_that_does_not_say_the_size(web, format):
    data = format.encode(["a", "b"])
    web.hook = lambda handler: handler.reply(200, data, {"Content-Length": None}, cut=len(data))
    assert list(format.read(web.url + "/a")) == [format.element("a"), format.element("b")]
    with pytest.raises(ValueError, match="how large"):
        _storage.identify([web.url + "/a"])
    assert _storage.identify([f"simplecache::{web.url}/a"])[0].size == len(data)


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_a_file_that_is_served_with_a_content_encoding(web, name):
    def encoded(handler):
        assert handler.asked.headers["Accept-Encoding"] == "identity"
        return handler.reply(200, gzip.compress(TEXT), {"Content-Encoding": "gzip"})

    web.hook = encoded
    assert list(sdbs.read_lines(f"{web.url}/{name}")) == LINES


def test_an_empty_file(web, format):
    assert list(format.read(web.put("a", b""))) == []


def test_storage_options_reach_the_server_and_stay_out_of_sight(web, format, tmp_path):
    url = web.put("a", format.encode(["a"]))
    web.hook = lambda h: not h.asked.headers.get("Authorization") and h.reply(401)
    digits = set()
    for secret in ("s3cr3t", "another"):
        options = {"headers": {"Authorization": secret}}
        files = sdbs.from_files(url, storage_options=options)
        for dataset in (
            format.read(url, storage_options=options),
            format.read(files.shuffle(reshuffle=False)),
        ):
            assert list(pickle.loads(pickle.dumps(dataset))) == [format.element("a")]
            cached = dataset.cache(tmp_path)
            assert list(cached) == [format.element("a")]
            assert secret not in repr(cached)
            digits.add(cached.cache_stats().fingerprint)
    assert len(digits) == 2
    with pytest.raises(TypeError, match="storage_options must be a dict"):
        format.read(url, storage_options="anon")


def test_a_signature_is_sent_as_it_is_and_through_a_redirect(web):
    web.put("caf%C3%A9%20100%25.gz", gzip.compress(b"a\n"))
    target = f"/caf%C3%A9%20100%25.gz?{SIGNATURE}"
    web.hook = lambda h: h.path == "/moved.gz" and h.reply(302, headers={"Location": target})
    for url in (web.url + target, f"{web.url}/café 100%.gz?{SIGNATURE}", web.url + "/moved.gz"):
        assert list(sdbs.read_lines(url)) == ["a"]
    assert {(each.method, each.target) for each in web.requests} == {
        ("GET", target),
        ("GET", "/moved.gz"),
    }


def test_a_signature_is_neither_printed_nor_fingerprinted(web, format, monkeypatch):
    monkeypatch.setenv("SDBS_RETRY_SECONDS", "0")
    url = web.put("a", format.encode(["a"])) + "?" + SIGNATURE
    dataset = format.read(url)
    fingerprint = dataset.cache().cache_stats().fingerprint
    assert format.read(url + "2").cache().cache_stats().fingerprint == fingerprint
    shown = [repr(dataset), repr(_storage.identify([url]))]

    def note(attempt):
        with pytest.raises((OSError, sdbs.CorruptDataError, ZeroDivisionError)) as caught:
            attempt()
        shown.append("".join(traceback.format_exception(caught.value)) + repr(vars(caught.value)))

    note(lambda: list(sdbs.from_files(url).map(lambda path: 1 / 0)))
    web.put("a", b"\xff" * 600)
    note(lambda: list(dataset))
    for hook in (
        hang_up,
        *(lambda h, status=status: h.reply(status) for status in (403, 404, 503)),
    ):
        web.hook = hook
        note(lambda: list(dataset))
        note(lambda: format.read(url))
    assert all(web.url in text and "s3cr3t" not in text for text in shown)


@pytest.mark.parametrize(
    ("url", "unsigned"),
    [
        ("https://h/get?id=7&Expires=1&Signature=x&Key-Pair-Id=k", "https://h/get?id=7"),
        ("https://h/a?sv=1&se=2&sp=r&sig=x", "https://h/a"),
        ("https://h/a?se=2&sp=3", "https://h/a?se=2&sp=3"),
        ("simplecache::https://me:pw@h/a?X-Goog-Signature=x", "simplecache::https://me@h/a"),
        ("abfs://box@account.net/a?b", "abfs://box@account.net/a?b"),
        ("s3://b/a?versionId=3", "s3://b/a?versionId=3"),
        ("local?token=1", "local?token=1"),
    ],
)
def test_only_secrets_are_taken_from_a_url(url, unsigned):
    assert urls.unsigned(url) == unsigned


@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_a_failed_lookup_never_serves_old_rows(web, tmp_path, monkeypatch):
    loader = sdbs.read_lines(web.put("a", b"old\n")).cache(tmp_path).loader()
    assert list(loader) == ["old"]
    web.hook = failing(429, 429)
    assert list(loader) == ["old"]
    assert len(os.listdir(tmp_path)) == 1
    web.put("a", b"new\n")
    web.hook = lambda handler: handler.reply(429)
    monkeypatch.setenv("SDBS_RETRY_SECONDS", "0")
    with pytest.raises(OSError, match="429"):
        list(loader)
    web.hook = failing()
    assert list(loader) == ["new"]


def test_simplecache_keeps_only_whole_and_current_copies(web, tmp_path, monkeypatch):
    options = {"simplecache": {"cache_storage": str(tmp_path)}}
    lines = sdbs.read_lines("simplecache::" + web.put("a", TEXT), storage_options=options)
    monkeypatch.setenv("SDBS_RETRY_SECONDS", "0")
    web.hook = lambda handler: handler.asked.start > 50_000 and handler.reply(503)
    with pytest.raises(OSError, match="503"):
        list(lines)
    web.hook = failing()
    assert list(lines) == LINES
    web.sent.clear()
    assert list(lines) == LINES
    assert sum(web.sent) == 1
    web.put("a", b"new\n")
    assert list(lines) == ["new"]
    assert [path.read_bytes() for path in tmp_path.glob("*/*") if path.stat().st_size] == [b"new\n"]


def test_a_glob_follows_the_links_of_a_page_and_minds_a_failed_one(web, monkeypatch):
    pages = {"/d/": ["b.txt", "a.txt", "c.csv", "e/", "../", "?C=N"], "/d/e/": ["f.txt"]}
    for path, links in pages.items():
        web.files[path] = "".join(f'<a href="{link}">' for link in links).encode()
    found = [f"{web.url}/d/{name}.txt" for name in ("a", "b", "e/f")]
    assert list(sdbs.from_files(web.url + "/d/**/*.txt")) == found
    monkeypatch.setenv("SDBS_RETRY_SECONDS", "0")
    web.hook = lambda handler: handler.path == "/d/e/" and hang_up(handler)
    with pytest.raises(OSError, match="gave up"):
        sdbs.from_files(web.url + "/d/**/*.txt")


@pytest.mark.parametrize("columns", [None, ["id", "url"]])
@pytest.mark.parametrize("group_rows", [500, 4000])
@pytest.mark.parametrize("ahead", [0, 1 << 30])
def test_parquet_fetches_only_what_it_reads(web, columns, group_rows, ahead, monkeypatch):
    pa, pq = require("pyarrow"), require("pyarrow.parquet")
    monkeypatch.setattr("sdbs._readers.parquet._MOST_BYTES_AHEAD", ahead)
    draw, output = random.Random(0), io.BytesIO()
    sizes = {"text": 300, "meta": 100, "url": 50}
    table = pa.table({n: [draw.randbytes(size) for _ in range(4000)] for n, size in sizes.items()})
    table = table.append_column("id", [np.arange(4000)])
    pq.write_table(table, output, row_group_size=group_rows)
    url = web.put("a.parquet", output.getvalue())
    chosen = io.BytesIO()
    table = table.select(columns or table.column_names)
    pq.write_table(table, chosen, row_group_size=group_rows)
    assert list(sdbs.read_parquet(url, columns=columns)) == table.to_pylist()
    assert 0.99 < sum(web.sent) / chosen.tell() < 1.05


def test_a_forked_child_reads_and_an_exit_does_not_wait_for_retries(web):
    url = web.put("a", b"line\n" * 500_000)
    web.put("down", b"line\n" * 500_000)
    web.hook = lambda h: h.path == "/down" and h.asked.start and h.reply(503)
    script = """
        import os, sys, sdbs
        lines = sdbs.read_lines(sys.argv[1]).batch(100_000)
        assert len(list(lines)) == 5
        if (child := os.fork()) == 0:
            os._exit(len(list(lines)))
        assert os.waitstatus_to_exitcode(os.wait()[1]) == 5 == len(list(lines))
        stuck = iter(sdbs.read_lines(sys.argv[2], interleave=2).batch(100_000).loader(threads=2))
        print(len(next(stuck)), len(next(stuck)))
    """
    assert run_script(script, url, web.url + "/down").split() == ["100000"] * 2
