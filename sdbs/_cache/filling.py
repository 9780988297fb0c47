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
from sdbs._display import printable
from sdbs._fingerprint.fingerprint import Fingerprint, Hashes, Place, differing, keep_fingerprints
from sdbs._graph import Graph, most_threads, needs_this_thread
from sdbs._machine import usable_cpus
from sdbs._thread_safety.guard import lending_to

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
    if needs_this_thread(graph):
        return 0, False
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
        self._own_changes: set[Place] = set()  # what changed as the functions first ran
        self._own_lists: set[Place] = set()  # whose items they change, as a map may its argument
        self._has_unchecked_rows = False

    def schema_of(self, element: Any) -> bytes:
        return schema.text(element)

    def admit(self, element: Any, stored: bytes) -> None:
        self._known = schema.admit(element, stored, self._known)

    def begin(self) -> None:
        """Called before rows are computed, which may be long after the first was delivered."""
        self._fingerprint.note_running()
        if self._begun:
            return
        with self._lock:
            if self._begun:
                return
            name, self._hashes_at_start = (
                self._fingerprint.watch.early_edit(),
                self._fingerprint.hashes_at_start(),
            )
            self._begun = True
        if name:
            self._note_edit(name, "the rows after that are")

    def may_store(self) -> bool:
        """Called once rows have been computed, and before they are stored."""
        # Nobody sees a stream's rows before it is built.
        self._fingerprint.note_running(rows_leave=self._begun)
        if not self._accepted:
            self._accept_own_changes()
        self._computed = True
        if not self._edited and (name := self._fingerprint.watch.quick_edit()):
            self._note_edit(name, "the rows after that are")
        return not self._edited

    def _accept_own_changes(self) -> None:
        with self._lock:
            if not self._accepted:
                fingerprint = self._fingerprint
                if before := self._hashes_at_start:
                    self._own_changes.update(differing(before, fingerprint.quick_hashes()))
                self._own_lists = fingerprint.lists_holding(self._own_changes)
                fingerprint.watch.accept_own_changes(self._is_in_own_list)
            self._accepted, self._hashes_at_start = True, {}

    def _is_in_own_list(self, place: Place) -> bool:
        index, names = place
        return any((index, names[:end]) in self._own_lists for end in range(len(names) + 1))

    def may_repeat(self) -> bool:
        """False if the functions changed the data that they were given."""
        return not any(map(self._fingerprint.is_data, self._own_changes))

    def sees_edit(self) -> bool:
        """Of what is quick to check."""
        return self._fingerprint.watch.quick_edit() is not None

    def discard_unchecked_rows(self) -> None:
        """For a loop of lookups that has found an edit, which may have reached its latest rows."""
        if self._has_unchecked_rows and not self.sees_edit():
            self.store.discard()

    def settle(self) -> None:
        """Called when a pass ends: whatever changes from now on is the user's edit."""
        computed, self._computed, self.settled = self._computed, False, True
        self._has_unchecked_rows |= computed and self._pure
        if not computed or self._pure:
            return
        changes, hashes_by_name = self._fingerprint.changes()
        if not changes:
            self._pure = True  # a worker of the service runs many short passes on one binding
            return
        watch = self._fingerprint.watch
        noticed = self._edited or watch.quick_edit()
        # A change that the functions are not known to have made counts as the user's edit. During a
        # stream's build `begin` is not called, and the user is waiting and can edit nothing.
        others = (at for at in hashes_by_name if at not in self._own_changes)
        edits = (" -> ".join(at[1]) for at in others if not self._is_in_own_list(at))
        if name := watch.slow_edit() or (self._begun and not noticed and next(edits, None)):
            self.store.discard()
            self._note_edit(name, "its rows are")
        elif not noticed:
            keep_fingerprints(changes)

    def _note_edit(self, name: str, rows: str) -> None:
        self._edited = True
        warnings.warn(
            f"{printable(name)} was changed in the middle of a pass that was filling a cache, so "
            f"{rows} not kept: change it between passes, or use it in a map after cache()",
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
                warnings.warn(printable(message), stacklevel=1)

    def _extensions(self, rows: _core.Pass) -> Iterator[bool]:
        more = True
        while more:
            yield (more := self.store.extend(rows, self))

    def build(self, stream: Graph, plan: _core.Plan) -> None:
        """Store all of a stream. On failure the caller unlocks the store, for the next in line."""
        (threads, adaptive), report = build_threads(stream), _build_options.get().report
        self._fingerprint.note_running()
        self._hashes_at_start = self._fingerprint.hashes_at_start()
        rows = _core.Pass(plan, threads=threads, adaptive=adaptive)
        try:
            for _ in lending_to(stream, self._extensions(rows)):
                if report:
                    report(self.store.describe()["length"])
        finally:
            rows.stop()
        self.store.finish()
        self.settle()
        if self._edited:
            self.store.discard()
