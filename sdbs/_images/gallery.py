"""`Dataset.show`: the first pictures of a dataset, with their labels."""

import base64
import itertools
import reprlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs import _core
from sdbs._display import Displayed, Table, counted, html_text
from sdbs._graph import Graph
from sdbs._images import png
from sdbs._ops.batch import Batch
from sdbs._ops.from_image_folder import FromImageFolder
from sdbs._ops.load_image import LoadImage

MOST_PICTURES = 256
_SIDE = 160  # of a cell, on the screen
_STORED_SIDE = 320  # larger pictures are thinned, to keep the notebook small
_LONGEST_LABEL = 120


@dataclass(frozen=True)
class Figure:
    pixels: NDArray[np.uint8]
    description: str
    labels: tuple[str, ...]

    def html(self) -> str:
        data = base64.b64encode(png.encode(self.pixels)).decode()
        sharp = ";image-rendering:pixelated" if max(self.pixels.shape) < _SIDE else ""
        return (
            f'<figure style="margin:0;width:{_SIDE}px">'
            f'<img src="data:image/png;base64,{data}" alt="{html_text(self.description)}" '
            f'style="width:{_SIDE}px;height:{_SIDE}px;object-fit:contain{sharp}">'
            '<figcaption style="font-size:smaller;text-align:center;overflow-wrap:anywhere">'
            f"{'<br>'.join(map(html_text, self.labels))}</figcaption></figure>"
        )


@dataclass(frozen=True, repr=False)
class Gallery(Displayed):
    """A grid in a notebook, and a list of shapes and labels in a terminal."""

    figures: tuple[Figure, ...]

    def _table(self) -> Table:
        rows = [(figure.description, ", ".join(figure.labels)) for figure in self.figures]
        return Table(counted(len(rows), "picture"), rows=rows, labels=2)

    def _repr_html_(self) -> str:
        if not self.figures:
            return super()._repr_html_()
        return (
            '<div class="tex2jax_ignore mathjax_ignore" '
            'style="display:flex;flex-wrap:wrap;gap:8px">'
            f"{''.join(figure.html() for figure in self.figures)}</div>"
        )


def _leaves(element: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(element, Mapping):
        for key, value in element.items():
            yield from _leaves(value, str(key))
    elif isinstance(element, tuple):
        for key, value in zip(
            getattr(element, "_fields", itertools.repeat(name)), element, strict=False
        ):
            yield from _leaves(value, key)
    else:
        is_array = hasattr(element, "__array__") or hasattr(element, "__array_interface__")
        yield name, np.asarray(element) if is_array else element


def _is_pixels(value: Any, axes: Iterable[int]) -> bool:
    return (
        isinstance(value, np.ndarray)
        and value.ndim in axes
        and value.size > 0
        and value.dtype.kind in "buif"
    )


def _is_picture(value: Any) -> bool:
    return _is_pixels(value, [3]) and min(value.shape[0], value.shape[2]) <= 4


def _is_batch(value: Any) -> bool:
    """Of pictures with channels, or of grey ones without."""
    return _is_pixels(value, range(3, 9)) and not _is_picture(value)


def _rows(element: Any, is_batch: bool = False) -> Iterator[Any]:
    if is_batch or any(_is_batch(value) for _, value in _leaves(element)):
        for row in _core.unbatch(element):
            yield from _rows(row)
    else:
        yield element


class _Painter:
    """Knows what the graph did to its pixels and labels, unless a user's function came after."""

    def __init__(self, graph: Graph) -> None:
        after_python = list(itertools.takewhile(lambda stage: not stage.calls_python, graph[::-1]))
        loads = [stage for stage in after_python if isinstance(stage, LoadImage)]
        self._options = {stage.field: stage.options for stage in reversed(loads)}
        sources = {stage.classes for stage in graph if isinstance(stage, FromImageFolder)}
        alone = len(after_python) == len(graph) and len(sources) == 1
        alone &= all(stage.inputs or isinstance(stage, FromImageFolder) for stage in graph)
        self._classes = sources.pop() if alone else ()

    def _pixels(self, name: str, array: NDArray[Any]) -> NDArray[np.uint8]:
        only = next(iter(self._options.values())) if len(self._options) == 1 and not name else None
        options = self._options.get(name, only)
        array = np.atleast_3d(array)
        if array.shape[2] > 4 or (options and options.layout == "CHW"):
            array = array.transpose(1, 2, 0)
        step = -(-max(array.shape) // _STORED_SIDE)
        array = array[::step, ::step]
        if array.dtype == np.uint8:
            return array.copy()
        values = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
        if options:
            values = values * options.std + options.mean
        elif values.min() < 0 or values.max() > 1:
            values = (values - values.min()) / (np.ptp(values) or 1)
        return np.asarray(np.rint(values.clip(0, 1) * 255), np.uint8)

    def _label(self, name: str, value: Any) -> str:
        if isinstance(value, np.ndarray):
            value = value.tolist() if value.size <= 8 else f"{value.dtype} {value.shape}"
        if name == "label" and self._classes:
            return f"{value}: {self._classes[value]}"
        text = value if isinstance(value, str) else reprlib.repr(value)
        text = f"{name}: {text}" if name else text
        return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."

    def figures(self, row: Any) -> Iterator[Figure]:
        leaves = list(_leaves(row))
        pictures = [leaf for leaf in leaves if _is_picture(leaf[1])]
        # Two axes may as well be a list of boxes, so they count only where nothing else does.
        pictures = pictures or [leaf for leaf in leaves if _is_pixels(leaf[1], [2])]
        if not pictures:
            raise TypeError(
                f"show() finds no pixels in {reprlib.repr(row)}: call load_image() before it"
            )
        drawn = {id(value) for _, value in pictures}
        labels = tuple(self._label(*leaf) for leaf in leaves if id(leaf[1]) not in drawn)
        for name, array in pictures:
            yield Figure(self._pixels(name, array), f"{array.dtype} {array.shape}", labels)


def gallery(graph: Graph, elements: Iterable[Any], count: int) -> Gallery:
    last_change = next(stage for stage in graph[::-1] if not stage.only_chooses or not stage.inputs)
    batched = isinstance(last_change, Batch) and not last_change.calls_python
    painter = _Painter(graph)
    rows = (row for element in elements for row in _rows(element, batched))
    figures = (figure for row in rows for figure in painter.figures(row))
    return Gallery(tuple(itertools.islice(figures, count)))
