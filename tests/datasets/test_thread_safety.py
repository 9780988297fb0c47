"""Functions that reach what is unsafe on threads take turns, and others do not."""

import builtins
import contextlib
import io
import itertools
import os
import sqlite3
import tarfile
import threading
import zipfile

import pytest
from support import PATIENCE, require
from tape import Tape

import sdbs
from sdbs._thread_safety.look import look

PRELUDE = """
import collections, dataclasses, functools, io, logging, mmap, sqlite3, sys, tarfile, threading
import types, zipfile, numpy as np, sdbs
"""


def body(i):
    return b"%09d" % i * 300


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    path = tmp_path_factory.mktemp("turns") / "a.tar"
    with tarfile.open(path, "w") as tar, zipfile.ZipFile(f"{path}.zip", "w"):
        for i in range(200):
            member = tarfile.TarInfo(str(i))
            member.size = len(body(i))
            tar.addfile(member, io.BytesIO(body(i)))
    return str(path)


UNSAFE = {
    "global": "h = open(P, 'rb')\ndef f(x): return h.read(0)",
    "closure": "f = (lambda h: lambda x: h.read(0))(open(P))",
    "default": "def f(x, h=tarfile.open(P)): return 0",
    "partial": "f = functools.partial(lambda h, x: 0, zipfile.ZipFile(P + '.zip'))",
    "helper": "h = open(P)\ndef g(): return h.tell()\ndef f(x): return g()",
    "method of a file": "f = open(P, 'rb').seek",
    "attribute": "class F:\n def __call__(s, x): return s.g()\n def g(s): return s.h.tell()\n"
    "f = F()\nf.h = open(P)",
    "class attribute": "class F:\n h = open(P)\n def g(s, x): return s.h.tell()\nf = F().g",
    "slot": "class F:\n __slots__ = 'h'\n def __call__(s, x): return 0\nf = F()\nf.h = open(P)",
    "getattr": "class C: pass\nc = C()\nc.h = open(P)\ndef f(x): return getattr(c, 'h').tell()",
    "dict of lists": "d = {'a': [open(P)]}\ndef f(x): return len(d)",
    "module": "m = types.ModuleType('m')\nm.h = open(P)\ndef f(x): return m.h.tell()",
    "connection": "c = sqlite3.connect(':memory:', check_same_thread=False)\n"
    "def f(x): return c.execute('select 1').fetchone()",
    "seeking a map": "m = mmap.mmap(-1, 99)\ndef f(x): return m.seek(0) or 0",
    "opened at first use": "class F:\n h = None\n def __call__(s, x):\n"
    "  if s.h is None: s.h = tarfile.open(P)\n  return 0\nf = F()",
    "kept in a dict": "d = {}\ndef f(x):\n if 0 not in d: d[0] = open(P)\n return 0",
    "memoised": "@functools.cache\ndef g(): return open(P)\ndef f(x): return g().tell()",
    "cached property": "class F:\n @functools.cached_property\n def h(s): return open(P)\n"
    " def __call__(s, x): return s.h.tell()\nf = F()",
    "opened by a late row": "h = None\ndef f(x):\n global h\n if x > 99: h = open(P)\n return 0",
}
SAFE = {
    "opened for each row": "def f(x):\n with open(P, 'rb') as h: return h.read(1)",
    "read once": "class F:\n def __call__(s, x):\n  s.t = open(P).read()\n  return 0\nf = F()",
    "thread-local": "t = threading.local()\ndef f(x):\n"
    " if not hasattr(t, 'h'): t.h = open(P)\n return t.h.tell()",
    "log": "h = open(P + '.log', 'w')\nlog = logging.getLogger()\n"
    "def f(x): return log.debug(x) or h.flush() or sys.stdout.flush() or 0",
    "closed": "with open(P) as h: pass\ndef f(x): return h.name",
    "unused attribute": "class F:\n def __call__(s, x): return 0\n def other(s): return s.h\n"
    "f = F()\nf.h = open(P)",
    "mapped array": "a = np.memmap(P, mode='r')\ndef f(x): return a[x]",
    "sliced map": "m = mmap.mmap(-1, 99)\ndef f(x): return m[:1]",
    "inside a queue": "h = open(P)\nq = sdbs.batched(lambda x: x + h.tell())\nf = lambda x: q(x)",
}


@pytest.mark.parametrize("case", [*UNSAFE, *SAFE])
def test_stats_say_which_functions_take_turns(case, archive, monkeypatch):
    with contextlib.ExitStack() as files:

        def opening(*arguments):
            return files.enter_context(open(*arguments))

        monkeypatch.setattr(tarfile, "bltn_open", opening)
        names = {"__name__": "__main__", "P": archive}
        names["__builtins__"] = vars(builtins) | {"open": opening}
        exec(PRELUDE + (UNSAFE | SAFE)[case], names)
        loader = sdbs.range(4).map(names["f"]).loader()
        assert len(list(loader)) == 4
        if case == "connection":
            names["c"].close()
    advice = loader.stats().advice
    assert ("one call at a time" in advice) == (case in UNSAFE), advice
    assert case in SAFE or ("threads=" in advice and "distribute" in advice)


def test_threads_overrule_the_look():
    shared, both = io.BytesIO(), threading.Barrier(2, timeout=PATIENCE)
    ds = sdbs.range(2).map(lambda _: both.wait() + shared.tell(), threads=2)
    assert sorted(ds.loader(threads=2)) == [0, 1]


def test_all_stages_that_share_an_object_take_turns():
    tape = Tape()
    ds = (
        sdbs.from_generator(lambda: map(tape.at, range(200)))
        .map(lambda x: tape.at(x))
        .filter(lambda x: tape.at(x) == x)
        .random_map(lambda x, _: tape.at(x))
        .flat_map(lambda x: (tape.at(x) for _ in "a"))
        .batch(2, collate=lambda rows: [tape.at(x) for x in rows])
    )
    assert list(itertools.chain(*ds.loader(threads=6))) == list(range(200))


def test_a_generator_and_a_dataset_inside_it_may_share_an_object():
    tape = Tape()
    inner = sdbs.range(50).map(tape.at)
    assert list(sdbs.from_generator(lambda: (tape.at(x) for x in inner))) == list(range(50))


@pytest.mark.parametrize("lazy", [False, True])
def test_one_archive_gives_the_right_bytes(archive, lazy):
    opened = []

    class Members:
        def __init__(self):
            self.handles = {}

        def handle(self):
            if not self.handles:
                self.handles[0] = tarfile.open(archive)  # noqa: SIM115
                opened.append(self.handles[0])
            return self.handles[0]

        def __len__(self):
            return 200

        def __getitem__(self, i):
            return i, self.handle().extractfile(str(i)).read()

    members = Members()
    if not lazy:
        members.handle()
    rows = list(sdbs.from_sequence(members).shuffle().repeat(3).loader(threads=8))
    assert len(rows) == 600 and all(data == body(i) for i, data in rows)
    (only,) = opened
    only.close()


def test_a_connection_that_refuses_other_threads_is_used_on_its_own():
    connection = sqlite3.connect(":memory:")
    ds = sdbs.range(50).map(lambda x: connection.execute("select 2 * ?", [int(x)]).fetchone()[0])
    assert list(ds) == list(ds.filter(lambda _: True).cache()) == list(range(0, 100, 2))
    connection.close()


def test_one_tokenizer_cuts_each_call_at_its_own_length():
    tokenizers, transformers = map(pytest.importorskip, ["tokenizers", "transformers"])
    inner = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, unk_token="a"))
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=inner)

    def lengths(text):
        return [len(tokenizer(text, truncation=True, max_length=n).input_ids) for n in (16, 32)]

    assert look(lengths).unsafe[0].words == "a fast tokenizer (tokenizer)"
    ds = sdbs.from_sequence(["a " * 300] * 300).map(lengths)
    assert list(ds.loader(threads=8)) == [[16, 32]] * 300
    assert not look(lambda text: inner.encode(text)).unsafe


def test_a_handle_inside_pytorchs_own_wrappers_is_found():
    data = require("torch").utils.data

    class Held(data.Dataset):
        tape = Tape()

        def __getitem__(self, i):
            return self.tape.at(i)

    assert look(data.ConcatDataset([data.Subset(Held(), [0])])).unsafe


def test_the_look_is_bounded_and_runs_no_code():
    class Trap:
        def __getattr__(self, name):
            raise AssertionError(name)

        __iter__ = __len__ = __bool__ = None

    chain = [Tape()]
    assert look([Trap(), chain]).unsafe
    for _ in range(10**4):
        chain = [chain]
    assert not look(chain).unsafe


def test_code_that_moves_a_descriptor_is_unsafe_and_pread_is_not():
    assert look(lambda i: os.lseek(3, i, 0) and os.read(3, 1)).unsafe
    assert not look(lambda i: os.pread(3, 1, i)).unsafe
