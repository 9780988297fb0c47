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

# A hash for each variable or attribute, by its stage's index and the names that lead to it.
Hashes = dict[tuple[int, Names], int]


class _StageDigest(NamedTuple):
    """One stage at one moment."""

    digest: bytes
    unknown: list[tuple[str, object]]  # what could not be read: in words, and the object

    def identity(self) -> tuple[object, ...]:
        return (self.digest, *(id(thing) for _, thing in self.unknown))


# A function may change its own counter or memo during a pass, and should still find its cache in
# the next. This maps the stage as the pass left it to (that same digest, the digest from before).
# The first is held so that no other object gets one of the ids in its key.
_changed_by_own_code: collections.OrderedDict[object, tuple[_StageDigest, _StageDigest]] = (
    collections.OrderedDict()
)


@contents.listing_mappings_once()
def _read(
    graph: Graph, settings: Settings, brief: bool = False
) -> tuple[list[_StageDigest], Hashes]:
    """A brief reading leaves out the stages that only hold data."""
    readings = []
    hashes_by_name: Hashes = {}
    for index, stage in enumerate(graph):
        if brief and stage.holds_only_data:
            continue
        trace = Trace((stage.op, stage.identity()), stage.name, settings, brief)
        readings.append(_StageDigest(trace.digest, trace.unknown))
        hashes_by_name.update(
            ((index, names), value) for names, value in trace.hashes_by_name.items()
        )
    return readings, hashes_by_name


def _module_digests(modules: set[Any]) -> list[bytes]:
    """Workers import the user's modules from their files, which may differ from what is here."""
    own = (name for name in modules & sys.modules.keys() if not packages.version(name))
    paths = (getattr(sys.modules[name], "__file__", "") for name in own if name[:2] != "__")
    files = (Path(path) for path in paths if path and os.path.isfile(path))
    return sorted(xxhash.xxh3_128_digest(file.read_bytes()) for file in files)


class Fingerprint:
    """The fingerprint of a resolved graph, as its code and data are now."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        files = [
            contents.files_digest(stage.files(context), stage.storage_options)
            for stage, context in contexts(graph, running=True)
        ]
        self.settings = Settings()
        self._found, self._hashes_by_name = _read(graph, self.settings)
        for stage in graph:
            if (collection := stage.watched_collection()) is not None:
                self.settings.note_source(stage.name, collection)
        self.settings.select_checks()
        if any(isinstance(stage, Distribute) for stage in graph):
            files += _module_digests(self.settings.modules)
        self._readings = [
            _changed_by_own_code.get(now.identity(), (now, now))[1] for now in self._found
        ]
        digests = (reading.digest for reading in self._readings)
        self.digits = xxhash.xxh3_128_hexdigest(b"".join([*digests, *files]))
        # With cache(key=...) the user answers for what cannot be read in the stages before it.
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

    def quick_hashes(self) -> Hashes:
        """The hashes as they are now, without reading files or large arrays."""
        return _read(self._graph, Settings(), brief=True)[1]

    def changes(self) -> tuple[list[tuple[_StageDigest, _StageDigest]], list[tuple[int, Names]]]:
        """What differs from when this was taken.

        That is each changed stage's digest, now and before, and the changed names that the
        functions' code does not write.
        """
        latest, hashes_by_name = _read(self._graph, Settings())
        readings = zip(latest, self._found, self._readings, strict=True)
        stages = [(now, was) for now, found, was in readings if now.identity() != found.identity()]
        return stages, self._changed_by_others(hashes_by_name)

    def _changed_by_others(self, hashes_by_name: Hashes) -> list[tuple[int, Names]]:
        before, written = self._hashes_by_name, self.settings.written | self.settings.lazy
        changed = differing(before, hashes_by_name)
        added = [at for at in hashes_by_name.keys() - before.keys() if at[1][-1] in written]
        added += [at for at in changed if at[1][-1] in self.settings.lazy]
        # An object to which the functions added an attribute has a new hash under every name that
        # leads to it. Those all change from the same old hash to the same new one.
        holders = {(index, names[:-1]) for index, names in added}
        growth = {(before.get(at), hashes_by_name.get(at)) for at in holders}
        changed = [at for at in changed if (before[at], hashes_by_name[at]) not in growth]
        return [at for at in changed if written.isdisjoint(at[1])]


def differing(before: Hashes, after: Hashes) -> list[tuple[int, Names]]:
    """The names whose hash changed. If one was added or removed, its holder's hash changed."""
    return [at for at, value in before.items() if after.get(at, value) != value]


def keep_fingerprints(changes: list[tuple[_StageDigest, _StageDigest]]) -> None:
    """Let stages that their own functions changed keep the fingerprints that they had."""
    for now, was in changes:
        _changed_by_own_code[now.identity()] = now, was
        if len(_changed_by_own_code) > max(_MOST_REMEMBERED, len(changes)):
            _changed_by_own_code.popitem(last=False)
