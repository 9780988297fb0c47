"""Turns paths, globs and URLs into a list of files that is the same on every rank."""

import functools
import glob
import os
import re
import reprlib
from collections.abc import Iterable, Iterator, Set
from typing import Any, TypeAlias

from sdbs._storage import DEFAULT, Options, lookup, requests, retry
from sdbs._storage.urls import is_url as is_url
from sdbs._storage.urls import unsigned as unsigned

Pattern: TypeAlias = str | bytes | os.PathLike[str]
Patterns: TypeAlias = Pattern | Iterable[Pattern]

_BRACES = re.compile(r"\{(?:([0-9]+)\.\.([0-9]+)|([^{}]*,[^{}]*))\}")
# As in "*.{jpg,png}", of which a folder need not have every kind.
_ANY_EXTENSION = re.compile(r"^[^{]*\*\.\{[\w,]+\}$")


def expand(patterns: Patterns, options: Options = DEFAULT) -> list[str]:
    """The files that `patterns` name, in order. Each pattern must match at least one."""
    if isinstance(patterns, str | bytes | os.PathLike) or not isinstance(patterns, Iterable):
        patterns = [patterns]
    texts = [text(pattern) for pattern in patterns]
    if not texts:
        raise FileNotFoundError("the list of files is empty")
    if isinstance(patterns, Set):
        texts.sort()  # a set's own order differs from process to process
    plain = _plain_urls(texts, options)
    paths: list[str] = []
    for each in texts:
        if each in plain:
            paths.append(each)
        else:
            paths.extend(_remote(each, options) if is_url(each) else _local(each))
    return paths


def text(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(f"a file must be given as a path, glob or URL, not {reprlib.repr(path)}")
    return str(os.fsdecode(path))


def absolute(path: str) -> str:
    """A name for the same file after a change of folder. A URL is one already."""
    if is_url(path):
        return path
    path = path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    # After a symbolic link, ".." is not the folder that the text suggests.
    return os.path.realpath(path) if "/../" in path else os.path.normpath(path)


def _spellings(pattern: str, *, ends_only: bool = False) -> Iterator[str]:
    """Expands `{08..10}` and `{a,b}` lazily, so that a vast range fails at its first gap."""
    braces = _BRACES.search(pattern)
    if not braces:
        yield pattern
        return
    first, last, listed = braces.groups()
    choices: Iterable[str]
    if listed:
        choices = listed.split(",")
    else:
        padded = any(len(end) > 1 and end.startswith("0") for end in (first, last))
        width = max(len(first), len(last)) if padded else 0
        start, stop = int(first), int(last)
        step = 1 if start <= stop else -1
        numbers = sorted({start, stop}) if ends_only else range(start, stop + step, step)
        choices = (str(number).zfill(width) for number in numbers)
    for choice in choices:
        for rest in _spellings(pattern[braces.end() :], ends_only=ends_only):
            yield pattern[: braces.start()] + choice + rest


def _no_match(name: str, pattern: str, detail: str = "") -> FileNotFoundError:
    origin = "" if name == pattern else f" (from {unsigned(pattern)!r})"
    return FileNotFoundError(f"no file matches {unsigned(name)!r}{origin}{detail}")


def _split_at_existing_folder(pattern: str) -> tuple[str, str]:
    """The longest start of `pattern` that names a folder, and so is no pattern, and the rest."""
    cut = pattern.rfind("/")
    while cut > 0 and not os.path.isdir(pattern[:cut]):
        cut = pattern.rfind("/", 0, cut)
    return pattern[: cut + 1], pattern[cut + 1 :]


def _is_file(path: str) -> bool:
    """Unlike os.path.isfile, this counts a pipe or a device."""
    return os.path.exists(path) and not os.path.isdir(path)


def _local(pattern: str) -> Iterator[str]:
    if _is_file(pattern):
        yield pattern
        return
    folder, rest = _split_at_existing_folder(os.path.expanduser(pattern))
    if _ANY_EXTENSION.search(rest):
        found = [path for each in _spellings(rest) for path in _local_glob(folder + each)]
        if found:
            yield from found
            return
    for spelling in _spellings(rest):
        name = folder + spelling
        if os.path.isdir(name):
            inside = os.path.join(name, "*")
            raise _no_match(name, pattern, f": it is a folder, whose files are {inside!r}")
        if matches := [name] if _is_file(name) else _local_glob(name):
            yield from matches
        else:
            raise _no_match(name, pattern, "" if os.path.isabs(name) else f" in {os.getcwd()!r}")


def _local_glob(pattern: str) -> list[str]:
    folder, rest = _split_at_existing_folder(pattern)
    escaped = glob.escape(folder) + rest
    # Listing twice is far cheaper than a stat of each match on a network file system.
    folders = {path.rstrip("/") for path in glob.iglob(escaped + "/", recursive=True)}
    matches = set(glob.iglob(escaped, recursive=True))
    return sorted(path for path in matches if path.rstrip("/") not in folders)


def _remote(pattern: str, options: Options) -> Iterator[str]:
    if _BRACES.search(pattern) and _is_name_of_file(pattern, options):
        yield pattern
        return
    # Each look costs a request, so a gap inside a plain range shows only when the file is opened.
    spelled = list(_spellings(pattern, ends_only=True))
    matches = functools.partial(_remote_matches, pattern=pattern, options=options)
    ends = dict(zip(spelled, requests.run_all(matches, spelled), strict=True))
    plain = all(found == [url] for url, found in ends.items())
    for url in _spellings(pattern):
        yield from [url] if plain else ends.get(url) or matches(url)


def _is_name_of_file(pattern: str, options: Options) -> bool:
    """Asked for a name that it lacks, S3 refuses whoever may not list the bucket."""
    try:
        return lookup.look_up(pattern, options, new_address=True) is not None
    except retry.GaveUpError:
        raise
    except OSError:  # if the refusal is meant, the files of the pattern meet it too
        return False


def _remote_matches(url: str, pattern: str, options: Options) -> list[str]:
    if not lookup.has_wildcard(url):
        found = [url] if lookup.look_up(url, options, new_address=True) else []
    else:
        found = [url] if _is_name_of_file(url, options) else lookup.glob(url, options)
    if not found:
        raise _no_match(url, pattern)
    return found


def _plain_urls(texts: list[str], options: Options) -> set[str]:
    """Those that are no patterns. They are looked up together, and must all exist."""
    urls = [each for each in texts if is_url(each)]
    plain = [url for url in urls if not _BRACES.search(url) and not lookup.has_wildcard(url)]
    for url, facts in zip(plain, lookup.look_up_all(plain, options, new_address=True), strict=True):
        if facts is None:
            raise _no_match(url, url)
    return set(plain)
