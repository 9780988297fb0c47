"""`Dataset.auto_shard`. sdbs/_sharding.py replaces it by shards before a graph is bound."""

from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files


class AutoShard(Stage):
    op = "auto_shard"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    keeps_position = False
    files = no_files
    only_chooses = True
    marks_padding = False  # as a later with_valid needs. It gives the padding other draws

    def __init__(
        self, num_shards: int | None, index: int | None, policy: str, remainder: str | None
    ) -> None:
        self.num_shards = num_shards
        self.index = index
        self.policy = policy
        self.remainder = remainder

    @property
    def params(self) -> dict[str, Any]:
        return {
            "num_shards": self.num_shards,
            "index": self.index,
            "policy": self.policy,
            "remainder": self.remainder,
        }

    @property
    def makes_shares_equal(self) -> bool:
        return self.remainder in ("drop", "pad")

    @property
    def runs_per_split(self) -> bool:
        return not self.makes_shares_equal

    def order_fields(self) -> tuple[int | str, ...]:
        """A state holds the policy that applied instead, which for "file_or_data" is another."""
        return (self.policy,)

    def identity(self) -> dict[str, Any]:
        raise AssertionError("only a resolved graph has a fingerprint")

    def for_core(self, context: Context) -> Description:
        raise AssertionError("only a resolved graph can be bound")

    def split_refusal_name(self) -> str:
        return f"auto_shard(remainder={self.remainder!r})"
