"""The fingerprint of a graph: equal for equal rows, and different if anything could change them."""

import collections
import os
import sys
import time
from array import array
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from sdbs._fingerprint import contents, packages
from sdbs._fingerprint.recent import RecentTraces
from sdbs._fingerprint.settings import Names, Settings, Watch
from sdbs._fingerprint.trace import Trace
from sdbs._graph import Context, Graph, contexts, subgraph_start
from sdbs._ops.distribute import Distribute
from sdbs._ops.stage import Stage

_MOST_REMEMBERED = 256

# A variable or attribute: its stage's index, and the names that lead to it.
Place = tuple[int, Names]
Hashes = dict[Place, int]


class _StageDigest(NamedTuple):
    """One stage at one moment."""

    digest: bytes
    unknown: list[tuple[str, object]]  # what could not be read: in words, and the object

    def identity(self) -> tuple[object, ...]:
        return (self.digest, *(id(thing) for _, thing in self.unknown))


class Reading(NamedTuple):
    """All that was found in one stage. Caches in one chain share those of their common stages."""

    stage: Stage
    trace: Trace
    files: bytes
    each_file: "array[int]"  # a hash of its path, and one of its size and time


class Shared:
    """What the fingerprints of one binding of a graph share, so that a chain costs linear time."""

    def __init__(self) -> None:
        self.readings: dict[object, Reading] = {}
        self.brief = RecentTraces(lambda stage: _trace(stage, brief=True))
        self.whole = RecentTraces(_trace)
        self.has_made_rows = False  # which the user's code may have seen, and answered with an edit
        self.has_idle_cache = False  # it has no room, so the stages before it run for later caches


# A function may change its own counter or memo during a pass, and should still find its cache in
# the next. This maps the stage as the pass left it to (that same digest, the digest from before).
# The first is held so that no other object gets one of the ids in its key.
_changed_by_own_code: collections.OrderedDict[object, tuple[_StageDigest, _StageDigest]] = (
    collections.OrderedDict()
)


def _trace(stage: Stage, *, brief: bool = False) -> Trace:
    return Trace((stage.op, stage.identity()), stage.name, Settings(), brief)


def _read(stage: Stage, context: Context) -> Reading:
    each_file = array("I")

    def note(path: str, facts: object) -> None:
        each_file.append(xxhash.xxh32_intdigest(ascii(path).encode()))
        each_file.append(xxhash.xxh32_intdigest(ascii(facts).encode()))

    files = contents.files_digest(stage.files(context), stage.storage_options, note)
    stage.check_open_files(time.monotonic())  # or old rows would be stored under new files' name
    trace = _trace(stage)
    if (collection := stage.watched_collection()) is not None:
        trace.settings.note_source(stage.name, collection)
    return Reading(stage, trace, files, each_file)


def _digest(trace: Trace) -> _StageDigest:
    return _StageDigest(trace.digest, trace.unknown)


def _hashes(traces: list[Trace]) -> Hashes:
    return {
        (index, names): value
        for index, trace in enumerate(traces)
        for names, value in trace.hashes_by_name.items()
    }


def _module_digests(modules: set[Any]) -> list[bytes]:
    """Workers import the user's modules from their files, which may differ from what is here."""
    own = (name for name in modules & sys.modules.keys() if not packages.version(name))
    paths = (getattr(sys.modules[name], "__file__", "") for name in own if name[:2] != "__")
    files = (Path(path) for path in paths if path and os.path.isfile(path))
    return sorted(xxhash.xxh3_128_digest(file.read_bytes()) for file in files)


def _since_other_caches(graph: Graph) -> list[Stage]:
    """Of a graph that ends with a cache, the stages that no earlier cache has behind it."""
    stages, index = [graph[-1]], len(graph) - 2
    while index >= 0:
        stages.append(graph[index])
        is_cache = type(graph[index]) is type(graph[-1])
        index = (subgraph_start(graph, index) if is_cache else index) - 1
    return stages


class Fingerprint:
    """The fingerprint of a resolved graph, as its code and data are now."""

    @contents.listing_mappings_once()
    def __init__(self, graph: Graph, shared: Shared | None = None) -> None:
        self._graph = graph
        self._since_other_caches = _since_other_caches(graph)
        self._watch: Watch | None = None
        self.readings: list[Reading] = []
        self._shared = shared or Shared()
        known = self._shared.readings
        keys: list[object] = []  # of each dataset that no stage has read yet
        for stage, context in contexts(graph, running=True):
            # A stage's files depend on its inputs too.
            key = (id(stage), *(keys.pop() for _ in range(stage.inputs)))
            if key not in known:
                known[key] = _read(stage, context)
                self._shared.whole.expect(stage, known[key].trace.digest)
            self.readings.append(known[key])
            keys.append(id(known[key]))
        self._traces = [reading.trace for reading in self.readings]
        files = [reading.files for reading in self.readings]
        if any(isinstance(stage, Distribute) for stage in graph):
            files += _module_digests(set().union(*(t.settings.modules for t in self._traces)))
        self._found = list(map(_digest, self._traces))
        self._kept = [
            _changed_by_own_code.get(now.identity(), (now, now))[1] for now in self._found
        ]
        self.digits = xxhash.xxh3_128_hexdigest(b"".join([*(s.digest for s in self._kept), *files]))
        # With cache(key=...) the user answers for what cannot be read in the stages before it.
        keyed = {
            covered
            for index, stage in enumerate(graph)
            if stage.vouches_for_inputs
            for covered in range(subgraph_start(graph, index), index)
        }
        self.unknown = [
            unknown
            for index, stage in enumerate(self._kept)
            if index not in keyed
            for unknown in stage.unknown
        ]

    @property
    def watch(self) -> Watch:
        """It is made when first needed, which a pass of hits never does."""
        if self._watch is None:
            self._watch = Watch([trace.settings for trace in self._traces])
        return self._watch

    def note_running(self, *, rows_leave: bool = False) -> None:
        """The functions run for this graph's last stage, so earlier looks at them are stale."""
        stages = self._graph if self._shared.has_idle_cache else self._since_other_caches
        self._shared.brief.forget(stages)
        self._shared.whole.forget(stages)
        self._shared.has_made_rows |= rows_leave

    def hashes_at_start(self) -> Hashes:
        if self._shared.has_made_rows:
            self._shared.brief.forget(self._graph)
        return self.quick_hashes()

    @contents.listing_mappings_once()
    def quick_hashes(self) -> Hashes:
        """The hashes as they are now, without reading files or large arrays."""
        return _hashes(self._shared.brief.of(self._graph))

    def lists_holding(self, places: set[Place]) -> set[Place]:
        """The lists and tuples in whose items those places are."""
        return {
            (index, names[:end])
            for index, names in places
            for end in range(2, len(names) + 1)
            if names[:end] in self._traces[index].lists
        }

    def is_data(self, place: Place) -> bool:
        """False for a random generator's state, and for a counter that a function assigns."""
        index, names = place
        trace = self._traces[index]
        is_random = any(names[:end] in trace.generators for end in range(len(names) + 1))
        return not is_random and not (names in trace.variables and names[-1] in self.watch.assigned)

    @contents.listing_mappings_once()
    def changes(self) -> tuple[list[tuple[_StageDigest, _StageDigest]], list[Place]]:
        """What differs from when this was taken.

        That is each changed stage's digest, now and before, and the changed names that the
        functions' code does not write.
        """
        traces = self._shared.whole.of(self._graph)
        digests = zip(map(_digest, traces), self._found, self._kept, strict=True)
        stages = [(now, was) for now, found, was in digests if now.identity() != found.identity()]
        return stages, self._changed_by_others(_hashes(traces)) if stages else []

    def _changed_by_others(self, hashes_by_name: Hashes) -> list[Place]:
        before, written = _hashes(self._traces), self.watch.written | self.watch.lazy
        changed = differing(before, hashes_by_name)
        added = [at for at in hashes_by_name.keys() - before.keys() if at[1][-1] in written]
        added += [at for at in changed if at[1][-1] in self.watch.lazy]
        # An object to which the functions added an attribute has a new hash under every name that
        # leads to it. Those all change from the same old hash to the same new one.
        holders = {(index, names[:-1]) for index, names in added}
        growth = {(before.get(at), hashes_by_name.get(at)) for at in holders}
        changed = [at for at in changed if (before[at], hashes_by_name[at]) not in growth]
        return [at for at in changed if written.isdisjoint(at[1])]


def differing(before: Hashes, after: Hashes) -> list[Place]:
    """The names whose hash changed. If one was added or removed, its holder's hash changed."""
    return [at for at, value in before.items() if after.get(at, value) != value]


def keep_fingerprints(changes: list[tuple[_StageDigest, _StageDigest]]) -> None:
    """Let stages that their own functions changed keep the fingerprints that they had."""
    for now, was in changes:
        _changed_by_own_code[now.identity()] = now, was
        if len(_changed_by_own_code) > max(_MOST_REMEMBERED, len(changes)):
            _changed_by_own_code.popitem(last=False)
