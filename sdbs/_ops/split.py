"""One part of `Dataset.split`."""

import itertools
from fractions import Fraction
from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files

_WHOLE = 2**62  # a part's bounds are fractions of this, which is SDBS_WHOLE in the core


class Split(Stage):
    op = "split"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = False
    keeps_position = False
    files = no_files
    only_chooses = True

    def __init__(self, fractions: tuple[float, ...], seed: int, part: int) -> None:
        self.fractions = fractions
        self.seed = seed
        self.part = part
        sums = list(itertools.accumulate(Fraction(float(share)) for share in (0, *fractions)))
        self._start, self._stop = (total * _WHOLE // sums[-1] for total in sums[part : part + 2])

    @property
    def params(self) -> dict[str, Any]:
        return {"fractions": self.fractions, "seed": self.seed, "part": self.part}

    def arguments(self) -> str:
        return f"part {self.part} of {self.fractions}"

    def order_fields(self) -> tuple[int | str, ...]:
        return self.seed, self._start, self._stop

    def identity(self) -> dict[str, Any]:
        return {
            "fractions": self.fractions,
            "seed": self.seed,
            "part": self.part,
            "start": self._start,
            "stop": self._stop,
            "kind": "split",
            "inputs": 1,
        }

    def for_core(self, context: Context) -> Description:
        return {"kind": "split", "seed": self.seed, "start": self._start, "stop": self._stop}
