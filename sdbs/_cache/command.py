"""`sdbs cache`: lists, verifies and removes caches."""

import argparse
import os
import sys
import time
from collections.abc import Callable
from typing import Any

from sdbs import _core
from sdbs._cache import folders, notes, stats
from sdbs._display import printable, size
from sdbs._errors import CorruptDataError

_DAY = 86_400


def _roots(path: str | None) -> list[str]:
    return [path] if path else [folders.memory_root(), str(folders.spill_root())]


def _caches(path: str | None) -> list[str]:
    """`path` is one cache, or a folder of them. None means those of `cache()`."""
    if path and not os.path.isdir(path):
        raise ValueError(f"there is no folder {path}")
    if path and folders.FINGERPRINT.fullmatch(os.path.basename(os.path.abspath(path))):
        return [os.path.abspath(path)]
    roots = filter(os.path.isdir, _roots(path))
    return sorted({folder for root in roots for folder in folders.stored_in(root)})


def _say(folder: str, text: str) -> None:
    print(printable(f"{folder}  {text}"))


def _inspect(folder: str) -> _core.CacheStore | None:
    try:
        return _core.inspect_cache(os.fsencode(folder))
    except FileNotFoundError:
        _say(folder, "unfinished: it is made afresh when it is next used")
        return None


def _list(folder: str, _: argparse.Namespace) -> bool:
    if store := _inspect(folder):
        now, facts = stats.measure(store), store.describe()
        of = f" of {facts['length']:,}" if facts["indexed"] else ""
        state: str = now.state
        if state == "building" and not store.has_other_users():
            # The next pass adds to an indexed cache, but must read a stream from its start.
            state = "partial" if facts["indexed"] else "abandoned"
        _say(folder, f"{state}  {now.rows:,}{of} rows  {size(now.bytes)}  {facts['label']}")
        if why := notes.explanation(folder):
            _say("", why)
    return True


def _verify(folder: str, _: argparse.Namespace) -> bool:
    if not (store := _inspect(folder)):
        return True
    facts = store.describe()
    if not facts["sized"]:
        _say(folder, "not built")
        return True
    rows, index = store.verify()
    if not (rows or index):
        _say(folder, f"good  {stats.measure(store).rows:,} rows")
        return True
    what = " and ".join([f"{rows:,} rows"] * bool(rows) + ["the index"] * index)
    cure = "they are computed again when needed" if facts["indexed"] else "remove this cache"
    _say(folder, f"damaged  {what}: {cure}")
    return False


def _remove(folder: str, _: argparse.Namespace, *, unless_kept: bool = False) -> bool:
    try:
        removed = _core.remove_cache(os.fsencode(folder), unless_kept)
    except FileNotFoundError:
        return True
    _say(folder, "removed" if removed else "in use, so it stays")
    return removed


def _is_worth_keeping(folder: str, days: float | None) -> bool:
    try:
        store = _core.inspect_cache(os.fsencode(folder))
    except FileNotFoundError:
        return False
    except CorruptDataError as error:
        return "upgrade sdbs" in str(error)
    used = os.stat(os.path.join(folder, "header")).st_mtime
    return store.describe()["sized"] and (days is None or time.time() - used < days * _DAY)


def _prune(folder: str, arguments: argparse.Namespace) -> bool:
    temporary = os.path.basename(os.path.dirname(folder)) == os.path.basename(folders.memory_root())
    if temporary or not _is_worth_keeping(folder, arguments.older_than):
        _remove(folder, arguments, unless_kept=True)
    return True


def _run(arguments: argparse.Namespace) -> int:
    caches, status = _caches(arguments.path), 0
    if not caches:
        print(f"no caches in {' or '.join(_roots(arguments.path))}", file=sys.stderr)
    for folder in caches:
        try:
            status |= not arguments.act(folder, arguments)
        except (CorruptDataError, OSError) as error:
            _say(folder, str(error))
            status = 1
    if arguments.act is _prune and not arguments.path:
        for root in _roots(None):  # spill folders whose caches are gone
            _core.reclaim_caches(os.fsencode(root))
    return status


def add_command(commands: Any) -> None:
    parser = commands.add_parser("cache", help="list, verify or remove caches")
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)
    described: list[tuple[str, Callable[..., bool], str]] = [
        ("list", _list, "show each cache's state, size and stages"),
        ("verify", _verify, "check every checksum"),
        ("remove", _remove, "remove every cache that is not in use"),
        ("prune", _prune, "remove what killed processes and unfinished builds left"),
    ]
    for name, act, summary in described:
        action = actions.add_parser(name, help=summary, description=summary)
        action.add_argument(
            "path",
            nargs="?",
            metavar="PATH",
            help="the folder given to cache(), or one cache in it (default: the caches in memory)",
        )
        if act is _prune:
            action.add_argument(
                "--older-than", type=float, metavar="DAYS", help="also caches not opened since"
            )
        action.set_defaults(run=_run, act=act)
