"""What takes the place of a missing number."""

import dataclasses
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs._errors import OptionNeededError

_EXACT_IN_FLOATS = 2**53


def check_fill(fill: Any) -> Any:
    """The user's argument, with each mapping in it copied to a dict."""
    if isinstance(fill, Mapping):
        return {
            name: each if isinstance(each, str | bytes) else check_fill(each)
            for name, each in fill.items()
        }
    if not isinstance(fill, int | float | np.number | np.bool_ | np.datetime64 | None):
        raise TypeError(
            "fill must be a number, or a dict with a value for each of some columns, not "
            f"{reprlib.repr(fill)}"
        )
    return fill


@dataclasses.dataclass(frozen=True)
class Gaps:
    """How the missing values of one column, or of a whole table, are treated."""

    fill: Any = None
    file: str | None = None  # if there is one, integers are never turned into floats
    row_of: Callable[[int], int] = int  # the row, from 0, that holds a value
    name: str = ""
    named: bool = False  # whether `fill` was given for this very column

    def of_fields(self, names: Iterable[Any]) -> dict[Any, "Gaps"]:
        names = list(names)
        by_name = isinstance(self.fill, dict)
        if by_name and (unknown := [name for name in self.fill if name not in names]):
            raise ValueError(
                f"fill names {unknown[0]!r}, which is none of {reprlib.repr(names)}"
                + (f" in {self}" if self.name else "")
            )
        return {
            name: dataclasses.replace(
                self,
                fill=self.fill.get(name) if by_name else self.fill,
                name=f"{self.name}.{name}" if self.name else str(name),
                named=by_name and self.fill.get(name) is not None,
            )
            for name in names
        }

    def of_items(self, row_of: Callable[[int], int]) -> "Gaps":
        return dataclasses.replace(self, row_of=lambda item: self.row_of(int(row_of(item))))

    def __str__(self) -> str:
        return f"column {self.name!r}" if self.name else "the array"

    def filled(self, values: NDArray[Any], missing: NDArray[np.bool_]) -> NDArray[Any]:
        """`values` hold anything where they are missing."""
        if not missing.any():
            return values
        kind = values.dtype.kind
        if self.fill is not None and (self.named or kind in "biu"):
            return np.where(missing, self._item(values.dtype), values)
        if kind not in "biu":
            return np.where(
                missing, np.array("NaT" if kind in "mM" else "nan", values.dtype), values
            )
        cure = "pass fill=, as in fill=0" + (" or a dict by column" if self.name else "")
        if self.file is not None:
            raise OptionNeededError(
                f"{self.file}, row {self.row_of(int(missing.argmax())) + 1}: {self} has a missing "
                f"value, which {values.dtype} cannot hold: {cure}"
            )
        if kind == "b":
            return np.where(missing, np.array(None), values)
        floats = np.where(missing, np.nan, values.astype(np.float64))
        if (abs(floats) >= _EXACT_IN_FLOATS).any():
            raise ValueError(
                f"{self} has missing values, and integers too large to be kept as floats: {cure}"
            )
        return floats

    def text(self, kind: type) -> Any:
        """What stands for missing `str` or `bytes`: None, unless this column was given a value."""
        if self.named and not isinstance(self.fill, kind):
            raise self._unfit(kind.__name__)
        return self.fill if self.named else None

    def _item(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        given = np.asarray(self.fill)
        if given.dtype.kind in ("mM" if dtype.kind in "mM" else "biuf"):
            with np.errstate(all="ignore"):
                item = given.astype(dtype)
            if dtype.kind not in "biu" or item.item() == self.fill:
                return item
        raise self._unfit(str(dtype))

    def _unfit(self, kind: str) -> ValueError:
        return OptionNeededError(
            f"{self} is {kind}, which cannot hold fill={self.fill!r}: give it a value of its own, "
            f"as in fill={{{self.name.partition('.')[0]!r}: ...}}"
        )
