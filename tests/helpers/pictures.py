"""Test pictures, and what torchvision's transforms make of them through Pillow."""

import io
import math
import struct

import numpy as np
from model.keys import fold
from PIL import Image, ImageOps

import sdbs

FILTERS = {"bilinear": Image.Resampling.BILINEAR, "bicubic": Image.Resampling.BICUBIC}


def pixels(width, height, seed=0):
    """Strong colours that change quickly, so that a shifted or smeared edge shows."""
    rng = np.random.default_rng([seed, width, height])
    coarse = rng.integers(0, 256, (height // 3 + 1, width // 3 + 1, 3))
    fine = rng.integers(-20, 20, (height, width, 3))
    return (coarse.repeat(3, 0).repeat(3, 1)[:height, :width] + fine).clip(0, 255).astype(np.uint8)


def encoded(width=97, height=61, kind="JPEG", mode="RGB", seed=0, orientation=None, **options):
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x112] = orientation
    file = io.BytesIO()
    Image.fromarray(pixels(width, height, seed)).convert(mode).save(file, kind, **options)
    return file.getvalue()


def claiming(jpeg, width, height):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :]


def write_folder(root, per_class=3, classes=("cat", "dog"), width=40, height=30):
    for label, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for number in range(per_class):
            data = encoded(width + number, height + label, seed=number)
            (root / name / f"{number}.jpg").write_bytes(data)
    return root


def load(value, **options):
    return sdbs.from_sequence([value]).load_image(**options)[0]


def draw_keys(count, seed=0):
    """The keys that the first random stage after a source gives its rows in epoch 0."""

    def key_of(_, rng):
        return int(rng.bit_generator.seed_seq._key)

    return list(sdbs.range(count).random_map(key_of, seed=seed))


def random_box(width, height, key, scale=(0.08, 1), ratio=(3 / 4, 4 / 3)):
    """Restates the draws, and so holds them still between releases."""
    draws = (fold(key, number) for number in range(1, 100))

    def uniform(low, high):
        return low + (high - low) * ((next(draws) >> 11) / 2**53)

    for _ in range(10):
        area = width * height * uniform(*scale)
        shape = math.exp(uniform(*map(math.log, ratio)))
        across, down = round(math.sqrt(area * shape)), round(math.sqrt(area / shape))
        if 0 < across <= width and 0 < down <= height:
            top = next(draws) * (height - down + 1) >> 64
            left = next(draws) * (width - across + 1) >> 64
            return left, top, left + across, top + down
    across, down = width, height
    if width / height < ratio[0]:
        down = round(width / ratio[0])
    elif width / height > ratio[1]:
        across = round(height * ratio[1])
    left, top = (width - across) // 2, (height - down) // 2
    return left, top, left + across, top + down


def _covering(image, width, height):
    if image.width * height >= image.height * width:
        return height * image.width // image.height, height
    return width, width * image.height // image.width


def by_pillow(
    data, key=0, *, size=None, crop=None, resize=None, flip=False, interpolation="bilinear",
    mode="RGB", exif=False, **box,
):  # fmt: skip
    image = Image.open(io.BytesIO(data)) if isinstance(data, bytes) else Image.fromarray(data)
    image = (ImageOps.exif_transpose(image) if exif else image).convert("RGB").convert(mode)
    height, width = (size, size) if isinstance(size, int) else size or (0, 0)
    how = FILTERS[interpolation]
    if resize or crop == "center":
        image = image.resize(_covering(image, resize or width, resize or height), how)
    if crop == "center":
        left, top = round((image.width - width) / 2), round((image.height - height) / 2)
        image = image.crop((left, top, left + width, top + height))
    elif size:
        part = image.crop(random_box(*image.size, key, **box)) if crop else image
        image = part.resize((width, height), how)
    mirrored = flip and fold(key, 0) >> 63
    return np.atleast_3d(np.asarray(image))[:, :: -1 if mirrored else 1]
