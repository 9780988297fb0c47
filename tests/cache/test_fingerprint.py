"""A table of edits: which make new rows, and which find the old ones."""

import os
import re
import sys
import textwrap
import threading
import types

import numpy as np
import pytest
from support import require, run_script

import sdbs

pytestmark = pytest.mark.filterwarnings("ignore:.*starts afresh")

PRELUDE = "import argparse, dataclasses, enum, functools, logging, re, threading, types\n"
PRELUDE += "import collections, numpy as np, sdbs\n"


def run_cell(source, names=None, number=0):
    """As a notebook does. Unless the cell makes `ds`, that is its `f` over a range."""
    names = {"__name__": "__main__"} if names is None else names
    names.pop("ds", None)
    exec(compile(PRELUDE + textwrap.dedent(source), f"<cell-{number}>", "exec"), names)
    return names["ds"] if "ds" in names else sdbs.range(4).map(names["f"])


def plain(dataset):
    return np.array(list(dataset)).tolist()


# Each has an @, which is first 2 and then 3.
NEW_ROWS = {
    "function body": "def f(x): return x * @",
    "lambda": "f = lambda x: x * @",
    "constant slice": "def f(x): return len('abcd'[1:@])",
    "nested function": "def f(x):\n def g(): return @\n return x * g()",
    "comprehension": "K = @\ndef f(x): return sum([x * K for _ in 'a'])",
    "default": "def f(x, k=@): return x * k",
    "keyword default": "def f(x, *, k=@): return x * k",
    "captured constant": "def make(k): return lambda x: x * k\nf = make(@)",
    "global": "K = @\ndef f(x): return x * K",
    "helper": "def g(x): return x * @\ndef f(x): return g(x)",
    "recursive helper": "def g(n): return g(n - 1) if n else @\ndef f(x): return x * g(2)",
    "partial argument": "f = functools.partial(np.multiply, @)",
    "partial keyword": "f = functools.partial(lambda x, k: x * k, k=@)",
    "method of a callable": "class F:\n def __call__(s, x): return s.g(x)\n"
    " def g(s, x): return x * @\nf = F()",
    "inherited method": "class B:\n def __call__(s, x): return x * @\nclass F(B): pass\nf = F()",
    "bound method": "class F:\n def g(s, x): return x * s.k\no = F()\no.k = @\nf = o.g",
    "class attribute": "class C: k = @\ndef f(x): return x * C.k",
    "property": "class C:\n k = property(lambda s: @)\nc = C()\ndef f(x): return x * c.k",
    "static method": "class C:\n @staticmethod\n def g(x): return x * @\nf = C.g",
    "slot": "class C: __slots__ = 'k',\nc = C()\nc.k = @\ndef f(x): return x * c.k",
    "what pickle leaves out": "class C:\n def __getstate__(s): return {}\n"
    "c = C()\nc.k = @\ndef f(x): return x * c.k",
    "dataclass": "@dataclasses.dataclass\nclass C: k: int = @\ndef f(x): return x * C().k",
    "enum": "class E(enum.Enum): K = @\ndef f(x): return x * E.K.value",
    "function attribute": "def f(x): return x * f.k\nf.k = @",
    "decorated function": "def d(g): return functools.wraps(g)(lambda x: g(x))\n"
    "@d\ndef f(x): return x * @",
    "memoised helper": "@functools.cache\ndef g(): return @\ndef f(x): return x * g()",
    "singledispatch": "f = functools.singledispatch(abs)\nf.register(np.int64, lambda x: x * @)",
    "np.vectorize": "f = np.vectorize(lambda x: x * @)",
    "np.frompyfunc": "f = np.frompyfunc(lambda x: int(x) * @, 1, 1)",
    "installed function": "f = [np.square, np.negative][@ - 2]",
    "method of a builtin": "f = [0, 1, 2, @].__getitem__",
    "array": "A = np.zeros(10**6)\nA[500_001] = @\ndef f(x): return x * A.sum()",
    "array's dtype": "A = np.ones(4, 'i4').view(['i4', 'f4'][@ - 2])\ndef f(x): return A[x]",
    "array's shape": "A = np.arange(6).reshape(@, -1)\ndef f(x): return len(A)",
    "long list": "L = [0] * 5000 + [[@]]\ndef f(x): return x * L[-1][0]",
    "dict order": "D = dict.fromkeys('ab'[:: 5 - 2 * @])\ndef f(x): return next(iter(D))",
    "set": "S = {'a', @}\ndef f(x): return x in S",
    "sign of zero": "Z = (2.5 - @) * 0\ndef f(x): return np.signbit(Z)",
    "pattern": "P = re.compile('@')\ndef f(x): return bool(P.match(str(x)))",
    "parsed argument": "args = argparse.Namespace(k=@)\ndef f(x): return x * args.k",
    "arguments passed on": "args = argparse.Namespace(k=@)\ndef f(x): return vars(args)['k']",
    "counter that is read": "n = [@]\ndef f(x):\n n[0] += 0\n return n[0]",
    "counter that a helper reads": "n = @\ndef g(): return n\n"
    "def f(x):\n global n\n n += 0\n return g()",
    "event": "e = threading.Event()\n@ > 2 and e.set()\ndef f(x): return e.is_set()",
    "globals()": "K = @\ndef f(x): return x * globals()['K']",
    "eval": "K = @\ndef f(x): return x * eval('K')",
    "range": "ds = sdbs.range(@, @ + 4)",
    "source array": "ds = sdbs.from_arrays(np.full(4, @))",
    "source list": "ds = sdbs.from_sequence([1, @])",
    "source object": "class S:\n def __len__(s): return 2\n def __getitem__(s, i): return @\n"
    "ds = sdbs.from_sequence(S())",
    "generator": "def g(): yield @\nds = sdbs.from_generator(g)",
    "filter": "ds = sdbs.range(9).filter(lambda x: x % @)",
    "flat_map": "ds = sdbs.range(2).flat_map(lambda x: [@])",
    "captured dataset": "d = sdbs.range(@).cache()\nds = sdbs.range(2).flat_map(lambda x: d)",
    "skip": "ds = sdbs.range(9).skip(@).take(3)",
    "shard": "ds = sdbs.range(8).auto_shard(4, @)",
    "seed": "ds = sdbs.range(20).shuffle(seed=@, reshuffle=False)",
    "part of a split": "ds = sdbs.range(8).split(0.25, 0.25, 0.25, 0.25)[@]",
    "pad": "ds = sdbs.from_sequence([[1], []]).batch(2, pad=@)",
    "collate": "ds = sdbs.range(4).batch(2, collate=lambda rows: @)",
    "second input": "ds = sdbs.zip(sdbs.range(2), sdbs.range(@, 9))",
    "before an earlier cache": "ds = sdbs.range(4).map(lambda x: x * @).cache().map(abs)",
}


def with_number(source, number):
    return re.sub(r"@(?![a-z])", str(number), source)


@pytest.mark.parametrize("edit", NEW_ROWS)
def test_an_edit_makes_new_rows(edit):
    names, seen = {"__name__": "__main__"}, []
    for number in (2, 3):
        dataset = run_cell(with_number(NEW_ROWS[edit], number), names)
        seen.append(plain(dataset))
        assert plain(dataset.cache()) == seen[-1]
    assert seen[0] != seen[1]


@pytest.mark.parametrize("edit", sorted(NEW_ROWS.keys() - {"globals()", "eval"}))
def test_a_cell_run_again_finds_its_rows(edit):
    names, source = {"__name__": "__main__"}, with_number(NEW_ROWS[edit], 2)
    list(run_cell(source, names, 1).cache())
    assert run_cell(source, names, 2).cache().cache_stats().state == "ready"


SAME_ROWS = {
    "comment": ("def f(x): return x", "def f(x):\n # the same\n\n return x  # again"),
    "moved function": (
        "def g(x): return x\ndef f(x): return g(x)",
        "\n\ndef f(x): return g(x)\nOTHER = 1\ndef g(x): return x",
    ),
    "thread count": ("ds = sdbs.range(4).map(abs)", "ds = sdbs.range(4).map(abs, threads=3)"),
    "unused global": ("K = 1\nf = lambda x: x", "K = 2\nf = lambda x: x"),
    "unused argument": tuple(
        f"args = argparse.Namespace(k=2, rank={rank})\nf = lambda x: x * args.k" for rank in (0, 1)
    ),
    "logger and lock": tuple(
        f"log, lock = logging.getLogger('{name}'), threading.Lock()\n"
        "def f(x):\n with lock: log.debug(x)\n return x"
        for name in "ab"
    ),
    "counters": tuple(
        f"n, seen, d = {n}, [0] * {n}, {{'k': {n}}}\n"
        "def f(x):\n global n\n n += 1\n seen.append(x)\n d['k'] += 1\n return x"
        for n in (0, 5)
    ),
    "equal arrays": tuple(
        f"ds = sdbs.from_arrays(np.arange(6).reshape(3, 2).copy('{order}'))" for order in "CF"
    ),
}


@pytest.mark.parametrize("edit", SAME_ROWS)
def test_an_edit_finds_the_old_rows(edit, tmp_path):
    before, after = (run_cell(source).cache(tmp_path) for source in SAME_ROWS[edit])
    assert plain(before) == plain(after) and after.cache_stats().misses == 0


def test_other_processes_find_the_rows_whatever_their_hash_seed_and_threads(tmp_path):
    script = """
        import sys, numpy as np, sdbs
        class Scale:
            words = {"alpha", "beta", "gamma", ("a", frozenset("xyz"))}
            def __call__(self, x):
                return np.float32(x) * len(self.words), str(x) in {"1", "2", "three"}
        rows = sdbs.range(9).map(Scale()).cache(sys.argv[1])
        list(rows.loader(threads=int(sys.argv[2])))
        print(rows.cache_stats().misses)
    """
    misses = [run_script(script, tmp_path, n, env={"PYTHONHASHSEED": n}) for n in "012"]
    assert list(map(int, misses)) == [9, 0, 0]


@pytest.mark.parametrize(
    "use",
    [
        "import helpers\ndef f(x): return helpers.scale(x)",
        "from helpers import scale\ndef f(x): return scale(x)",
        "import helpers\ndef f(x): return getattr(helpers, 'scale')(x)",
        "def f(x):\n import helpers\n return helpers.scale(x)",
        "def f(x):\n from helpers import scale\n return scale(x)",
        "import importlib\ndef f(x): return importlib.import_module('helpers').scale(x)",
    ],
)
def test_a_helper_in_another_module_is_read(use, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for factor in (2, 3):
        (tmp_path / "helpers.py").write_text(f"K = {factor}\ndef scale(x): return x * K")
        try:
            assert plain(run_cell(use).cache()) == [0, factor, 2 * factor, 3 * factor]
        finally:
            del sys.modules["helpers"]


@pytest.mark.parametrize(
    "source",
    [
        "from sklearn.feature_extraction.text import CountVectorizer\n"
        "v = CountVectorizer().fit(['a cat'])\ndef f(x): return v.transform(['cat']).sum() * K",
        "import functools\n@functools.singledispatch\ndef f(x): return 0\n"
        "f.register(int, lambda x: K)",
        "class T: __doc__ = str(K)\ndef f(x): return int(T.__doc__)",
    ],
    ids=["vectorizer", "singledispatch", "docstring"],
)
def test_a_later_run_finds_the_rows_until_an_edit(source, tmp_path):
    require("sklearn")
    script = f"import sdbs, sys\n{source}\nds = sdbs.from_sequence([0]).map(f).cache(sys.argv[1])\n"
    script += "print(*ds, ds.cache_stats().misses)"
    printed = [run_script(script.replace("K", value), tmp_path) for value in "112"]
    assert printed == ["1 1\n", "1 0\n", "2 1\n"]


def test_subclasses_cannot_be_read(tmp_path):
    with pytest.raises(ValueError, match="__subclasses__"):
        list(sdbs.range(1).map(lambda _: len(int.__subclasses__())).cache(tmp_path))


def test_an_installed_package_is_named_by_its_version(tmp_path):
    site = tmp_path / "site-packages"
    script = """
        import sys, sdbs, tool
        print(list(sdbs.range(1).map(tool.f).cache(sys.argv[1])))
    """
    for version in (1, 2):
        info = site / f"tool-{version}.0.dist-info"
        info.mkdir(parents=True)
        (info / "RECORD").write_text("tool.py,sha256=x,1\n")
        (site / "tool.py").write_text(f"def f(x): return {version}")
        env = {
            "PYTHONPATH": os.pathsep.join([str(site), *sys.path]),
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        assert run_script(script, tmp_path / "rows", env=env).strip() == f"[{version}]"


def test_what_the_user_puts_into_a_package_is_read(monkeypatch):
    tqdm = require("tqdm").tqdm
    patched = sdbs.range(1).map(lambda _: textwrap.indent()).cache()
    argument = sdbs.range(1).map(lambda _: int(sys.argv[0])).cache()
    for number in (2, 3):
        with monkeypatch.context() as patch:
            patch.setattr(textwrap, "indent", lambda number=number: number)
            patch.setattr(sys, "argv", [str(number)])
            rows = [*patched, *argument]
        bar = tqdm([number], disable=True)
        assert [*rows, *sdbs.from_generator(lambda bar=bar: bar).cache()] == [number] * 3


def test_a_models_weights_are_read():
    torch = require("torch")
    model = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    cached = sdbs.range(1).map(lambda _: model(torch.ones(1))).cache()
    for weight in (2, 3, 2):
        model.weight.fill_(weight)
        assert cached[0].item() == weight
    assert cached.cache_stats().misses == 0


def read(path):
    with open(path) as file:
        return file.read()


@pytest.mark.parametrize(
    "make",
    [
        lambda path: sdbs.from_files(path).map(read),
        lambda path: sdbs.from_sequence([path]).map(read),
        lambda path: sdbs.from_sequence([str(path)]).map(read),
        lambda path: sdbs.read_lines(path),
        lambda path: sdbs.read_lines(sdbs.range(1).map(lambda _: str(path))),
    ],
)
def test_a_source_file_of_the_same_size_written_at_once_makes_new_rows(make, tmp_path):
    path = tmp_path / "source.txt"
    path.write_text("0")
    cached = make(path).cache(tmp_path / "rows")
    for text in "123":
        path.write_text(text)
        assert list(cached) == [text]


def test_one_relative_path_in_two_folders_is_two_files(tmp_path, monkeypatch):
    for name in "ab":
        (tmp_path / name).mkdir()
        monkeypatch.chdir(tmp_path / name)
        (tmp_path / name / "x").write_text(name)
        os.utime("x", (1, 1))
        assert list(sdbs.read_lines("x").cache()) == [name]


@pytest.mark.parametrize("mode", ["r", "r+", "c"])
def test_each_view_of_a_memory_map_has_its_own_rows(mode, tmp_path):
    for start in (0, 100):
        np.save(tmp_path / "a.npy", np.arange(start, start + 16).reshape(4, 4))
        whole = np.load(tmp_path / "a.npy", mmap_mode=mode)
        views = [whole[:2], whole[2:], whole[::2], whole.T[:2], whole[:2].view("f8")]
        for view in [*views, np.asarray(whole)[1:3], whole[:2][::-1]]:
            assert plain(sdbs.from_arrays(view).cache()) == view.tolist()
    if mode != "r":
        cached = sdbs.from_arrays(whole).cache()
        for value in (1, 2):
            whole[0, 0] = value
            assert cached[0][0] == value


def test_a_key_is_added_and_replaces_nothing():
    def fingerprint(factor, key):
        return sdbs.range(3).map(lambda x: x * factor).cache(key=key).cache_stats().fingerprint

    assert len({fingerprint(k, key) for k in (2, 3) for key in (None, "v1", "v2", 1)}) == 8


def test_what_cannot_be_read_needs_a_key_to_be_shared(tmp_path, monkeypatch):
    def make(value, *path, **key):
        handle = threading.local()
        handle.value = value
        local = types.SimpleNamespace(handle=handle)
        return sdbs.range(2).map(lambda _: value if local.handle else 0).cache(*path, **key), local

    with pytest.raises(ValueError, match=r"_thread._local \(in map.* -> handle\).*key="):
        list(make(1, tmp_path)[0])
    assert list(make(1, tmp_path, key="v1")[0]) == [1, 1]
    assert make(1, tmp_path, key="v1")[0].cache_stats().state == "ready"

    private, local = make(1)
    assert list(private) == list(private) and private.cache_stats().hits == 2
    assert make(1)[0].cache_stats().rows == 0
    local.handle = threading.local()
    assert private.cache_stats().rows == 0
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "0")
    with pytest.warns(UserWarning, match="each rank keeps its own"):
        list(private)


# A cell whose `f` multiplies by 2, and a statement that makes it 3.
EDITS_OF_A_LIVE_DATASET = {
    "global": ("K = 2\ndef f(x): return x * K", "K = 3"),
    "helper": ("def g(): return 2\ndef f(x): return x * g()", "def g(): return 3"),
    "item": ("D = {'k': 2}\ndef f(x): return x * D['k']", "D['k'] = 3"),
    "list": ("L = [2]\ndef f(x): return x * sum(L)", "L.append(1)"),
    "array": ("A = np.array([2])\ndef f(x): return np.dot(A, [x])", "A[0] = 3"),
    "large array": ("A = np.full(10**5, 2)\ndef f(x): return x * A.max()", "A[9] = 3"),
    "attribute": (
        "class F:\n def __init__(s): s.k = 2\n def set(s, k): s.k = k\n"
        " def __call__(s, x): return x * s.k\nf = F()",
        "f.set(3)",
    ),
    "autoreload": ("def f(x): return x * 2", "f.__code__ = (lambda x: x * 3).__code__"),
    "attribute that only a package reads": (
        "import string\nT = string.Template('2')\ndef f(x): return x * int(T.substitute())",
        "T.template = '3'",
    ),
    "global named as a field": ("k = 2\ndef f(x):\n r = {}\n r['k'] = k\n return x * k", "k = 3"),
    "attribute named as a local": (
        "class C: k = 2\ndef f(x):\n k = C.k\n return sum(k for _ in range(x))",
        "C.k = 3",
    ),
    "new attribute": ("class C: k = 2\nc = C()\ndef f(x): return x * c.k", "c.k = 3"),
    "slot": ("class C: __slots__ = 'k',\nc = C()\nc.k = 2\ndef f(x): return x * c.k", "c.k = 3"),
    "inner list": ("L = [[2]]\ndef f(x): return x * L[0][0]", "L[0][0] = 3"),
    "package's object": (
        "C = collections.Counter('aa')\ndef f(x): return x * C['a']",
        "C['a'] = 3",
    ),
    "beside a memo": (
        "M, Q = {}, collections.deque([2])\ndef f(x):\n M[x] = x\n return x * Q[0]",
        "Q[0] = 3",
    ),
    "source": ("A = np.arange(4) * 2\nds = sdbs.from_arrays(A).map(int)", "A[:] = A // 2 * 3"),
    "source list": ("L = [0, 2, 4, 6]\nds = sdbs.from_sequence(L)", "L[:] = [0, 3, 6, 9]"),
}


@pytest.mark.parametrize("edit", EDITS_OF_A_LIVE_DATASET)
def test_an_edit_between_passes_makes_new_rows(edit):
    names, (cell, statement) = {"__name__": "__main__"}, EDITS_OF_A_LIVE_DATASET[edit]
    cached = run_cell(cell, names).cache()
    assert plain(cached) == [0, 2, 4, 6]
    exec(statement, names)
    assert plain(cached) == [0, 3, 6, 9]


@pytest.mark.parametrize("edit", EDITS_OF_A_LIVE_DATASET)
def test_an_edit_in_the_middle_of_a_pass_spoils_neither_cache(edit, tmp_path):
    names, (cell, statement) = {"__name__": "__main__"}, EDITS_OF_A_LIVE_DATASET[edit]
    cached = run_cell(cell, names).cache(tmp_path)
    running = iter(cached.loader(threads=0))
    next(running)
    exec(statement, names)
    with pytest.warns(UserWarning, match="changed in the middle of a pass"):
        list(running)
    assert plain(cached) == [0, 3, 6, 9]
    assert plain(run_cell(cell).cache(tmp_path)) == [0, 2, 4, 6]


def test_an_edit_after_a_look_at_the_first_row_makes_new_rows():
    frame = require("pandas").DataFrame({"text": ["A", "B"]})
    cached = sdbs.range(2).map(lambda x: frame["text"][x]).cache()
    look = iter(cached.loader(threads=0))
    assert next(look) == "A"
    frame["text"] = frame["text"].str.lower()
    with pytest.warns(UserWarning, match="frame.* was changed"):
        del look
    assert list(cached) == ["a", "b"]


def test_an_edit_after_some_hits_and_before_the_first_miss_is_noticed():
    weights = np.array([2])
    cached = sdbs.range(4).map(lambda x: np.dot(weights, [x])).cache()
    running = iter(cached.loader(threads=0))
    assert cached[0] == next(running) == 0
    weights[0] = 3
    with pytest.warns(UserWarning, match="weights was changed"):
        list(running)
    weights[0] = 2
    assert plain(cached) == [0, 2, 4, 6]


OWN_CHANGES = {
    "counts by name": "C = dict.fromkeys('0123', 0)\ndef f(x):\n C[str(x)] += 1\n return x * K",
    "a package's own state": "import queue\nQ = queue.Queue()\ndef f(x): return Q.put(x) or x * K",
    "memo": "M = {}\ndef f(x):\n if x not in M: M[x] = x * K\n return M[x]",
    "late memo": "M = {}\ndef f(x): return M.setdefault(x, x * K) if x > 2 else x * K",
    "counter": "class F:\n n = 0\n def __call__(s, x):\n  s.n += 1\n  return x * K\nf = F()",
    "late default": "D = collections.defaultdict(int)\ndef f(x): return x * K + (x > 2 and D[x])",
    "late attribute": "class F:\n def __call__(s, x):\n  if x > 2: s.a = x\n  return x * s.k * K\n"
    "f = F()\nf.k = np.int64(1)",
    "late property": "class C:\n p = functools.cached_property(lambda s: 0)\nc = C()\n"
    "def f(x): return x * K + (x > 2 and c.p)",
    "late note of a shared object": "A, B = {}, [np.int64(1)]\n"
    "def f(x):\n if x > 2: A[x] = x\n return len(A) * 0 + x * K * B[0]",
    "lazy handle": "H = None\ndef f(x):\n global H\n H = H or threading.local()\n return x * K",
    "scratch": "B = np.zeros(1, int)\ndef f(x): return np.multiply([x + 1], K, out=B)[0] - K",
    "marks": "S = np.zeros(4)\ndef f(x):\n S[int(x)] = x\n return x * K",
}


@pytest.mark.parametrize("change", OWN_CHANGES)
def test_what_a_function_changes_itself_keeps_its_cache(change):
    names = {"__name__": "__main__", "K": 2}
    run_cell(OWN_CHANGES[change], names)
    one, other = (sdbs.range(size).map(names["f"], threads=1).cache() for size in (4, 3))
    assert one[0] == 0
    for _ in range(2):
        assert plain(one) == [0, 2, 4, 6] and plain(other) == [0, 2, 4]
    assert (one.cache_stats().hits, other.cache_stats().hits) == (5, 3)
    names["K"] = 3
    assert one.cache_stats().rows == 0
