"""`Dataset.shuffle`."""

from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, SplitSize, Stage, Varies, no_files


class Shuffle(Stage):
    op = "shuffle"
    inputs = 1
    changes_count = Count.SAME
    runs_per_split = True
    keeps_position = False
    files = no_files
    only_chooses = True

    def __init__(self, seed: int, buffer_size: int | None, reshuffle: bool, buffered: bool) -> None:
        """Unless `buffered`, the input is permuted whole and `buffer_size` is not used."""
        self.seed = seed
        self.buffer_size = buffer_size
        self.reshuffle = reshuffle
        self._buffer = (buffer_size or 0) if buffered else 0

    @property
    def params(self) -> dict[str, Any]:
        return {"seed": self.seed, "buffer_size": self.buffer_size, "reshuffle": self.reshuffle}

    def arguments(self) -> str:
        return f"seed={self.seed}" + (f", buffer_size={self._buffer}" if self._buffer else "")

    @property
    def varies_by_epoch(self) -> Varies:
        return Varies.ORDER if self.reshuffle else Varies.NOTHING

    def order_fields(self) -> tuple[int | str, ...]:
        return self.seed, self._buffer, int(self.reshuffle)

    def identity(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "buffer_size": self.buffer_size,
            "reshuffle": self.reshuffle,
            "count": self._buffer,
            "kind": "shuffle",
            "inputs": 1,
        }

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "shuffle",
            "seed": self.seed,
            "reshuffle": self.reshuffle,
            "buffer_size": self._buffer,
        }

    def cache_refusal(self, indexed: bool) -> str | None:
        refusal = super().cache_refusal(indexed)
        return refusal and f"{refusal}, or pass reshuffle=False"

    def split_size(self, size: SplitSize) -> SplitSize:
        return size._replace(least=max(size.least, self._buffer * size.per_element))
