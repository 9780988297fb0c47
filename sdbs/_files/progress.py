"""Tells how far a long indexing has got, on standard error."""

import contextlib
import sys
import threading
import time

from sdbs._display import counted, size

QUIET_SECONDS = 3.0
_SECONDS_BETWEEN_LOG_LINES = 30.0


class Stopped(Exception):
    """Ends a scan that nobody waits for any more."""


class Progress:
    """Scans call `advance` on their threads, and the thread that waits for them calls `show`."""

    def __init__(self, files: int, total_bytes: int) -> None:
        self.stop = threading.Event()
        self._files = files
        self._total_bytes = total_bytes
        self._lock = threading.Lock()
        self._files_done = self._bytes_done = 0
        self._next_line = time.monotonic() + QUIET_SECONDS
        self._shown = False

    def advance(self, bytes_done: int = 0, files_done: int = 0) -> None:
        if self.stop.is_set():
            raise Stopped
        with self._lock:
            self._bytes_done += bytes_done
            self._files_done += files_done

    def show(self, *, last: bool = False) -> None:
        if sys.stderr is None or not (self._shown if last else time.monotonic() >= self._next_line):
            return
        line = (
            f"sdbs: indexed {self._files_done:,} of {counted(self._files, 'file')}, "
            f"{size(self._bytes_done)} of {size(self._total_bytes)}"
        )
        with contextlib.suppress(OSError, ValueError):  # a closed stream must not stop the work
            in_place = sys.stderr.isatty()
            end = "" if in_place and not last else "\n"
            print(f"\r{line}  " if in_place else line, end=end, file=sys.stderr, flush=True)
            self._shown = True
            self._next_line = time.monotonic() + (0.5 if in_place else _SECONDS_BETWEEN_LOG_LINES)
