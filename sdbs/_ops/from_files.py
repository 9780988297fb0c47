"""`sdbs.from_files`."""

from collections.abc import Iterable
from typing import Any

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies
from sdbs._storage import DEFAULT, Options, urls


class FromFiles(Stage):
    op = "from_files"
    inputs = 0
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = True
    keeps_position = False
    only_chooses = True
    calls_python = True

    def __init__(self, paths: tuple[str, ...], storage_options: Options = DEFAULT) -> None:
        self.paths = paths
        self.storage_options = storage_options

    @property
    def params(self) -> dict[str, Any]:
        return {"paths": self.paths}

    def arguments(self) -> str:
        more = len(self.paths) - 1
        return repr(urls.unsigned(self.paths[0])) + (f" and {more} more" if more else "")

    def order_fields(self) -> tuple[int | str, ...]:
        return (len(self.paths),)

    def files(self, context: Context) -> Iterable[str]:
        return self.paths

    def identity(self) -> dict[str, Any]:
        return {}

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "sequence",
            "items": self.paths,
            "length": len(self.paths),
            "gate": None,
            "instant": True,
            "lists_files": True,
            "bulk": None,
        }
