"""Trainers make plain calls that mean more than they say, so these look at who is calling."""

import sys
import warnings
from typing import Any

from sdbs.torch._sampling import length_of


def asked_by(module: str, function: str | None = None, depth: int = 2) -> dict[str, Any] | None:
    """The variables of whoever called the caller, if that is code of a module that ends so."""
    frame = sys._getframe(depth)
    if not str(frame.f_globals.get("__name__")).endswith(module):
        return None
    return dict(frame.f_locals) if function in (None, frame.f_code.co_name) else None


def leaves_saving_to_another_rank() -> bool:
    """`save_state` has all ranks write one file at once. Only those that save the model should."""
    saving = asked_by("accelerate.checkpointing", "save_accelerator_state", depth=3)
    if saving is None:
        return False
    from accelerate import PartialState

    on_each_node, process = saving.get("save_on_each_node"), PartialState()
    return not (process.is_local_main_process if on_each_node else process.is_main_process)


def warn_if_lightning_read_ahead(loader: Any, position: int) -> None:
    by_lightning = asked_by(".utilities.combined_loader", "_load_state_dicts", depth=3)
    if position and by_lightning and length_of(loader) is None:
        warnings.warn(
            "Lightning reads a loader without a length one batch ahead, so this epoch resumes one "
            "batch late: give the dataset a length, by __len__ or by cache()",
            stacklevel=3,
        )
