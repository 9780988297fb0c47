"""`sdbs.from_sequence`."""

import os
from collections.abc import Iterable
from typing import Any

from sdbs._bulk_lookup import BulkLookup, can_look_up_in_bulk
from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, RowsVersion, Stage, Varies
from sdbs._thread_safety.guard import Guard


def _is_file(item: object) -> bool:
    return isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.isfile(item))


class FromSequence(Stage):
    op = "from_sequence"
    inputs = 0
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_LENGTH
    runs_per_split = True
    keeps_position = False
    calls_python = True
    runs_in_parallel = True

    def __init__(self, obj: Any, threads: int | None) -> None:
        self.obj = obj
        self.threads = threads
        self.guard: Guard = Guard(obj, threads)

    @property
    def params(self) -> dict[str, Any]:
        return {"obj": self.obj, "threads": self.threads}

    def arguments(self) -> str:
        return type(self.obj).__name__

    def order_fields(self) -> tuple[int | str, ...]:
        return (len(self.obj),)

    def files(self, context: Context) -> Iterable[str]:
        items = self.obj
        if isinstance(items, list | tuple) and items and _is_file(items[0]):
            return [os.fsdecode(item) for item in items if isinstance(item, str | os.PathLike)]
        return ()

    def identity(self) -> dict[str, Any]:
        # The length may come from something that a fingerprint cannot see, such as a folder.
        return {
            "obj": self.obj,
            "function": self.obj,
            "kind": "sequence",
            "inputs": 0,
            "count": len(self.obj),
        }

    def for_core(self, context: Context) -> Description:
        # Taking an item out of a list does not use the item.
        items, gate = self.guard.sequence(context.running and not self.holds_only_data)
        in_bulk = context.running and gate is None and can_look_up_in_bulk(self.obj)
        return {
            "kind": "sequence",
            "items": items,
            "length": len(self.obj),  # a list may have grown since the last pass
            "gate": gate,
            "instant": self.holds_only_data,
            "lists_files": False,
            "bulk": BulkLookup(self.obj, self.guard) if in_bulk else None,
        }

    @property
    def holds_only_data(self) -> bool:
        return type(self.obj) in (list, tuple)

    @property
    def has_rows_at_hand(self) -> bool:
        return self.holds_only_data

    def rows_version(self) -> RowsVersion:
        return RowsVersion(hash(tuple(map(id, self.obj))), shared=False)

    def watched_collection(self) -> list[Any] | dict[Any, Any] | None:
        return self.obj if type(self.obj) in (list, dict) else None
