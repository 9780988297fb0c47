"""Where a pass's time went."""

import collections
from collections.abc import Sequence
from dataclasses import dataclass, field

from sdbs import _core
from sdbs._display import Displayed, Table, counted, duration
from sdbs._failures import ErrorStats
from sdbs._graph import MOST_SHOWN, Graph
from sdbs._ops.file_source import bytes_read_per_byte
from sdbs._ops.ignore_errors import ignored_in
from sdbs._running.advice import Evidence, advise
from sdbs._sharding import Share

_MOST_NAMES = 4  # of one operation, in the table of a long graph


@dataclass(frozen=True)
class StageStats:
    """One stage's own work, summed over threads, with what was read ahead."""

    op: str
    name: str
    """The operation with its chief arguments, as in `map(decode)`."""
    calls: int
    """Elements that it made, or for `batch`, batches."""
    seconds: float


def _groups(stages: Sequence[StageStats]) -> list[list[int]]:
    """The indices of the stages that count as one. Only a long graph has more than one in a group.

    The thousand maps of a thousand concatenated datasets are one cost, with one remedy.
    """
    if len(stages) <= MOST_SHOWN:
        return [[index] for index in range(len(stages))]
    names = collections.Counter(op for op, _ in {(stage.op, stage.name) for stage in stages})
    varied = {op for op, count in names.items() if count > _MOST_NAMES}
    groups: dict[str, list[int]] = {}
    for index, (op, name) in enumerate((stage.op, stage.name) for stage in stages):
        groups.setdefault(op if op in varied else name, []).append(index)
    return list(groups.values())


def _merged(stages: Sequence[StageStats]) -> StageStats:
    if len(stages) == 1:
        return stages[0]
    first = stages[0]
    name = first.name if all(stage.name == first.name for stage in stages) else f"{first.op}(...)"
    calls, seconds = sum(stage.calls for stage in stages), sum(stage.seconds for stage in stages)
    return StageStats(first.op, f"{len(stages):,} x {name}", calls, seconds)


@dataclass(frozen=True, repr=False)
class LoaderStats(Displayed):
    """A loader's latest pass, so far. It prints as a table, with the advice below."""

    elements: int
    """How many were delivered."""
    seconds: float
    wait_seconds: float
    """The part of `seconds` that the loop spent waiting for its next element."""
    threads: int
    stages: tuple[StageStats, ...]
    bottleneck: StageStats | None = None
    """The stage that holds the loop up, or None if the loop hardly waited."""
    advice: str = "No pass has begun."
    """One sentence on what to do about it."""
    bytes_read_per_byte: float | None = None
    """Of sources such as `from_tar`: the bytes read so far, for each in the rows that they gave."""
    errors: ErrorStats = field(default_factory=ErrorStats)
    """The failures that `ignore_errors` ignored."""

    def _table(self) -> Table:
        work = sum(stage.seconds for stage in self.stages) or 1
        merged = [_merged([self.stages[at] for at in group]) for group in _groups(self.stages)]
        rows = [
            (
                stage.name,
                f"{stage.calls:,}",
                duration(stage.seconds),
                duration(stage.seconds / max(stage.calls, 1)),
                f"{stage.seconds / work:.0%}",
            )
            for stage in merged
        ]
        summary = (
            f"{counted(self.elements, 'element')} in {duration(self.seconds)} on "
            f"{counted(self.threads, 'thread')}; the loop waited {duration(self.wait_seconds)} "
            f"({self.wait_seconds / (self.seconds or 1):.0%})"
        )
        if self.bytes_read_per_byte is not None:
            summary += f"; {self.bytes_read_per_byte:.2f} bytes read for each delivered"
        if self.errors:
            summary += f"; {counted(self.errors.count, 'failure')} ignored"
        header = ("stage", "calls", "time", "per call", "share")
        return Table("Loader", summary if rows else "", header, rows, self.advice)


@dataclass(frozen=True)
class Timings:
    """All that a pass's stats take from clocks, and so all that depends on the machine."""

    meters: Sequence[tuple[int, float, float, float]]  # as `Plan.meters` gives them
    waited: float
    seconds: float
    gil_probes: tuple[int, int]  # those that found the GIL taken, and all of them
    busy_cores: float


def read_timings(plan: _core.Plan, run: _core.Pass) -> Timings:
    return Timings(plan.meters(), run.wait_seconds, run.seconds, run.gil_probes, run.busy_cores)


def measure(
    graph: Graph,
    plan: _core.Plan,
    run: _core.Pass,
    epoch: int,
    shares: tuple[Share, ...],
    may_grow: bool,
) -> LoaderStats:
    timings = read_timings(plan, run)
    meters, waited, seconds = timings.meters, timings.waited, timings.seconds
    stages = tuple(
        StageStats(stage.op, stage.name, calls, seconds)
        for stage, (calls, seconds, *_) in zip(graph, meters, strict=True)
    )
    measured = run.delivered, seconds, waited, run.threads, stages
    found_taken, probes = timings.gil_probes
    groups = _groups(stages)

    def by_group(times: list[float]) -> list[float]:
        """Each group's total goes to its slowest stage, which the advice then names."""
        totals = [0.0] * len(times)
        for group in groups:
            totals[max(group, key=lambda at: stages[at].seconds)] = sum(times[at] for at in group)
        return totals

    evidence = Evidence(
        graph=graph,
        seconds=by_group([stage.seconds for stage in stages]),
        computing=by_group([spent * share for _, spent, share, _ in meters]),
        asleep=by_group([spent * share for _, spent, _, share in meters]),
        waited=waited,
        duration=seconds,
        gil_in_use=found_taken >= max(2, 0.6 * probes),
        busy_cores=timings.busy_cores,
        threads=run.threads,
        may_grow=may_grow,
        epoch=epoch,
        dealt_by_data=any(share.policy == "data" and share.num_shards > 1 for share in shares),
    )
    culprit, advice = advise(evidence)
    bottleneck = None if culprit is None else stages[culprit]
    return LoaderStats(*measured, bottleneck, advice, bytes_read_per_byte(graph), ignored_in(plan))
