"""Picks the store for a URL, and keeps each one, with its connections, for the process."""

import os
import threading
from typing import Any

from sdbs import _optional
from sdbs._storage.copies import CopyingStore
from sdbs._storage.options import Options
from sdbs._storage.s3 import S3Store
from sdbs._storage.store import Store
from sdbs._storage.web import WebStore

_BY_CLASS = {"HTTPFileSystem": WebStore, "S3FileSystem": S3Store}

_lock = threading.RLock()
_stores: dict[object, Store] = {}
_inherited: list[object] = []


def _forget_stores() -> None:
    """The parent's connections are kept from being closed, since it still uses them."""
    global _lock, _stores
    _inherited.append(_stores)
    _lock, _stores = threading.RLock(), {}


os.register_at_fork(after_in_child=_forget_stores)


def _new_store(system: Any) -> Store:
    kind = type(system).__name__
    if kind == "SimpleCacheFileSystem" and not system.compression:
        return CopyingStore(system, _store_of(system.fs))
    return _BY_CLASS.get(kind, Store)(system)


def _store_of(system: Any) -> Store:
    if not system.cachable:  # an archive, which fsspec opens anew each time
        return _new_store(system)
    # fsspec makes an instance for each thread. Only some can be shared between threads.
    shared = system.async_impl or type(system).__name__ == "SimpleCacheFileSystem"
    settings = {name: each for name, each in system.storage_options.items() if name != "fo"}
    key = (type(system), repr(settings)) if shared else id(system)
    with _lock:
        if key not in _stores:
            _stores[key] = _new_store(system)
        return _stores[key]


def locate(url: str, options: Options) -> tuple[Store, str]:
    """The store that holds `url`, and its path there."""
    fsspec = _optional.load("fsspec", needed_for="reading a URL", extra="cloud")
    system, path = fsspec.url_to_fs(url, **options.for_fsspec())
    return _store_of(system), path
