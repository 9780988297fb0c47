"""Operations that change, drop or multiply elements."""

from model.elements import total
from model.keys import fold
from model.registry import is_scalar, operation
from sdbs._ops.batch import Batch
from sdbs._ops.filter import Filter
from sdbs._ops.flat_map import FlatMap
from sdbs._ops.map import Map
from sdbs._ops.random_map import RandomMap
from sdbs._ops.unbatch import Unbatch
from sdbs._random import generator


def affine(element):
    return (total(element) * 3 + 1) % 1009


def jitter(element, rng):
    return (total(element) + int(rng.integers(1000))) % 1009


def keeps(element):
    return total(element) % 3 != 0


def fan_out(element):
    return range(total(element), total(element) + total(element) % 3)


@operation(
    "map",
    Map,
    draw=lambda random, child: (random.choice([None, None, 1, 2]),),
    build=lambda node, ds: ds.map(affine, threads=node.arguments[0]),
    scalar=True,
)
def _map(at, threads):
    return [(affine(value), origin) for value, origin in at.rows()]


@operation(
    "random_map",
    RandomMap,
    draw=lambda random, child: (random.randint(0, 2),),
    build=lambda node, ds: ds.random_map(jitter, seed=node.arguments[0]),
    scalar=True,
    random=True,
    varies=True,
)
def _random_map(at, seed):
    key = at.key_of_epoch(seed)
    return [(jitter(value, generator(fold(key, origin))), origin) for value, origin in at.rows()]


@operation(
    "batch",
    Batch,
    draw=lambda random, child: (random.choice([1, 2, 3, 8]), random.random() < 0.4),
    build=lambda node, ds: ds.batch(
        *node.arguments, collate=None if is_scalar(node.inputs[0]) else list
    ),
    scalar=False,
)
def _batch(at, size, drop):
    rows = at.rows()
    groups = [rows[i : i + size] for i in range(0, len(rows), size)]
    return [([v for v, _ in g], g[0][1]) for g in groups if len(g) == size or not drop]


@operation("filter", Filter, build=lambda node, ds: ds.filter(keeps), indexed=False)
def _filter(at):
    return [row for row in at.rows() if keeps(row[0])]


@operation(
    "flat_map",
    FlatMap,
    build=lambda node, ds: ds.flat_map(fan_out),
    indexed=False,
    scalar=True,
    makes_origins=True,
)
def _flat_map(at):
    return at.expanded(at.rows(), fan_out)


@operation(
    "unbatch",
    Unbatch,
    draw=lambda random, child: () if child.op == "batch" else None,
    indexed=False,
    scalar=lambda node: is_scalar(node.inputs[0].inputs[0]),
    makes_origins=True,
)
def _unbatch(at):
    return at.expanded(at.rows(), list)
