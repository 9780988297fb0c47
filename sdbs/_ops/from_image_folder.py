"""`sdbs.from_image_folder`."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
import xxhash

from sdbs._graph import Context
from sdbs._images.listing import Listing
from sdbs._ops.stage import Count, Description, Stage, Varies
from sdbs._ragged import Ragged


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
        names = [name for own in listing.files for name in own]
        self._paths = Ragged.of_text(self.root + name for name in names)
        # Without the root, so that a run can resume on a copy of the folder.
        self._digest = xxhash.xxh3_64_hexdigest(os.fsencode("\0".join(names)))

    @property
    def params(self) -> dict[str, Any]:
        return {"root": self.root, "classes": list(self.classes)}

    def arguments(self) -> str:
        return repr(self.root.removesuffix("/"))

    def order_fields(self) -> tuple[int | str, ...]:
        return len(self._labels), self._digest

    def files(self, context: Context) -> Iterable[str]:
        data, starts, ends, _ = self._paths.parts()
        text, bounds = data.tobytes(), zip(starts.tolist(), ends.tolist(), strict=True)
        return (text[start:end].decode(errors="surrogateescape") for start, end in bounds)

    def identity(self) -> dict[str, Any]:
        return {"root": self.root, "classes": self.classes}

    def for_core(self, context: Context) -> Description:
        table = {"image": self._paths, "label": self._labels}
        return {"kind": "table", "table": table, "length": len(self._labels), "places": None}
