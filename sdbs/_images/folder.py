"""A dataset of the pictures in a folder of class folders."""

from collections.abc import Iterable
from typing import Any

from sdbs import _paths
from sdbs._dataset import Dataset
from sdbs._images.listing import list_folder
from sdbs._ops.from_image_folder import FromImageFolder


class ImageFolder(Dataset):
    """What `from_image_folder` returns."""

    def __init__(self, source: FromImageFolder) -> None:
        super().__init__((source,))
        self._source = source

    def __reduce__(self) -> tuple[Any, ...]:
        return ImageFolder, (self._source,)

    @property
    def classes(self) -> list[str]:
        """The name of each label."""
        return list(self._source.classes)


def from_image_folder(root: _paths.Pattern, *, classes: Iterable[str] | None = None) -> ImageFolder:
    """`{"image": path, "label": n}` for each picture in `root`, which has a folder for each class.

    The result's `.classes` are the folders' names, sorted. Pass them as `classes` to give a
    validation folder the same numbers. `load_image("image")` turns the paths into pixels.
    """
    return ImageFolder(FromImageFolder(list_folder(root, classes)))
