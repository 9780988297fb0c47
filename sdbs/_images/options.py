"""The arguments of `load_image`: checked, and then handed to the core."""

import math
import numbers
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sdbs import _arguments, _core

SCALE = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)


@dataclass(frozen=True)
class Options:
    size: tuple[int, int] | None
    crop: str | None
    resize: int | None
    scale: tuple[float, float]
    ratio: tuple[float, float]
    flip: bool
    interpolation: str
    mode: str
    layout: str
    dtype: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    exif: bool
    draft: bool

    @property
    def is_random(self) -> bool:
        return self.flip or self.crop == "random"

    def items(self) -> NDArray[Any]:
        """What each of the 256 levels becomes, by channel. The steps are torchvision's."""
        mean, std = (np.array(each, np.float32)[:, None] for each in (self.mean, self.std))
        with np.errstate(all="ignore"):
            levels = np.arange(256, dtype=np.float32) / np.float32(255)
            return np.asarray((levels - mean) / std, self.dtype)

    def native(self, decoder: object) -> object:
        return _core.image_loader(
            size=self.size or (0, 0),
            crop=self.crop,
            resize=self.resize or 0,
            scale=self.scale,
            ratio=self.ratio,
            flip=self.flip,
            bicubic=self.interpolation == "bicubic",
            channels=len(self.mode),
            planar=self.layout == "CHW",
            item_size=np.dtype(self.dtype).itemsize,
            items=b"" if self.dtype == "uint8" else self.items().tobytes(),
            exif=self.exif,
            draft=self.draft,
            decoder=decoder,
        )


def _side(name: str, value: Any) -> int:
    return _arguments.integer(name, value, 1, _core.MAX_SIDE)


def _size(size: Any, crop: str | None, resize: int | None) -> tuple[int, int] | None:
    if size is None:
        if crop:
            raise ValueError(f"crop={crop!r} needs the size of the result, as in size=224")
        return None
    if not crop and resize:
        raise ValueError(
            f"resize={resize} keeps each picture's shape, so size needs a crop: add crop='center'"
        )
    if np.ndim(size) == 0:
        height = width = _side("size", size)
        if not crop:
            raise ValueError(
                f"size={size} alone would squash pictures into squares: add crop='center' or "
                f"'random', pass resize={size} to scale the shorter side, or size=({size}, {size})"
            )
    elif len(size) == 2:
        height, width = (_side("size", side) for side in size)
    else:
        raise ValueError(f"size must be a side or (height, width), not {reprlib.repr(size)}")
    if height * width > _core.MAX_PIXELS:
        raise ValueError(f"size={size} is past the limit of {_core.MAX_PIXELS:,} pixels")
    if crop == "center" and resize and resize < min(height, width):
        raise ValueError(f"a crop of size={size} does not fit in resize={resize}: raise resize")
    return height, width


def _numbers(name: str, value: Any) -> tuple[float, ...]:
    listed = value.tolist() if hasattr(value, "tolist") else value
    listed = listed if isinstance(listed, tuple | list) else [listed]
    if not all(isinstance(each, numbers.Real) and math.isfinite(each) for each in listed):
        raise TypeError(f"{name} must be finite numbers, not {reprlib.repr(value)}")
    return tuple(map(float, listed))


def _bounds(name: str, value: Any, usual: tuple[float, float], crop: Any) -> tuple[float, float]:
    bounds = _numbers(name, value)
    if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1] or not bounds[name == "scale"]:
        raise ValueError(f"{name} must be (least, most), both above 0, not {reprlib.repr(value)}")
    if name == "scale" and bounds[0] > 1:
        raise ValueError(f"scale is a share of the area, from 0 to 1, not {reprlib.repr(value)}")
    if bounds != usual and crop != "random":
        raise ValueError(f"{name}={value} shapes the random box: add crop='random'")
    return bounds[0], bounds[1]


def per_channel(name: str, value: Any, channels: int) -> tuple[float, ...]:
    """`mean` or `std`, with a number for each channel."""
    values = _numbers(name, value)
    if len(values) not in (1, channels):
        raise ValueError(f"{name} must have one number for each of {channels} channels: {value}")
    if name == "std" and min(values) <= 0:
        raise ValueError(f"std must be above 0, not {value}")
    if max(values) > 1:
        raise ValueError(f"{name} applies to pixels from 0 to 1, so divide {value} by 255")
    return values * (channels // len(values))


def _dtype(dtype: Any) -> str:
    try:
        name = str(np.dtype(dtype).name)
    except TypeError:
        name = str(dtype).removeprefix("torch.")
    _arguments.choice("dtype", name, ("uint8", "float32", "float16"))
    return name


def _switch(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be True or False, not {reprlib.repr(value)}")
    return bool(value)


def checked(**given: Any) -> Options:
    crop, mode = given["crop"], given["mode"]
    _arguments.choice("crop", crop, (None, "center", "random"))
    _arguments.choice("interpolation", given["interpolation"], ("bilinear", "bicubic"))
    _arguments.choice("mode", mode, ("RGB", "L"))
    _arguments.choice("layout", given["layout"], ("HWC", "CHW"))
    resize = None if given["resize"] is None else _side("resize", given["resize"])
    dtype, mean, std = _dtype(given["dtype"]), given["mean"], given["std"]
    if dtype == "uint8" and not (mean is None and std is None):
        raise ValueError(
            "mean and std need dtype='float32' or 'float16'. It is faster to keep uint8, and to "
            "normalise on the device with sdbs.torch.normalize"
        )
    options = Options(
        size=_size(given["size"], crop, resize),
        crop=crop,
        resize=resize,
        scale=_bounds("scale", given["scale"], SCALE, crop),
        ratio=_bounds("ratio", given["ratio"], RATIO, crop),
        interpolation=given["interpolation"],
        mode=mode,
        layout=given["layout"],
        dtype=dtype,
        mean=per_channel("mean", 0 if mean is None else mean, len(mode)),
        std=per_channel("std", 1 if std is None else std, len(mode)),
        **{name: _switch(name, given[name]) for name in ("flip", "exif", "draft")},
    )
    if not np.isfinite(options.items()).all():
        raise ValueError(f"std={std} is so small that pixels would overflow {dtype}")
    return options
