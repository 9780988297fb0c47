"""What the core asks of Python while it fills a cache, and the build of a stream."""

import contextlib
import contextvars
import os
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from sdbs import _core
from sdbs._cache import schema
from sdbs._fingerprint.fingerprint import Fingerprint, Hashes, differing, keep_fingerprints
from sdbs._fingerprint.settings import Names
from sdbs._graph import Graph, bind, most_threads
from sdbs._machine import usable_cpus

UNCACHED = "Rows that it does not have are computed each time"


class _BuildOptions(NamedTuple):
    threads: int | None = None
    report: Callable[[int], object] | None = None


_build_options = contextvars.ContextVar("build options", default=_BuildOptions())  # noqa: B039


@contextlib.contextmanager
def building(threads: int | None, report: Callable[[int], object] | None = None) -> Iterator[None]:
    """Set how caches of streams are built, when this thread binds a graph to run.

    `report` gets the number of rows built so far, in this thread, about twenty times a second or
    more. It is not called while another process builds: `cache_stats().rows` counts those too.
    """
    token = _build_options.set(_BuildOptions(threads, report))
    try:
        yield
    finally:
        _build_options.reset(token)


def build_threads(graph: Graph) -> tuple[int, bool]:
    """The threads for work that the machine's other ranks wait for, and whether they adapt."""
    threads = _build_options.get().threads
    if threads is not None:
        return threads, False
    return max(usable_cpus(shared=False), most_threads(graph)), True


class Filling:
    """What csrc/binding/cache/fill.c calls while one plan stores rows in one cache.

    Rows must fit the fingerprint, so this watches for the user changing something that the
    functions read. What the functions change themselves, such as a counter, is allowed.
    """

    def __init__(
        self, store: _core.CacheStore, fingerprint: Fingerprint, announces_spill: bool
    ) -> None:
        self.store = store
        self.settled = False
        self._fingerprint = fingerprint
        self._announces_spill = announces_spill
        self._lock = threading.Lock()
        self._known: Any = None  # the schema, with what this process has learnt of its Nones
        self._begun = self._accepted = self._computed = self._edited = self._pure = False
        self._hashes_at_start: Hashes = {}
        self._own_changes: set[tuple[int, Names]] = set()  # what changed as the functions first ran

    def schema_of(self, element: Any) -> bytes:
        return schema.text(element)

    def admit(self, element: Any, stored: bytes) -> None:
        self._known = schema.admit(element, stored, self._known)

    def begin(self) -> None:
        """Called before rows are computed, which may be long after the first was delivered."""
        if self._begun:
            return
        with self._lock:
            if self._begun:
                return
            name, self._hashes_at_start = (
                self._fingerprint.settings.early_edit(),
                self._fingerprint.quick_hashes(),
            )
            self._begun = True
        if name:
            self._note_edit(name, "the rows after that are")

    def may_store(self) -> bool:
        """Called once rows have been computed, and before they are stored."""
        if not self._accepted:
            self._accept_own_changes()
        self._computed = True
        if not self._edited and (name := self._fingerprint.settings.quick_edit()):
            self._note_edit(name, "the rows after that are")
        return not self._edited

    def _accept_own_changes(self) -> None:
        with self._lock:
            if not self._accepted:
                self._fingerprint.settings.accept_own_changes()
                if self._hashes_at_start:
                    self._own_changes.update(
                        differing(self._hashes_at_start, self._fingerprint.quick_hashes())
                    )
            self._accepted, self._hashes_at_start = True, {}

    def settle(self) -> None:
        """Called when a pass ends: whatever changes from now on is the user's edit."""
        computed, self._computed, self.settled = self._computed, False, True
        settings = self._fingerprint.settings
        if not computed or self._pure:
            return
        changes, hashes_by_name = self._fingerprint.changes()
        if not changes:
            self._pure = True  # a worker of the service runs many short passes on one binding
            return
        noticed = self._edited or settings.quick_edit()
        # A change that the functions are not known to have made counts as the user's edit. During a
        # stream's build `begin` is not called, and the user is waiting and can edit nothing.
        edits = (" -> ".join(at[1]) for at in hashes_by_name if at not in self._own_changes)
        if name := settings.slow_edit() or (self._begun and not noticed and next(edits, None)):
            self.store.discard()
            self._note_edit(name, "its rows are")
        elif not noticed:
            keep_fingerprints(changes)

    def _note_edit(self, name: str, rows: str) -> None:
        self._edited = True
        warnings.warn(
            f"{name} was changed in the middle of a pass that was filling a cache, so {rows} not "
            "kept: change it between passes, or use it in a map after cache()",
            stacklevel=1,
        )

    def tell(self, news: int) -> None:
        facts = self.store.describe()
        folder, spill = os.fsdecode(facts["folder"]), os.fsdecode(facts["spill"])
        messages = {
            _core.NEWS_FULL: f"{self.store.shortage()}. {UNCACHED}",
            _core.NEWS_DAMAGED: f"the cache in {folder} is damaged: the rows that were lost are "
            "computed again",
            _core.NEWS_READ_ONLY: f"the cache in {folder} cannot be written. {UNCACHED}",
            _core.NEWS_RANDOM: "a row before cache() came out differently when it was computed "
            "twice, and the cache will repeat one version in every epoch: move what is random to "
            "a random_map after cache()",
        }
        if self._announces_spill:
            messages[_core.NEWS_SPILLED] = (
                f"the cache has outgrown its memory, and spills to {spill}: raise memory=, or "
                "give spill= a folder"
            )
        for bit, message in messages.items():
            if news & bit:
                warnings.warn(message, stacklevel=1)

    def build(self, stream: Graph) -> None:
        """Store all of a stream. On failure the caller unlocks the store, for the next in line."""
        (threads, adaptive), report = build_threads(stream), _build_options.get().report
        for stage in stream:
            stage.forget_inputs()
        rows = _core.Pass(bind(stream, running=True), threads=threads, adaptive=adaptive)
        try:
            more = True
            while more:
                more = self.store.extend(rows, self)
                if report:
                    report(self.store.describe()["length"])
        finally:
            rows.stop()
        self.store.finish()
        self.settle()
        if self._edited:
            self.store.discard()
