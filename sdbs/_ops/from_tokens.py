"""`sdbs.from_tokens`."""

import os
import reprlib
import threading
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from sdbs import _arguments, _core, _paths
from sdbs._fingerprint.contents import files_digest
from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, RowsVersion, Stage, Varies
from sdbs._process_local import ProcessLocal
from sdbs._sequences import stored
from sdbs._sequences.token_files import TokenFile, document_ends, open_file, parts

_FEWEST_STORED = 1 << 24  # tokens. The separators among fewer are found in a few milliseconds


class _Opened:
    """The files, as they were at one moment."""

    def __init__(self, stage: "FromTokens", version: bytes) -> None:
        self.version = version
        self._window, self._separator = stage.window, stage.separator
        self._files = [open_file(path, stage.dtype) for path in stage.paths]
        for file in self._files:
            self._check(file)
        self.tokens = sum(len(file.tokens) for file in self._files)
        # Documents that end at separators cannot be counted without reading the files.
        self.count = None if stage.separator is not None else sum(map(self._count, self._files))
        self._lock = threading.Lock()
        self._described: object = None

    def _check(self, file: TokenFile) -> None:
        first, dtype, separator = self._files[0], file.tokens.dtype, self._separator
        if dtype != first.tokens.dtype:
            raise ValueError(
                f"{first.path} holds {first.tokens.dtype} and {file.path} holds {dtype}: call "
                "from_tokens for each kind, and concatenate them"
            )
        if separator is not None and file.index is not None:
            raise ValueError(
                f"{file.path} already says where its documents end: to end each with a token, "
                "give separator= to pack()"
            )
        if separator is not None and separator > np.iinfo(dtype).max:
            raise ValueError(f"{file.path} holds {dtype}, so no token in it is {separator}")
        if separator is None and not (self._window or file.row) and file.index is None:
            raise ValueError(
                f"{file.path} does not say where its documents end: pass window= for runs of so "
                "many tokens, or separator= for the id that ends a document"
            )

    def _window_of(self, file: TokenFile) -> int:
        return 0 if self._separator is not None else self._window or file.row

    def _count(self, file: TokenFile) -> int:
        window = self._window_of(file)
        return len(file.tokens) // window if window else file.documents

    def _ends(self, file: TokenFile) -> stored.Words | None:
        if self._separator is None:
            return None
        facts = "ends", files_digest([file.path]), file.tokens.dtype.name, self._separator
        key = stored.Key(facts, ".plan" if len(file.tokens) >= _FEWEST_STORED else None)
        return stored.find(key, partial(document_ends, file.tokens, self._separator))

    def for_core(self) -> object:
        with self._lock:
            if self._described is None:
                dtype = self._files[0].tokens.dtype
                files = tuple(
                    (os.fsencode(f.path), f.tokens, self._window_of(f), f.index, self._ends(f))
                    for f in self._files
                )
                self._described = _core.token_files(files, dtype.itemsize, dtype.kind == "i")
            return self._described


class FromTokens(Stage):
    op = "from_tokens"
    inputs = 0
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = True
    keeps_position = False
    holds_only_data = True
    has_rows_at_hand = True

    def __init__(
        self,
        paths: tuple[str, ...],
        dtype: np.dtype[Any] | None,
        window: int | None,
        separator: int | None,
    ) -> None:
        self.paths = paths
        self.dtype = dtype
        self.window = window
        self.separator = separator
        self._latest: ProcessLocal[dict[str, _Opened]] = ProcessLocal(dict)

    def _opened(self, *, anew: bool = False) -> _Opened:
        """With `anew`, files that have changed are opened again."""
        latest = self._latest.get()
        if anew or not latest:
            version = files_digest(part for path in self.paths for part in parts(path))
            if not latest or latest["files"].version != version:
                latest["files"] = _Opened(self, version)
        return latest["files"]

    @property
    def params(self) -> dict[str, Any]:
        return {"files": self.paths, **self.identity()}

    def arguments(self) -> str:
        shown = repr(self.paths[0].rpartition("/")[2])
        shown += f" and {len(self.paths) - 1} more" if len(self.paths) > 1 else ""
        shown += f", window={self.window}" if self.window else ""
        return shown + ("" if self.separator is None else f", separator={self.separator}")

    def order_fields(self) -> tuple[int | str, ...]:
        opened = self._opened()
        cut = f"separator={self.separator}" if opened.count is None else opened.count
        return opened.tokens, self.window or 0, cut

    def files(self, context: Context) -> Iterable[str]:
        return [part for path in self.paths for part in parts(path)]

    def identity(self) -> dict[str, Any]:
        dtype = None if self.dtype is None else self.dtype.name
        return {"dtype": dtype, "window": self.window, "separator": self.separator}

    def rows_version(self) -> RowsVersion:
        return RowsVersion((self._opened().version, self.identity()))

    def for_core(self, context: Context) -> Description:
        opened = self._opened(anew=context.running)
        return {
            "kind": "from_tokens",
            "files": opened.for_core() if context.running else None,
            "count": opened.count or 0,
            "unsized": opened.count is None and not context.running,
        }


def integer_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        checked: np.dtype[Any] = np.dtype(dtype)
    except TypeError:
        checked = np.dtype(object)
    if dtype is None or checked.kind not in "iu" or not checked.isnative:
        raise TypeError(
            f"dtype must be one of NumPy's integers, such as np.uint16, not {reprlib.repr(dtype)}"
        )
    return checked


def tokens_stage(files: _paths.Patterns, dtype: Any, window: Any, separator: Any) -> FromTokens:
    if window is not None and separator is not None:
        raise ValueError("give window or separator, not both: to cut documents up, pack() them")
    patterns = [files] if isinstance(files, str | bytes | os.PathLike) else files
    if isinstance(patterns, list | tuple):
        for url in filter(_paths.is_url, map(_paths.text, patterns)):
            raise ValueError(f"from_tokens maps its files, so copy {url} to this machine first")
    return FromTokens(
        tuple(map(os.path.abspath, _paths.expand(files))),
        None if dtype is None else integer_dtype(dtype),
        None
        if window is None
        else _arguments.integer("window", window, 1, _core.MAX_ROW_BYTES // 8),
        None if separator is None else _arguments.integer("separator", separator),
    )
