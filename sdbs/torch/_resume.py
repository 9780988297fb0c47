"""A DataLoader's saved state.

    {"version": 2, "loader": "100 samples, RandomSampler, 13 batches, batch_size=8, 1 ranks",
     "rank": [1, 0], "epoch": 2, "position": 5, "generators": {},
     "order": {"seed": 7041, "check": 99120, "drew_on": {}, "read_from": {"torch": "eJw..."}}}

`generators` holds those that the loader was given, as they are now. `order` is None between epochs,
and otherwise what it takes to draw this epoch again. The other fields of `Place` are there if they
are not empty. Version 1 has none of those, and no "read_from".
"""

import base64
import copy
import itertools
import json
import pickle
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sdbs import _arguments
from sdbs._machine import discover_rank
from sdbs._running.state import check_version
from sdbs.torch._stateful import Failure

VERSION = 2
_OPTIONAL = "missing", "counts", "turn", "sampler", "sampler_before", "datasets"


@dataclass
class Place:
    """Where a pass is, or where the next one is to begin."""

    epoch: int
    position: int = 0  # the batches before this one are done with, but for those that are missing
    missing: list[int] = field(default_factory=list)  # overtaken, under in_order=False
    counts: list[int] = field(default_factory=list)  # of the batches from each worker's stream
    turn: int = 0  # the worker that is due
    # The user's own states. `datasets` has one for each process that reads the dataset.
    sampler: Any = None
    sampler_before: Any = None
    datasets: list[Any] = field(default_factory=list)
    # How the epoch was drawn. The seed and the check hold for one rank only.
    begun: bool = False
    seed: int | None = None  # PyTorch's base seed for workers
    check: int | None = None  # of the first batch's indices
    drew_on: dict[str, Any] = field(default_factory=dict)  # generators, before iter(sampler)
    read_from: dict[str, Any] | None = None  # the same, before its first batch was read
    failed: set[int] = field(default_factory=set)  # not saved: a resume tries those again

    def numbers(self) -> Iterator[int]:
        """Those of the batches that are to come."""
        return itertools.chain(self.missing[:], itertools.count(self.position))

    def deliver(self, number: int | None, worker: int = 0) -> None:
        """A stream's batches have no numbers."""
        if number is None:
            self.position += 1
            self.counts[worker] += 1
        elif number == self.position:
            self.position += 1
        elif number < self.position:
            self.missing.remove(number)
        else:
            self.missing += [n for n in range(self.position, number) if n not in self.failed]
            self.position = number + 1

    def dataset_states(self) -> list[Any]:
        """Those from workers stay pickled until they are needed."""
        states = [pickle.loads(each) if type(each) is bytes else each for each in self.datasets]
        return states if any(states) else []

    def following(self, epoch: int) -> "Place":
        """The start of another epoch, for the sampler and datasets as they are here."""
        datasets = [{**d, "at": "earlier"} if type(d) is dict else d for d in self.dataset_states()]
        return Place(epoch, sampler=self.sampler, datasets=datasets)


def _packed(states: Mapping[str, Any]) -> dict[str, str]:
    def pack(state: Any) -> str:
        raw = b"b" + state if isinstance(state, bytes) else b"j" + json.dumps(state).encode()
        return base64.b64encode(zlib.compress(raw)).decode()

    return {name: pack(state) for name, state in states.items()}


def _unpacked(texts: Mapping[str, str]) -> dict[str, Any]:
    raws = {name: zlib.decompress(base64.b64decode(text)) for name, text in texts.items()}
    return {name: raw[1:] if raw[:1] == b"b" else json.loads(raw[1:]) for name, raw in raws.items()}


def save(place: Place, outline: str, generators: Mapping[str, Any]) -> dict[str, Any]:
    place = replace(place, datasets=place.dataset_states())
    for state in place.sampler, *place.datasets:
        if isinstance(state, Failure):
            raise RuntimeError(f"the sampler's or dataset's state cannot be saved: {state.reason}")
    order = {"seed": place.seed, "check": place.check, "drew_on": _packed(place.drew_on)}
    if place.read_from is not None:
        order["read_from"] = _packed(place.read_from)
    optional = {name: value for name in _OPTIONAL if (value := getattr(place, name))}
    return {
        "version": VERSION,
        "loader": outline,
        "rank": list(discover_rank()),
        "epoch": place.epoch,
        "position": place.position,
        "generators": _packed(generators),
        "order": order if place.begun else None,
        **copy.deepcopy(optional),
    }


def restore(state: Mapping[str, Any], outline: str, workers: int) -> tuple[Place, dict[str, Any]]:
    """The place in `state`, and the states of the loader's own generators."""
    first_version = isinstance(state, Mapping) and state.get("version") == 1
    check_version(state, 1 if first_version else VERSION)
    try:
        saved, order, _ = state["loader"], state["order"], state["rank"]
        generators = _unpacked(state["generators"])
        epoch, position = (_arguments.integer(name, state[name]) for name in ("epoch", "position"))
        optional = {name: copy.deepcopy(state[name]) for name in _OPTIONAL if name in state}
        place = Place(epoch, position, **optional)
        if order:
            place.begun, place.seed, place.check = True, order["seed"], order["check"]
            place.drew_on = _unpacked(order["drew_on"])
            place.read_from = _unpacked(order["read_from"]) if "read_from" in order else None
    except (AttributeError, KeyError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"this is not a DataLoader's state, or it is damaged: {error!r}") from None
    if saved != outline:
        raise ValueError(
            f"this state is from another loader:\n  saved: {saved}\n  here:  {outline}"
        )
    if {len(place.datasets), len(place.counts)} - {0, max(workers, 1)}:
        raise ValueError(
            f"this state holds the dataset's own state for {len(place.datasets)} processes, and "
            f"num_workers is now {workers}: resume with as many workers as before"
        )
    if first_version:
        place.turn = position if not outline.startswith("iterable") else 0
    return place, generators
