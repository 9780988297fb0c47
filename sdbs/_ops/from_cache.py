"""`sdbs.from_cache`."""

import contextlib
import os
from collections.abc import Iterable
from functools import partial
from typing import Any

from sdbs import _arguments, _core
from sdbs._cache import folders, stats
from sdbs._display import printable
from sdbs._errors import CorruptDataError
from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, RowsVersion, Stage, Varies
from sdbs._process_local import ProcessLocal

_MOST_LISTED = 5


def _open_complete(folder: str) -> _core.CacheStore:
    store = _core.inspect_cache(os.fsencode(folder))
    facts, now = store.describe(), stats.measure(store)
    if now.state != "ready":
        held = (
            f"{now.rows:,} of {facts['length']:,} rows" if facts["sized"] else "no finished build"
        )
        raise ValueError(
            f"the cache in {folder!r} is not complete: it has {held}. Run one whole pass over the "
            "dataset that fills it, without auto_shard or drop_remainder"
        )
    with contextlib.suppress(OSError):  # so that `prune --older-than` sees that it is in use
        os.utime(os.path.join(folder, "header"))
    return store


class _Opened:
    """The store, in one process."""

    def __init__(self, folder: str, fingerprint: str, length: int) -> None:
        self._folder, self._expected = folder, (fingerprint, length)
        self.store: _core.CacheStore | None = None

    def current(self) -> _core.CacheStore:
        store = self.store
        if not (store and store.is_current()):
            store = _open_complete(self._folder)
            facts = store.describe()
            if (facts["fingerprint"], facts["length"]) != self._expected:
                raise ValueError(
                    f"the cache in {self._folder!r} was replaced by another: call from_cache again"
                )
            self.store = store
        return store


class FromCache(Stage):
    op = "from_cache"
    inputs = 0
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = True
    keeps_position = False
    holds_only_data = True
    has_rows_at_hand = True

    def __init__(self, folder: str, fingerprint: str, length: int) -> None:
        self.folder = folder
        self.fingerprint = fingerprint
        self.length = length
        self.opened = ProcessLocal(partial(_Opened, folder, fingerprint, length))

    @property
    def params(self) -> dict[str, Any]:
        return {"folder": self.folder}

    def arguments(self) -> str:
        return repr(self.folder)

    def order_fields(self) -> tuple[int | str, ...]:
        return self.length, self.fingerprint

    def files(self, context: Context) -> Iterable[str]:
        # A cache that was removed and filled again may hold other rows under its old fingerprint.
        return [os.path.join(self.folder, "rows")]

    def identity(self) -> dict[str, Any]:
        return {"fingerprint": self.fingerprint, "length": self.length}

    def rows_version(self) -> RowsVersion:
        return RowsVersion(self.opened.get().current().describe()["identity"])

    def for_core(self, context: Context) -> Description:
        store = self.opened.get().current() if context.running else None
        return {
            "kind": "cache",
            "cache": store,
            "filling": None,
            "length": self.length,
            "warm": True,
        }


def _summary(folder: str) -> str:
    try:
        store = _core.inspect_cache(os.fsencode(folder))
    except (OSError, CorruptDataError):
        return printable(f"{folder}  unreadable")
    return printable(f"{folder}  {stats.measure(store).state}  {store.describe()['label']}")


def _only_cache_in(folder: str) -> str:
    if os.path.isfile(os.path.join(folder, "header")):
        return folder
    caches = [each for each in folders.stored_in(folder) if os.path.isfile(f"{each}/header")]
    if not caches:
        raise FileNotFoundError(
            f"there is no cache in {folder!r}: give the path that cache() was given, or one of "
            "the folders in it"
        )
    if len(caches) > 1:
        listed = "".join(f"\n  {_summary(each)}" for each in caches[:_MOST_LISTED])
        raise ValueError(
            f"{folder!r} holds {len(caches):,} caches, so name one. `sdbs cache list` shows them "
            f"all:{listed}"
        )
    return caches[0]


def from_cache_stage(folder: Any) -> FromCache:
    chosen = _only_cache_in(_arguments.folder("folder", folder))
    store = _open_complete(chosen)
    facts = store.describe()
    stage = FromCache(chosen, facts["fingerprint"], facts["length"])
    stage.opened.get().store = store
    return stage
