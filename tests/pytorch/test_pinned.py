"""Gathering into pinned memory, on the CPU, with a stand-in for PyTorch's pinned allocator."""

import ctypes
import gc
import threading
import weakref

import numpy as np
import pytest
from torch_cases import torch

import sdbs
from sdbs.torch import _loader, _pinned


class StandIn:
    """Like PyTorch's, it reuses a block once no tensor has it and its copy's event is done."""

    def __init__(self):
        self.blocks, self.free, self.copying, self.callers = [], [], set(), []
        self.lock = threading.RLock()

    def __call__(self, size):
        with self.lock:
            self.callers.append(threading.current_thread())
            fits = (b for b in self.free if len(b) == size and id(b) not in self.copying)
            if (block := next(fits, None)) is None:
                self.blocks.append(block := torch.empty(size, dtype=torch.uint8))
            self.free = [other for other in self.free if other is not block]
        lent = (ctypes.c_uint8 * size).from_address(block.data_ptr())
        weakref.finalize(lent, self.give_back, block)
        return torch.frombuffer(lent, dtype=torch.uint8)

    def give_back(self, block):
        with self.lock:
            self.free.append(block)

    def block_of(self, tensor):
        start = tensor.untyped_storage().data_ptr()
        return next(block for block in self.blocks if block.data_ptr() == start)


@pytest.fixture
def pinned(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr(_loader, "can_pin", lambda: True)
    monkeypatch.setattr(_loader, "allocator", lambda device: stand_in)
    monkeypatch.setattr(_pinned, "_pinned", lambda leaf: leaf)
    return stand_in


IMAGES = np.arange(400 * 3000, dtype=np.float32).reshape(400, 30, 100)
ARRAYS = sdbs.from_arrays(IMAGES)
DATASETS = {
    "arrays": ARRAYS.shuffle().batch(8),
    "zip": sdbs.zip(ARRAYS, sdbs.range(400)).batch(8).shuffle().repeat(1),
    "map": ARRAYS.map(lambda x: {"x": x + 1, "name": "a"}).batch(8),
    "cache": ARRAYS.map(lambda x: x[: int(x[0, 0]) % 7 + 1]).cache().batch(8, pad=0),
    "stream": ARRAYS.filter(lambda x: True).batch(8).take(40),
}


def tensors_of(batch):
    leaves = (
        batch.values() if isinstance(batch, dict) else batch if type(batch) is tuple else [batch]
    )
    return [leaf for leaf in leaves if not isinstance(leaf, list)]


@pytest.mark.parametrize("name", DATASETS)
def test_batches_are_views_of_the_allocators_blocks_with_no_stage_added(pinned, name):
    loader = sdbs.torch.Loader(DATASETS[name], pin_memory=True)
    for batch, expected in zip(loader, DATASETS[name], strict=True):
        for tensor, array in zip(tensors_of(batch), tensors_of(expected), strict=True):
            assert pinned.block_of(tensor) is not None
            np.testing.assert_array_equal(tensor.numpy(), array, strict=True)
    assert len(loader.stats().stages) == len(DATASETS[name].stages)


@pytest.mark.parametrize("name", DATASETS)
def test_a_buffer_is_not_reused_before_its_event(pinned, name):
    copies = []
    for batch in sdbs.torch.Loader(DATASETS[name], pin_memory=True, prefetch=2):
        # The loop drops the batch at once, while its copy to the device has not yet run.
        block = pinned.block_of(tensors_of(batch)[0])
        assert id(block) not in pinned.copying
        pinned.copying.add(id(block))
        copies.append((block, block[64:].clone()))
        if len(copies) > 10:
            block, sent = copies.pop(0)
            assert torch.equal(block[64:], sent)
            pinned.copying.remove(id(block))
    assert len(pinned.blocks) < len(pinned.callers), "blocks are reused after their events"


def test_the_loop_restocks_so_that_threads_need_no_gil(pinned):
    loader = sdbs.torch.Loader(ARRAYS.batch(8).repeat(5), pin_memory=True, threads=2, prefetch=4)
    assert sum(1 for _ in loader) == 250
    assert sum(caller is not threading.current_thread() for caller in pinned.callers) <= 8


def test_a_closed_loader_gives_every_block_back(pinned):
    with sdbs.torch.Loader(DATASETS["arrays"], pin_memory=True) as loader:
        next(iter(loader))
    gc.collect()
    assert len(pinned.free) == len(pinned.blocks) > 0


def test_no_memory_is_a_memory_error(pinned, monkeypatch):
    def refuse(size):
        raise MemoryError

    monkeypatch.setattr(_loader, "allocator", lambda device: refuse)
    with pytest.raises(MemoryError, match="batch of 8 rows"):
        next(iter(sdbs.torch.Loader(DATASETS["arrays"], pin_memory=True)))


def test_pinning_follows_pytorch_to_another_accelerator(monkeypatch):
    entered, empty = [], torch.empty
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda: torch.device("xpu"))
    monkeypatch.setattr(torch.xpu, "current_device", lambda: 3)
    monkeypatch.setattr(
        torch.xpu, "device", lambda index: entered.append(index) or threading.Lock()
    )
    monkeypatch.setattr(torch, "empty", lambda *a, pin_memory=False, **k: empty(*a, **k))
    monkeypatch.setattr(_pinned, "_pinned", lambda leaf: leaf)
    for dataset in DATASETS["arrays"], DATASETS["arrays"].map(np.copy):
        entered.clear()
        batch = next(iter(sdbs.torch.Loader(dataset, pin_memory=True)))
        np.testing.assert_array_equal(batch, dataset[0])
        assert set(entered) == {3}
