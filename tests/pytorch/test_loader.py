"""sdbs.torch.Loader, as far as it can be tested without a GPU."""

import collections

import numpy as np
import pytest
from support import require, run_script
from torch_cases import Point, assert_same, torch

import sdbs
from sdbs.torch import _loader


def only(element, **options):
    (converted,) = sdbs.torch.Loader(sdbs.range(1).map(lambda _: element), **options)
    return converted


def test_importing_sdbs_does_not_import_pytorch_and_naming_its_module_does():
    printed = run_script("""
        import sys, sdbs
        print("torch" in sys.modules)
        sys.modules["torch"] = None
        try:
            sdbs.torch
        except ModuleNotFoundError as error:
            print(error)
    """)
    assert printed == "False\nsdbs.torch needs torch: install sdbs[torch]\n"


def test_a_tensor_shares_its_arrays_memory():
    array = np.arange(6.0).reshape(2, 3)
    for view in array, array.T, array[:, ::2]:
        assert only(view).data_ptr() == array.ctypes.data


def test_structure_is_kept_and_what_is_no_number_is_left_alone():
    dates, words = np.array(["2020"], "M8[D]"), np.array(["a"])
    element = {
        "point": Point(np.ones(2, np.float16), ["a", None]),
        "ragged": [np.arange(1), np.arange(2)],
        "ordered": collections.OrderedDict(scalar=np.uint8(3)),
        "other": (7, dates, words, np.ones(1, np.longdouble)),
    }
    expected = {
        "point": Point(torch.ones(2, dtype=torch.float16), ["a", None]),
        "ragged": [torch.arange(1), torch.arange(2)],
        "ordered": collections.OrderedDict(scalar=torch.tensor(3, dtype=torch.uint8)),
        "other": element["other"],
    }
    assert_same(only(element), expected)


@pytest.mark.parametrize(
    "array",
    [
        np.arange(4)[::-1],
        np.arange(4).reshape(1, 4)[::-1],
        np.arange(4, dtype=">i4"),
        np.broadcast_to(np.arange(2), (2, 2)),
        np.frombuffer(bytes(9), np.int32, 2, 1),
        np.zeros(3, "i4,i1")["f0"],
        np.arange(4, dtype=np.ulonglong),
        np.arange(4, dtype=np.longlong),
    ],
)
def test_an_array_that_pytorch_cannot_view_is_copied(array):
    tensor = only(array)
    assert (tensor.tolist(), tensor.element_size()) == (array.tolist(), array.itemsize)


def test_bfloat16_arrays_become_bfloat16_tensors():
    rows = np.array([[1.5], [-2]], require("ml_dtypes").bfloat16)
    (batch,) = sdbs.torch.Loader(sdbs.from_arrays(rows).batch(2))
    assert_same(batch, torch.tensor([[1.5], [-2]], dtype=torch.bfloat16))


def test_it_counts_epochs_and_resumes_as_any_loader():
    dataset = sdbs.range(10).shuffle().batch(4)
    loader, plain = sdbs.torch.Loader(dataset), dataset.loader()
    assert isinstance(loader, sdbs.Loader)
    loader.sampler.set_epoch(2)
    batches = iter(loader)
    next(batches)
    plain.load_state_dict(loader.state_dict())
    assert [batch.tolist() for batch in batches] == [batch.tolist() for batch in plain]
    assert loader.epoch == plain.epoch == 3


def test_a_device_that_is_not_cuda_gets_a_plain_copy():
    assert only({"x": np.ones(2)}, device="meta")["x"].is_meta
    assert only(np.ones(2), device="cpu").is_cpu


@pytest.mark.parametrize(("device", "words"), [("cuda:99", "not here"), ("gpu", "not a device")])
def test_a_device_that_is_not_there_is_refused_at_once(device, words):
    with pytest.raises(ValueError, match=words):
        sdbs.torch.Loader(sdbs.range(1), device=device)


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_pinning_without_a_gpu_warns_and_goes_on():
    with pytest.warns(UserWarning, match="no accelerator"):
        assert only(np.ones(1), pin_memory=True).tolist() == [1]


@pytest.fixture
def copying(monkeypatch):
    """Makes loaders that take the CUDA path's turns, with a log in place of the copies."""
    log = []

    class Copier:
        def __init__(self, device):
            pass

        def start(self, batch):
            log.append(f"start {batch}")
            return int(batch)

        def finish(self, started):
            log.append(f"finish {started}")
            return started

    def make(dataset):
        loader = sdbs.torch.Loader(dataset)
        loader._cuda = loader._pins = True
        return loader

    monkeypatch.setattr(_loader, "Copier", Copier)
    monkeypatch.setattr(_loader, "pinner", lambda device, convert: convert)
    return make, log


def test_copies_run_one_batch_ahead_and_the_state_does_not(copying):
    make, log = copying
    loader, plain = make(sdbs.range(3)), sdbs.range(3).loader()
    assert [loader.state_dict() for _ in loader] == [plain.state_dict() for _ in plain]
    assert log == ["start 0", "start 1", "finish 0", "start 2", "finish 1", "finish 2"]
    assert list(make(sdbs.range(0))) == []


def test_the_batch_in_flight_arrives_before_the_next_ones_error(copying):
    loader, seen = copying[0](sdbs.range(5).map(lambda i: 6 // (2 - int(i)))), []
    with pytest.raises(ZeroDivisionError):
        seen.extend(loader)
    assert (seen, loader.state_dict()["position"]) == ([3, 6], 2)


def test_among_ranks_a_pipeline_without_auto_shard_warns_once(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    rows = sdbs.range(4)
    with pytest.warns(UserWarning, match="add auto_shard") as caught:
        for each in rows, rows.auto_shard(), rows.auto_shard(policy="off"), rows.shard(2, 1):
            loader = sdbs.torch.Loader(each)
            list(loader), list(loader)
    assert len(caught) == 1
