"""The fingerprint of a graph: equal for equal rows, and different if anything could change them."""

import collections
import os
import sys
from pathlib import Path
from typing import Any, NamedTuple

import xxhash

from sdbs._fingerprint import contents, packages
from sdbs._fingerprint.settings import Names, Settings
from sdbs._fingerprint.trace import Trace
from sdbs._graph import Graph, contexts, subgraph_start
from sdbs._ops.distribute import Distribute

_MOST_REMEMBERED = 256

# For each stage's index and chain of names: see Trace.
Places = dict[tuple[int, Names], int]


class _Reading(NamedTuple):
    """One stage at one moment."""

    digest: bytes
    unknown: list[tuple[str, object]]  # in words, and the object

    def identity(self) -> tuple[object, ...]:
        return (self.digest, *(id(thing) for _, thing in self.unknown))


# What a stage's own functions left behind them in a pass (a counter, a memo), and what the stage
# was before. The first is held so that the ids in its identity stay its own.
_left_by_passes: collections.OrderedDict[object, tuple[_Reading, _Reading]] = (
    collections.OrderedDict()
)


def _read(graph: Graph, settings: Settings, brief: bool = False) -> tuple[list[_Reading], Places]:
    """A brief reading leaves out the stages that only hold data."""
    readings = []
    places: Places = {}
    for index, stage in enumerate(graph):
        if brief and stage.holds_only_data:
            continue
        trace = Trace((stage.op, stage.identity()), stage.name, settings, brief)
        readings.append(_Reading(trace.digest, trace.unknown))
        places.update(((index, names), value) for names, value in trace.places.items())
    return readings, places


def _sources(modules: set[Any]) -> list[bytes]:
    """Workers import the user's modules from their files, which may differ from what is here."""
    own = (name for name in modules & sys.modules.keys() if not packages.version(name))
    paths = (getattr(sys.modules[name], "__file__", "") for name in own if name[:2] != "__")
    files = (Path(path) for path in paths if path and os.path.isfile(path))
    return sorted(xxhash.xxh3_128_digest(file.read_bytes()) for file in files)


class Fingerprint:
    """Of a resolved graph, as it is now."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        files = [
            contents.files_digest(stage.files(context))
            for stage, context in contexts(graph, running=True)
        ]
        self.settings = Settings()
        self._found, self._places = _read(graph, self.settings)
        for stage in graph:
            if (collection := stage.watched_collection()) is not None:
                self.settings.note_source(stage.name, collection)
        self.settings.narrow()
        if any(isinstance(stage, Distribute) for stage in graph):
            files += _sources(self.settings.modules)
        self._readings = [_left_by_passes.get(now.identity(), (now, now))[1] for now in self._found]
        digests = (reading.digest for reading in self._readings)
        self.digits = xxhash.xxh3_128_hexdigest(b"".join([*digests, *files]))
        # A key stands in for what cannot be read before it.
        keyed = {
            covered
            for index, stage in enumerate(graph)
            if stage.vouches_for_inputs
            for covered in range(subgraph_start(graph, index), index)
        }
        self.unknown = [
            unknown
            for index, reading in enumerate(self._readings)
            if index not in keyed
            for unknown in reading.unknown
        ]

    def glance(self) -> Places:
        return _read(self._graph, Settings(), brief=True)[1]

    def changes(self) -> tuple[list[tuple[_Reading, _Reading]], list[tuple[int, Names]]]:
        """What differs from when this was taken.

        The stages, as each is now and as it was; and the places that their code does not write.
        """
        latest, places = _read(self._graph, Settings())
        readings = zip(latest, self._found, self._readings, strict=True)
        stages = [(now, was) for now, found, was in readings if now.identity() != found.identity()]
        return stages, self._unexplained(places)

    def _unexplained(self, places: Places) -> list[tuple[int, Names]]:
        before, written = self._places, self.settings.written | self.settings.lazy
        changed = differing(before, places)
        added = [at for at in places.keys() - before.keys() if at[1][-1] in written]
        added += [at for at in changed if at[1][-1] in self.settings.lazy]
        # What gained an attribute from the functions differs alike under each of its names.
        holders = {(index, names[:-1]) for index, names in added}
        growth = {(before.get(at), places.get(at)) for at in holders}
        changed = [at for at in changed if (before[at], places[at]) not in growth]
        return [at for at in changed if written.isdisjoint(at[1])]


def differing(before: Places, after: Places) -> list[tuple[int, Names]]:
    """A place that came or went needs no mention: what holds it differs too."""
    return [at for at, value in before.items() if after.get(at, value) != value]


def overlook(changes: list[tuple[_Reading, _Reading]]) -> None:
    """Let stages that their own functions changed keep the fingerprints that they had."""
    for now, was in changes:
        _left_by_passes[now.identity()] = now, was
        if len(_left_by_passes) > _MOST_REMEMBERED:
            _left_by_passes.popitem(last=False)
