"""Lets the caches of one chain share their looks at a stage while they are filled.

In `map(f).cache().map(g).cache()` both caches must notice a change to what `f` reads. But `f` runs
only for the first, so the second can use the first's look at `f`. The exception is that `g` may
change what `f` reads. Then `g`'s own stage has changed as well, and every stage is read again.
"""

import threading
from collections.abc import Callable, Iterable

from sdbs._fingerprint.trace import Trace
from sdbs._ops.stage import Stage


class RecentTraces:
    """Belongs to one binding of a graph, which keeps its stages alive."""

    def __init__(self, trace: Callable[[Stage], Trace]) -> None:
        self._trace = trace
        self._lock = threading.RLock()
        # Both are by the id of a stage.
        self._current: dict[int, Trace] = {}
        self._digests: dict[int, bytes] = {}

    def expect(self, stage: Stage, digest: bytes) -> None:
        """Say what a stage was like before it is first read here."""
        self._digests.setdefault(id(stage), digest)

    def forget(self, stages: Iterable[Stage]) -> None:
        with self._lock:
            for stage in stages:
                self._current.pop(id(stage), None)

    def of(self, stages: tuple[Stage, ...]) -> list[Trace]:
        with self._lock:
            unread = [stage for stage in stages if id(stage) not in self._current]
            if self._read(unread):
                self._current = {id(stage): self._current[id(stage)] for stage in unread}
                self._read([stage for stage in stages if id(stage) not in self._current])
            return [self._current[id(stage)] for stage in stages]

    def _read(self, stages: list[Stage]) -> bool:
        """Returns whether any has changed."""
        changed = False
        for stage in stages:
            trace = self._current[id(stage)] = self._trace(stage)
            changed |= self._digests.get(id(stage), trace.digest) != trace.digest
            self._digests[id(stage)] = trace.digest
        return changed
