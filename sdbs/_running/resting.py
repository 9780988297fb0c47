"""The threads that loaders keep between epochs."""

import collections
import os
import weakref

from sdbs import _core

# A program may hold thousands of datasets that it has iterated, each with a loader of its own.
_MOST_LOADERS = 4

_latest: "collections.OrderedDict[weakref.ref[_core.Threads], None]" = collections.OrderedDict()


def _stop_oldest(keep: int) -> None:
    while len(_latest) > keep:
        try:
            reference, _ = _latest.popitem(last=False)
        except KeyError:  # another thread was quicker
            return
        if threads := reference():
            threads.stop()


def note_resting(threads: _core.Threads) -> None:
    """A loader has finished an epoch. Only the latest few keep their threads."""
    reference = weakref.ref(threads)
    _latest.pop(reference, None)
    _latest[reference] = None
    _stop_oldest(_MOST_LOADERS)


# Python warns of a fork while there are other threads, however idle they are.
os.register_at_fork(before=lambda: _stop_oldest(0))
