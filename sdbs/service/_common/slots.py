"""Stable worker indices."""

import reprlib
import threading
from collections.abc import Iterable

from sdbs import _core


def checked_slots(slots: Iterable[str]) -> list[str]:
    listed = list(slots) if isinstance(slots, Iterable) and not isinstance(slots, str) else None
    if listed is None or not all(isinstance(slot, str) for slot in listed):
        raise TypeError(f"worker slots must be a list of addresses, not {reprlib.repr(slots)}")
    return listed


class WorkerIndexResolver:
    """Gives each worker a stable index from its address: that of its place in `slots`.

    An address is cut into host and port at its last colon, if only letters, digits, underscores or
    a placeholder follow it. A slot with no port, or with `%port%` or `%port_NAME%`, is open: the
    first worker from that host takes the first such slot for good. An empty list admits everyone.
    """

    def __init__(self, slots: Iterable[str]) -> None:
        self._slots = _core.Slots(*checked_slots(slots))
        self._lock = threading.Lock()

    def validate(self, address: str) -> None:
        """Raise `ServiceError` if the address's host is unlisted, or its slots are all taken."""
        with self._lock:
            self._slots.validate(address)

    def add(self, address: str) -> None:
        """Give the address a slot, unless it has one or there is none for it."""
        with self._lock:
            self._slots.add(address)

    def index(self, address: str) -> int:
        """The index of the address's slot. Raises `KeyError` if it holds none."""
        with self._lock:
            index = self._slots.find(address)
        if index < 0:
            raise KeyError(f"worker {address!r} holds no slot")
        return index
