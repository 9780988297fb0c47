"""Compares elements, and reduces any element to a number."""

import numpy as np


def plain(element):
    """An element as nested lists of Python numbers, to compare."""
    if isinstance(element, tuple | list):
        return [plain(item) for item in element]
    return element.tolist() if isinstance(element, np.ndarray | np.generic) else element


def total(element):
    element = plain(element)
    if isinstance(element, list):
        return sum((i + 1) * total(item) for i, item in enumerate(element)) % 1009
    return element
