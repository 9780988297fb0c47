"""Samplers through which a DataLoader hears a trainer announce the epoch."""

from collections.abc import Callable, Iterator
from typing import Any

from torch.utils import data


class EpochSampler:
    """Acts as `sampler`, and also tells `on_epoch` each epoch."""

    def __init__(self, sampler: Any, on_epoch: Callable[[int], None]) -> None:
        vars(self).update(_sampler=sampler, _on_epoch=on_epoch)

    def set_epoch(self, epoch: int) -> None:
        self._on_epoch(epoch)
        if hasattr(self._sampler, "set_epoch"):
            self._sampler.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        yield from self._sampler

    def __len__(self) -> int:
        return len(self._sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_sampler"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._sampler, name, value)


class EpochBatchSampler(data.BatchSampler):  # type: ignore[misc]
    """The loader's batch sampler, with which it shares its attributes, so that changes count."""

    __slots__ = ("_on_epoch",)

    def __init__(self, batches: data.BatchSampler, on_epoch: Callable[[int], None]) -> None:
        self.__dict__, self._on_epoch = vars(batches), on_epoch  # type: ignore[misc]

    @property
    def sampler(self) -> Any:
        return EpochSampler(vars(self)["sampler"], self._on_epoch)

    @sampler.setter
    def sampler(self, sampler: Any) -> None:
        self.__dict__["sampler"] = sampler
