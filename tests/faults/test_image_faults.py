"""Whichever allocation fails while a picture loads, nothing goes wrong quietly."""

import pytest
from model import plain
from pictures import encoded, write_folder

import sdbs


@pytest.mark.parametrize("threads", [0, 2])
def test_loading_pictures(threads, at_every_fault, tmp_path):
    root = write_folder(tmp_path, per_class=2)
    (root / "cat/0.jpg").write_bytes(encoded(30, 20, "PNG"))
    (root / "dog/0.jpg").write_bytes(encoded(30, 20, orientation=6))

    def scenario():
        photos = sdbs.from_image_folder(root).load_image("image", resize=12, exif=True)
        crops = photos.load_image("image", size=4, crop="random", resize=9, mode="L").batch(2)
        with crops.loader(threads=threads) as loader:
            return plain([(batch["image"], batch["label"]) for batch in loader])

    at_every_fault(scenario)
