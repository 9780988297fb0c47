"""`Dataset.shuffle(chunks=)`. The order is drawn in csrc/core/files/lanes.h."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

from sdbs import _arguments, _core
from sdbs._display import counted, size
from sdbs._graph import Context, Graph, input_indices, subgraph
from sdbs._ops.concatenate import Concatenate
from sdbs._ops.distribute import Distribute
from sdbs._ops.file_source import FileSource, runs_here
from sdbs._ops.shard import Shard
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files

_MOST_CHUNKS = 65_536
_FEWEST_MIXED = 4


def _sources(graph: Graph) -> Iterator[tuple[FileSource, Graph]]:
    """Those that the last stage's rows come from, in order, each with its list of files."""
    waiting = [len(graph) - 1]
    while waiting:
        stage = graph[index := waiting.pop()]
        if isinstance(stage, FileSource):
            yield stage, subgraph(graph, index)[:-1]
        elif isinstance(stage, Concatenate) or _is_map(stage):
            waiting += reversed(input_indices(graph, index))
        else:
            raise ValueError(
                f"shuffle(chunks=) cannot follow {stage}: only from_tar, from_parquet and the "
                "like, their concatenate, and maps may come before it. Move the rest after it; "
                "to hold data out, split() the dataset of paths; and shuffle() other data whole"
            )


def _is_map(stage: Stage) -> bool:
    return stage.is_map and not isinstance(stage, Distribute)


class ShuffleChunks(Stage):
    op = "shuffle"
    inputs = 1
    changes_count = Count.SAME
    runs_per_split = False
    keeps_position = False
    files = no_files
    only_chooses = True

    def __init__(self, seed: int, chunks: int, reshuffle: bool) -> None:
        self.seed = seed
        self.chunks = chunks
        self.reshuffle = reshuffle
        self._warned = False

    @property
    def params(self) -> dict[str, Any]:
        return {"seed": self.seed, "chunks": self.chunks, "reshuffle": self.reshuffle}

    def arguments(self) -> str:
        return f"seed={self.seed}, chunks={self.chunks}"

    @property
    def varies_by_epoch(self) -> Varies:
        return Varies.ORDER if self.reshuffle else Varies.NOTHING

    def order_fields(self) -> tuple[int | str, ...]:
        return self.seed, f"chunks={self.chunks}", int(self.reshuffle)

    def identity(self) -> dict[str, Any]:
        return self.params

    def for_core(self, context: Context) -> Description:
        if runs_here(context) and not self._warned:
            self._check_mixing(context)
        return {"kind": "shuffle_chunks", **self.params}

    def cache_refusal(self, indexed: bool) -> str | None:
        refusal = super().cache_refusal(indexed)
        return refusal and f"{refusal}, or pass reshuffle=False"

    def _own_lanes(self, context: Context) -> int:
        """How many lanes this rank's rows come from."""
        after = next((stage for stage in context.later() if not _is_map(stage)), None)
        if not isinstance(after, Shard):
            return self.chunks
        step = math.gcd(self.chunks, after.num_shards * after.unit)
        return self.chunks // step * min(step, after.unit)

    def _check_mixing(self, context: Context) -> None:
        lanes = self._own_lanes(context)
        pools = [
            _core.describe_pool(source.pool(listing, context.links.graph))
            for source, listing in _sources(context.inputs())
        ]
        self._check_workers(context, pools)
        rows, chunks = (sum(pool[name] for pool in pools) for name in ("rows", "chunks"))
        if lanes < min(_FEWEST_MIXED, chunks):
            enough = math.ceil(self.chunks * _FEWEST_MIXED / lanes)
            self._warn(
                f"mixes rows of only {counted(lanes, 'chunk')} at a time on each rank, which is a "
                f"poor shuffle of sorted data: pass chunks={enough} or more"
            )
        for pool in pools:
            in_use = min(pool["chunks"], math.ceil(lanes * pool["rows"] / max(1, rows)))
            needed = pool["kept_bytes"] * in_use // max(1, pool["chunks"])
            if needed > pool["memory"]:
                self._warn(
                    f"keeps about {size(needed)} of chunks in use on each rank, and memory= is "
                    f"{size(pool['memory'])}, so they will be read over and over: raise the "
                    "source's memory=, or lower chunks="
                )

    def _check_workers(self, context: Context, pools: list[dict[str, int]]) -> None:
        """A dynamic split is a run of positions, so it has rows of every lane."""
        stage = next((each for each in context.later() if isinstance(each, Distribute)), None)
        if not stage or stage.options.policy != "dynamic" or stage.options.cluster == 1:
            return
        if any(pool["kept_bytes"] > pool["memory"] for pool in pools):
            self._warn(
                f"before {stage} has every worker read every chunk, in every epoch: pass "
                'policy="file" to distribute, which gives each worker its own files, but no '
                "fixed order and no saved state"
            )

    def _warn(self, problem: str) -> None:
        self._warned = True
        warnings.warn(f"shuffle(chunks={self.chunks}) {problem}", stacklevel=1)


def shuffle_chunks_stage(
    graph: Graph, seed: int, chunks: Any, buffer_size: Any, reshuffle: bool
) -> ShuffleChunks:
    """Check the arguments, and what comes before it."""
    chunks = _arguments.integer("chunks", chunks, least=1, most=_MOST_CHUNKS)
    if buffer_size is not None:
        raise ValueError("chunks= is for indexed files and buffer_size= for streams: give only one")
    list(_sources(graph))
    return ShuffleChunks(seed, chunks, reshuffle)
