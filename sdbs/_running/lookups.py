"""`ds[i]`. A loop of lookups in a cached dataset does not take the fingerprint for every row.

A lookup on its own always takes it. So do the first two from one place in the program. If those
agree, the place is a loop, and its later lookups check only what is quick to check: the variables
and small arrays that the functions read. The rest is read again often enough to take a tenth of
the loop's time, and whenever the loop comes back to its first index.
"""

import sys
import time
from dataclasses import dataclass
from types import FrameType
from typing import Any

from sdbs import _core
from sdbs._cache.filling import Filling
from sdbs._cache.opener import recording_fillings
from sdbs._graph import Graph, bind
from sdbs._sharding import resolve
from sdbs._thread_safety.guard import reusing_looks

_FRAMES = 6
_MOST_PLACES = 8
_REUSED_FOR = 10  # times as long as it took to bind the graph


@dataclass
class _Loop:
    """What one place in the program last bound."""

    plan: _core.Plan
    fillings: list[Filling]
    first_index: int
    expires: float = 0  # until it is known to be a loop

    def holds(self) -> bool:
        return time.monotonic() < self.expires and not any(map(Filling.sees_edit, self.fillings))


def _place_in_program() -> tuple[object, ...]:
    caller = sys._getframe(4)
    # Python moves the offset of a lookup when it specialises it, but finding a line takes longer.
    place: list[object] = [id(caller.f_code), caller.f_lineno]
    frame: FrameType | None = caller.f_back
    while frame and len(place) < 2 * _FRAMES:
        place += id(frame.f_code), frame.f_lasti
        frame = frame.f_back
    return tuple(place)


class Lookups:
    """Belongs to one dataset, in one process."""

    def __init__(self) -> None:
        self._loops: dict[object, _Loop] = {}
        self._first_indices: set[int] = set()  # of those loops
        self._latest_index = 0

    def element(self, graph: Graph, index: int) -> Any:
        plan = self._plan(graph, index)
        length = plan.length
        if length is not None and not -length <= index < length:
            raise IndexError(f"index {index} is out of range for a dataset of {length} elements")
        return plan.element(index + (length or 0) if index < 0 else index)

    def _plan(self, graph: Graph, index: int) -> _core.Plan:
        place = _place_in_program() if self._loops else None
        earlier = self._loops.get(place)
        starts_again = index in self._first_indices and index != self._latest_index
        self._latest_index = index
        if earlier and not starts_again and earlier.holds():
            return earlier.plan
        began = time.monotonic()
        with reusing_looks(), recording_fillings() as fillings:
            plan = bind(resolve(graph).graph, running=True)
        if not fillings:
            return plan
        loop, now = _Loop(plan, fillings, index), time.monotonic()
        stores = [filling.store for filling in fillings]
        if earlier and [filling.store for filling in earlier.fillings] == stores:
            loop.first_index, loop.expires = earlier.first_index, now + _REUSED_FOR * (now - began)
        elif earlier:
            for filling in earlier.fillings:
                if filling.store not in stores:
                    filling.discard_unchecked_rows()
        # A loop of another fingerprint would keep that cache from giving way.
        others = [
            (at, other)
            for at, other in self._loops.copy().items()
            if [filling.store for filling in other.fillings] == stores
        ]
        self._loops = {**dict(others[-_MOST_PLACES:]), place or _place_in_program(): loop}
        self._first_indices = {each.first_index for each in self._loops.values()}
        return plan
