"""A DataLoader's saved state.

    {"version": 1, "loader": "100 samples, RandomSampler, 13 batches, batch_size=8, 1 ranks",
     "rank": [1, 0], "epoch": 2, "position": 5, "generators": {},
     "order": {"seed": 7041, "check": 99120, "drew_on": {"torch": "eJw..."}}}

`position` counts delivered batches. `generators` holds those that the loader was given, as they
are now. `order` is None between epochs, and otherwise what it takes to draw this epoch again.
"""

import base64
import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch

from sdbs import _arguments
from sdbs._machine import discover_rank
from sdbs._running.state import check_version
from sdbs.torch._sampling import Order, Sampling

VERSION = 1


@dataclass
class Place:
    """Where a pass is, or where the next one is to begin."""

    epoch: int
    position: int = 0
    # Of an epoch that has begun: see `Order`. The first two hold for one rank only.
    begun: bool = False
    seed: int | None = None
    check: int | None = None
    drew_on: dict[str, Any] = field(default_factory=dict)

    def begin(self, sampling: Sampling, *, whole: bool, seeds: bool) -> Order:
        """Draw the epoch, or if it has begun before, draw it again and go on from `position`."""
        if not self.begun:
            order = sampling.draw(0, whole=whole, seeds=seeds)
        else:
            order = sampling.draw_again(self.position, self.drew_on, whole=whole, seeds=seeds)
            if self.check not in (None, order.check):
                raise ValueError(
                    f"the sampler does not repeat the order that epoch {self.epoch} began with, so "
                    "the state's position means nothing: call the sampler's set_epoch as before, "
                    "and seed any generator of its own"
                )
        self.begun, self.check, self.drew_on = True, order.check, order.drew_on
        if self.seed is None:
            # Without a draw, only workers that are new in a later epoch use this.
            self.seed = order.seed if seeds else hash((torch.initial_seed(), self.epoch)) % 2**62
        return order


def _packed(states: Mapping[str, Any]) -> dict[str, str]:
    def pack(state: Any) -> str:
        raw = b"b" + state if isinstance(state, bytes) else b"j" + json.dumps(state).encode()
        return base64.b64encode(zlib.compress(raw)).decode()

    return {name: pack(state) for name, state in states.items()}


def _unpacked(texts: Mapping[str, str]) -> dict[str, Any]:
    raws = {name: zlib.decompress(base64.b64decode(text)) for name, text in texts.items()}
    return {name: raw[1:] if raw[:1] == b"b" else json.loads(raw[1:]) for name, raw in raws.items()}


def save(place: Place, outline: str, sampling: Sampling) -> dict[str, Any]:
    order = {"seed": place.seed, "check": place.check, "drew_on": _packed(place.drew_on)}
    return {
        "version": VERSION,
        "loader": outline,
        "rank": list(discover_rank()),
        "epoch": place.epoch,
        "position": place.position,
        "generators": _packed(sampling.own_states()),
        "order": order if place.begun else None,
    }


def restore(state: Mapping[str, Any], outline: str, sampling: Sampling) -> Place:
    """The place in `state`. The loader's own generators are set to what they were."""
    check_version(state, VERSION)
    try:
        saved, rank, order = state["loader"], state["rank"], state["order"]
        generators = _unpacked(state["generators"])
        epoch, position = (_arguments.integer(name, state[name]) for name in ("epoch", "position"))
        place = Place(epoch, position)
        if order:
            place = Place(epoch, position, True, order["seed"], order["check"])
            place.drew_on = _unpacked(order["drew_on"])
    except (AttributeError, KeyError, TypeError, ValueError, zlib.error) as error:
        raise ValueError(f"this is not a DataLoader's state, or it is damaged: {error!r}") from None
    if saved != outline:
        raise ValueError(
            f"this state is from another loader:\n  saved: {saved}\n  here:  {outline}"
        )
    if rank == list(discover_rank()):
        sampling.set_states(generators)
        return place
    # Lightning gives rank 0's state to all. That suits a sampler that draws by the epoch alone.
    if place.drew_on or getattr(sampling.sampler, "generator", None) is not None:
        raise ValueError(
            f"this state is from [ranks, rank] {rank}, whose sampler drew on a generator of that "
            "process: give each rank its own state, or use a DistributedSampler"
        )
    place.seed = place.check = None
    return place
