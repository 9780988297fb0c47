"""`transformers.Trainer`, with pipelines for datasets."""

import json
import math
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import transformers
from accelerate.utils import gather_object
from transformers.trainer_utils import has_length

from sdbs._dataset import Dataset
from sdbs._errors import ShardError
from sdbs._graph import reordered_by
from sdbs._running.loader import length_of
from sdbs._sharding import resolve
from sdbs.torch import Loader
from sdbs.transformers._evaluation import Evaluation
from sdbs.transformers._inputs import Inputs
from sdbs.transformers._ranks import for_training, predicts_in_turns

_STATE_FILE = "sdbs_loader.json"  # a list of the ranks' states


class _TrainingLoader(Loader):
    def __init__(self, dataset: Dataset, inputs: Inputs) -> None:
        super().__init__(dataset)
        self._inputs = inputs

    def batches_left(self) -> int:
        """Of the next pass, which a restored state may begin in the middle."""
        if not self._counting().across_ranks:
            return len(self) - self._position
        return length_of(resolve(self._graph, offset=self._position).graph)

    def __iter__(self) -> Iterator[Any]:
        yield from map(self._inputs, super().__iter__())


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, whose datasets may also be pipelines that end in `batch` or `bucket`.

    Each epoch draws anew. A checkpoint holds the loader's state, so a resume reads no batch twice,
    on any number of ranks. Evaluation counts each row once. Other datasets work as they do there.
    """

    gather_function: Callable[[Any], Any]
    _loader: _TrainingLoader | None = None
    _checkpoint: str | None = None  # that training is to resume from
    _resumed_at: tuple[int, int] | None = None  # the epoch, and the batches of it that are done
    _evaluation: Evaluation | None = None

    def _inputs_of(self, dataset: Dataset) -> Inputs:
        if self.get_tp_size() * self.get_cp_size() * self.get_sp_size() > 1:
            raise ValueError(
                "a pipeline is divided among all ranks, and under tensor, context or sequence "
                "parallelism some must see the same batch: give the Trainer another dataset"
            )
        collator = self.data_collator
        if collator is not transformers.default_data_collator and (
            type(collator) is not transformers.DataCollatorWithPadding
        ):
            warnings.warn(
                "data_collator is not applied to a pipeline: pass it to batch() as collate=",
                stacklevel=3,
            )
        self._set_signature_columns_if_needed()
        fields = self._signature_columns if self.args.remove_unused_columns else None
        return Inputs(dataset._graph, self.accelerator.unwrap_model(self.model), fields)

    def get_train_dataloader(self) -> Any:
        """For a pipeline, a prepared `sdbs.torch.Loader` of this rank's share."""
        if not isinstance(dataset := self.train_dataset, Dataset):
            return super().get_train_dataloader()
        inputs = self._inputs_of(dataset)
        loader = _TrainingLoader(for_training(dataset, self.accelerator.num_processes), inputs)
        self.accelerator.prepare_data_loader(loader)
        loader._pads_unasked = False  # the Trainer pads every dataset without a word
        if has_length(loader) and len(set(steps := gather_object([len(loader)]))) > 1:
            raise ShardError(
                f"the ranks have {steps} batches, and one that runs out first hangs the others: "
                'end the pipeline with auto_shard(remainder="pad"), in place of any other sharding'
            )
        return loader

    def _inner_training_loop(self, batch_size: int | None = None, **options: Any) -> Any:
        self._checkpoint, self._resumed_at = options.get("resume_from_checkpoint"), None
        return super()._inner_training_loop(batch_size, **options)

    def _save_rng_state(self, output_dir: str) -> None:
        """All ranks come here for each checkpoint that can be resumed."""
        super()._save_rng_state(output_dir)
        if self._loader is not None and not self._loader._counting().disordered_by:
            states = gather_object([self._loader._state_for_trainers()])
            if self.args.should_save:
                Path(output_dir, _STATE_FILE).write_text(json.dumps(states))

    def _restore(self, loader: _TrainingLoader, file: Path) -> None:
        states = json.loads(file.read_text())
        try:
            loader.load_state_dict(states[self.args.process_index % len(states)])
        except ValueError as error:
            raise ValueError(
                f"{file} does not fit train_dataset. To begin the epoch anew, pass "
                f"ignore_data_skip=True. The cause: {error}"
            ) from None
        if has_length(loader) and not loader.batches_left():
            loader.set_epoch(loader.epoch + 1)

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        """The Trainer's counts. On another number of ranks, the loader's state corrects them."""
        values = super().set_initial_training_values(args, dataloader)
        loader = self._loader = dataloader if isinstance(dataloader, _TrainingLoader) else None
        if loader is None or not self._checkpoint or args.ignore_data_skip:
            return values
        if not (file := Path(self._checkpoint, _STATE_FILE)).is_file():
            return values
        self._restore(loader, file)
        trainer_state = Path(self._checkpoint, transformers.trainer.TRAINER_STATE_NAME)
        steps = json.loads(trainer_state.read_text())["global_step"]
        epochs, per_epoch, *counts, batches, max_steps = values
        together = args.gradient_accumulation_steps
        if has_length(loader):
            left = loader.batches_left()
            done = (batches - left) // together
            # What the Trainer would have counted by here, had it always had so many ranks.
            expected = (loader.epoch + 1) * per_epoch - math.ceil(left / together)
            if args.max_steps < 0:
                max_steps += steps - expected
            else:
                epochs = math.ceil((max_steps - steps + expected) / per_epoch)
        else:
            done = min(loader._position // loader._counting().stride // together, steps)
        self._resumed_at = loader.epoch, done * together
        return epochs, per_epoch, *counts, batches, max_steps

    def _init_training_state(self, *arguments: Any, **options: Any) -> tuple[int, int]:
        epoch, done = super()._init_training_state(*arguments, **options)
        if self._loader is not None and not self._resumed_at:
            self._loader.set_epoch(epoch)
            self._loader._skip_to(done)
        return self._resumed_at or (epoch, done)

    def get_resumed_dataloader(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        """A pipeline's loader is in its place already."""
        if dataloader is self._loader:
            return dataloader
        return super().get_resumed_dataloader(dataloader, *arguments, **options)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """Warns if the predictions will not be in the order of the pipeline's source."""
        if not isinstance(test_dataset, Dataset):
            return super().get_test_dataloader(test_dataset)
        if stage := reordered_by(test_dataset._graph):
            warnings.warn(
                f"{stage.op}() changes the order of the rows, and so of the predictions: to match "
                "them to the source, use batch() alone, with pad= for rows of unequal lengths",
                stacklevel=3,
            )
        elif predicts_in_turns(test_dataset, self.accelerator.num_processes):
            warnings.warn(
                "the ranks give their predictions in turns, and not in the order of the source: "
                "for that order, take the sharding out of this pipeline",
                stacklevel=3,
            )
        return super().get_test_dataloader(test_dataset)

    def _get_dataloader(self, dataset: Any, *arguments: Any, **options: Any) -> Any:
        if not isinstance(dataset, Dataset):
            return super()._get_dataloader(dataset, *arguments, **options)
        return Evaluation(dataset, self._inputs_of(dataset), self.accelerator)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **options: Any) -> Any:
        """The Trainer's loop, which gathers each row of a pipeline once."""
        if not isinstance(dataloader, Evaluation):
            return super().evaluation_loop(dataloader, *arguments, **options)
        found = self.gather_function, self.args.average_tokens_across_devices
        # A batch's loss must be its own, since another rank's batch may be one that is repeated.
        self.gather_function, self.args.average_tokens_across_devices = dataloader.gather, False
        self._evaluation = dataloader
        try:
            output = super().evaluation_loop(dataloader, *arguments, **options)
        finally:
            self.gather_function, self.args.average_tokens_across_devices = found
            self._evaluation = None
        return output._replace(num_samples=dataloader.total_rows)

    def prediction_step(self, *arguments: Any, **options: Any) -> Any:
        """The Trainer's step, whose loss will be weighted by the rows of its batch."""
        loss, *others = super().prediction_step(*arguments, **options)
        if self._evaluation is not None:
            self._evaluation.loss_is_next = loss is not None
        return loss, *others
