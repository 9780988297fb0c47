"""A process that runs the checking build, as tests/faults/inject.c shows it."""

import ctypes
import gc
import mmap
import os
import time

from support import PATIENCE

import sdbs


class Counters(ctypes.Structure):
    _fields_ = [(name, ctypes.c_long) for name in ("calls_until_fault", "blocks", "mapped")]


class Watched:
    def __init__(self, pid, counters):
        self.pid, self.counters = pid, counters

    @classmethod
    def this_process(cls):
        return cls(os.getpid(), Counters.in_dll(ctypes.CDLL(sdbs._core.__file__), "sdbs_counters"))

    @classmethod
    def started(cls, pid):
        with open(f"{os.environ['SDBS_COUNTERS']}/{pid}", "r+b") as file:
            return cls(pid, Counters.from_buffer(mmap.mmap(file.fileno(), 0)))

    def resources(self):
        """A process that has ended holds none."""
        try:
            threads, descriptors = (
                os.listdir(f"/proc/{self.pid}/{name}") for name in ("task", "fd")
            )
        except (FileNotFoundError, ProcessLookupError):
            return {}
        held = {"blocks": self.counters.blocks, "mapped": self.counters.mapped}
        return held | {"threads": len(threads), "descriptors": len(descriptors)}

    def leaked_since(self, before):
        """Threads leave in their own time, and there is no gate to wait on for that."""
        give_up = time.monotonic() + PATIENCE
        while leaked := {k: n - before[k] for k, n in self.resources().items() if n > before[k]}:
            if time.monotonic() > give_up:
                break
            gc.collect()
            time.sleep(0.001)
        return leaked
