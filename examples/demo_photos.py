"""Loads, crops, shards and resumes a folder of JPEG files, and saves a sheet of the crops.

    python examples/demo_photos.py crops.png

The files are cut from the two photos that come with scikit-learn. To train a network on photos of
your own, see photos.py.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from sklearn.datasets import load_sample_image

import sdbs

FILES_IN_A_CLASS = 48
BATCH = 24  # over all ranks


def write_photos(root: Path) -> None:
    """A folder for each class, with files of the size that is usual in ImageNet."""
    rng = np.random.default_rng(0)
    for name in "china", "flower":
        photo = load_sample_image(f"{name}.jpg")
        (root / name).mkdir()
        for number in range(FILES_IN_A_CLASS):
            top, left = rng.integers(np.subtract(photo.shape[:2], (375, 500)))
            part = Image.fromarray(photo[top : top + 375, left : left + 500])
            part.save(root / name / f"{number:02}.jpg", quality=90)


def with_pillow(row: dict[str, Any]) -> dict[str, Any]:
    """For these files, what torchvision's Resize(256) and CenterCrop(224) do."""
    with Image.open(row["image"]) as photo:
        resized = photo.resize((341, 256), Image.Resampling.BILINEAR)
    return row | {"image": np.asarray(resized.crop((58, 16, 282, 240)))}


def read_all(photos: sdbs.Dataset) -> tuple[NDArray[np.uint8], float]:
    """The pixels of one epoch, and the photos a second."""
    start = time.perf_counter()
    batches = [batch["image"] for batch in photos.batch(BATCH)]
    rate = len(photos) / (time.perf_counter() - start)
    return np.concatenate(batches), rate


def compare_with_pillow(photos: sdbs.Dataset) -> None:
    expected, pillow_rate = read_all(photos.map(with_pillow))
    pixels, rate = read_all(photos.load_image("image", size=224, crop="center", resize=256))
    difference = (np.maximum(pixels, expected) - np.minimum(pixels, expected)).max()
    print(f"load_image: {rate:,.0f} photos/s; Pillow in a map: {pillow_rate:,.0f} photos/s")
    print(f"their pixels differ by at most {difference} of 255")


def for_training(photos: sdbs.Dataset, ranks: int = 1, rank: int = 0) -> sdbs.Dataset:
    """Under torchrun or Slurm, auto_shard finds these two numbers itself."""
    return (
        photos.shuffle()
        .auto_shard(ranks, rank, remainder="drop")
        .load_image("image", size=224, crop="random", flip=True)
        .batch(BATCH // ranks)
    )


def resume_on_more_ranks(photos: sdbs.Dataset) -> None:
    with for_training(photos, ranks=2).loader() as loader:
        next(iter(loader))
        state = loader.state_dict()

    never_stopped = for_training(photos)[1]["image"]
    same = 0
    for rank in range(3):
        with for_training(photos, 3, rank).loader() as loader:
            loader.load_state_dict(state)
            crops = next(iter(loader))["image"]
        same += sum(map(np.array_equal, crops, never_stopped[rank::3]))
    print(f"stopped on 2 ranks and resumed on 3: {same} of the next {BATCH} crops are unchanged")


def save_sheet(crops: NDArray[np.uint8], path: Path) -> None:
    rows = [np.hstack(row) for row in np.split(crops, 4)]
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.vstack(rows)).save(path, compress_level=1)
    print(f"one batch of random crops is in {path}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sheet", type=Path, help="the picture to write, such as crops.png")
    sheet = parser.parse_args().sheet
    with tempfile.TemporaryDirectory() as root:
        write_photos(Path(root))
        photos = sdbs.from_image_folder(root)
        print(f"{len(photos)} JPEG files of 500x375, in the classes {photos.classes}")
        compare_with_pillow(photos)
        resume_on_more_ranks(photos)
        save_sheet(for_training(photos)[0]["image"], sheet)


if __name__ == "__main__":
    main()
