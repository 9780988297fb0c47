"""Pipelines under the Trainer and Accelerate, alone and on two ranks that talk over loopback."""

import gc
import itertools
import json
import os
import runpy
import socket
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, require
from torch_cases import torch

import sdbs

accelerate, transformers = require("accelerate"), require("transformers")
jobs = require("hugging_face_jobs")

ALL = list(range(jobs.ROWS))
INDEXED = jobs.TRAININGS["indexed"][0]


@pytest.fixture(autouse=True)
def _quick_and_tidy():
    environment, threads = dict(os.environ), torch.get_num_threads()
    torch.set_num_threads(1)  # PyTorch's threads spin while they wait for a busy CPU
    gc.freeze()  # each train() collects, which takes long among so many modules
    yield
    gc.unfreeze()
    torch.set_num_threads(threads)
    accelerate.state.AcceleratorState._reset_state(reset_partial_state=True)
    accelerate.state.GradientState._reset_state()
    os.environ.clear()
    os.environ.update(environment)


def on_two_ranks(folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    sizes = {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [sys.executable, jobs.__file__, folder],
        env={**os.environ, **address, **sizes, "GLOO_SOCKET_IFNAME": "lo", "HF_HUB_OFFLINE": "1"},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return [json.loads((folder / f"{rank}.json").read_text()) for rank in range(2)]


def rows_of(run):
    return [tuple(row) for batch in run["seen"] for row in batch]


def check_accelerate(found):
    assert sorted(found["rows"]) == found["batches"] == list(range(101))
    assert len(found["rest"]) == 7
    assert found["resumed"] == found["rest"]


def check_training(name, ranks):
    runs = [rows_of(found[name]) for found in ranks]
    epochs = [[*runs[0][at : at + 11], *runs[1][at : at + 11]] for at in (0, 11)]
    assert [sorted(row for row, _ in epoch) for epoch in epochs] == [ALL, ALL], name
    assert set(epochs[0]).isdisjoint(epochs[1]), name
    for found, step in itertools.product(ranks, (2, 6)):
        whole, resumed = found[name], found[f"{name} from {step}"]
        assert (resumed["seen"], resumed["weight"]) == (whole["seen"][step:], whole["weight"]), name
        assert resumed["read"] == len(rows_of(resumed)), name


def check_evaluation(name, ranks, folder):
    rows = jobs.EVALUATIONS[name]()
    loss = np.concatenate([(batch["x"] - batch["label"]) ** 2 for batch in rows]).mean()
    for found in jobs.evaluated(folder, rows), *(each[f"evaluated {name}"] for each in ranks):
        assert (sorted(found["rows"]) if name == "by hand" else found["rows"]) == ALL, name
        assert found["loss"] == pytest.approx(loss, rel=1e-5), name


def check_resuming_on_one_rank(ranks, folder):
    for name, together in ("indexed", 1), ("indexed", 3), ("not sharded", 2):
        resume, options = folder / name / "checkpoint-2", {"gradient_accumulation_steps": together}
        resumed = jobs.trained(folder, jobs.TRAININGS[name][0](), resume, **options)
        left = [rows_of(found[f"{name} from 2"]) for found in ranks]
        assert rows_of(resumed) == list(itertools.chain(*zip(*left, strict=True))), name
    with pytest.raises(ValueError, match="ignore_data_skip=True"):
        jobs.trained(folder, jobs.TRAININGS["by hand"][0](), folder / "by hand" / "checkpoint-2")


def test_two_ranks(tmp_path):
    """One test, so that the slow launch is made once however the tests are shared out."""
    ranks = on_two_ranks(tmp_path)
    for found in ranks:
        check_accelerate(found["accelerate"])
        assert "[2, 1] batches" in found["unequal"]
        assert found["in turns"] == [False, True]
    for name in jobs.TRAININGS:
        check_training(name, ranks)
    for name in jobs.EVALUATIONS:
        check_evaluation(name, ranks, tmp_path)
    check_resuming_on_one_rank(ranks, tmp_path)


@pytest.mark.parametrize("has_state", [True, False])
@pytest.mark.parametrize("step", [6, 7])
def test_a_resume_with_accumulation_equals_the_unbroken_run(has_state, step, tmp_path):
    saving = {"save_strategy": "steps", "save_steps": step, "gradient_accumulation_steps": 2}
    whole = jobs.trained(tmp_path, INDEXED(), **saving)
    if not has_state:
        (tmp_path / f"checkpoint-{step}" / "sdbs_loader.json").unlink()
    resumed = jobs.trained(tmp_path, INDEXED(), tmp_path / f"checkpoint-{step}", **saving)
    assert (resumed["seen"], resumed["weight"]) == (whole["seen"][2 * step - 1 :], whole["weight"])


def test_ranks_that_the_trainer_does_not_join_each_get_all_rows(tmp_path, monkeypatch):
    run = jobs.trainer(tmp_path, sdbs.range(4).random_map(jobs.example).batch(1))
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.warns(UserWarning, match="use_cpu=True"):
        assert len(list(run.get_train_dataloader())) == 4
    assert len(run.predict(run.train_dataset).predictions) == 4


def test_rows_that_stand_in_for_bad_ones_are_not_evaluated(tmp_path):
    rows = sdbs.range(6).map(lambda row: int(row) + 0 // (int(row) - 2)).random_map(jobs.example)
    with pytest.warns(UserWarning, match="ZeroDivisionError"):
        found = jobs.evaluated(tmp_path, rows.ignore_errors().with_valid().batch(4))
    assert found["rows"] == [0, 1, 3, 4, 5]


def test_packed_documents_do_not_see_each_other(tmp_path):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=9, num_hidden_layers=1, **sizes)
    model = transformers.LlamaForCausalLM(config)
    run = jobs.trainer(tmp_path, model=model, use_cache=True)
    documents = [{"input_ids": ids, "attention_mask": [1] * 3} for ids in ([1, 2, 3], [4, 5, 6])]
    packed = sdbs.from_sequence(documents).pack(6).batch(1)
    alone = model(torch.tensor([[4, 5, 6]])).logits.detach()
    np.testing.assert_allclose(run.predict(packed).predictions[:, 3:], alone, atol=1e-6)


def test_other_datasets_work_as_in_the_plain_trainer(tmp_path):
    rows = [jobs.example(row, np.random.default_rng(row)) for row in ALL]
    assert sorted(row for row, _ in rows_of(jobs.trained(tmp_path, rows))) == sorted(ALL * 2)
    assert jobs.evaluated(tmp_path, rows)["rows"] == ALL


def test_what_the_trainer_cannot_use_is_refused_or_warned_of_with_the_cure(tmp_path):
    with pytest.raises(ValueError, match=r"end it with batch\(\)"):
        jobs.trained(tmp_path, sdbs.range(4).random_map(jobs.example))
    with pytest.raises(TypeError, match="make each row a dict"):
        jobs.trained(tmp_path, sdbs.range(4).batch(2))
    with pytest.raises(ValueError, match=r"none of this batch's fields, \['text'\]"):
        jobs.trained(tmp_path, sdbs.from_sequence([{"text": "a"}]).batch(2))
    with pytest.raises(ValueError, match=r"endless.*take\(\)"):
        jobs.trainer(tmp_path).evaluate(INDEXED().repeat())
    with pytest.warns(UserWarning, match="order of the rows, and so of the predictions"):
        jobs.evaluated(tmp_path, INDEXED())
    run = jobs.trainer(tmp_path, INDEXED())
    run.data_collator = list
    with pytest.warns(UserWarning, match="collate="):
        run.get_train_dataloader()


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_the_example_learns(capsys):
    runpy.run_path(ROOT / "examples" / "train_transformers.py")["main"]([])
    assert float(capsys.readouterr().out.rpartition("held-out accuracy: ")[2].strip("%\n")) > 90
