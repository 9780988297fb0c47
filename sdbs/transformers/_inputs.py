"""A pipeline's batches, as a model's arguments."""

import inspect
import reprlib
from collections.abc import Mapping
from typing import Any

import torch

from sdbs._graph import Graph
from sdbs._ops.batch import Batch
from sdbs._ops.bucket import Bucket
from sdbs._ops.pack import Pack

_NOT_BATCHED = (
    "sdbs.transformers.Trainer takes a pipeline of batches: end it with batch() or bucket(). The "
    "batch size in TrainingArguments does not apply to a pipeline"
)


class Inputs:
    """Does for a batch what the Trainer's collator does besides stacking."""

    def __init__(self, graph: Graph, model: torch.nn.Module, fields: list[str] | None) -> None:
        """Only `fields` are kept, if given."""
        parameters = inspect.signature(model.forward).parameters
        self._fields = fields
        self._renames_label = "label" not in parameters
        self._has_cache = "use_cache" in parameters or hasattr(model, "generate")
        self._packs = any(isinstance(stage, Pack) for stage in graph)
        self._has_doubles = any(each.dtype == torch.float64 for each in model.parameters())
        if not any(isinstance(stage, Batch | Bucket) for stage in graph):
            raise ValueError(_NOT_BATCHED)

    def _value(self, value: Any) -> Any:
        # Python's floats become float64 in a batch, and float32 in the Trainer's collator.
        is_double = isinstance(value, torch.Tensor) and value.dtype == torch.float64
        return value.float() if is_double and not self._has_doubles else value

    def __call__(self, batch: Any) -> dict[str, Any]:
        if not isinstance(batch, Mapping):
            raise TypeError(
                f"a batch must be a dict of the model's arguments, not {reprlib.repr(batch)}: "
                "make each row a dict, and use with_valid() only for evaluation"
            )
        names = [name for name in batch if self._fields is None or name in self._fields]
        inputs = {name: self._value(batch[name]) for name in names}
        for name in "label", "label_ids":
            if name in inputs and self._renames_label and "labels" not in inputs:
                inputs["labels"] = inputs.pop(name)
        if not inputs:
            raise ValueError(
                f"the model takes none of this batch's fields, {list(batch)}: rename them, or pass "
                "remove_unused_columns=False"
            )
        # With a cache or a plain mask, the model does not tell a packed row's documents apart.
        if self._has_cache and "position_ids" in inputs:
            if self._packs and getattr(inputs.get("attention_mask"), "ndim", None) == 2:
                del inputs["attention_mask"]
            if "attention_mask" not in inputs:
                inputs["use_cache"] = False
        return inputs
