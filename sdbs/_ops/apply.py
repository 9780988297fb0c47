"""`Dataset.apply`."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import sdbs
from sdbs import _core
from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, function_name, no_files

Step = Callable[[Iterator[Any]], Iterable[Any]]


def _applied(fn: Step, elements: Iterator[Any]) -> Iterable[Any]:
    result = fn(elements)
    if result is None or isinstance(result, sdbs.Dataset | Mapping | str | bytes):
        returned = "a dataset" if isinstance(result, sdbs.Dataset) else f"a {type(result).__name__}"
        raise TypeError(
            f"the function of apply() gets an iterator over the elements and must yield elements, "
            f"but {function_name(fn)} returned {'None' if result is None else returned}"
        )
    return result


class Apply(Stage):
    op = "apply"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    changes_count = Count.BY_CONTENT
    runs_per_split = False
    keeps_position = False
    files = no_files
    calls_python = True

    def __init__(self, fn: Step) -> None:
        self.fn = fn

    @property
    def params(self) -> dict[str, Any]:
        return {"fn": self.fn}

    def arguments(self) -> str:
        return function_name(self.fn)

    def order_fields(self) -> tuple[int | str, ...]:
        return ()

    def identity(self) -> dict[str, Any]:
        return {"fn": self.fn}

    def for_core(self, context: Context) -> Description:
        return {"kind": "apply", "function": partial(_applied, self.fn), "tap_host": _core.TAP_HOST}
