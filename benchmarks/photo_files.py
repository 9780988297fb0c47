"""Photos like ImageNet's and like a phone's, made from the public samples."""

import os
from pathlib import Path

import numpy as np

CLASSES = 10


def samples() -> list[Path]:
    return sorted(
        (Path(os.environ.get("SDBS_SAMPLES", "samples")) / "imagefolder").glob("**/*.jpg")
    )


def _write(folder: Path, count: int, size: tuple[int, int], grain: float, quality: int) -> Path:
    """The samples are small and smooth, so grain gives the files a real photo's weight."""
    from PIL import Image

    if folder.exists():
        return folder
    unfinished = folder.with_suffix(".unfinished")
    rng, sources = np.random.default_rng(0), samples()
    for number in range(count):
        with Image.open(sources[number % len(sources)]) as image:
            pixels = np.asarray(image.convert("RGB").resize(size), np.float32)
        pixels = pixels + grain * rng.standard_normal((*pixels.shape[:2], 1), np.float32)
        path = unfinished / f"class{number % CLASSES}" / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(path, quality=quality)
    return unfinished.rename(folder)


def like_imagenet(parent: Path) -> Path:
    """500x375, about 100 KB each."""
    return _write(parent / "imagenet", 256, (500, 375), grain=8, quality=95)


def like_a_phone(parent: Path) -> Path:
    """12 megapixels, about 2.5 MB each."""
    return _write(parent / "phone", 16, (4000, 3000), grain=4, quality=90)
