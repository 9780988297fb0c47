"""Pictures. A number travels as a picture of two pixels, whose order shows a flip."""

import numpy as np

import sdbs
from model.elements import total
from model.keys import fold
from model.registry import operation
from model.sources import numbers, scratch_file, source
from sdbs._ops.from_image_folder import FromImageFolder
from sdbs._ops.load_image import LoadImage


def _two_levels(element):
    return list(divmod(total(element) % 1009, 32))


def _picture(element):
    return np.array([_two_levels(element)], np.uint8)


def _build(node, ds):
    flip, seed = node.arguments
    loaded = ds.map(_picture).load_image(mode="L", flip=flip, seed=seed)
    return loaded.map(lambda pixels: total(pixels.ravel()))


def _flips(node):
    return node.arguments[0]


@operation(
    "load_image",
    LoadImage,
    draw=lambda random, child: (random.random() < 0.7, random.randint(0, 2)),
    build=_build,
    scalar=True,
    random=_flips,
    varies=_flips,
)
def _load_image(at, flip, seed):
    def step(origin):
        return -1 if flip and fold(fold(at.key_of_epoch(seed), origin), 0) >> 63 else 1

    return [(total(_two_levels(value)[:: step(origin)]), origin) for value, origin in at.rows()]


def _folder(length):
    root = scratch_file("pictures", b"").with_name(f"{length} classes")
    for label in range(length):
        (root / f"{label:03}").mkdir(parents=True, exist_ok=True)
        (root / f"{label:03}" / "0.jpg").touch()
    return sdbs.from_image_folder(root).map(lambda row: row["label"])


source("image_folder", FromImageFolder, _folder, lengths=(1, 7), common=False)(numbers)
