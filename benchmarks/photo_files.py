"""Photos like ImageNet's and like a phone's, made from the public samples or from nothing."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

CLASSES = 10


@functools.cache
def samples() -> list[Path]:
    return sorted(
        (Path(os.environ.get("SDBS_SAMPLES", "samples")) / "imagefolder").glob("**/*.jpg")
    )


def _sample(number: int) -> Any:
    from PIL import Image

    sources = samples()
    with Image.open(sources[number % len(sources)]) as image:
        return image.convert("RGB")


def _blotches(number: int) -> Any:
    from PIL import Image

    return Image.fromarray(np.random.default_rng(number).integers(256, size=(9, 12, 3), dtype="u1"))


def _write(
    folder: Path,
    picture: Callable[[int], Any],
    count: int,
    size: tuple[int, int],
    grain: float,
    quality: int,
) -> Path:
    """The pictures are small and smooth, so grain gives the files a real photo's weight."""
    from PIL import Image

    if folder.exists():
        return folder
    unfinished = folder.with_suffix(".unfinished")
    rng = np.random.default_rng(0)
    for number in range(count):
        pixels = np.asarray(picture(number).resize(size), np.float32)
        pixels = pixels + grain * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
        path = unfinished / f"class{number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=quality)
    return unfinished.rename(folder)


def like_imagenet(parent: Path) -> Path:
    """500x375, about 100 KB each."""
    return _write(parent / "imagenet", _sample, 256, (500, 375), grain=8, quality=95)


def like_a_phone(parent: Path) -> Path:
    """12 megapixels, about 2.5 MB each."""
    return _write(parent / "phone", _sample, 16, (4000, 3000), grain=4, quality=90)


def made_up(parent: Path, count: int) -> Path:
    """The size and weight of ImageNet's, for a machine that has no samples."""
    return _write(parent / "made-up", _blotches, count, (500, 375), grain=8, quality=95)
