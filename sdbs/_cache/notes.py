"""A stored cache's `notes` file, which lets the next cache of the same stages say what changed.

It is JSON, and holds names and hashes but no values. A cache is whole without it.
"""

import base64
import contextlib
import json
import os
import sys
import warnings
from array import array
from collections.abc import Iterator
from typing import Any

from sdbs import _core
from sdbs._cache import folders, stats
from sdbs._display import counted, printable, size
from sdbs._errors import CorruptDataError
from sdbs._fingerprint.fingerprint import Fingerprint, Reading
from sdbs._fingerprint.settings import Names
from sdbs._ops.shard import Shard

_FILE = "notes"
_FORMAT = 1
_MOST_NAMES = 2000  # of one stage
_MOST_FILES = 2_000_000
_MOST_TOLD = 3
_MOST_COMPARED = 8
_WHOLE = {"fn": "its code", "collate": "its code", "obj": "its data", "arrays": "its data"}
# An identity repeats its arguments under these keys.
_REPEATS = {"function", "kind", "inputs", "count"}
_UNKNOWN_CHANGE = "it has no notes on what it was made from, so what changed is not known"


def _in_words(names: Names, variables: dict[Names, tuple[str, str]]) -> str:
    """`names` begins with the stage's own, and a key of its identity."""
    start = max((end for end in range(len(names) + 1) if names[:end] in variables), default=0)
    if start:
        kind, dotted = variables[names[:start]]
        return f"the {kind} `{'.'.join([dotted, *names[start:]])}`"
    inner = ".".join(name for name in names[2:] if name != "self")
    return f"`{inner}`" if inner else _WHOLE.get(names[1], f"`{names[1]}`")


def _describe(reading: Reading) -> dict[str, Any]:
    trace, parts = reading.trace, dict[str, int]()
    named = (each for each in trace.hashes_by_name.items() if len(each[0]) > 1)
    for names, value in sorted(named, key=lambda each: len(each[0]))[:_MOST_NAMES]:
        if names[1] not in _REPEATS:
            words = _in_words(names, trace.variables)
            parts[words] = hash((parts.get(words, 0), value))
    stage = reading.stage
    return {
        # Two graphs have the same stages if they agree in this.
        "role": stage.name if stage.guard or isinstance(stage, Shard) else stage.op,
        "name": stage.name,
        "digest": trace.digest.hex(),
        "parts": parts,
        "packages": trace.packages,
        "files": reading.files.hex(),
        "each file": base64.b64encode(reading.each_file[: 2 * _MOST_FILES]).decode(),
    }


def _files(stage: dict[str, Any]) -> dict[int, int]:
    numbers = array("I", base64.b64decode(stage["each file"]))
    return dict(zip(numbers[::2], numbers[1::2], strict=True))


def _file_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    before, now = _files(old), _files(new)
    counts = {
        "changed": sum(before.get(path, facts) != facts for path, facts in now.items()),
        "added": len(now.keys() - before.keys()),
        "removed": len(before.keys() - now.keys()),
    }
    told = [f"{counted(count, 'file')} {verb}" for verb, count in counts.items() if count]
    return told or ["the list of files changed"]


def _changes(old: list[Any], new: list[Any]) -> Iterator[str]:
    for was, now in zip(old, new, strict=True):
        files = _file_changes(was, now) if was["files"] != now["files"] else []
        yield from files
        if was["digest"] == now["digest"]:
            continue
        upgrades = [
            f"{was['packages'][name]} became {version}"
            for name, version in now["packages"].items()
            if was["packages"].get(name, version) != version
        ]
        parts = [
            words for words, each in now["parts"].items() if was["parts"].get(words, each) != each
        ]
        if upgrades:  # all that uses the package has changed with it
            yield from upgrades
        elif was["name"] != now["name"] and not files:
            yield f"{was['name']} became {now['name']}"
        elif parts or not files:
            yield from (f"{now['name']}: {words} changed" for words in parts or ["something in it"])


def _is_forerunner(old: list[Any], new: list[Any]) -> bool:
    """The same stages over wholly other files are another dataset, such as a validation set."""
    if [stage["role"] for stage in old] != [stage["role"] for stage in new]:
        return False
    lists = [(_files(was), _files(now)) for was, now in zip(old, new, strict=True)]
    return not any(was and now and was.keys().isdisjoint(now) for was, now in lists)


def _load(folder: str) -> dict[str, Any] | None:
    try:
        with open(os.path.join(folder, _FILE), "rb") as file:
            notes = json.load(file)
    except (OSError, ValueError, RecursionError):
        return None
    return notes if isinstance(notes, dict) and notes.get("format") == _FORMAT else None


def _last_used(folder: str) -> float:
    try:
        return os.stat(os.path.join(folder, "header")).st_mtime
    except OSError:
        return 0


def _forerunners(folder: str, stages: list[Any], label: str) -> Iterator[tuple[str, list[str]]]:
    """The other caches of the same stages, latest first, each with what has changed since."""
    beside = set(folders.stored_in(os.path.dirname(folder))) - {folder}
    for other in sorted(beside, key=_last_used, reverse=True):
        # What is damaged, or is being removed, explains nothing.
        with contextlib.suppress(OSError, CorruptDataError, KeyError, TypeError, ValueError):
            if notes := _load(other):
                if _is_forerunner(notes["stages"], stages):
                    yield other, list(dict.fromkeys(_changes(notes["stages"], stages)))
            elif _core.inspect_cache(os.fsencode(other)).describe()["label"] == label:
                yield other, []


def _summary(changes: list[str]) -> str:
    more = [f"and {len(changes) - _MOST_TOLD:,} more"] * (len(changes) > _MOST_TOLD)
    return "; ".join(changes[:_MOST_TOLD] + more)


def _stack_level_of_user() -> int:
    level, frame = 1, sys._getframe(1)
    while frame.f_back and str(frame.f_globals.get("__name__")).partition(".")[0] == "sdbs":
        level, frame = level + 1, frame.f_back
    return level


def write_and_explain(store: _core.CacheStore, fingerprint: Fingerprint) -> None:
    """Of all the processes that open a cache, only the one that writes its notes says anything."""
    facts = store.describe()
    folder = os.fsdecode(facts["folder"])
    with contextlib.ExitStack() as stack:
        try:
            file = stack.enter_context(open(os.path.join(folder, _FILE), "xb", buffering=0))
        except OSError:  # it has notes, or is read-only
            return
        stages = list(map(_describe, fingerprint.readings))
        is_new = stats.measure(store).rows == 0
        others = _forerunners(folder, stages, facts["label"]) if is_new else iter(())
        compared = [each for _, each in zip(range(_MOST_COMPARED), others, strict=False)]
        older, changes = min(compared, key=lambda each: len(each[1]) or 99, default=("", []))
        why = _summary(changes) or _UNKNOWN_CHANGE
        notes = {"format": _FORMAT, "after": os.path.basename(older), "why": why, "stages": stages}
        with contextlib.suppress(OSError):  # a full disk is told of when rows are stored
            file.write(json.dumps(notes).encode())
    if older:
        message = (
            f"cache() starts afresh beside an older cache of the same stages: {why}. The older one "
            f"holds {size(folders.disk_use(older))}: read it with sdbs.from_cache({older!r}), or "
            f"free that with `sdbs cache remove {older}`"
        )
        warnings.warn(printable(message), stacklevel=_stack_level_of_user())


def explanation(folder: str) -> str | None:
    """Why this cache was begun beside an older one, if it was."""
    notes = _load(folder)
    if not (notes and notes.get("after")):
        return None
    older = os.path.join(os.path.dirname(folder), os.path.basename(str(notes["after"])))
    held = f"which holds {size(folders.disk_use(older))}" if os.path.isdir(older) else "now removed"
    return f"begun after {notes['after']}, {held}: {notes.get('why')}"
