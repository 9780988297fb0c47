"""load_image gives Pillow's pixels."""

import io
import sys

import numpy as np
import PIL
import pytest
from pictures import by_pillow, draw_keys, encoded, load, pixels
from PIL import Image
from support import require, sample

import sdbs

# Earlier versions of Pillow scale the two axes in another order, which rounds differently.
EXACT = PIL.__version__.startswith("13.")

FILES = {
    "4:4:4": {"subsampling": 0},
    "4:2:2": {"subsampling": 1},
    "4:2:0": {"subsampling": 2},
    "progressive": {"progressive": True},
    "progressive 4:4:4": {"progressive": True, "subsampling": 0},
    "restarts": {"restart_marker_blocks": 3},
    "progressive restarts": {"progressive": True, "restart_marker_rows": 1},
    "stored as RGB": {"keep_rgb": True},
    "grey": {"mode": "L"},
    "CMYK": {"mode": "CMYK"},
    "PNG": {"kind": "PNG"},
    "PNG with alpha": {"kind": "PNG", "mode": "RGBA"},
    "grey PNG with alpha": {"kind": "PNG", "mode": "LA"},
    "palette": {"kind": "PNG", "mode": "P"},
    "one bit": {"kind": "PNG", "mode": "1"},
    "WebP": {"kind": "WEBP"},
    "GIF": {"kind": "GIF"},
    "BMP": {"kind": "BMP"},
    "TIFF": {"kind": "TIFF"},
}
RECIPES = [
    {},
    {"flip": True},
    {"size": (20, 33)},
    {"size": (90, 120), "mode": "L"},
    {"resize": 32},
    {"size": 24, "crop": "center"},
    {"size": (10, 40), "crop": "center"},
    {"size": 23, "crop": "center", "resize": 50, "flip": True},
    {"size": 32, "crop": "random", "flip": True},
    {"size": (17, 9), "crop": "random", "scale": (0.001, 0.1), "ratio": (0.1, 10)},
    {"size": 16, "crop": "random", "resize": 40, "flip": True, "mode": "L"},
]


def check(sources, **options):
    results = list(sdbs.from_sequence(sources).load_image(**options))
    keys = draw_keys(len(sources))
    for source, key, result in zip(sources, keys, results, strict=True):
        expected = by_pillow(source, key, **options)
        assert (result.shape, result.dtype) == (expected.shape, np.uint8), options
        errors = np.abs(result.astype(int) - expected)
        if EXACT or options.get("interpolation") != "bicubic":
            assert errors.max() <= (0 if EXACT else 1), options
        else:
            assert errors.mean() < 1, options


@pytest.mark.parametrize("file", FILES)
def test_every_kind_of_file(file, either_decoder):
    sources = [encoded(97, 61, **FILES[file]), encoded(48, 112, **FILES[file])] * 2
    for recipe in RECIPES:
        check(sources, **recipe)
    check(sources, size=40, crop="random", interpolation="bicubic")


@pytest.mark.parametrize("subsampling", [0, 1, 2])
@pytest.mark.parametrize("progressive", [False, True])
def test_a_cropped_decode_is_right_at_every_edge(subsampling, progressive):
    data = encoded(83, 70, subsampling=subsampling, progressive=progressive, quality=90)
    check([data] * 300, size=24, crop="random", scale=(0.0005, 0.2), ratio=(0.1, 10))


@pytest.mark.parametrize("factors", [0x12, 0x41, 0x14, 0x42, 0x31], ids=hex)
def test_the_subsamplings_that_pillow_cannot_write(factors, monkeypatch):
    """Other factors in the header scramble the picture, which is no matter here."""
    blocks = (factors >> 4) * (factors & 15)
    data = encoded(192, 192, subsampling=1 if blocks == 2 else 2)
    at = data.index(b"\xff\xc0") + 11
    data = data[:at] + bytes([factors]) + data[at + 1 :]
    check([data] * 60, size=24, crop="random", scale=(0.001, 0.2), ratio=(0.2, 5))
    reduced = sdbs.from_sequence([data] * 60).load_image(size=16, crop="random", draft=True)
    cropped_while_decoding = list(reduced.loader())
    monkeypatch.setitem(sys.modules, "sdbs._jpeg", None)
    assert np.array_equal(cropped_while_decoding, list(reduced.loader()))


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_sizes_from_one_pixel_to_long_strips(interpolation, either_decoder):
    sizes = [(1, 1), (1, 2), (2, 1), (3, 3), (5, 4), (16, 16), (17, 15), (4000, 1), (2, 4000)]
    sources = [encoded(*size) for size in sizes]
    check(sources, interpolation=interpolation)
    for recipe in ({"size": (1, 1)}, {"size": (7, 30)}, {"size": 9, "crop": "random"}):
        check(sources, interpolation=interpolation, **recipe)
    check(sources, size=5, crop="center", interpolation=interpolation)


@pytest.mark.parametrize("interpolation", ["bilinear", "bicubic"])
def test_any_size_to_any_size(interpolation):
    rng = np.random.default_rng(0)
    sources = [pixels(*rng.integers(1, 150, 2)) for _ in range(12)]
    if EXACT or interpolation == "bilinear":  # bicubic overshoots here, so the order matters much
        sources += [255 * (source[..., 0] & 1) for source in sources[:4]]
    for _ in range(25):
        check(sources, size=tuple(rng.integers(1, 100, 2)), interpolation=interpolation)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_orientations(kind, either_decoder):
    sources = [encoded(75, 50, kind, orientation=n) for n in range(1, 9)]
    sources += [encoded(75, 50, kind, "L", orientation=6), encoded(75, 50, kind, orientation=9)]
    for recipe in RECIPES:
        check(sources, exif=True, **recipe)
    check(sources)


def test_exif_in_the_other_byte_order():
    entry = b"\x12\x01\x03\0\x01\0\0\0\x06\0\0\0"
    data = encoded(75, 50, exif=b"Exif\0\0II*\0\x08\0\0\0\x01\0" + entry + bytes(4))
    assert load(data, exif=True).shape == (75, 50, 3)
    check([data], exif=True)


@pytest.mark.parametrize("exif", [b"", b"MM", b"MM\0*\xff\xff\xff\xff", b"MM\0*\0\0\0\x08\xff\xff"])
def test_broken_exif_does_not_cost_the_picture(exif):
    assert np.array_equal(load(encoded(exif=b"Exif\0\0" + exif), exif=True), load(encoded()))


def test_real_photos(either_decoder):
    sources = [path.read_bytes() for path in sorted(sample("imagefolder").glob("**/*.jpg"))[::12]]
    check(sources, size=224, crop="random", flip=True)
    check(sources, size=224, crop="center", resize=256, interpolation="bicubic")


def test_a_crop_that_the_resized_picture_would_not_cover_is_not_padded():
    tall = pixels(40, 80)
    result = load(tall, size=(20, 60), crop="center", resize=30)
    assert np.array_equal(result, load(tall, size=(20, 60), crop="center"))


@pytest.mark.parametrize("dtype", ["uint8", "float32", "float16"])
@pytest.mark.parametrize("layout", ["HWC", "CHW"])
@pytest.mark.parametrize("mode", ["RGB", "L"])
@pytest.mark.parametrize("stored", ["RGB", "L"])
def test_types_and_layouts(dtype, layout, mode, stored):
    data, recipe = encoded(mode=stored), {"size": (21, 45), "mode": mode}
    expected = load(data, **recipe)
    if dtype != "uint8":
        assert np.array_equal(
            load(data, dtype=dtype, **recipe), (expected / np.float32(255)).astype(dtype)
        )
        mean, std = np.float32([[0.4, 0.5, 0.6], [0.2, 0.3, 0.25]])[:, : len(mode)]
        expected = ((expected / np.float32(255) - mean) / std).astype(dtype)
        recipe |= {"mean": mean, "std": std}
    result = load(data, dtype=dtype, layout=layout, **recipe)
    assert result.dtype == dtype
    assert np.array_equal(result, expected.transpose(2, 0, 1) if layout == "CHW" else expected)


@pytest.mark.parametrize("kind", ["PNG", "TIFF", "PPM"])
def test_sixteen_bits_are_scaled_and_not_clipped(kind):
    file, values = io.BytesIO(), np.uint16([[0, 0x1234, 0x8000, 0xFFFF]])
    Image.fromarray(values.astype(np.int32) if kind == "PPM" else values).save(file, kind)
    for exif in False, True:
        assert load(file.getvalue(), mode="L", exif=exif).ravel().tolist() == [0, 0x12, 0x80, 0xFF]


@pytest.mark.filterwarnings("error")
def test_a_palette_with_transparency_loads_quietly():
    data = encoded(kind="PNG", mode="P", transparency=bytes(range(200)))
    assert np.array_equal(load(data), load(encoded(kind="PNG", mode="P")))


def smooth(width, height, **options):
    file = io.BytesIO()
    image = Image.fromarray(pixels(30, 24)).resize((width, height), Image.Resampling.BICUBIC)
    image.save(file, "JPEG", quality=95, **options)
    return file.getvalue()


@pytest.mark.parametrize(("side", "reduction"), [(241, 1), (240, 2), (120, 4), (61, 4), (20, 8)])
def test_draft_reduces_as_far_as_still_covers(side, reduction, either_decoder):
    data = smooth(640, 480)
    image = Image.open(io.BytesIO(data))
    image.draft("RGB", (640 // reduction, 480 // reduction))
    expected = load(np.asarray(image), size=(side, 50))
    assert np.array_equal(load(data, size=(side, 50), draft=True), expected)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_draft_shows_the_same_box_on_either_build(orientation, monkeypatch):
    require("sdbs._jpeg")
    exif = Image.Exif()
    exif[0x112] = orientation
    photos = sdbs.from_sequence([smooth(641, 481, exif=exif)] * 12)
    recipe = {"size": 24, "crop": "random", "flip": True, "exif": True}
    full = np.array(list(photos.load_image(**recipe)), float)
    quick = np.array(list(photos.load_image(draft=True, **recipe)))
    assert 0 < np.abs(quick - full).mean() < 2
    monkeypatch.setitem(sys.modules, "sdbs._jpeg", None)
    assert np.array_equal(quick, list(photos.load_image(draft=True, **recipe)))
