"""Random boxes and flips are distributed as torchvision's are."""

import numpy as np
import pytest

import sdbs

COUNT = 4000


def drawn_boxes(width, height, **options):
    """Each pixel holds its own place, and enlarging keeps a box's corners as they are."""
    x, y = np.meshgrid(np.arange(width), np.arange(height))
    picture = np.dstack([x, y, x]).astype(np.uint8)
    rows = sdbs.from_arrays(picture[None]).repeat(COUNT)
    crops = rows.load_image(size=(height, width), crop="random", **options).batch(500)
    corners = np.concatenate([batch[:, [0, -1], [0, -1], :2] for batch in crops]).astype(int)
    return corners[:, 0], corners[:, 1]


def defined_boxes(width, height, scale=(0.08, 1), ratio=(3 / 4, 4 / 3)):
    rng = np.random.default_rng(0)
    area = width * height * rng.uniform(*scale, 20 * COUNT)
    shape = np.exp(rng.uniform(*np.log(ratio), len(area)))
    sides = np.rint(np.sqrt([area * shape, area / shape])).T.astype(int)
    sides = sides[(sides <= (width, height)).all(1)]
    first = rng.integers(0, (width, height) - sides, endpoint=True)
    return first, first + sides - 1


def measures(first, last):
    sides = last - first + 1
    return *first.T, *last.T, *sides.T, sides.prod(1), sides[:, 0] / sides[:, 1]


def largest_gap(a, b):
    """Kolmogorov and Smirnov's statistic."""
    points = np.union1d(a, b)
    shares = [np.searchsorted(np.sort(each), points, "right") / len(each) for each in (a, b)]
    return np.abs(shares[0] - shares[1]).max()


@pytest.mark.parametrize("options", [{}, {"scale": (0.02, 0.3), "ratio": (0.5, 3)}])
def test_boxes_follow_the_definition(options):
    drawn = measures(*drawn_boxes(64, 48, **options))
    defined = measures(*defined_boxes(64, 48, **options))
    assert max(map(largest_gap, drawn, defined)) < 2 / COUNT**0.5


def test_the_comparison_would_notice_another_distribution():
    drawn = measures(*drawn_boxes(64, 48, scale=(0.14, 1)))
    assert max(map(largest_gap, drawn, measures(*defined_boxes(64, 48)))) > 2 / COUNT**0.5


def test_where_no_box_fits_the_centre_is_taken():
    first, last = drawn_boxes(200, 6, scale=(0.5, 1))
    assert (first == (96, 0)).all()
    assert (last == (103, 5)).all()


def test_half_are_flipped_and_their_boxes_stay():
    first, last = drawn_boxes(64, 48, flip=True)
    flipped = first[:, 0] > last[:, 0]
    assert abs(flipped.mean() - 0.5) < 0.03
    assert np.array_equal(np.minimum(first, last), drawn_boxes(64, 48)[0])
    assert abs(np.corrcoef(flipped, last[:, 1] - first[:, 1])[0, 1]) < 0.06
