"""A column whose values differ in length, and have no Python object each."""

from collections.abc import Iterable
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

Content = Literal["text", "bytes", "array"]


class Ragged:
    """Row i is `data[starts[i]:ends[i]]`, or None where `ends[i] < starts[i]`.

    Text is UTF-8, in which other bytes are escaped as they are in file names. The core reads these
    arrays without checks, so the bounds must not be changed afterwards.
    """

    def __init__(self, data: Any, starts: ArrayLike, ends: ArrayLike, content: Content) -> None:
        data = np.asarray(data) if content == "array" else np.frombuffer(data, np.uint8)
        if data.dtype.hasobject or data.dtype.kind in "SUT" or data.ndim == 0:
            raise TypeError(f"a ragged column needs an array of numbers, not of {data.dtype}")
        self.data = np.ascontiguousarray(data, data.dtype.newbyteorder("="))
        self.starts = np.ascontiguousarray(starts, np.int64)
        self.ends = np.ascontiguousarray(ends, np.int64)
        self.content: Content = content
        if self.starts.ndim != 1 or self.starts.shape != self.ends.shape:
            raise ValueError("a ragged column needs one start and one end for each row")
        if len(self) and (
            self.starts.min() < 0 or self.ends.min() < -1 or self.ends.max() > len(data)
        ):
            raise ValueError(f"a ragged column's bounds are outside its {len(data)} values")

    @classmethod
    def of_text(cls, texts: Iterable[str]) -> "Ragged":
        encoded = [text.encode(errors="surrogateescape") for text in texts]
        bounds = np.cumsum([0, *map(len, encoded)])
        return cls(b"".join(encoded), bounds[:-1], bounds[1:], "text")

    def __len__(self) -> int:
        return len(self.starts)

    def parts(self) -> tuple[NDArray[Any], NDArray[np.int64], NDArray[np.int64], Content]:
        return self.data, self.starts, self.ends, self.content

    def as_objects(self) -> NDArray[Any]:
        data = self.data if self.content == "array" else self.data.tobytes()
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        cells: list[Any] = [None if end < start else data[start:end] for start, end in spans]
        if self.content == "text":
            cells = [
                each if each is None else each.decode(errors="surrogateescape") for each in cells
            ]
        return np.fromiter(cells, object, len(cells))
