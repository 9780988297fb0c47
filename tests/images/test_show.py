"""Dataset.show."""

import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from pictures import pixels, write_folder
from PIL import Image

import sdbs


class Page(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.pictures, self.text = set(), [], []
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "img":
            data = base64.b64decode(dict(attributes)["src"].removeprefix("data:image/png;base64,"))
            self.pictures.append(np.atleast_3d(Image.open(io.BytesIO(data))))

    def handle_data(self, data):
        self.text.append(data)


@pytest.fixture
def photos(tmp_path):
    return sdbs.from_image_folder(write_folder(tmp_path, per_class=2))


@pytest.mark.parametrize("batched", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"layout": "CHW"}, {"dtype": "float32"}, {"dtype": "float16", "mean": 0.4, "std": 0.2}],
)
def test_the_pictures_and_their_classes(photos, options, batched):
    crop = {"size": 12, "crop": "random"}
    rows = photos.load_image("image", **crop, **options)
    page = Page((rows.batch(2) if batched else rows).show(3))
    assert np.array_equal(
        page.pictures, [r["image"] for r in photos.load_image("image", **crop)][:3]
    )
    assert page.text == ["0: cat", "0: cat", "1: dog"]


def test_labels_that_a_function_changed_get_no_class_name(photos):
    swapped = photos.map(lambda row: {**row, "label": 1 - row["label"]}).load_image("image")
    assert Page(swapped.show(1)).text == ["label: 1"]


def test_labels_stay_text():
    label = '<script>alert(1)</script>"$x$'
    page = Page(sdbs.from_sequence([{"x": pixels(5, 5), label: label}]).show())
    assert page.text == [f"{label}: {label}"]
    assert page.tags == {"div", "figure", "img", "figcaption"}


def test_grey_arrays_of_any_range():
    digits = np.arange(2 * 8 * 8).reshape(2, 8, 8) % 17 * 1.0
    rows = sdbs.from_arrays((digits, np.array([4, 7])))
    for shown in rows.show(), rows.batch(2).show():
        page = Page(shown)
        assert np.array_equal(page.pictures, np.rint(digits / 16 * 255)[..., None])
        assert page.text == ["4", "7"]


def test_a_large_picture_is_thinned():
    assert Page(sdbs.from_sequence([pixels(1000, 600)]).show()).pictures[0].shape == (150, 250, 3)


def test_a_terminal_gets_shapes_and_labels(photos):
    assert repr(photos.load_image("image").repeat().show(2)).splitlines() == [
        "2 pictures",
        "  uint8 (30, 40, 3)  0: cat",
        "  uint8 (30, 41, 3)  0: cat",
    ]
    assert "0 pictures" in photos.take(0).show()._repr_html_()


def test_showing_does_not_use_up_an_epoch(photos):
    rows = photos.shuffle().load_image("image", size=8, crop="random")
    assert np.array_equal(Page(rows.show()).pictures, [row["image"] for row in rows])


def test_refusals(photos):
    with pytest.raises(TypeError, match=r"no pixels.*call load_image"):
        photos.show()
    with pytest.raises(ValueError, match="at most 256"):
        photos.show(1000)
