"""Names the stage that a waiting loop waits for, and says in one sentence what would help.

A rule speaks only where the measurements or the graph bear it out, and its remedy is one that
sdbs would accept for this graph. The first rule to speak wins.
"""

import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from sdbs._errors import ShardError
from sdbs._graph import Graph, Stage, bind, subgraph_start
from sdbs._sharding import rewrite

_NOTABLE_RIVAL = 0.25  # of the pass


@dataclass(frozen=True)
class Evidence:
    graph: Graph  # resolved
    seconds: Sequence[float]  # by stage
    computing: Sequence[float]  # of those
    asleep: Sequence[float]  # of those: on storage, on a lock or for the GIL
    waited: float
    duration: float
    gil_in_use: bool  # for most of the time that the loop waited
    threads: int
    may_grow: bool
    epoch: int
    dealt_by_data: bool  # several ranks, under the "data" policy

    def up_to(self, index: int) -> Graph:
        return self.graph[subgraph_start(self.graph, index) : index + 1]

    def later(self, index: int) -> Iterator[int]:
        """The stages that the elements of this one go on to."""
        following = range(index + 1, len(self.graph))
        return (each for each in following if subgraph_start(self.graph, each) <= index)

    def _uncached(self, index: int) -> Iterator[int]:
        """The stages whose elements reach this one through no cache."""
        for source in range(subgraph_start(self.graph, index), index + 1):
            if all(self.graph[each].op != "cache" for each in self.later(source) if each <= index):
                yield source

    def from_a_generator(self, index: int) -> bool:
        """Whether this stage reads a generator's stream, which may be endless and cannot be cut."""
        return any(self.graph[source].op == "from_generator" for source in self._uncached(index))

    def from_one_file(self, index: int) -> bool:
        """Whether this stage reads a stream of one file, which cannot be cut either."""
        readers = [source for source in self._uncached(index) if _is_reader(self.graph[source])]
        return [bind(self.up_to(each - 1), running=False).length for each in readers] == [1]

    def holds_gil(self, index: int) -> bool:
        # The share keeps some other thread's use of the GIL from being blamed on this stage.
        return (
            self.gil_in_use
            and _calls_python(self.graph[index])
            and self.computing[index] > self.waited / 10
        )


def _calls_python(stage: Stage) -> bool:
    return stage._description.get("function") is not None


def _is_reader(stage: Stage) -> bool:
    return bool(stage._inputs and stage._description.get("files"))


def _varies(stage: Stage) -> bool:
    """Whether a cache after this stage would be refused."""
    return (
        stage.op == "random_map"
        or (stage.op == "shuffle" and stage.params["reshuffle"])
        or (stage.op == "repeat" and stage.params["n"] is None)
    )


def _workers(evidence: Evidence, index: int) -> str | None:
    if evidence.graph[index].op != "distribute":
        return None
    policy = evidence.graph[index].params["policy"]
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
    if evidence.graph[index].op == "cache" and evidence.seconds[index - 1]:
        return "The time goes to storing rows while the cache fills: look again in the next epoch."
    if not any(evidence.graph[each].op == "cache" for each in evidence.later(index)):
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
    shard = next((i for i in evidence.later(index) if evidence.graph[i].op == "shard"), None)
    if shard is None or not evidence.dealt_by_data:
        return None
    whole, ranks = evidence.up_to(shard - 1), evidence.graph[shard].params["num_shards"]
    if not any(map(_is_reader, whole)) or any(stage.op == "cache" for stage in whole):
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
    varying = [position for position, each in enumerate(upstream) if _varies(each)]
    if not varying:
        remedy = "add .cache() after it"
    elif all(each.op in ("shuffle", "shard", "map") for each in upstream[varying[0] :]):
        remedy = "move the shuffle after it, and put .cache() between them"
    else:
        return None
    return f"if the generator ends, {remedy}" if evidence.from_a_generator(index) else remedy


def _how_to_distribute(evidence: Evidence, index: int) -> str:
    if any(each.op == "distribute" for each in evidence.up_to(index)):
        return "move it before distribute()"
    if evidence.from_a_generator(index):
        return "start from an indexed source or files, and add .distribute(n) for n processes"
    if evidence.from_one_file(index):
        return "put .cache() after the reader, and add .distribute(n) for n processes"
    return "add .distribute(n) after it, to run it in n processes"


def _how_to_overlap(evidence: Evidence, index: int) -> str | None:
    """None unless something keeps this stage from using all of the loader's threads."""
    stage = evidence.graph[index]
    if stage.op == "filter":
        return "it is called in order, so move its slow part to a map() before it"
    if (limit := stage.params.get("threads")) and limit < evidence.threads:
        return f"threads={limit} holds it back, so raise that if it is thread-safe"
    return None


def _repeated_work(evidence: Evidence, index: int) -> str | None:
    stage, remedy = evidence.graph[index], _how_to_cache(evidence, index)
    if not remedy or not _calls_python(stage) or stage.op in ("batch", "unbatch"):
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


def _gil(evidence: Evidence, index: int) -> str | None:
    stage = evidence.graph[index]
    if not evidence.holds_gil(index):
        return None
    remedy = _how_to_distribute(evidence, index)
    return f"{stage} is the bottleneck and holds the GIL, so more threads cannot help: {remedy}."


def _storage(evidence: Evidence, index: int) -> str | None:
    asleep = evidence.asleep[index] / (evidence.seconds[index] or 1)
    # Threads that queue for the GIL sleep too, but then one of them is always computing.
    if asleep < 0.5 or evidence.gil_in_use or sum(evidence.computing) > evidence.waited / 2:
        return None
    remedy = (
        _how_to_overlap(evidence, index)
        or _how_to_cache(evidence, index)
        or "read the data before anything random, and put .cache() after that"
    )
    if not evidence.may_grow and evidence.graph[index].op in ("map", "random_map", "from_sequence"):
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
    if _calls_python(stage):
        remedy = f"make it cheaper, or {_how_to_distribute(evidence, index)}"
    else:
        remedy = "it runs no Python, so only smaller elements or larger batches make it cheaper"
    share = evidence.seconds[index] / (sum(evidence.seconds) or 1)
    return f"{stage} is the bottleneck, with {share:.0%} of the pipeline's work: {remedy}."


_RULES: tuple[Callable[[Evidence, int], str | None], ...] = (
    _workers,
    _filling_cache,
    _shared_reading,
    _work_done_before,
    _no_threads,
    _gil,
    _storage,
    _limited,
    _repeated_work,
)


def reassure(evidence: Evidence) -> str:
    """For a loop that hardly waited. Its own waits for the GIL, inside its step, cannot be seen."""
    in_python = (i for i, stage in enumerate(evidence.graph) if _calls_python(stage))
    index = max(in_python, key=evidence.computing.__getitem__, default=None)
    share = 0 if index is None else evidence.computing[index] / (evidence.duration or 1)
    has_gil = getattr(sys, "_is_gil_enabled", lambda: True)()
    if index is None or share < _NOTABLE_RIVAL or not has_gil:
        return "The loop is not waiting for data, so a faster pipeline would gain little."
    return (
        f"The loop is not waiting for data, but {evidence.graph[index]} computes for "
        f"{min(share, 1):.0%} of the pass, and if it holds the GIL it slows the loop's own step: "
        f"{_how_to_distribute(evidence, index)}."
    )


def advise(evidence: Evidence) -> tuple[int, str]:
    """The index of the bottleneck, and the advice."""
    indices = range(len(evidence.graph))
    # A stage that queues for the GIL looks slow, but it is the holder that slows it.
    index = max(indices, key=evidence.computing.__getitem__)
    if not evidence.holds_gil(index):
        index = max(indices, key=evidence.seconds.__getitem__)
    sentences = filter(None, (rule(evidence, index) for rule in _RULES))
    return index, next(sentences, _plain(evidence, index))
