"""Finds remote files, and their sizes and versions, in few requests.

A file is missing only if the storage says so. Any other failure is raised.
"""

import collections
import fnmatch
import functools
import itertools
import re
from collections.abc import Iterable, Sequence

from sdbs._storage import requests, retry, stores
from sdbs._storage.options import Options
from sdbs._storage.store import Facts, Store

_WILDCARD = re.compile(r"[*?[]")
_WORTH_A_LISTING = 4  # files in one folder
_ENTRIES_PER_FILE = 200  # past this many, a listing takes longer than a lookup of each file
_ENTRIES_PER_PAGE = 1000

_Listing = list[tuple[str, Facts | None]]


def look_up(
    url: str, options: Options, *, new_address: bool = False, fresh: bool = True
) -> Facts | None:
    """None if there is no such file. Unless `fresh`, a listing of a moment ago will do."""

    def request() -> Facts:
        store, path = stores.locate(url, options)
        if fresh:
            store.refresh()
        return store.look_up(path)

    try:
        return retry.retrying(url, request, new_address=new_address)
    except FileNotFoundError:
        return None


def look_up_all(
    urls: Sequence[str], options: Options, *, new_address: bool = False
) -> list[Facts | None]:
    """Lists each folder that holds several of the files, and asks for the others side by side."""
    folders: dict[str, list[str]] = collections.defaultdict(list)
    for url in dict.fromkeys(urls):
        if "?" not in url and "::" not in url.removeprefix("simplecache::"):
            folders[url.rpartition("/")[0]].append(url)
    groups = (group for group in folders.values() if len(group) >= _WORTH_A_LISTING)
    found: dict[str, Facts | None] = {}
    for listed in requests.run_all(functools.partial(_listed, options, new_address), groups):
        found.update(listed)
    rest = [url for url in dict.fromkeys(urls) if url not in found]
    one = functools.partial(look_up, options=options, new_address=new_address)
    found.update(zip(rest, requests.run_all(one, rest), strict=True))
    return [found[url] for url in urls]


def _common_start(names: Iterable[str]) -> str:
    columns = zip(*names, strict=False)
    return "".join(same[0] for same in itertools.takewhile(lambda c: len(set(c)) == 1, columns))


def _listed(options: Options, new_address: bool, urls: list[str]) -> dict[str, Facts]:
    """Those of one folder's `urls` whose versions a listing shows."""
    by_name = {url.rpartition("/")[2]: url for url in urls}
    most = max(_ENTRIES_PER_PAGE, _ENTRIES_PER_FILE * len(urls))

    def request() -> dict[str, Facts]:
        store, path = stores.locate(urls[0], options)
        folder, _, name = path.rpartition("/")
        if not store.can_list or name not in by_name:
            return {}
        found = {}
        entries = store.listing(folder, _common_start(by_name))
        for name, facts in itertools.islice(entries, most):
            if name in by_name and facts and facts.version:
                found[by_name[name]] = facts
                if len(found) == len(urls):
                    break
        return found

    try:
        return retry.retrying(urls[0].rpartition("/")[0], request, new_address=new_address)
    except retry.GaveUpError:
        raise
    except (OSError, NotImplementedError):
        return {}  # one may be allowed to read files and not to list them


def _pattern_of(path: str) -> str:
    """On the web, "?" starts a query."""
    return path.partition("?")[0] if path.startswith(("http://", "https://")) else path


def has_wildcard(url: str) -> bool:
    return any(_WILDCARD.search(_pattern_of(hop)) for hop in url.split("::"))


def glob(url: str, options: Options) -> list[str]:
    """The URLs of the files that match, sorted, without hidden ones.

    fsspec's own glob leaves out a folder that it fails to list, without a word.
    """
    store, path = stores.locate(url, options)
    path = _pattern_of(path)
    if not (wildcard := _WILDCARD.search(path)):
        return []
    cut = path.rfind("/", 0, wildcard.start()) + 1
    root, pattern = path[:cut], path[cut:]
    names = sorted(_matches(url, store, root, pattern.split("/")))
    # What surrounds the pattern, such as an account or a chain of protocols, is needed to open it.
    before, seen, after = url.partition(pattern)
    if not seen:
        return [store.system.unstrip_protocol(root + name) for name in names]
    return [before + name + after for name in names]


def _matches(url: str, store: Store, root: str, steps: list[str]) -> set[str]:
    """Goes down a level at a time, and lists the folders of each level side by side."""
    if steps[-1] == "**":
        steps = [*steps, "*"]

    def with_skips(places: Iterable[int]) -> set[int]:
        """A `**` may stand for no folder at all."""
        reached = set(places)
        for place, step in enumerate(steps):
            if step == "**" and place in reached:
                reached.add(place + 1)
        return reached

    def entries(folder: str) -> _Listing:
        prefix = _common_start(_WILDCARD.split(steps[at])[0] for at in level[folder])
        path = (root + folder).removesuffix("/") or root
        try:
            return retry.retrying(url, lambda: list(store.listing(path, prefix)), new_address=True)
        except FileNotFoundError:
            return []

    files = set()
    level = {"": with_skips([0])}  # for each folder, the steps that its entries may match
    while level:
        below = {}
        for folder, listing in zip(level, requests.run_all(entries, level), strict=True):
            for name, facts in listing:
                fits = [at for at in level[folder] if _fits(name, steps[at])]
                if facts and len(steps) - 1 in fits:
                    files.add(folder + name)
                onward = [at + (steps[at] != "**") for at in fits if at < len(steps) - 1]
                if onward and not facts:
                    below[f"{folder}{name}/"] = with_skips(onward)
        level = below
    return files


def _fits(name: str, step: str) -> bool:
    hidden = name.startswith(".") and not step.startswith(".")
    return not hidden and fnmatch.fnmatchcase(name, step)
