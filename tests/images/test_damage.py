"""A damaged picture raises CorruptDataError with its name, whichever part of it is wanted."""

import io
import os
import re
import struct
import tarfile
import zlib

import numpy as np
import pytest
from pictures import claiming, encoded, load
from PIL import Image
from support import require

import sdbs

PHOTO = encoded(160, 240, quality=90)
RESTARTS = encoded(160, 240, restart_marker_rows=1)
MIDDLE = len(PHOTO) // 2
CROPS = [
    {},
    {"size": 8, "crop": "center", "resize": 160},
    {"size": 8, "crop": "center", "draft": True},
    *({"size": 8, "crop": "random", "scale": (0.001, 0.002), "seed": seed} for seed in range(5)),
]


def with_thumbnail(jpeg):
    """The thumbnail has an end marker of its own."""
    body = b"Exif\0\0" + encoded(8, 8)
    return jpeg[:2] + b"\xff\xe1" + struct.pack(">H", len(body) + 2) + body + jpeg[2:]


def png_claiming(width, height):
    data = encoded(kind="PNG")
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def with_many_scans():
    data = encoded(progressive=True)
    return data[:-2] + data[data.rindex(b"\xff\xda") : -2] * 300 + data[-2:]


DAMAGED = {
    "empty": (b"", "empty"),
    "a web page": (b"<!DOCTYPE html><title>404</title>", "no format.*DOCTYPE"),
    "a Git LFS pointer": (b"version https://git-lfs.github.com/spec/v1\n", "no format"),
    "zeros": (bytes(4096), "no format"),
    "PostScript": (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "no format"),
    "cut in its headers": (PHOTO[:100], "cut off"),
    "cut in the middle": (PHOTO[:MIDDLE], "cut off"),
    "cut by one byte": (PHOTO[:-1], "cut off"),
    "cut, with a thumbnail": (with_thumbnail(PHOTO)[:-500], "cut off"),
    "cut and filled with zeros": (PHOTO[:MIDDLE] + bytes(MIDDLE), "cut off"),
    "cut, and started again": (PHOTO[:MIDDLE] + PHOTO, "marker where none"),
    "cut progressive": (encoded(progressive=True)[:-200], "cut off"),
    "cut CMYK": (encoded(mode="CMYK")[:-200], "cut off"),
    "cut PNG": (encoded(kind="PNG")[:-2000], "truncated"),
    "cut WebP": (encoded(kind="WEBP")[:-500], "."),
    "a stray marker": (PHOTO[:-300] + b"\xff\x42" + PHOTO[-298:], "marker where none"),
    "a stray segment": (PHOTO[:-300] + b"\xff\xe3\0\x02a" + PHOTO[-295:], "marker where none"),
    "a lost stretch": (
        RESTARTS[: RESTARTS.rindex(b"\xff\xd3")] + RESTARTS[RESTARTS.rindex(b"\xff\xd4") :],
        "a part is missing",
    ),
    "no picture": (b"\xff\xd8\xff\xd9", "without a picture"),
    "no height": (claiming(PHOTO, 160, 0), "is 0"),
    "no tables": (PHOTO.replace(b"\xff\xdb", b"\xff\xfe"), "."),
    "a vast JPEG": (claiming(PHOTO, 60_000, 60_000), "60000x60000 pixels, past the limit"),
    "a large claim": (claiming(PHOTO, 12_000, 12_000), "too little data"),
    "a vast PNG": (png_claiming(60_000, 60_000), "limit"),
    "endless scans": (with_many_scans(), "scans"),
}


@pytest.mark.parametrize("case", DAMAGED)
def test_damage_is_found_under_every_crop(case, either_decoder, tmp_path):
    data, cause = DAMAGED[case]
    path = tmp_path / "photo é.jpg"
    path.write_bytes(data)
    for crop in CROPS:
        with pytest.raises(sdbs.CorruptDataError, match=f"{re.escape(str(path))} .*{cause}"):
            load(str(path), **crop)


def test_a_file_cut_anywhere_is_refused():
    data = with_thumbnail(encoded(24, 24, progressive=True, restart_marker_rows=1))
    pictures = sdbs.from_sequence([data[:n] for n in range(len(data))]).load_image()
    for length in range(len(data)):
        with pytest.raises(sdbs.CorruptDataError):
            pictures[length]


def test_with_any_byte_changed_all_crops_agree_on_the_verdict():
    rng, data = np.random.default_rng(0), encoded(40, 56, restart_marker_rows=2)
    files = [
        data[:at] + bytes([rng.choice([0, 1, 255])]) + data[at + 1 :] for at in range(len(data))
    ]

    def verdicts(**crop):
        pictures = sdbs.from_sequence(files).load_image(**crop)
        for index in range(len(files)):
            try:
                yield pictures[index].ndim
            except sdbs.CorruptDataError:
                yield "refused"

    whole = list(verdicts())
    assert set(whole) == {3, "refused"}
    assert list(verdicts(**CROPS[-1])) == whole


@pytest.mark.parametrize(
    "data",
    [
        PHOTO + bytes(100),
        PHOTO + b"\r\n",
        PHOTO + encoded()[:-50],
        PHOTO[:-2] + b"\xff\xff\xff\xd9",
        PHOTO[:-2] + b"\0\0\0\xff\xd9",
        PHOTO[:-2] + b"\xff\xfe\0\x04hi\xff\xd9",
        PHOTO.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        with_thumbnail(PHOTO),
    ],
    ids=["zeros", "newline", "a second picture", "fill", "padding", "comment", "gap", "thumbnail"],
)
def test_harmless_extras_change_nothing(data, either_decoder, capfd):
    assert np.array_equal(load(data), load(PHOTO))
    assert capfd.readouterr().err == ""


def test_the_bytes_decide_and_not_the_name(tmp_path):
    (tmp_path / "a.JPEG").write_bytes(encoded(kind="PNG"))
    assert np.array_equal(load(str(tmp_path / "a.JPEG")), load(encoded(kind="PNG")))


def test_a_damaged_member_of_an_archive_is_named_by_its_key(tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        member = tarfile.TarInfo("n0042.jpg")
        member.size = MIDDLE
        archive.addfile(member, io.BytesIO(PHOTO))
    with pytest.raises(sdbs.CorruptDataError, match="n0042 cannot be loaded"):
        list(sdbs.read_tar(tmp_path / "a.tar").load_image("jpg"))


def test_a_damaged_hugging_face_picture_is_named_by_its_path():
    with pytest.raises(sdbs.CorruptDataError, match=r"cat\.jpg cannot be loaded"):
        load({"image": {"bytes": PHOTO[:MIDDLE], "path": "cat.jpg"}}, field="image")


def test_a_url_is_named_without_its_signature():
    require("fsspec").filesystem("memory").pipe("/damaged.jpg?signature=1", PHOTO[:MIDDLE])
    with pytest.raises(sdbs.CorruptDataError, match=r"^memory://damaged\.jpg cannot be loaded"):
        load("memory://damaged.jpg?signature=1")


def test_a_long_path_leaves_room_for_the_cause(tmp_path):
    folder = tmp_path.joinpath(*["é" * 100] * 4)
    folder.mkdir(parents=True)
    (folder / "a.jpg").touch()
    with pytest.raises(sdbs.CorruptDataError, match=r"é/a\.jpg cannot be loaded: it is empty"):
        load(str(folder / "a.jpg"))


def test_a_lazily_opened_pillow_image_is_named(tmp_path):
    (tmp_path / "a.jpg").write_bytes(PHOTO[:MIDDLE])
    with (
        Image.open(tmp_path / "a.jpg") as image,
        pytest.raises(sdbs.CorruptDataError, match=r"a\.jpg"),
    ):
        load(image)


def test_a_strip_that_would_grow_past_the_limit_is_refused():
    with pytest.raises(sdbs.CorruptDataError, match="would grow to 256x15360000"):
        load(encoded(1, 60_000), resize=256)
    assert load(encoded(1, 60_000), resize=256, size=224, crop="center").shape == (224, 224, 3)


def test_what_is_no_file_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe.jpg")
    with pytest.raises(ValueError, match=r"pipe\.jpg is a pipe"):
        load(str(tmp_path / "pipe.jpg"))
    with pytest.raises(IsADirectoryError, match=tmp_path.name):
        load(str(tmp_path))
    with pytest.raises(FileNotFoundError, match=r"missing\.jpg"):
        load(str(tmp_path / "missing.jpg"))
    with open(tmp_path / "huge.jpg", "wb") as file:
        file.truncate(2**30 + 1)
    with pytest.raises(sdbs.CorruptDataError, match=r"huge\.jpg.*1 GiB"):
        load(str(tmp_path / "huge.jpg"))
