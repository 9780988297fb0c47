"""sdbs.torch.DataLoader beside PyTorch's own, with two workers."""

import itertools
import json
import multiprocessing
import os
import signal
import threading

import numpy as np
import pytest
import torch_cases as cases
from support import PATIENCE
from torch_cases import assert_same, data, seed_everything, torch

import sdbs
from sdbs.torch import _workers

# PyTorch's workers fork, and say so if they find threads or few cores.
pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total)")

FORK = multiprocessing.get_context("fork")
LARGE = 1 << 16  # float32 numbers, which travel in a segment of their own


def make(dataset, *arguments, kind=sdbs.torch.DataLoader, **options):
    options = {"num_workers": 2, "multiprocessing_context": FORK, **options}
    return kind(dataset, *arguments, **options)


class Calls(data.Dataset):
    def __init__(self, function, length=8):
        self.function, self.length = function, length

    def __len__(self):
        return self.length

    def __getitem__(self, i):
        return self.function(i)


def two_epochs(loader):
    seed_everything()
    return [list(loader), list(loader), torch.rand(())]


class Eager(data.Sampler):
    """PyTorch asks it twice when it starts workers, and each time it draws."""

    def __iter__(self):
        return iter(np.random.permutation(20).reshape(5, 4).tolist())


@pytest.mark.parametrize(
    ("dataset", "arguments"),
    [
        (cases.Mixed, {"batch_size": 12, "shuffle": True}),
        (cases.Mixed, {"batch_size": None, "sampler": [1, 2]}),
        (cases.Mixed, {"batch_size": 99, "drop_last": True}),
        (cases.Mixed, {"batch_size": 4, "collate_fn": cases.as_text}),
        (cases.Bulk, {"batch_sampler": [[0, 5, 2], [7], [22, 1]]}),
        (cases.Bulk, {"batch_sampler": Eager(), "persistent_workers": True}),
        (cases.tensors, {"batch_size": 12, "shuffle": True}),
        (cases.tensors, {"batch_size": 12, "shuffle": True, "persistent_workers": True}),
        (cases.tensors, {"batch_size": 12, "sampler": cases.Backwards()}),
        (cases.Noisy, {"batch_size": 8, "shuffle": True, "worker_init_fn": cases.tag_dataset}),
        (cases.Noisy, {"batch_size": 8, "shuffle": True, "persistent_workers": True}),
        (cases.Noisy, {"batch_size": 8, "sampler": cases.Backwards(), "prefetch_factor": 4}),
        (cases.Stream, {"batch_size": 3}),
        (cases.Stream, {"batch_size": 3, "drop_last": True, "persistent_workers": True}),
        (cases.Stream, {"batch_size": None}),
    ],
    ids=lambda value: getattr(value, "__name__", None) or ",".join(value),
)
def test_batches_and_random_draws_equal_pytorchs(dataset, arguments):
    theirs = make(dataset(), kind=data.DataLoader, **arguments)
    assert_same(two_epochs(make(dataset(), **arguments)), two_epochs(theirs))


def test_a_start_method_that_pickles_is_honoured():
    ours = make(cases.Stream(), 3, num_workers=1, multiprocessing_context="spawn")
    theirs = make(cases.Stream(), 3, num_workers=1, kind=data.DataLoader)
    seed_everything()
    batches = iter(ours)
    assert isinstance(batches._workers[0], multiprocessing.context.SpawnProcess)
    seed_everything()
    assert_same(list(batches), list(theirs))


def test_workers_fork_where_python_would_use_a_fork_server(monkeypatch):
    methods = ["forkserver", "fork", "spawn"]
    monkeypatch.setattr(torch.multiprocessing, "get_all_start_methods", lambda: methods)
    monkeypatch.setattr(torch.multiprocessing, "get_start_method", lambda allow_none: "forkserver")
    assert list(make(Calls(lambda i: -i, 2), None, multiprocessing_context=None)) == [0, -1]
    monkeypatch.setattr(torch.multiprocessing, "get_start_method", lambda allow_none: "spawn")
    assert _workers._default_context().get_start_method() == "spawn"


def test_an_endless_sampler_and_a_break_with_persistent_workers_equal_pytorchs():
    def first_batches(kind):
        seed_everything()
        sampler = itertools.cycle(range(23))
        loader = make(cases.Noisy(), 2, sampler=sampler, persistent_workers=True, kind=kind)
        return [list(itertools.islice(loader, 5)) for _ in range(2)]

    assert_same(first_batches(sdbs.torch.DataLoader), first_batches(data.DataLoader))


def test_workers_inherit_what_forked_ones_do_and_run_on_their_main_thread(monkeypatch):
    epoch, written, lock = FORK.Value("i", 0), torch.zeros(2).share_memory_(), threading.Lock()
    by_type = data._utils.collate.default_collate_fn_map
    monkeypatch.setitem(by_type, float, lambda batch, collate_fn_map: "changed")

    def row(i):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        with lock:
            written[i] += 1
        return epoch.value, 0.5

    loader = make(Calls(row, 2), persistent_workers=True)
    for epoch.value in range(2):
        assert_same(list(loader), [[torch.tensor([epoch.value]), "changed"]] * 2)
    assert written.tolist() == [2, 2]


def test_a_stream_is_the_dataset_that_its_worker_is_told_of():
    class Asking(data.IterableDataset):
        def __iter__(self):
            yield data.get_worker_info().dataset is self, self.tag

    loader = make(Asking(), None, worker_init_fn=cases.tag_dataset)
    assert list(loader) == [[True, 100], [True, 101]]


def test_iter_starts_the_workers_and_dropping_it_stops_them():
    started = FORK.Event()
    batches = iter(make(range(99), worker_init_fn=lambda _: started.set()))
    assert started.wait(PATIENCE)
    workers = batches._workers
    del batches
    assert [worker.exitcode for worker in workers] == [0, 0]


def test_closing_stops_persistent_workers():
    loader = make(range(99), persistent_workers=True)
    batches = iter(loader)
    loader.close()
    assert [worker.exitcode for worker in batches._workers] == [0, 0]
    with pytest.raises(sdbs.ClosedError):
        next(batches)


def test_a_loop_that_catches_an_error_goes_on():
    found = cases.outcomes(make(Calls(lambda i: i // (i != 2)), 2))
    assert_same(found, [torch.tensor([0, 1]), "ZeroDivisionError", *torch.arange(4, 8).split(2)])


def test_a_batch_that_cannot_be_pickled_is_an_error_and_not_a_hang():
    loader = make(Calls(lambda i: threading.Lock() if i == 1 else i, 3), None)
    assert cases.outcomes(loader) == [0, "TypeError", 2]


def test_a_timeout_raises_and_the_batch_may_still_come():
    gate = FORK.Event()
    batches = iter(make(Calls(lambda i: gate.wait(PATIENCE), 1), None, timeout=0.05))
    with pytest.raises(RuntimeError, match=r"timed out after 0\.05"):
        next(batches)
    gate.set()
    batches._timeout = PATIENCE
    assert next(batches) is True


def dying(marker, when=lambda: True):
    if when() and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


class Fatal(cases.Noisy):
    """Kills the first process that reads row 9."""

    def __init__(self, marker):
        self.marker = marker

    def __getitem__(self, i):
        dying(self.marker, lambda: i == 9)
        return super().__getitem__(i)


class FatalStream(data.IterableDataset):
    def __init__(self, marker, rows):
        self.marker, self.rows = marker, rows

    def __iter__(self):
        for number, row in enumerate(self.rows()):
            dying(self.marker, lambda: number == 7)  # noqa: B023
            yield row


@pytest.mark.parametrize("dataset", [Fatal, lambda marker: FatalStream(marker, cases.Stream)])
def test_a_dead_workers_batches_are_made_again_with_the_same_draws(dataset, tmp_path, caplog):
    loader = make(dataset(tmp_path / "died"), 2)
    seed_everything()
    disturbed = list(loader)
    seed_everything()
    assert_same(disturbed, list(loader))
    assert "with code -9: starting another" in caplog.text


def test_late_in_a_long_epoch_only_the_unfinished_batches_are_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(_workers, "_MOST_REPLAYED_ROWS", 2)
    reads = torch.zeros(12).share_memory_()

    def row(i):
        dying(tmp_path / "died", lambda: i == 9)
        reads[i] += 1
        return i

    assert torch.cat(list(make(Calls(row, 12)))).tolist() == list(range(12))
    assert (tmp_path / "died").exists()
    assert reads.tolist() == [1] * 12


@pytest.mark.parametrize(
    "dataset",
    [
        lambda _: Calls(lambda i: os._exit(1)),
        lambda marker: FatalStream(marker, lambda: [os.getpid()] * 9),
    ],
    ids=["a row that always kills", "a stream that does not repeat itself"],
)
def test_a_worker_that_cannot_be_replaced_raises_every_time(dataset, tmp_path):
    batches = iter(make(dataset(tmp_path / "died"), num_workers=1))
    for _ in range(2):
        with pytest.raises(sdbs.ServiceError, match="so did its replacements"):
            list(batches)


def test_a_persistent_worker_that_dies_in_a_later_epoch_raises_and_the_next_pass_is_whole():
    loader = make(Calls(lambda i: os.getpid(), 2), None, persistent_workers=True)
    os.kill(min(loader), signal.SIGKILL)
    with pytest.raises(RuntimeError, match="cannot be made again"):
        list(loader)
    assert len(set(loader)) == 2


def test_workers_fork_beside_a_running_pipeline_and_may_run_their_own():
    numbers = sdbs.range(10**6).map(lambda i: i + 1).batch(4)
    running = iter(numbers.loader(threads=2))
    gathering = iter(sdbs.torch.DataLoader(data.TensorDataset(torch.arange(999)), 2))
    next(running), next(gathering)

    def row(i):
        inner = sdbs.torch.DataLoader(data.TensorDataset(torch.arange(i + 1)), 2)
        return sum(int(x.sum()) for (x,) in inner)

    assert list(make(Calls(row, 4), None)) == [0, 1, 3, 6]
    assert (next(running).tolist(), next(gathering)[0].tolist()) == ([5, 6, 7, 8], [2, 3])


def saved(loader):
    return json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("workers", [0, 2])
def test_out_of_order_batches_overtake_and_a_resume_brings_the_overtaken(workers):
    gate = FORK.Event()
    rows = Calls(lambda i: i if i or gate.wait(PATIENCE) else None)
    loader = make(rows, None, in_order=False)
    batches = iter(loader)
    assert [next(batches), next(batches)] == [1, 3]
    state = saved(loader)
    gate.set()
    resumed = sdbs.torch.DataLoader(rows, None, num_workers=workers)
    resumed.load_state_dict(state)
    assert list(resumed) == [0, 2, 4, 5, 6, 7]


def test_an_out_of_order_stream_resumes_for_each_worker():
    gate = FORK.Event()

    class Late(data.IterableDataset):
        def __iter__(self):
            worker = data.get_worker_info().id
            assert worker or gate.wait(PATIENCE)
            yield from range(worker, 8, 2)

    loader, resumed = (make(Late(), None, in_order=False) for _ in "ab")
    batches = iter(loader)
    assert [next(batches), next(batches)] == [1, 3]
    resumed.load_state_dict(saved(loader))
    gate.set()
    assert sorted(resumed) == [0, 2, 4, 5, 6, 7]


@pytest.mark.parametrize("dataset", [cases.Mixed, cases.Stream])
@pytest.mark.parametrize("steps", [0, 1, 6])
def test_an_epoch_resumes(dataset, steps):
    options = {"shuffle": True} if dataset is cases.Mixed else {}
    loader, resumed = (make(dataset(), 3, **options) for _ in "ab")
    batches = iter(loader)
    list(itertools.islice(batches, steps))
    resumed.load_state_dict(saved(loader))
    assert_same(list(resumed), list(batches))


def test_stats_tell_slow_workers_from_a_slow_start():
    list(loader := make(range(8)))
    meter = loader._sdbs_epochs.meter
    assert 0 < meter.first_wait < meter.fetching
    meter.began, meter.ended, meter.fetching, meter.first_wait = 1, 2, 0.9, 0.8
    assert "persistent_workers=True" in loader.stats().advice
    meter.first_wait = 0.1
    assert "raise num_workers" in loader.stats().advice
    assert [stage.name for stage in loader.stats().stages] == ["distribute(2)"]


# How batches travel.


def large(i):
    return np.full(LARGE, i, np.float32)


def segments():
    with open("/proc/self/maps") as maps:
        return sum("memfd:" in line for line in maps)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_every_kind_of_tensor_and_array_arrives_as_in_pytorch():
    def kinds(i):
        x = torch.arange(4.0 * LARGE).reshape(2, 4, -1, 8) + i
        frozen = x.numpy().copy()
        frozen.flags.writeable = False
        return [
            *(x, x, x[1], x[..., ::2], x.bfloat16(), x > 9, x[0, 0, 0, 0], x[:0]),
            *(x.contiguous(memory_format=torch.channels_last), x.clone().requires_grad_()),
            *(x[0, 0, 0].to_sparse(), frozen, np.asfortranarray(frozen), frozen[:, 1]),
        ]

    ours, theirs = (
        next(iter(make(Calls(kinds, 1), None, collate_fn=lambda row: row, kind=kind)))
        for kind in (sdbs.torch.DataLoader, data.DataLoader)
    )
    assert ours[0] is ours[1]
    assert ours[8].stride() == theirs[8].stride()
    assert ours[9].requires_grad
    for mine, expected in zip(ours, theirs, strict=True):
        assert (type(mine), mine.dtype) == (type(expected), expected.dtype)
        if isinstance(mine, torch.Tensor):
            assert torch.equal(mine.to_dense(), expected.to_dense())
        else:
            assert np.array_equal(mine, expected)
            assert mine.flags.writeable


@pytest.mark.parametrize("row", [large, lambda i: torch.from_numpy(large(i))])
def test_a_batch_that_is_kept_even_by_a_view_is_never_overwritten(row):
    kept = [batch[1, ::9] for batch in make(Calls(row, 200), 2)]
    assert [view.unique().tolist() for view in kept] == [[i] for i in range(1, 200, 2)]


def test_memory_is_reused_and_small_tensors_hold_none_of_it():
    before, most, labels = segments(), 0, []
    for _, label in make(Calls(lambda i: (large(i), i), 200)):
        most = max(most, segments())
        labels.append(label)
    assert most - before <= 20
    assert torch.cat(labels).tolist() == list(range(200))


def test_a_batch_that_a_forked_child_has_is_not_overwritten():
    def look(batch, gate):
        os._exit(not gate.wait(PATIENCE) or bool(batch.numpy().any()))

    batches, gate = iter(make(Calls(large, 20), num_workers=1)), FORK.Event()
    child = FORK.Process(target=look, args=(next(batches), gate))
    child.start()  # which drops the arguments here
    assert sum(1 for _ in batches) == 19
    gate.set()
    child.join()
    assert child.exitcode == 0


def test_the_pinning_thread_passes_batches_errors_and_the_end_of_a_stream(monkeypatch):
    accelerator = torch.accelerator
    monkeypatch.setattr(accelerator, "is_available", lambda: True)
    monkeypatch.setattr(accelerator, "current_accelerator", lambda: torch.device("cuda"))
    monkeypatch.setattr(accelerator, "current_device_index", lambda: 0)
    monkeypatch.setattr(accelerator, "set_device_index", lambda index: None)
    for name, result in ("is_available", True), ("current_device", 0), ("set_device", None):
        monkeypatch.setattr(torch.cuda, name, lambda *_, result=result: result)  # for PyTorch 2.6
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor, *_: 6 // int(tensor))

    class Three(data.IterableDataset):
        def __iter__(self):
            return iter([1, 0, 2])

    loader = make(Three(), num_workers=1, pin_memory=True, persistent_workers=True)
    assert cases.outcomes(loader) == cases.outcomes(loader) == [6, "ZeroDivisionError", 3]
    thread = loader._iterator._pin_memory_thread
    loader.close()
    assert not thread.is_alive()
