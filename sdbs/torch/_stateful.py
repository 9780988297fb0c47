"""The states that a user's sampler, dataset or iterator keeps through `state_dict`."""

import collections
import copy
import inspect
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any


def is_stateful(owner: Any) -> bool:
    """Some libraries' `state_dict` must be told how far the loader is. It cannot be used here."""
    if not (hasattr(type(owner), "state_dict") and hasattr(owner, "load_state_dict")):
        return False
    try:
        inspect.signature(owner.state_dict).bind()
    except TypeError:
        return False
    return True


@dataclass
class Failure:
    """Stands for a state that could not be taken. That matters only once somebody saves."""

    reason: str


def snapshot(
    owners: dict[str, Any], keep: Callable[[Any], Any] = copy.deepcopy, **marks: Any
) -> Any:
    """A copy of the owners' states, or a `Failure`, or None if there are no owners."""
    try:
        states = {name: owner.state_dict() for name, owner in owners.items()}
        return keep(states | marks) if states else None
    except Exception as error:
        return Failure(repr(error))


def load(owner: Any, states: dict[str, Any] | None, name: str) -> None:
    if not states or name not in states:
        return
    if not is_stateful(owner):
        raise ValueError(f"this state holds the {name}'s own, which here has no load_state_dict")
    owner.load_state_dict(copy.deepcopy(states[name]))


def _forget_loaded_state(dataset: Any) -> None:
    """Hugging Face's stream would begin every later epoch at that state too."""
    if issubclass(type(dataset), getattr(sys.modules.get("datasets"), "IterableDataset", ())):
        dataset.load_state_dict(None)


class Fetcher:
    """One process's pass over the dataset, by PyTorch's fetcher, which `make` gives.

    Its state has "dataset" and "iterator", for those that keep one. "at" says when that was taken:
    in an "earlier" epoch, or at the "start", "middle" or "end" of this one. The caller has loaded
    the dataset's part of `saved`. The batches of `replay` are made first, and thrown away.
    """

    def __init__(
        self, make: Callable[[], Any], saved: Any, replay: Iterable[Any], ever_restored: bool
    ) -> None:
        self._make, self._saved, self._replay = make, saved, collections.deque(replay)
        self._begin()
        at = saved["at"] if saved else "start"
        if saved and "iterator" in saved:
            load(self._theirs.dataset_iter, saved, "iterator")
            if at == "earlier":
                load(self._theirs.dataset, saved, "dataset")
                self._begin()
        begins_an_epoch = ever_restored and at in ("earlier", "start")
        if begins_an_epoch:
            _forget_loaded_state(self._theirs.dataset)  # in time, since its `__iter__` is lazy
        self._theirs.ended, self._at = at == "end", "start"
        # A state from the end of an epoch makes many streams yield nothing, once.
        self._may_retry = begins_an_epoch and bool(self._owners)

    def _begin(self) -> None:
        self._theirs = self._make()
        dataset, iterator = self._theirs.dataset, getattr(self._theirs, "dataset_iter", None)
        owners = {"dataset": None if dataset is iterator else dataset, "iterator": iterator}
        self._owners = {name: owner for name, owner in owners.items() if is_stateful(owner)}

    def fetch(self, index: Any) -> Any:
        while self._replay:
            self._read(self._replay[0])
            self._replay.popleft()
        return self._read(index)

    def _read(self, index: Any) -> Any:
        if not self._theirs.ended:
            self._saved, self._at = None, "middle"
        may_retry, self._may_retry = self._may_retry, False
        try:
            return self._theirs.fetch(index)
        except StopIteration:
            if not may_retry:
                raise
        self._begin()
        return self._theirs.fetch(index)

    def state(self, keep: Callable[[Any], Any] = copy.deepcopy) -> Any:
        if self._saved:  # many streams show a loaded state only once they are read
            return keep(self._saved)
        if self._replay:  # it is not yet where the loop is
            return None
        return snapshot(self._owners, keep, at="end" if self._theirs.ended else self._at)
