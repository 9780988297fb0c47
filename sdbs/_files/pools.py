"""What the sources of records and of tables have in common once they are open."""

import contextlib
import os
import warnings
from pathlib import Path
from typing import Any, Protocol

from sdbs._display import size
from sdbs._machine import usable_cpus
from sdbs._storage import File

_REMOTE_FETCHES = 16


class Opened(Protocol):
    """Files whose indexes or footers have been read."""

    files: list[File]
    rows: list[int]  # of each

    def start(self, memory: int) -> Any:
        """Make the core's pool of their chunks."""


class Opener(Protocol):
    """A format with its options. It is pickled for workers."""

    kind: str  # of the core's operation

    def open(self, files: list[File]) -> Opened: ...


def default_memory() -> int:
    """A quarter of the machine's or container's memory, shared out among its ranks."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            memory = min(memory, int(Path("/sys/fs/cgroup", name).read_text()))
    return memory // 4 * usable_cpus() // max(usable_cpus(shared=False), usable_cpus())


def fetch_threads(any_remote: bool) -> int:
    return max(usable_cpus(), _REMOTE_FETCHES if any_remote else 2)


def warn_of_rereading(op: str, memory: int) -> None:
    warnings.warn(
        f"{op} reads a whole chunk, or sends a request, for every few rows, since they are wanted "
        f"in no order and the files do not fit its memory={size(memory)}: use shuffle(chunks=64) "
        "right after it, with as many chunks as fit in memory=; or raise memory=, or cache() it",
        stacklevel=1,
    )
