"""What load_image accepts, as a field and as arguments."""

import collections
import io
import os
import sys

import numpy as np
import pytest
from pictures import by_pillow, encoded, load, pixels
from PIL import Image
from support import require

import sdbs

DATA = encoded()
EXPECTED = by_pillow(DATA)
Example = collections.namedtuple("Example", "label picture")

VALUES = {
    "text": str,
    "a Path": lambda path: path,
    "NumPy text": lambda path: np.str_(path),
    "a file URL": lambda path: f"file://{path}",
    "bytes": lambda _: DATA,
    "a bytearray": lambda _: bytearray(DATA),
    "a memoryview": lambda _: memoryview(DATA),
    "bytes in an array": lambda _: np.frombuffer(DATA, np.uint8),
    "bytes in a strided array": lambda _: np.frombuffer(DATA, np.uint8).repeat(2)[::2],
    "Hugging Face bytes": lambda _: {"bytes": DATA, "path": "elsewhere.jpg"},
    "a Hugging Face path": lambda path: {"bytes": None, "path": str(path)},
    "a Pillow image": lambda _: Image.open(io.BytesIO(DATA)),
    "pixels": lambda _: EXPECTED,
    "pixels in Fortran order": lambda _: np.asfortranarray(EXPECTED),
    "reversed pixels": lambda _: EXPECTED[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1],
    "upside-down pixels": lambda _: EXPECTED[::-1].copy()[::-1],
    "pixels with alpha": lambda _: np.dstack([EXPECTED, EXPECTED[..., 0]]),
    "a tensor": lambda _: require("torch").tensor(EXPECTED),
}


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("name", ["a b é.jpg", os.fsdecode(b"caf\xe9.jpg")], ids=["UTF-8", "Latin"])
def test_every_kind_of_value(kind, name, tmp_path):
    (tmp_path / name).write_bytes(DATA)
    value = VALUES[kind](tmp_path / name)
    assert np.array_equal(load(value), EXPECTED)
    assert np.array_equal(load({"x": value, "y": 1}, field="x")["x"], EXPECTED)


def test_paths_in_columns_of_every_kind(tmp_path):
    (tmp_path / "a.jpg").write_bytes(DATA)
    paths = [str(tmp_path / "a.jpg")] * 2
    frame = require("pandas").DataFrame({"path": paths})
    for table in {"path": paths}, {"path": np.array(paths)}, frame:
        (batch,) = sdbs.from_arrays(table).load_image("path").batch(2)
        assert np.array_equal(batch["path"], [EXPECTED] * 2)
    assert np.array_equal(sdbs.from_files(paths).load_image()[1], EXPECTED)


@pytest.mark.parametrize("kind", ["JPEG", "PNG"])
def test_a_url_is_fetched_once(kind, either_decoder, monkeypatch):
    system = require("fsspec").filesystem("memory")
    system.pipe("/pictures/a", encoded(kind=kind))
    reads, blocks = [], sdbs._readers.storage.blocks
    monkeypatch.setattr(sdbs._readers.storage, "blocks", lambda *a: reads.append(a) or blocks(*a))
    assert np.array_equal(load("memory://pictures/a"), load(encoded(kind=kind)))
    assert len(reads) == 1


def test_other_fields_stay_as_they_are():
    row = load({"id": "a", "image": DATA, "boxes": [1, 2], "more": {"n": None}}, field="image")
    assert np.array_equal(row.pop("image"), EXPECTED)
    assert row == {"id": "a", "boxes": [1, 2], "more": {"n": None}}
    for field in 1, -1:
        row = load(Example(7, DATA), field=field)
        assert row.label == 7
        assert np.array_equal(row.picture, EXPECTED)


def test_the_source_array_is_not_changed_or_shared():
    source = pixels(9, 9)
    result = load(source)
    result += 1
    assert np.array_equal(source, pixels(9, 9))


def test_sizes_that_differ_can_be_padded_into_a_batch():
    sources = [pixels(4, 6), pixels(5, 3)]
    (batch,) = sdbs.from_sequence(sources).load_image().batch(2, pad=0)
    assert np.array_equal(batch[0, :, :4], sources[0])
    assert np.array_equal(batch[1, :3], sources[1])
    with pytest.raises(ValueError, match="shape"):
        list(sdbs.from_sequence(sources).load_image().batch(2))


@pytest.mark.parametrize(
    ("value", "field", "error", "words"),
    [
        ({"image": DATA, "label": 1}, None, TypeError, r"which field.*\['image', 'label'\]"),
        ((DATA, 1), None, TypeError, r"which field.*\[0, 1\]"),
        ({"image": DATA}, "img", (KeyError, ValueError, TypeError), "img"),
        ((DATA, 1), 2, (IndexError, ValueError, TypeError), "2"),
        (7, None, TypeError, "takes a path.*not 7"),
        ({"image": None}, "image", sdbs.CorruptDataError, "None"),
        ([DATA, DATA], None, TypeError, "before batch"),
        (np.zeros((2, 8, 8, 3), np.uint8), None, ValueError, "before batch"),
        (np.zeros((3, 8, 8), np.uint8), None, ValueError, "channels last"),
        (np.zeros((0, 8, 3), np.uint8), None, ValueError, "no side of 0"),
        (np.zeros((8, 8, 3), np.float32), None, TypeError, "uint8, not as float32"),
        ("a\0b", None, ValueError, "null"),
    ],
)
def test_values_that_are_no_picture(value, field, error, words):
    with pytest.raises(error, match=words):
        load(value, field=field)


def test_without_pillow_jpeg_loads_and_the_rest_says_what_to_install(monkeypatch):
    require("sdbs._jpeg")
    png = encoded(kind="PNG")
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    assert np.array_equal(load(DATA), EXPECTED)
    with pytest.raises(ModuleNotFoundError, match=r"install sdbs\[images\]"):
        load(png)


RANDOM = {"size": 8, "crop": "random"}


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"field": 224.0}, TypeError, "field must be a key"),
        ({"field": (224, 224)}, TypeError, "size=224"),
        ({"size": 224}, ValueError, "would squash"),
        ({"size": (1, 2, 3)}, ValueError, r"\(height, width\)"),
        ({"size": (0, 2)}, ValueError, "at least 1"),
        ({"size": "224", "crop": "center"}, TypeError, "integer"),
        ({"size": (20_000, 20_000)}, ValueError, "past the limit"),
        ({"size": (8, 8), "resize": 9}, ValueError, "needs a crop"),
        ({"crop": "center"}, ValueError, "needs the size"),
        ({"size": 8, "crop": "centre"}, ValueError, "'center'"),
        ({"size": 256, "crop": "center", "resize": 224}, ValueError, "does not fit"),
        ({"resize": (8, 8)}, TypeError, "resize must be an integer"),
        ({"scale": (0.5, 1)}, ValueError, "add crop='random'"),
        ({**RANDOM, "scale": (1, 0.5)}, ValueError, "least, most"),
        ({**RANDOM, "scale": (8, 100)}, ValueError, "share of the area"),
        ({**RANDOM, "scale": 0.5}, ValueError, "least, most"),
        ({**RANDOM, "ratio": (0, 1)}, ValueError, "above 0"),
        ({**RANDOM, "ratio": (1, float("inf"))}, TypeError, "finite"),
        ({"flip": 0.5}, TypeError, "True or False"),
        ({"interpolation": "nearest"}, ValueError, "'bicubic'"),
        ({"mode": "RGBA"}, ValueError, "'L'"),
        ({"layout": "NCHW"}, ValueError, "'CHW'"),
        ({"dtype": float}, ValueError, "'float32'"),
        ({"dtype": "bfloat16"}, ValueError, "'float16'"),
        ({"mean": 0.5}, ValueError, "need dtype"),
        ({"dtype": "float32", "mean": (123.7, 116.3, 103.5)}, ValueError, "divide"),
        ({"dtype": "float32", "mean": (0.5, 0.5)}, ValueError, "each of 3 channels"),
        ({"dtype": "float32", "std": 0}, ValueError, "above 0"),
        ({"dtype": "float16", "std": 1e-6}, ValueError, "overflow"),
        ({"seed": -1}, ValueError, "seed"),
    ],
)
def test_bad_arguments_are_refused_where_they_are_given(options, error, words):
    with pytest.raises(error, match=words):
        sdbs.from_sequence([DATA]).load_image(**options)
