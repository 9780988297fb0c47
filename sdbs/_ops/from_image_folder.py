"""`sdbs.from_image_folder`."""

import itertools
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash
from sdbs._ops.stage import Count, Description, Stage, Varies
from sdbs._ragged import Ragged

from sdbs._graph import Context
from sdbs._images.listing import Listing


class FromImageFolder(Stage):
    op = "from_image_folder"
    inputs = 0
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = True
    keeps_position = False
    only_chooses = True
    holds_only_data = True

    def __init__(self, listing: Listing) -> None:
        self.root, self.classes = listing.root, listing.classes
        counts = [len(own) for own in listing.files]
        self._labels = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
        # One block of text, so that a million paths are not a million objects.
        root = os.fsencode(self.root)
        names = [os.fsencode(name) for own in listing.files for name in own]
        self._text = root + root.join(names)
        self._bounds = np.cumsum([0, *(len(root) + len(name) for name in names)], dtype=np.int64)
        # Without the root, so that a run can resume on a copy of the folder.
        self._digest = xxhash.xxh3_64_hexdigest(b"\0".join(names))

    @property
    def params(self) -> dict[str, Any]:
        return {"root": self.root, "classes": list(self.classes)}

    def arguments(self) -> str:
        return repr(self.root.removesuffix("/"))

    def order_fields(self) -> tuple[int | str, ...]:
        return len(self._labels), self._digest

    def files(self, context: Context) -> Iterable[str]:
        bounds = self._bounds.tolist()
        return (os.fsdecode(self._text[a:b]) for a, b in itertools.pairwise(bounds))

    def identity(self) -> dict[str, Any]:
        return {"root": self.root, "classes": self.classes}

    def for_core(self, context: Context) -> Description:
        text = np.frombuffer(self._text, np.uint8)
        paths = Ragged(text, self._bounds[:-1], self._bounds[1:], "text")
        arrays = {"image": paths, "label": self._labels}
        return {"kind": "table", "arrays": arrays, "count": len(self._labels), "step": 1}
