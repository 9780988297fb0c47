"""Lists a folder that has a folder of pictures for each class, in torchvision's order."""

import os
import reprlib
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Set
from typing import Any, NamedTuple

from sdbs import _paths

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".heic", ".gif"),
    *(".bmp", ".ppm", ".pgm", ".tif", ".tiff"),
)
# Archivers, file servers and Windows leave these beside the user's own folders.
_LITTER = ("__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
_SPLITS = {"train", "training", "val", "valid", "validation", "test", "testing"}


class Listing(NamedTuple):
    root: str  # ends with a slash
    classes: tuple[str, ...]
    files: list[list[str]]  # by class, relative to the root


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _LITTER


def _is_picture(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def _walk(root: str, folder: str, above: frozenset[tuple[int, int]]) -> Iterator[str]:
    """Unlike os.walk, this raises where it cannot read, and does not go round a loop of links."""
    status = os.stat(root + folder)
    if (identity := (status.st_dev, status.st_ino)) in above:
        return
    with os.scandir(root + folder) as scan:
        entries = [(entry.name, entry.is_dir()) for entry in scan if _is_visible(entry.name)]
    for name, is_folder in entries:
        if is_folder:
            yield from _walk(root, f"{folder}/{name}", above | {identity})
        elif _is_picture(name):
            yield f"{folder}/{name}"


def _local(root: str) -> dict[str, Iterable[str]]:
    status = os.stat(root)
    above = frozenset([(status.st_dev, status.st_ino)])
    with os.scandir(root) as scan:
        names = [entry.name for entry in scan if _is_visible(entry.name) and entry.is_dir()]
    return {name: _walk(root, name, above) for name in names}


def _remote(root: str) -> dict[str, Iterable[str]]:
    folders: dict[str, list[str]] = {}
    for name in _paths.expand(root + "**"):
        parts = name.removeprefix(root).split("/")
        if len(parts) > 1 and all(map(_is_visible, parts)) and _is_picture(name):
            folders.setdefault(parts[0], []).append("/".join(parts))
    return {**folders}


def _given_classes(classes: Any) -> tuple[str, ...]:
    if isinstance(classes, str | Set) or not isinstance(classes, Iterable):
        raise TypeError(f"classes must be a list of folder names, not {reprlib.repr(classes)}")
    names = tuple(classes)
    if not all(isinstance(name, str) for name in names):
        raise TypeError(f"classes must be folder names, not {reprlib.repr(names)}")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"classes has {repeated[0]!r} more than once")
    return tuple(map(str, names))


def _by_folder_then_name(path: str) -> tuple[str, str, str]:
    return path.rpartition("/")


def list_folder(root: _paths.Pattern, classes: Any) -> Listing:
    names = None if classes is None else _given_classes(classes)
    root = _paths.text(root)
    if remote := _paths.is_url(root):
        root = root.removesuffix("/") + "/"
    else:
        root = os.path.join(os.path.abspath(os.path.expanduser(root)), "")
    folders = _remote(root) if remote else _local(root)
    if not folders:
        raise FileNotFoundError(
            f"{root} has no folders: from_image_folder wants one for each class. "
            "For pictures without labels, use sdbs.from_files"
        )
    chosen = tuple(sorted(folders)) if names is None else names
    files = [sorted(folders.get(name, ()), key=_by_folder_then_name) for name in chosen]
    empty = [name for name, own in zip(chosen, files, strict=True) if not own]
    if len(empty) == len(chosen):
        raise FileNotFoundError(
            f"{root} has no pictures in the folders {reprlib.repr(list(chosen))}: "
            f"their names must end with one of {', '.join(SUFFIXES)}"
        )
    if names is None and empty:
        raise FileNotFoundError(
            f"{root}{empty[0]} has no pictures, yet would take a class's number: "
            "remove it, or name the classes with classes="
        )
    if left_out := sorted(set(folders) - set(chosen)):
        warnings.warn(
            f"the folders {reprlib.repr(left_out)} of {root} are not in classes, and are left out",
            stacklevel=3,
        )
    if names is None and {name.lower() for name in chosen} <= _SPLITS:
        warnings.warn(
            f"the classes of {root} are {list(chosen)}, which look like splits: "
            f"you may mean from_image_folder({root + chosen[0]!r})",
            stacklevel=3,
        )
    return Listing(root, chosen, files)
