"""A loader's saved state, and what it means for a graph.

    {"version": 1, "graph": "range(48) shuffle(0, 0, 1) auto_shard batch", "shards": [],
     "epoch": 2, "position": 24}

`position` counts delivered elements, and `shards` lists the [count, index] that it is valid for.
Where ranks deal one sequence in step, `shards` is empty and `position` counts the elements of that
sequence that all ranks together have had, so that it holds for any number of ranks.
"""

import hashlib
import math
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sdbs import _arguments
from sdbs._graph import Graph, disordered_by
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.batch import Batch
from sdbs._ops.distribute import Distribute
from sdbs._ops.file_source import FileSource
from sdbs._ops.stage import Stage
from sdbs._sharding import Share

VERSION = 1
_LONGEST_OUTLINE = 400


def _outline(graph: Graph, shares: tuple[Share, ...], resizable_from: int) -> str:
    """All that decides the graph's order. A batch at or after `resizable_from` may change size."""
    policies = {share.stage_index: share.policy for share in shares}
    words = []
    for index, stage in enumerate(graph):
        fields: tuple[int | str, ...]
        if isinstance(stage, Distribute) and stage.changes_nothing:
            continue
        if isinstance(stage, AutoShard) and index in policies:
            fields = (policies[index],)
        elif isinstance(stage, Batch) and index >= resizable_from:
            fields = ()
        elif isinstance(stage, FileSource):
            fields = stage.order_fields(shares)
        else:
            fields = stage.order_fields()
        words.append(f"{stage.op}({', '.join(map(str, fields))})" if fields else stage.op)
    outline = " ".join(words)
    if len(outline) <= _LONGEST_OUTLINE:
        return outline
    return f"{outline[:_LONGEST_OUTLINE]}... {hashlib.sha256(outline.encode()).hexdigest()[:16]}"


def check_version(state: Any, version: int) -> None:
    if not isinstance(state, Mapping):
        raise TypeError(f"expected what state_dict() returned, not {reprlib.repr(state)}")
    if state.get("version", version) != version:
        raise ValueError(
            f"this state has format version {state['version']!r}, and this sdbs reads version "
            f"{version}: upgrade sdbs"
        )


@dataclass(frozen=True)
class PositionCounting:
    """How positions are counted for one graph, in this process."""

    outline: str
    shards: list[list[int]]
    across_ranks: bool
    stride: int  # how far each delivered element moves the position
    disordered_by: Stage | None = None

    @staticmethod
    def of(graph: Graph, shares: tuple[Share, ...]) -> "PositionCounting":
        after = graph[shares[0].stage_index + 1 :] if shares else ()
        across_ranks = (
            len(shares) == 1
            and shares[0].policy == "data"
            and all(stage.keeps_position for stage in after)
        )
        outline = _outline(graph, shares, len(graph) - len(after) if across_ranks else len(graph))
        if not across_ranks:
            shards = [[share.num_shards, share.index] for share in shares]
            return PositionCounting(outline, shards, False, 1, disordered_by(graph))
        rows = math.prod(stage.rows_per_element for stage in after)
        return PositionCounting(outline, [], True, rows * shares[0].num_shards)

    def save(self, epoch: int, position: int) -> dict[str, Any]:
        if self.disordered_by:
            raise TypeError(
                f"{self.disordered_by} yields its elements in no fixed order here, so there is no "
                'position to save: that needs indexed data under policy "dynamic", not divided '
                "between the clients of a job"
            )
        return {
            "version": VERSION,
            "graph": self.outline,
            "shards": [list(shard) for shard in self.shards],
            "epoch": epoch,
            "position": min(position, _arguments.MAX_LENGTH),
        }

    def restore(self, state: Mapping[str, Any]) -> tuple[int, int]:
        """The epoch and position in `state`, if it was saved from a graph that counts alike."""
        check_version(state, VERSION)
        if missing := sorted(self.save(0, 0).keys() - state.keys()):
            raise ValueError(f"this is not a loader's state: it lacks {', '.join(missing)}")
        if state["graph"] != self.outline:
            raise ValueError(
                "this state is from a dataset of another shape, length or seed:\n"
                f"  saved: {state['graph']}\n  here:  {self.outline}"
            )
        if state["shards"] != self.shards:
            raise ValueError(
                f"this state belongs to [num_shards, index] {state['shards']}, and this rank is "
                f"{self.shards}: give each rank its own state. States move between ranks only "
                'under policy "data", with nothing but maps and batch after auto_shard'
            )
        return (
            _arguments.integer("the state's epoch", state["epoch"]),
            _arguments.integer("the state's position", state["position"]),
        )
