"""Values of every kind that a row can hold, and the strictest way to compare them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np


class Point(NamedTuple):
    x: object
    y: object


def every_kind():
    record = np.dtype([("id", "<u2"), ("box", "<f4", (2,)), ("in", [("t", "S3")])], align=True)
    grid = np.arange(24).reshape(2, 3, 4)
    return [
        *(None, True, False, 0, -(2**63), 2**63, -(10**40), 0.1, float("inf"), 1 - 2j),
        *("", "plain", "naïve ☃", "\udcff.jpg", "long" * 500, b"", b"\0\xff", b"long" * 500),
        *(grid.astype(kind) for kind in ["?", "i1", "u2", "i4", "u8", "f2", "f4", "c16", ">i4"]),
        *(grid.T, grid[::-1, ::2], np.arange(600.0), np.zeros((0, 3)), np.array(7, np.int16)),
        *(np.array(["a", "bcé"]), np.array([b"xy"]), np.array(["2020-02-29"], "M8[D]")),
        *(np.zeros(2, record), np.ones(1, record)[0], np.float64(1.5), np.uint8(200), np.True_),
        *(np.str_("s"), np.str_(""), np.bytes_(b"b"), np.timedelta64(3, "ms")),
        *([], [1, -128], [128], [-32769], [2**31], [2**64, 1], [0.5] * 200, list(range(700))),
        *([1, 2.0, True], ["a", None, [{"k": [1]}], grid], (), {}, Point(1, ("a",))),
        {1: "int", (2, "b"): "tuple", None: 0, b"k": 1, "é": 2, "k" * 2000: 3},
    ]


def assert_same(got, expected):
    assert type(got) is type(expected)
    if isinstance(expected, np.ndarray | np.generic):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        assert np.array_equal(got, expected)
    elif isinstance(expected, Mapping):
        assert_same(list(got.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for one, other in zip(got, expected, strict=True):
            assert_same(one, other)
    else:
        assert got == expected
