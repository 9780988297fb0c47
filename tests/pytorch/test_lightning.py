"""Both loaders under Lightning, which never reads a sized loader to its end."""

import pytest
from support import require
from torch_cases import data, torch

import sdbs

lightning = require("lightning")
pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

ROWS = list(range(12))
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen = []

    def training_step(self, batch):
        self.seen.append((self.current_epoch, batch.tolist()))
        return self.weight * 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


class Evaluated(Recorder):
    def validation_step(self, batch):
        self.seen.append((self.trainer.state.stage.value, batch.tolist()))

    test_step = predict_step = validation_step


def fit(loader, folder, resume_from=None, **when):
    saver = lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)
    trainer = lightning.Trainer(accelerator="cpu", max_epochs=3, callbacks=[saver], **QUIET)
    trainer.fit(model := Recorder(), loader, ckpt_path=resume_from)
    return model.seen


def distributed():
    return data.DistributedSampler(ROWS, 1, 0)


SIZED = {
    "Loader": lambda: sdbs.torch.Loader(sdbs.range(12).shuffle().batch(4)),
    "generator": lambda: sdbs.torch.DataLoader(
        ROWS, 4, shuffle=True, generator=torch.Generator().manual_seed(0)
    ),
    "sampler": lambda: sdbs.torch.DataLoader(ROWS, 4, sampler=distributed()),
    "batch sampler": lambda: sdbs.torch.DataLoader(
        ROWS, batch_sampler=data.BatchSampler(distributed(), 4, False)
    ),
}


@pytest.mark.parametrize("loader", SIZED)
@pytest.mark.parametrize("step", [4, 3], ids=["mid-epoch", "an epoch's last step"])
def test_a_checkpoint_resumes_to_the_same_batches(loader, step, tmp_path):
    when = {"every_n_train_steps": 1}
    whole = fit(SIZED[loader](), tmp_path, **when)
    assert len({str(batch) for _, batch in whole}) == 9
    assert fit(SIZED[loader](), tmp_path, tmp_path / f"step={step}.ckpt", **when) == whole[step:]


@pytest.mark.parametrize("loader", ["Loader", "sampler"])
def test_between_epochs_lightning_restores_only_the_epoch_and_that_is_enough(loader, tmp_path):
    whole = fit(SIZED[loader](), tmp_path)
    assert fit(SIZED[loader](), tmp_path, tmp_path / "step=3.ckpt") == whole[3:]


class Counting(data.IterableDataset):
    def __iter__(self):
        return iter(ROWS)


STREAMS = {
    "Loader": lambda: sdbs.torch.Loader(
        sdbs.from_generator(lambda: ROWS).shuffle(buffer_size=8).batch(3)
    ),
    "DataLoader": lambda: sdbs.torch.DataLoader(Counting(), 3),
}


@pytest.mark.parametrize("loader", STREAMS)
def test_a_stream_resumes_after_the_one_batch_that_lightning_had_read_ahead(loader, tmp_path):
    when = {"every_n_train_steps": 1}
    whole = fit(STREAMS[loader](), tmp_path, **when)
    with pytest.warns(UserWarning, match="one batch late"):
        assert fit(STREAMS[loader](), tmp_path, tmp_path / "step=1.ckpt", **when) == whole[2:]


def test_rank_0s_state_serves_another_rank_of_a_sampler_that_lightning_wrapped(monkeypatch):
    def loader(rank, seed):
        monkeypatch.setenv("WORLD_SIZE", "2")
        monkeypatch.setenv("RANK", str(rank))
        torch.manual_seed(seed)
        weighted = data.WeightedRandomSampler([1] * 12, 12)
        wrapper = lightning.fabric.utilities.distributed.DistributedSamplerWrapper
        return sdbs.torch.DataLoader(ROWS, 2, sampler=wrapper(weighted, 2, rank))

    whole = [batch.tolist() for batch in loader(1, seed=0)]
    first = loader(0, seed=0)
    next(iter(first))
    state = first.state_dict()
    resumed = loader(1, seed=1)
    resumed.load_state_dict(state)
    assert [batch.tolist() for batch in resumed] == whole[1:]


@pytest.mark.parametrize(
    "loader",
    [
        lambda: sdbs.torch.Loader(sdbs.range(12).batch(3)),
        lambda: sdbs.torch.Loader(sdbs.from_generator(lambda: ROWS).batch(3)),
        lambda: sdbs.torch.DataLoader(ROWS, 3),
        STREAMS["DataLoader"],
    ],
    ids=["Loader", "Loader of a stream", "DataLoader", "DataLoader of a stream"],
)
def test_a_loader_serves_every_loop_of_a_trainer(loader):
    def seen(loader):
        trainer = lightning.Trainer(
            accelerator="cpu", max_epochs=2, enable_checkpointing=False, **QUIET
        )
        trainer.fit(model := Evaluated(), loader(), held_out := loader())
        for loop in trainer.validate, trainer.test, trainer.predict:
            loop(model, held_out)
        return model.seen

    assert seen(loader) == seen(lambda: data.DataLoader(ROWS, 3))
    assert loader().batch_sampler.batch_size == 3  # which the DeepSpeed strategy reads


def test_between_epochs_a_stream_asks_to_be_told_its_epoch(tmp_path):
    whole = fit(STREAMS["Loader"](), tmp_path)
    with pytest.warns(UserWarning, match=r"set_epoch\(1\) before fit"):
        fit(STREAMS["Loader"](), tmp_path, tmp_path / "step=4.ckpt")
    loader = STREAMS["Loader"]()
    loader.set_epoch(1)
    assert fit(loader, tmp_path, tmp_path / "step=4.ckpt") == whole[4:]
