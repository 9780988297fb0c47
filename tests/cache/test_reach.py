"""What a fingerprint follows beyond plain functions, and what it costs."""

import collections
import dataclasses
import datetime
import decimal
import marshal
import pathlib
import sys
import textwrap
import tracemalloc
import warnings

import numpy as np
import pytest
from support import require, run_script

import sdbs
from sdbs import _core
from sdbs._fingerprint import fingerprint


def digits(ds):
    return ds.cache().cache_stats().fingerprint


def function(source):
    names = {"__name__": "__main__"}
    exec(textwrap.dedent(source), names)
    return names["f"]


@pytest.mark.parametrize(
    "hold",
    [
        lambda inner: sdbs.from_generator(lambda: inner),
        lambda inner: sdbs.from_generator(inner.loader().__iter__),
        lambda inner: sdbs.range(1).flat_map(lambda _: inner),
        lambda inner: sdbs.from_sequence(inner),
        lambda inner: sdbs.from_sequence([inner]).map(lambda each: each[0]),
    ],
)
def test_the_files_of_a_dataset_that_is_held(hold, tmp_path):
    path = tmp_path / "a.txt"
    for text in ("old", "new"):
        path.write_text(text)
        ds = hold(sdbs.from_files(path).map(lambda name: pathlib.Path(name).read_text())).cache()
        assert list(ds) == list(ds) == [text]
    assert ds.cache_stats().state == "ready"


@pytest.mark.parametrize(
    "source",
    [
        "import sys\ndef f(x): return sys.modules[__name__]",
        "from sys import modules\ndef f(x): return modules[__name__]",
        "def f(x):\n import sys\n return sys.modules[__name__]",
        "import sys\ndef f(x): return sys._getframe().f_globals",
        "def f(x):\n import not_there_yet",
        "import sys\ndef f(x):\n sys.path.append('lib')\n try: import not_there_yet\n"
        " except ImportError: pass",
    ],
)
def test_what_cannot_be_followed_asks_for_a_key(source, tmp_path):
    with pytest.raises(ValueError, match="key="):
        list(sdbs.range(1).map(function(source)).cache(tmp_path))


@pytest.mark.parametrize(
    "source",
    [
        "def f(x):\n try: import not_there\n except ImportError: return 0",
        "class F:\n def plot(s): import not_there\n def __call__(s, x): return 0\nf = F()",
    ],
)
def test_an_import_that_may_fail_needs_no_key(source, tmp_path):
    assert list(sdbs.range(1).map(function(source)).cache(tmp_path)) == [0]


@pytest.mark.parametrize(
    "source",
    [
        "import argparse\ndef f(x):\n p = argparse.ArgumentParser()\n p.add_argument('k')\n"
        " return p.parse_args().k",
        "def f(x):\n import sys\n return sys.argv[1]",
        "def f(x):\n from sys import argv\n return argv[1]",
    ],
)
def test_the_command_line(source, monkeypatch):
    for k in "23":
        monkeypatch.setattr(sys, "argv", ["train.py", k])
        assert list(sdbs.range(1).map(function(source)).cache()) == [k]


@pytest.mark.filterwarnings("ignore:.*quantize")
def test_the_scale_of_a_quantized_tensor():
    torch = require("torch")
    for k in (2, 3):
        values, zeros = torch.tensor([float(k)]), torch.zeros(1, dtype=int)
        for q in (
            torch.quantize_per_tensor(values, k, 0, torch.quint8),
            torch.quantize_per_channel(values, values, zeros, 0, torch.quint8),
        ):
            assert list(sdbs.range(1).map(lambda _, q=q: int(q.dequantize())).cache()) == [k]


def test_the_function_of_a_queue():
    for k in (2, 3):
        queue = sdbs.batched(lambda x, k=k: x * k)
        ds = sdbs.range(1, 2).map(lambda x, queue=queue: queue(x)).cache()
        assert list(ds) == list(ds) == [k] and ds.cache_stats().hits == 1


LIBRARIES = {
    "pydantic": """
        class Inner(pydantic.BaseModel):
            k: int = pydantic.Field(1, gt=0)
            @pydantic.field_validator("k")
            @classmethod
            def scale(cls, k): return k * K
        class Outer(pydantic.BaseModel):
            inner: list[Inner]
        made, adapter = Outer(inner=[{}]), pydantic.TypeAdapter(Outer)
        def f(x): return adapter.validate_python({"inner": [{"k": 1}]}).inner[0].k * len(made.inner)
    """,
    "attrs": """
        @attrs.frozen(cache_hash=True, slots=False)
        class Config:
            k: int = attrs.field(default=K, validator=attrs.validators.gt(0))
        @attrs.frozen
        class Other: k: int = 1
        made = Config()
        hash(made)
        def f(x): return made.k * Other().k
    """,
    "numba": """
        @numba.njit
        def g(x): return x * K
        @numba.vectorize
        def h(x): return x
        def f(x): return int(h(g(1)))
    """,
}


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_library_keeps_its_fingerprint_between_processes_until_an_edit(library, tmp_path):
    pytest.importorskip(library)
    script = f"import sys, sdbs, {library}\n{textwrap.dedent(LIBRARIES[library])}\n"
    script += (
        "ds = sdbs.range(1).map(f).cache(sys.argv[1])\nprint(*ds, *ds, ds.cache_stats().misses)"
    )
    printed = [run_script(script.replace("K", k), tmp_path) for k in "223"]
    assert printed == ["2 2 1\n", "2 2 0\n", "3 3 1\n"]


def test_a_method_that_is_reached_through_super():
    class Base:
        def load(self, i):
            if i >= 600:
                self.latest = int(i)
            return int(i)

    class Child(Base):
        latest = 0

        def __call__(self, i):
            return super().load(i)

    child = Child()
    child.latest = 0
    ds = sdbs.range(1200).map(child).cache()
    list(ds.loader(threads=0))
    assert ds.cache_stats().rows == 1200


def test_plain_data_is_spelled_as_marshal_spells_it():
    data = [None, True, -1, 2**31, -(2**70), 0.5, 1j, "é\ud800", b"x" * 10**5, {"a": ((), [])}]
    parts = []
    _core.spell_data(data, parts.append, None)
    assert b"".join(parts) == marshal.dumps(data, 2)


@dataclasses.dataclass
class Box:
    side: object


@dataclasses.dataclass(slots=True)
class Slotted:
    side: object


Pair = collections.namedtuple("Pair", "left right")


def nest(value, depth):
    return nest([value], depth - 1) if depth else value


def test_each_kind_of_record_in_a_long_list_counts():
    makers = [
        *(int, float, str, np.int64, np.float64, np.arange, Box, Slotted, decimal.Decimal),
        lambda k: {"a": [{"b": (k,)}]},
        lambda k: np.zeros(4, f"i{2**k}").view("u1")[:4].view(f"{'iu'[k - 2]}4"),
        lambda k: {k, "a"},
        lambda k: {(k,)},
        lambda k: pathlib.Path(str(k)),
        lambda k: Pair(k, 0),
        lambda k: collections.OrderedDict(a=k),
        lambda k: datetime.datetime(2000, 1, k),
        lambda k: [0] * 2000 + [k],
        lambda k: nest(k, 300),
        lambda k: lambda: k,
    ]

    def every():
        lists = ([make(2) for _ in range(70)] + [make(k)] for make in makers for k in (2, 3))
        return [digits(sdbs.from_sequence(rows)) for rows in lists]

    first = every()
    assert len(set(first)) == len(first) and every() == first


def test_records_that_share_or_hold_each_other():
    def rows():
        whole, names = [], [str(i) for i in range(500)]
        whole += [Box((whole, names)) for _ in range(500)]
        return whole

    held = rows()
    also_held = held[::2]
    assert digits(sdbs.from_sequence(held)) == digits(sdbs.from_sequence(rows())) and also_held


def test_a_fingerprint_takes_flat_memory():
    rows = [{"file": f"{i}.jpg", "boxes": [{"bbox": [1, 2, 3, i]}]} for i in range(30_000)]
    digits(sdbs.from_sequence(rows[:99]))
    tracemalloc.start()
    digits(sdbs.from_sequence(rows))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000


@pytest.fixture
def traces(monkeypatch):
    """Gets an entry each time that a stage is read."""
    made, real = [], fingerprint._trace
    monkeypatch.setattr(fingerprint, "_trace", lambda *a, **k: made.append(0) or real(*a, **k))
    return made


@pytest.mark.parametrize("streams", [False, True])
def test_a_chain_of_caches_takes_linear_time(traces, streams):
    ds = sdbs.range(3).filter(lambda _: True)
    for _ in range(12):
        ds = (ds.filter(lambda _: True) if streams else ds).map(abs).cache()
    assert list(iter(ds.loader(threads=0))) == [0, 1, 2]
    assert len(traces) <= 8 * len(ds.stages)  # filling looks before and after the functions run
    traces.clear()
    assert list(iter(ds)) == [0, 1, 2]
    assert len(traces) == len(ds.stages)


@pytest.mark.parametrize("streams", [False, True])
def test_a_later_function_may_change_what_an_earlier_one_reads(streams):
    seen = []
    first = sdbs.range(3).map(lambda x: x + 0 * len(seen)).cache()
    list(first)
    ds = (first.filter(lambda _: True) if streams else first).map(lambda x: seen.append(x) or x)
    ds = ds.cache()
    assert list(ds) == list(ds) == [0, 1, 2] and len(seen) <= 4


def test_an_edit_behind_one_cache_keeps_wrong_rows_out_of_the_next():
    table = np.ones(10**5, int)
    ds = sdbs.range(3000).map(lambda i: int(table[i])).cache().map(abs).cache()
    rows = iter(ds.loader(threads=0))
    next(rows)
    table[2999] = 2
    with pytest.warns(UserWarning, match="changed in the middle of a pass"):
        assert list(rows)[-1] == 2
    table[2999] = 1
    assert list(ds)[-1] == 1


def test_a_loop_of_lookups_reads_the_graph_twice(traces, monkeypatch):
    monkeypatch.setattr("sdbs._running.lookups._REUSED_FOR", 10**9)
    ds = sdbs.range(100).map(abs).cache()
    list(ds)
    traces.clear()
    assert [ds[i] for i in range(100)] == list(range(100))
    assert len(traces) == 2 * len(ds.stages) and ds.cache_stats().hits == 100


def test_lookups_see_edits(monkeypatch):
    monkeypatch.setattr("sdbs._running.lookups._REUSED_FOR", 10**9)
    large, scale = np.zeros(10**5), 1
    ds = sdbs.range(9).map(lambda i: large[i] * scale).cache()
    for value in (1, 2):
        large[:] = value
        assert [ds[i] for i in range(9)] == [value] * 9
    for i in range(9):
        large[:] = i
        assert ds[i] == i
    for i in range(9):
        scale = 1 + (i > 5)
        assert ds[i] == 8 * scale


@pytest.mark.parametrize("shared", ["memory", "path"])
def test_a_huge_cache_takes_room_for_the_rows_that_it_has(tmp_path, shared):
    ds = sdbs.range(2 * 10**7).cache(tmp_path if shared == "path" else None).shuffle().take(50)
    assert ds.head(50) == ds.head(50) == sdbs.range(2 * 10**7).shuffle().head(50)
    stats = ds.cache_stats()
    assert (stats.rows, stats.hits) == (50, 50)
    (index,) = tmp_path.parent.glob(f"**/{stats.fingerprint}*/index")
    assert index.stat().st_blocks * 512 < 10**6 < 10**8 < index.stat().st_size
    other = _core.inspect_cache(bytes(index.parent))
    assert other.verify() == (0, False) and sum(other.count()[:2]) == 50
    del ds, other
    index.unlink()


def popping(row):
    row["n"] = len(row.pop("text"))
    return row


def doubling(row):
    row["x"] *= 2
    return row


@pytest.mark.parametrize("length", [3, 20, 1000])
@pytest.mark.parametrize("source", ["list", "object", "map", "stream"])
@pytest.mark.parametrize("change", [popping, doubling])
def test_a_map_may_change_its_argument(change, source, length):
    rows = [{"text": "ab", "x": np.ones(1)} for _ in range(length)]
    ds = {
        "list": sdbs.from_sequence(rows),
        "object": sdbs.from_sequence(collections.UserList(rows)),
        "map": sdbs.range(length).map(lambda i: rows[i]),
        "stream": sdbs.from_sequence(rows).filter(bool),
    }[source]
    cached = ds.map(change).cache()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert list(cached) == list(cached) == [change({"text": "ab", "x": np.ones(1)})] * length


def test_a_function_with_a_generator_of_its_own_is_still_caught():
    rng = np.random.default_rng(0)
    with pytest.warns(UserWarning, match="computed twice"):
        list(sdbs.range(3).map(lambda _: rng.random()).cache())
