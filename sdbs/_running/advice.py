"""Names the stage that a waiting loop waits for, and says in one sentence what would help.

A rule speaks only where the measurements or the graph bear it out, and its remedy is one that
sdbs would accept for this graph. The first rule to speak wins.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sdbs._display import printable
from sdbs._errors import ShardError
from sdbs._files.advice import for_file_source
from sdbs._graph import Graph, Links, bind, subgraph, subgraph_start
from sdbs._images import advice as pictures
from sdbs._ops.cache import Cache
from sdbs._ops.distribute import Distribute
from sdbs._ops.filter import Filter
from sdbs._ops.from_generator import FromGenerator
from sdbs._ops.read_files import ReadFiles
from sdbs._ops.shard import Shard
from sdbs._ops.shuffle import Shuffle
from sdbs._ops.stage import Count, Stage, Varies
from sdbs._sharding import rewrite

_NOTABLE_WAIT = 0.1  # below this share of the pass, the loop hardly waited
_NOTABLE_SHARE = 0.25  # a stage that computes for this share of the pass may starve the loop


@dataclass(frozen=True)
class Evidence:
    graph: Graph  # resolved
    seconds: Sequence[float]  # by stage
    computing: Sequence[float]  # of those
    asleep: Sequence[float]  # of those: on storage, on a lock or for the GIL
    waited: float
    duration: float
    gil_in_use: bool  # for most of the time that the loop waited
    busy_cores: float  # by the whole process, while the loop waited
    threads: int
    may_grow: bool
    epoch: int
    dealt_by_data: bool  # several ranks, under the "data" policy

    def up_to(self, index: int) -> Graph:
        return subgraph(self.graph, index)

    def later(self, index: int) -> Iterator[int]:
        """The stages that the elements of this one go on to."""
        return Links(self.graph).later(index)

    def _uncached(self, index: int) -> Iterator[int]:
        """The stages whose elements reach this one through no cache."""
        start = subgraph_start(self.graph, index)
        while index >= start:
            yield index
            is_cache = isinstance(self.graph[index], Cache)
            index = (subgraph_start(self.graph, index) if is_cache else index) - 1

    def from_a_generator(self, index: int) -> bool:
        """Whether this stage reads a generator's stream, which may be endless and cannot be cut."""
        return any(isinstance(self.graph[each], FromGenerator) for each in self._uncached(index))

    def from_one_file(self, index: int) -> bool:
        """Whether this stage reads a stream of one file, which cannot be cut either."""
        readers = [at for at in self._uncached(index) if isinstance(self.graph[at], ReadFiles)]
        return [bind(self.up_to(each - 1), running=False).length for each in readers] == [1]

    def holds_gil(self, index: int) -> bool:
        # The share keeps some other thread's use of the GIL from being blamed on this stage.
        return (
            self.gil_in_use
            and self.graph[index].calls_python
            and self.computing[index] > self.waited / 10
        )


def _prevents_cache(stage: Stage, indexed: bool) -> bool:
    return stage.changes_count is Count.ENDLESS or stage.cache_refusal(indexed) is not None


def _lets_shuffle_pass(stage: Stage) -> bool:
    """Whether a shuffle before this stage could come after it instead."""
    is_plain = stage.varies_by_epoch is Varies.NOTHING and not isinstance(stage, Distribute)
    return isinstance(stage, Shuffle | Shard) or (stage.is_map and is_plain)


def _workers(evidence: Evidence, index: int) -> str | None:
    stage = evidence.graph[index]
    if not isinstance(stage, Distribute):
        return None
    policy = stage.options.policy
    if evidence.from_a_generator(index) and policy not in ("hint", "off"):
        uncut = "a generator", "start from an indexed source or files"
    elif evidence.from_one_file(index) and policy == "dynamic":
        uncut = "a file", "put .cache() after the reader, which makes it indexed"
    else:
        uncut = None
    if uncut:
        return (
            f"The loop waits for one worker of {evidence.graph[index]}, since {uncut[0]} cannot be "
            f"divided: {uncut[1]}."
        )
    start = "" if evidence.epoch else ", which in a first epoch may be mostly their start"
    return (
        f"The loop waits for the workers of {evidence.graph[index]}{start}: add workers, or see "
        "what slows them in the stats() of the same pipeline without distribute()."
    )


def _filling_cache(evidence: Evidence, index: int) -> str | None:
    # A cache stores rows in a pass where the stage before it has run.
    if isinstance(evidence.graph[index], Cache) and evidence.seconds[index - 1]:
        return "The time goes to storing rows while the cache fills: look again in the next epoch."
    if not any(isinstance(evidence.graph[each], Cache) for each in evidence.later(index)):
        return None
    if evidence.epoch:
        return (
            f"{evidence.graph[index]} is the bottleneck, since the cache still lacks rows: if "
            "cache_stats() says that it is full, raise memory= or give spill= a folder."
        )
    return (
        f"{evidence.graph[index]} is the bottleneck while the cache fills: "
        "later epochs skip it for every row that the cache has."
    )


def _shared_reading(evidence: Evidence, index: int) -> str | None:
    later = ((at, evidence.graph[at]) for at in evidence.later(index))
    shards = [(at, stage.num_shards) for at, stage in later if isinstance(stage, Shard)]
    if not shards or not evidence.dealt_by_data:
        return None
    shard, ranks = shards[0]
    whole = evidence.up_to(shard - 1)
    if not any(isinstance(stage, ReadFiles) for stage in whole):
        return None
    if any(isinstance(stage, Cache) for stage in whole):
        return None
    try:
        rewrite(whole, "file", ranks, 0)
    except ShardError:
        return None
    return (
        f"Every rank reads every file and keeps one element in {ranks}, and the time goes to "
        f'{evidence.graph[index]}: use auto_shard(policy="file") to give each rank its own files.'
    )


def _how_to_cache(evidence: Evidence, index: int) -> str | None:
    """None if a cache would be refused."""
    upstream = evidence.up_to(index)
    indexed = bind(upstream, running=False).indexed
    varying = [at for at, each in enumerate(upstream) if _prevents_cache(each, indexed)]
    if not varying:
        remedy = "add .cache() after it"
    elif all(map(_lets_shuffle_pass, upstream[varying[0] :])) and all(
        isinstance(upstream[at], Shuffle) for at in varying
    ):
        remedy = "move the shuffle after it, and put .cache() between them"
    else:
        return None
    return f"if the generator ends, {remedy}" if evidence.from_a_generator(index) else remedy


def _how_to_distribute(evidence: Evidence, index: int) -> str:
    if any(isinstance(each, Distribute) for each in evidence.up_to(index)):
        return "move it before distribute()"
    if evidence.from_a_generator(index):
        return "start from an indexed source or files, and add .distribute(n) for n processes"
    if evidence.from_one_file(index):
        return "put .cache() after the reader, and add .distribute(n) for n processes"
    return "add .distribute(n) after it, to run it in n processes"


def _how_to_overlap(evidence: Evidence, index: int) -> str | None:
    """None unless something keeps this stage from using all of the loader's threads."""
    stage = evidence.graph[index]
    if isinstance(stage, Filter):
        return "it is called in order, so move its slow part to a map() before it"
    if (limit := stage.threads) and limit < evidence.threads:
        return f"threads={limit} holds it back, so raise that if it is thread-safe"
    if stage.runs_in_parallel and stage.guard and stage.guard.reason:
        return "its calls take turns, so give each thread its own of what they share"
    return None


def _repeated_work(evidence: Evidence, index: int) -> str | None:
    stage, remedy = evidence.graph[index], _how_to_cache(evidence, index)
    if not remedy or not stage.worth_caching:
        return None
    return (
        f"{stage} is the bottleneck and, unless it has randomness of its own, repeats the same "
        f"work every epoch: {remedy}."
    )


def _work_done_before(evidence: Evidence, index: int) -> str | None:
    return _repeated_work(evidence, index) if evidence.epoch else None


def _no_threads(evidence: Evidence, index: int) -> str | None:
    if evidence.threads:
        return None
    return (
        f"With threads=0 the loop itself runs every stage, and {evidence.graph[index]} takes "
        "longest: leave threads unset, so that loading overlaps the loop."
    )


def _decoding_in_python(evidence: Evidence, index: int) -> str | None:
    remedy = pictures.for_python_decoding(evidence.graph[index])
    # Faster decoding is no help to a stage that mostly waits for storage.
    mostly_asleep = evidence.asleep[index] > 4 * evidence.computing[index]
    if not remedy or (mostly_asleep and not evidence.gil_in_use):
        return None
    return f"{evidence.graph[index]} is the bottleneck: {remedy}."


def _loading_pictures(evidence: Evidence, index: int) -> str | None:
    remedy = pictures.for_load_image(evidence.up_to(index))
    return remedy and f"{evidence.graph[index]} is the bottleneck: {remedy}."


def _reading_files(evidence: Evidence, index: int) -> str | None:
    remedy = for_file_source(evidence.graph, index, evidence.epoch)
    return remedy and f"{evidence.graph[index]} is the bottleneck: {remedy}."


def _gil(evidence: Evidence, index: int) -> str | None:
    stage = evidence.graph[index]
    if not evidence.holds_gil(index):
        return None
    remedy = _how_to_distribute(evidence, index)
    return f"{stage} is the bottleneck and holds the GIL, so more threads cannot help: {remedy}."


def _own_threads(evidence: Evidence, index: int) -> str | None:
    """A function that hands its work to a library's threads sleeps, though nothing is idle."""
    stage = evidence.graph[index]
    unaccounted = evidence.busy_cores - sum(evidence.computing) / (evidence.duration or 1)
    if not stage.calls_python or not _sleeps(evidence, index) or unaccounted < 0.5:
        return None
    remedy = _how_to_cache(evidence, index) or "make it cheaper"
    return (
        f"{stage} is the bottleneck, and waits for other threads, probably its own library's, "
        f"which keep {unaccounted:.1f} cores busy: more loader threads cannot help, so {remedy}."
    )


def _sleeps(evidence: Evidence, index: int) -> bool:
    return evidence.asleep[index] >= 0.5 * (evidence.seconds[index] or 1)


def _storage(evidence: Evidence, index: int) -> str | None:
    asleep = evidence.asleep[index] / (evidence.seconds[index] or 1)
    # Threads that queue for the GIL sleep too, but then one of them is always computing.
    computes = evidence.gil_in_use or sum(evidence.computing) > evidence.waited / 2
    if not _sleeps(evidence, index) or computes:
        return None
    remedy = (
        _how_to_overlap(evidence, index)
        or _how_to_cache(evidence, index)
        or "read the data before anything random, and put .cache() after that"
    )
    if not evidence.may_grow and evidence.graph[index].runs_in_parallel:
        remedy += f", or raise the loader's threads={evidence.threads}"
    return (
        f"The time goes to storage or another wait, since {evidence.graph[index]} sleeps for "
        f"{asleep:.0%} of its time: {remedy}, or use faster storage."
    )


def _limited(evidence: Evidence, index: int) -> str | None:
    if not (remedy := _how_to_overlap(evidence, index)):
        return None
    return (
        f"{evidence.graph[index]} is the bottleneck: {remedy}, or "
        f"{_how_to_distribute(evidence, index)}."
    )


def _plain(evidence: Evidence, index: int) -> str:
    stage = evidence.graph[index]
    if stage.calls_python:
        remedy = f"make it cheaper, or {_how_to_distribute(evidence, index)}"
    else:
        remedy = "it runs no Python, so only smaller elements or larger batches make it cheaper"
    share = evidence.seconds[index] / (sum(evidence.seconds) or 1)
    return f"{stage} is the bottleneck, with {share:.0%} of the pipeline's work: {remedy}."


_RULES: tuple[Callable[[Evidence, int], str | None], ...] = (
    _workers,
    _filling_cache,
    _shared_reading,
    _decoding_in_python,
    _work_done_before,
    _no_threads,
    _gil,
    _reading_files,
    _own_threads,
    _storage,
    _limited,
    _loading_pictures,
    _repeated_work,
)


def _turn_taking(graph: Graph) -> str:
    """A sentence to add if some stage's calls take turns unasked, and otherwise nothing."""
    for index, stage in enumerate(graph):
        if stage.runs_in_parallel and stage.guard and (reason := stage.guard.reason):
            if any(isinstance(graph[at], Distribute) for at in Links(graph).later(index)):
                continue
            return (
                f" {stage} runs one call at a time, since it reaches {printable(reason)}: pass "
                "threads= if that is safe to share, or add .distribute(n) for n processes that "
                "each open their own."
            )
    return ""


def _reassure(evidence: Evidence) -> str:
    """For a loop that hardly waited. Its own waits for the GIL, inside its step, cannot be seen."""
    in_python = (i for i, stage in enumerate(evidence.graph) if stage.calls_python)
    index = max(in_python, key=evidence.computing.__getitem__, default=None)
    share = 0 if index is None else evidence.computing[index] / (evidence.duration or 1)
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    if index is None or share < _NOTABLE_SHARE or not has_gil:
        return "The loop is not waiting for data, so a faster pipeline would gain little."
    return (
        f"The loop is not waiting for data, but {evidence.graph[index]} computes for "
        f"{min(share, 1):.0%} of the pass, and if it holds the GIL it slows the loop's own step: "
        f"{_how_to_distribute(evidence, index)}."
    )


def advise(evidence: Evidence) -> tuple[int | None, str]:
    """The index of the bottleneck, or None if the loop hardly waited; and the advice."""
    if evidence.waited <= _NOTABLE_WAIT * evidence.duration:
        return None, _reassure(evidence) + _turn_taking(evidence.graph)
    indices = range(len(evidence.graph))
    # A stage that queues for the GIL looks slow, but it is the holder that slows it.
    index = max(indices, key=evidence.computing.__getitem__)
    if not evidence.holds_gil(index):
        index = max(indices, key=evidence.seconds.__getitem__)
    sentences = filter(None, (rule(evidence, index) for rule in _RULES))
    return index, next(sentences, _plain(evidence, index)) + _turn_taking(evidence.graph)
