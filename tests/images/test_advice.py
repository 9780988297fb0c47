"""stats() on pipelines that wait for pictures."""

import functools
import io
import sys

import numpy as np
import pytest
from pictures import encoded
from PIL import Image
from support import require
from timings import COMPUTES, stats_of

import sdbs

PHOTOS = [encoded(100, 75)] * 4


def decode(data, side=64):
    return np.asarray(Image.open(io.BytesIO(data)).resize((side, side)))


def through_a_helper(data):
    return decode(data)


def importing_inside(data):
    from PIL import Image

    return np.asarray(Image.open(io.BytesIO(data)))


class Photos:
    def __len__(self):
        return len(PHOTOS)

    def __getitem__(self, index):
        return decode(PHOTOS[index])


def advice(dataset, slow="map"):
    return stats_of(dataset, {slow: COMPUTES}).advice


@pytest.mark.parametrize(
    "function", [decode, through_a_helper, importing_inside, functools.partial(decode, side=8)]
)
def test_a_pillow_map_is_pointed_to_load_image(function):
    assert ".load_image()" in advice(sdbs.from_sequence(PHOTOS).map(function))


def test_so_is_a_dataset_class():
    assert ".load_image()" in advice(sdbs.from_sequence(Photos()), "from_sequence")


def test_pillow_work_that_is_no_decoding_is_not():
    turned = sdbs.range(4).map(lambda n: Image.new("RGB", (150, 150)).rotate(7, Image.BICUBIC))
    said = advice(turned)
    assert "bottleneck" in said
    assert "load_image" not in said


def test_slow_decoding_is_pointed_to_a_cache_and_to_draft(monkeypatch):
    require("sdbs._jpeg")
    crops = sdbs.from_sequence(PHOTOS).load_image(size=64, crop="random").batch(4)
    assert "load_image(resize=73).cache()" in advice(crops, "load_image")
    assert "draft=True" in advice(crops, "load_image")
    monkeypatch.setitem(sys.modules, "sdbs._jpeg", None)
    assert "built without libjpeg-turbo" in advice(crops, "load_image")
