"""A naive model of datasets on Python lists, and random graphs to compare it with.

Every file here is imported, so a family of operations is added by a new file that uses
`registry.operation`. The model restates the keys and the permutation, and so holds them still
between releases.
"""

import importlib
import pkgutil

from model.elements import plain
from model.registry import OPERATIONS, Node, build, expected, is_indexed, random_graph, random_node
from model.selecting import deal

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")

__all__ = [
    "OPERATIONS",
    "Node",
    "build",
    "deal",
    "expected",
    "is_indexed",
    "plain",
    "random_graph",
    "random_node",
]
