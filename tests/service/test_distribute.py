"""What `distribute` yields when nothing goes wrong."""

import collections
import dataclasses
import itertools
import json
import os
import random
import threading

import cloudpickle
import numpy as np
import pytest
from clusters import ON_RAY, local_only, numbers
from model import build, expected, is_indexed, plain, random_graph
from rows import assert_same, every_kind
from support import require, run_script

import sdbs
import sdbs.testing

pytestmark = pytest.mark.filterwarnings("ignore:.*(leaks into training|unequal again|repeat all)")


def noisy(n=100):
    return sdbs.range(n).shuffle(seed=1).random_map(lambda x, rng: int(x) + rng.random())


@pytest.fixture
def files(tmp_path):
    """Five files that together hold the numbers below 50."""
    for i in range(5):
        (tmp_path / f"{i}.txt").write_text("".join(f"{10 * i + j}\n" for j in range(10)))
    return str(tmp_path / "*.txt")


def test_indexed_data_equals_local_iteration_in_every_epoch(cluster):
    ds = noisy(1000).batch(7)
    distributed = ds.distribute(cluster)
    assert len(distributed) == len(distributed.loader()) == 143
    epochs = [plain(list(distributed)) for _ in range(3)]
    assert epochs == [plain(list(ds)) for _ in range(3)]
    assert epochs[0] != epochs[1]
    assert plain(distributed.head(2)) == epochs[0][:2]


@pytest.mark.parametrize("seed", range(1 if ON_RAY else 4))
def test_random_graphs(cluster, seed):
    source, checked = random.Random(seed), collections.Counter()
    for _ in range(15 if ON_RAY else 30):
        node = random_graph(source, source.randint(1, 4))
        elements = expected(node)
        if is_indexed(node):
            assert plain(list(build(node).distribute(cluster))) == elements, node
        else:
            got = plain(list(build(node).distribute(cluster, policy="data")))
            assert sorted(map(repr, got)) == sorted(map(repr, elements)), node
        checked[is_indexed(node)] += 1
    assert checked[True] and checked[False]


@pytest.mark.parametrize(
    "after",
    [
        lambda ds: ds.random_map(lambda x, rng: x + rng.random()).batch(8),
        lambda ds: ds.repeat(3).skip(130).take(120),
        lambda ds: ds.batch(3).auto_shard(3, 1, remainder="pad"),
        lambda ds: sdbs.zip(noisy(), ds),
        lambda ds: noisy(5).concatenate(ds).concatenate(ds),
    ],
)
@pytest.mark.filterwarnings("ignore:each input of zip")
def test_later_stages_see_no_difference(cluster, after):
    local, distributed = after(noisy()), after(noisy().distribute(cluster))
    assert len(distributed) == len(local)
    assert plain(list(distributed)) == plain(list(local))


def test_a_later_auto_shard_spares_the_workers_other_ranks_elements(cluster):
    ds = sdbs.range(10).map(lambda x: 1 // int(x % 2)).distribute(cluster).auto_shard(2, 1)
    assert list(ds) == [1] * 5


@pytest.mark.parametrize("steps", [0, 5, 13])
def test_resume_with_or_without_workers(cluster, steps):
    local = noisy().batch(8)
    first = local.distribute(cluster).loader()
    first.set_epoch(2)
    seen = list(itertools.islice(first, steps))
    state = json.loads(json.dumps(first.state_dict()))
    whole = local.loader()
    whole.set_epoch(2)
    whole = plain(list(whole))
    for ds in local, local.distribute(cluster):
        second = ds.loader()
        second.load_state_dict(state)
        assert plain(seen + list(second)) == whole


def test_resume_computes_nothing_that_was_delivered(cluster):
    ds = sdbs.range(10**6).map(lambda x: x // int(x >= 999_990)).distribute(cluster).batch(5)
    loader = ds.loader()
    loader.load_state_dict(loader.state_dict() | {"position": 199_998})
    assert plain(list(loader)) == [list(range(n, n + 5)) for n in (999_990, 999_995)]


def test_resume_on_another_number_of_ranks(cluster):
    def loader(ranks, rank):
        return sdbs.range(20).auto_shard(ranks, rank).distribute(cluster).loader()

    before = loader(2, 0)
    assert list(itertools.islice(before, 4)) == [0, 2, 4, 6]
    after = loader(3, 1)
    after.load_state_dict(before.state_dict())
    assert list(after) == [9, 12, 15, 18]


def test_endless_and_empty(cluster):
    endless = noisy(10).repeat()
    assert endless.distribute(cluster).head(35) == endless.head(35)
    odd = sdbs.range(10).repeat().filter(lambda x: x % 2).distribute(cluster)
    assert set(odd.head(20)) <= {1, 3, 5, 7, 9}
    for policy in "dynamic", "data", "off":
        assert list(sdbs.range(0).distribute(cluster, policy=policy)) == []
        assert list(sdbs.range(3).filter(lambda _: False).distribute(cluster, policy=policy)) == []


def test_a_stream_keeps_its_elements_and_draws_but_has_no_position(cluster, files):
    def draw(x, rng):
        return int(x), rng.random()

    lines = sdbs.read_lines(sdbs.from_files(files).shuffle(), interleave=2)
    ds = lines.concatenate(sdbs.from_generator(lambda: "12")).concatenate(
        sdbs.range(9).filter(bool)
    )
    ds = ds.random_map(draw).shuffle(buffer_size=4)
    distributed = ds.distribute(cluster)
    assert sorted(distributed) == sorted(ds)
    with pytest.raises(TypeError, match="no length"):
        len(distributed)
    with pytest.raises(TypeError, match="no fixed order"):
        distributed.loader().state_dict()
    with pytest.raises(sdbs.ShardError, match=r"auto_shard\(\) before distribute"):
        distributed.auto_shard()


def test_batches_of_a_filtered_stream_are_mostly_full(cluster):
    batches = list(sdbs.range(1000).filter(lambda x: x % 10).batch(16).distribute(cluster))
    assert numbers(np.concatenate(batches)) == [x for x in range(1000) if x % 10]
    assert sum(len(batch) == 16 for batch in batches) > 0.8 * len(batches)


def test_ranks_share_a_stream_that_is_cut_into_splits(cluster, files):
    shares = [list(sdbs.read_lines(files).auto_shard(3, i).distribute(cluster)) for i in range(3)]
    assert numbers(itertools.chain(*shares)) == list(range(50))


@pytest.mark.parametrize(
    ("stage", "name"),
    [
        (lambda ds: ds.take(3), r"take\(3\)"),
        (lambda ds: ds.skip(3).map(int), r"skip\(3\)"),
        (lambda ds: ds.repeat(2), r"repeat\(2\)"),
        (lambda ds: ds.shard(2, 0), r"shard\(2, 0\)"),
        (lambda ds: ds.batch(2, drop_remainder=True), "drop_remainder"),
        (lambda ds: ds.auto_shard(remainder="pad"), "pad"),
    ],
)
def test_a_stage_that_splits_would_change_is_refused(stage, name):
    with pytest.raises(sdbs.ShardError, match=f"{name}.*move it after distribute"):
        stage(sdbs.range(10).filter(bool)).distribute(2)


def test_each_static_policy_deals_by_worker_index(cluster, files):
    def shares(ds, policy):
        by_worker = sdbs.testing.read_by_worker(cluster, ds, policy)
        return [list(map(int, by_worker[worker.address])) for worker in cluster.workers]

    lines = sdbs.read_lines(files)
    by_file = [[x for x in range(50) if x // 10 % 2 == i] for i in range(2)]
    assert shares(sdbs.range(4), "data") == [[0, 2], [1, 3]]
    assert shares(sdbs.range(4), "file_or_data") == [[0, 2], [1, 3]]
    assert shares(sdbs.range(4), "off") == [[0, 1, 2, 3]] * 2
    assert shares(sdbs.range(6).shard_hint().skip(1), "hint") == [[2, 4], [3, 5]]
    assert shares(lines, "file") == shares(lines, "file_or_data") == by_file
    assert shares(lines, "data") == [list(range(0, 50, 2)), list(range(1, 50, 2))]
    assert all(shares(sdbs.range(100), "dynamic"))


def test_a_policy_that_does_not_fit_raises(cluster, tmp_path):
    with pytest.raises(sdbs.ShardError, match=r"range\(4\) is not"):
        sdbs.range(4).distribute(cluster, policy="file")
    with pytest.raises(sdbs.ShardError, match="no shard_hint"):
        sdbs.range(4).distribute(cluster, policy="hint")
    (tmp_path / "only.txt").write_text("1\n")
    with pytest.raises(sdbs.ShardError, match="each of 2 shards"):
        list(sdbs.read_lines(tmp_path / "only.txt").distribute(cluster, policy="file"))


def test_a_generator_runs_on_one_worker_except_under_hint_and_off(cluster):
    ds = sdbs.from_generator(lambda: ((os.getpid(), i) for i in range(40))).shard_hint().take(30)
    for policy, workers, indices in [
        ("dynamic", 1, range(30)),
        ("data", 1, range(30)),
        ("file_or_data", 1, range(30)),
        ("hint", 2, range(40)),
        ("off", 2, [*range(30)] * 2),
    ]:
        pids, got = zip(*ds.distribute(cluster, policy=policy), strict=True)
        assert (len(set(pids)), sorted(got)) == (workers, sorted(indices)), policy


def test_every_kind_of_value_arrives_as_itself(cluster):
    assert_same(list(sdbs.from_sequence(every_kind()).distribute(cluster)), every_kind())


def test_a_notebook_class_comes_back_as_the_same_class(cluster):
    @dataclasses.dataclass
    class Sample:
        number: int

    method = Sample.__eq__
    ds = sdbs.range(3).map(lambda x: collections.OrderedDict(sample=Sample(int(x))))
    assert list(ds.distribute(cluster)) == [{"sample": Sample(i)} for i in range(3)]
    assert Sample.__eq__ is method


def test_batches_belong_to_their_receiver(cluster):
    rows = np.arange(2000 * 1024, dtype=np.int32).reshape(2000, 1024)
    batches = list(sdbs.from_arrays(rows[:, ::-1]).batch(50).distribute(cluster))
    assert all(b.flags.writeable and b.ctypes.data % 64 == 0 for b in batches)
    assert np.array_equal(np.concatenate(batches), rows[:, ::-1])


def test_a_memory_map_is_read_where_it_lies(cluster, tmp_path):
    np.save(tmp_path / "rows.npy", np.arange(100_000).reshape(-1, 4))
    rows = np.load(tmp_path / "rows.npy", mmap_mode="r")[:7:-2, 1:]
    assert np.array_equal(*sdbs.from_arrays(rows).batch(len(rows)).distribute(cluster), rows)


def test_a_function_with_every_kind_of_constant_is_sent(cluster):
    def constants(x):
        return "abcd"[1:3], x in {0, 5}, (1.5, 2j, b"b", None, ...), 2**70

    assert list(sdbs.range(1).map(constants).distribute(cluster)) == [constants(0)]


def mapping_of(array):
    """The inode and the name of what is mapped where an array lies."""
    with open("/proc/self/maps") as maps:
        for line in maps:
            start, stop = (int(bound, 16) for bound in line.split()[0].split("-"))
            if start <= array.ctypes.data < stop:
                return tuple(line.split()[4:6])


@local_only
def test_local_workers_share_one_copy_of_an_array(cluster, tmp_path):
    array = np.ones(1 << 20)
    mapped = np.memmap(tmp_path / "mapped", np.uint8, "w+", shape=1 << 20)
    ds = sdbs.range(1).map(lambda _: (mapping_of(array), mapping_of(mapped)))
    first, second = ds.distribute(cluster, policy="off")
    assert first == second
    assert [name for _, name in first] == ["/memfd:sdbs", str(tmp_path / "mapped")]


@local_only
def test_relative_paths_and_imports_are_the_clients(cluster, files, tmp_path, monkeypatch):
    (tmp_path / "made_after_the_cluster.py").write_text("def parse(text): return int(text)")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    ds = sdbs.read_lines("*.txt").map(__import__("made_after_the_cluster").parse)
    assert sorted(ds.distribute(cluster)) == list(range(50))


@local_only
def test_a_lasting_cluster_runs_each_clients_modules_as_they_are_now(cluster, tmp_path):
    script = """
        import os, sys, sdbs
        os.chdir(sys.argv[2])
        sys.path.insert(0, "")
        import utils
        print(set(sdbs.range(200).map(utils.decode).distribute(sdbs.connect(sys.argv[1]))))
    """
    for project, factor in ("a", 2), ("b", 3), ("b", 40), ("a", None):
        (folder := tmp_path / project).mkdir(exist_ok=True)
        if factor:
            (folder / "utils.py").write_text("from units import K\ndef decode(x): return K")
            (folder / "units.py").write_text(f"K = {factor}")
        assert run_script(script, cluster.address, folder) == f"{{{factor or 2}}}\n"


@local_only
@pytest.mark.parametrize("name", ["settings", "nowhere", "nowhere.deep.settings", "plain.settings"])
def test_a_module_that_was_loaded_by_its_path_is_sent_whole(cluster, tmp_path, name):
    source = """
import dataclasses
@dataclasses.dataclass
class Row:
    value: int
def decode(x):
    return Row(K)
K = """
    (tmp_path / "settings.py").write_text(source + "1")
    (tmp_path / "plain.py").write_text("")
    (tmp_path / "chosen.py").write_text(source + "2")
    script = """
        import importlib.util, sys, sdbs
        address, folder, name = sys.argv[1:]
        sys.path.insert(0, folder)
        spec = importlib.util.spec_from_file_location(name, f"{folder}/chosen.py")
        chosen = sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(chosen)
        for decode in lambda x: chosen.decode(x), chosen.decode:
            rows = list(sdbs.range(3).map(decode).distribute(sdbs.connect(address)))
            assert rows == [chosen.Row(2)] * 3, rows
    """
    run_script(script, cluster.address, tmp_path, name)


@local_only
@pytest.mark.parametrize("init", [None, "", "__path__.append(__path__[0] + '_more')"])
def test_a_module_that_workers_can_import_is_not_sent(cluster, tmp_path, init):
    folder = tmp_path / ("project_more" if init else "project")
    for each in folder, tmp_path / "project":
        each.mkdir(exist_ok=True)
    if init is not None:
        (tmp_path / "project/__init__.py").write_text(init)
    (folder / "rows.py").write_text(
        "import threading\nLOCK = threading.Lock()\ndef decode(x): return LOCK.locked()"
    )
    script = """
        import sys, sdbs
        sys.path.insert(0, sys.argv[2])
        from project.rows import decode
        print(list(sdbs.range(2).map(decode).distribute(sdbs.connect(sys.argv[1]))))
    """
    assert run_script(script, cluster.address, tmp_path) == "[False, False]\n"


def test_a_dataset_is_sent_once_and_again_if_its_length_changes(cluster):
    class Counted(list):
        pickled = 0

        def __reduce__(self):
            Counted.pickled += 1
            return list, (self[:],)

    items = Counted("ab")
    ds = sdbs.from_sequence(items).auto_shard().distribute(cluster)
    assert (list(ds), list(ds), Counted.pickled) == (["a", "b"], ["a", "b"], 1)
    items.append("c")
    assert (list(ds), Counted.pickled) == (["a", "b", "c"], 2)


def test_global_generators_differ_between_workers_and_epochs(cluster):
    def draw(_):
        return random.random(), np.random.random()

    ds = sdbs.range(1).map(draw).distribute(cluster, policy="off")
    assert len(set(itertools.chain(*ds, *ds))) == 8


@local_only
def test_tensors_and_the_global_generator_of_torch(new_cluster):
    torch = require("torch")
    weights = torch.arange(100_000.0)
    ds = sdbs.range(1).map(lambda _: (weights[-2:], torch.rand(1).item()))
    ds = ds.distribute(new_cluster(2), policy="off")
    tensors, draws = zip(*ds, *ds, strict=True)
    assert all(torch.equal(tensor, weights[-2:]) for tensor in tensors)
    assert len(set(draws)) == 4


def test_a_function_that_was_given_threads_has_them_in_a_worker(cluster):
    names = sdbs.range(8).map(lambda _: threading.current_thread().name, threads=2)
    assert "sdbs-service" not in set(names.distribute(cluster))


@pytest.mark.parametrize("stream", [False, True])
def test_workers_and_client_share_a_cache(cluster, tmp_path, stream):
    calls = str(tmp_path / "calls")

    def square(x):
        with open(calls, "a") as file:
            file.write(".")
        return x * x

    source = sdbs.from_arrays(np.arange(20_000)[::2]).take(50)
    cached = (source.filter(np.isfinite) if stream else source).map(square)
    cached = cached.cache(tmp_path / "cache").shuffle()
    distributed = cached.distribute(cluster)
    assert len(distributed) == 50
    first, filled = list(distributed), os.path.getsize(calls)
    assert [first, list(distributed)] == [list(cached), list(cached)]
    assert os.path.getsize(calls) == filled < 60  # what the cache's own checks add


@local_only
@pytest.mark.parametrize("policy", ["dynamic", "data", "file", "file_or_data"])
def test_a_cache_of_files_is_built_once_under_any_policy(cluster, files, tmp_path, policy):
    calls = str(tmp_path / "calls")

    def parse(line):
        with open(calls, "ab") as log:
            log.write(b".")
        return line

    lines = sorted(sdbs.read_lines(files))
    ds = sdbs.read_lines(files).map(parse).cache(tmp_path / "cache", key="calls")
    ds = ds.distribute(cluster, policy=policy)
    assert sorted(ds) == sorted(ds) == lines
    assert os.path.getsize(calls) == len(lines)


def test_workers_can_build_a_cache(cluster):
    ds = sdbs.range(20).map(lambda x: (x, random.random())).distribute(cluster).cache()
    assert list(ds) == list(ds) == [ds[i] for i in range(20)]
    with pytest.raises(ValueError, match="one client's part"):
        sdbs.range(20).distribute(cluster, job="divided").cache()


def test_a_pickled_dataset_reads_from_the_same_cluster(cluster):
    ds = sdbs.range(50).map(lambda _: os.getpid()).distribute(cluster)
    list(ds)
    assert set(cloudpickle.loads(cloudpickle.dumps(ds))) <= {w.pid for w in cluster.workers}


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"cluster": 0}, ValueError, "at least 1"),
        ({"cluster": "unix:/tmp/x"}, TypeError, "sdbs.connect"),
        ({"policy": "auto"}, ValueError, "'dynamic', 'data'"),
        ({"target": "near"}, ValueError, "'any', 'local'"),
        ({"job": "a"}, ValueError, "pass a cluster"),
        ({"job": ""}, ValueError, "empty"),
        ({"job": 1}, TypeError, "a name"),
        ({"broadcast": True}, ValueError, "job="),
        ({"job": "a", "consumers": 2}, ValueError, "both"),
        ({"job": "a", "consumers": 2, "consumer": 2}, ValueError, "0 to 1"),
        ({"job": "a", "consumers": 2, "consumer": 0, "broadcast": True}, ValueError, "choose one"),
    ],
)
def test_bad_arguments(arguments, error, message):
    with pytest.raises(error, match=message):
        sdbs.range(4).distribute(**{"cluster": 2, **arguments})


def test_distributing_twice_is_refused():
    with pytest.raises(ValueError, match="already distributed"):
        sdbs.range(4).distribute(2).map(int).distribute(2)


@local_only
@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_a_cache_is_built_from_the_graph_that_names_it(cluster, tmp_path):
    scale = 1
    ds = sdbs.range(3).map(lambda x: int(x) * scale).distribute(cluster).cache(tmp_path)
    assert list(ds) == [0, 1, 2]
    scale = 10
    assert list(ds) == [0, 10, 20]


@local_only
def test_a_cache_that_workers_build_depends_on_the_files_that_they_import(cluster, tmp_path):
    script = """
        import sys, sdbs
        sys.path.insert(0, sys.argv[2])
        import units
        units.K = 10
        ds = sdbs.range(1).map(units.scale).distribute(sdbs.connect(sys.argv[1]))
        print(*ds.cache(sys.argv[2] + "/cache"))
    """
    for factor in 1, 10:
        (tmp_path / "units.py").write_text(f"K = {factor}\ndef scale(x): return K")
        assert run_script(script, cluster.address, tmp_path) == f"{factor}\n"


@local_only
def test_rows_in_no_fixed_order_are_not_divided(cluster, files):
    lines = sdbs.read_lines(files)
    disordered = lines.distribute(cluster).cache()
    with pytest.raises(ValueError, match="no fixed order"):
        disordered.split(0.5, 0.5)
    with pytest.raises(sdbs.ShardError, match="another order"):
        disordered.shard(2, 0)
    with pytest.warns(UserWarning, match="no fixed order"):
        disordered.skip(1)
    ordered = lines.cache().map(str).distribute(cluster).cache()
    assert list(ordered.split(0.5, 0.5)[0]) == list(lines.cache().split(0.5, 0.5)[0])


def test_thousands_of_concatenated_datasets(cluster):
    indexed = sdbs.concatenate(sdbs.from_arrays(np.arange(i, i + 2)) for i in range(2000)).shuffle()
    assert list(indexed.distribute(cluster)) == list(indexed)
    streams = sdbs.concatenate(sdbs.range(i, i + 3).filter(bool) for i in range(400))
    assert sorted(streams.distribute(cluster)) == sorted(streams)
