"""sdbs.torch.DataLoader after `accelerator.prepare`, on forked ranks that meet on loopback."""

import itertools
import json
import multiprocessing
import os
import socket
import traceback
import warnings
from multiprocessing import connection

import pytest
from support import PATIENCE, require
from torch_cases import data, torch

import sdbs

accelerate = require("accelerate")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")

ROWS = 19  # so that a DistributedSampler pads two of three ranks
TENSORS = data.TensorDataset(torch.arange(ROWS))


class Stream(data.IterableDataset):
    epoch = 0

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return (((i + self.epoch) % ROWS,) for i in range(ROWS))


def distributed(accelerator):
    return data.DistributedSampler(TENSORS, accelerator.num_processes, accelerator.process_index)


LOADERS = {
    "shuffle": lambda _: sdbs.torch.DataLoader(TENSORS, 4, True),
    "workers": lambda _: sdbs.torch.DataLoader(list(TENSORS), 2, True, num_workers=1),
    "sampler": lambda accelerator: sdbs.torch.DataLoader(
        TENSORS, 4, sampler=distributed(accelerator)
    ),
    "stream": lambda _: sdbs.torch.DataLoader(Stream(), 2),
}


def rows_of(loader):
    return [x.tolist() for (x,) in loader]


def gathered(accelerator, loader):
    return [accelerator.gather_for_metrics(x).tolist() for (x,) in loader]


def each_row_is_gathered_once(accelerator, make):
    loader = accelerator.prepare(make(accelerator))
    assert accelerator.prepare(loader) is loader
    tensors, objects = [], []
    for (x,) in loader:
        tensors += accelerator.gather_for_metrics({"x": x})["x"].tolist()
        objects += accelerator.gather_for_metrics(x.tolist())
    assert sorted(tensors) == sorted(objects) == list(range(ROWS))
    assert loader.epoch == 1
    assert loader.stats().elements or not accelerator.is_main_process
    loader.close()
    with pytest.raises(sdbs.ClosedError):
        next(iter(loader.base_dataloader))


def rank_0s_state_resumes_every_rank(accelerator, make):
    loader = accelerator.prepare(original := make(accelerator))
    first = gathered(accelerator, loader)
    states, batches = [loader.state_dict()], []
    for (x,) in loader:
        batches.append(accelerator.gather_for_metrics(x).tolist())
        states.append(json.loads(json.dumps(loader.state_dict())))
        assert original.state_dict() == states[-1]
    assert batches != first
    accelerate.utils.broadcast_object_list(states)
    for step in 1, len(batches):
        resumed = accelerator.prepare(make(accelerator))
        resumed.load_state_dict(states[step])
        assert gathered(accelerator, resumed) == batches[step:], step
        assert (resumed.epoch, len(rows_of(resumed))) == (2, len(batches))


def the_batches_equal_those_of_pytorchs_loader(accelerator):
    def epochs(kind):
        torch.manual_seed(0)
        loader = accelerator.prepare(kind(TENSORS, 4, True))
        skipping = accelerator.skip_first_batches(loader, 1)
        return len(loader), loader.total_batch_size, *map(rows_of, (loader, loader, skipping))

    assert epochs(sdbs.torch.DataLoader) == epochs(data.DataLoader)


def the_programs_own_epoch_stands(accelerator):
    loader = accelerator.prepare(LOADERS["sampler"](accelerator))
    sampler = distributed(accelerator)
    for epoch in 5, 0:
        loader.sampler.set_epoch(epoch)
        sampler.set_epoch(epoch)
        assert sum(rows_of(loader), []) == list(sampler)  # noqa: RUF017


def epochs_go_on_after_a_skipped_pass(accelerator):
    def epochs(kind):
        loader = accelerator.prepare(kind(Stream(), 2))
        first, skipping = rows_of(loader), accelerator.skip_first_batches(loader, 1)
        return first, *map(rows_of, (skipping, loader, loader))

    assert epochs(sdbs.torch.DataLoader) == epochs(data.DataLoader)


def save_state_includes_the_loader(accelerator, name, dispatches, folder):
    accelerator.free_memory()
    accelerator.dataloader_config.use_stateful_dataloader = True
    accelerator.dataloader_config.use_seedable_sampler = True
    accelerator.dataloader_config.dispatch_batches = dispatches
    loader = accelerator.prepare(LOADERS[name](accelerator))
    rows_of(loader)
    batches = iter(loader)
    next(batches)
    for rank in range(accelerator.num_processes):  # so that any other's file would win
        if rank == accelerator.process_index:
            accelerator.save_state(folder)
        accelerator.wait_for_everyone()
    rest = gathered(accelerator, itertools.chain(batches, loader))
    accelerator.free_memory()
    resumed = accelerator.prepare(LOADERS[name](accelerator))
    accelerator.load_state(folder)
    assert gathered(accelerator, itertools.chain(resumed, resumed)) == rest, (name, dispatches)


def run_rank(rank, ranks, port, folder):
    try:
        accelerate.state.AcceleratorState._reset_state(True)
        accelerate.state.GradientState._reset_state()
        if ranks > 1:
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), RANK=str(rank))
            os.environ.update(WORLD_SIZE=str(ranks), LOCAL_WORLD_SIZE=str(ranks))
            os.environ.update(LOCAL_RANK=str(rank), GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
        torch.set_num_threads(1)
        torch.manual_seed(rank)
        accelerator = accelerate.Accelerator(cpu=True)
        for name, make in LOADERS.items():
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                each_row_is_gathered_once(accelerator, make)
                rank_0s_state_resumes_every_rank(accelerator, make)
            warned = any("Accelerate divides" in str(each.message) for each in caught)
            assert warned == (name == "stream" and ranks > 1)
        the_batches_equal_those_of_pytorchs_loader(accelerator)
        the_programs_own_epoch_stands(accelerator)
        epochs_go_on_after_a_skipped_pass(accelerator)
        for name, dispatches in itertools.product(["shuffle", "stream"], [False, True]):
            save_state_includes_the_loader(accelerator, name, dispatches, folder / name)
        accelerator.wait_for_everyone()
    except BaseException:
        (folder / f"failure {rank}").write_text(traceback.format_exc())
        raise


@pytest.mark.parametrize("ranks", [1, 3])
def test_a_prepared_loader_is_sharded_once_and_keeps_its_methods(ranks, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    start = multiprocessing.get_context("fork").Process
    processes = [start(target=run_rank, args=(r, ranks, port, tmp_path)) for r in range(ranks)]
    for process in processes:
        process.start()
    connection.wait([process.sentinel for process in processes], 4 * PATIENCE)
    for process in processes:
        process.join(0 if any(tmp_path.glob("failure*")) else PATIENCE)
        process.kill()
    failures = "\n".join(file.read_text() for file in tmp_path.glob("failure*"))
    assert [process.exitcode for process in processes] == [0] * ranks, failures
