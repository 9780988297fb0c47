"""Operations that join datasets, or a dataset to itself."""

import sdbs
from model.keys import fold
from model.registry import operation
from sdbs._ops.concatenate import Concatenate
from sdbs._ops.repeat import Repeat
from sdbs._ops.zip import Zip


@operation(
    "repeat",
    Repeat,
    draw=lambda random, child: (random.choice([0, 1, 2, 2, 3]),),
    makes_origins=True,
)
def _repeat(at, n):
    return [
        (value, at.in_part(part, origin))
        for part in range(n)
        for value, origin in at.rows(repetition=part)
    ]


@operation(
    "concatenate_many",
    Concatenate,
    inputs=(2, 3, 4, 6),
    build=lambda node, *inputs: sdbs.concatenate(inputs),
    makes_origins=True,
)
@operation("concatenate", Concatenate, inputs=(2,), makes_origins=True)
def _concatenate(at):
    return [
        (value, at.in_part(part, origin))
        for part in range(len(at.node.inputs))
        for value, origin in at.rows(input=part)
    ]


@operation("zip", Zip, inputs=(2,), build=lambda node, *inputs: sdbs.zip(*inputs), scalar=False)
def _zip(at):
    return [([a, b], fold(x, y)) for (a, x), (b, y) in zip(at.rows(0), at.rows(1), strict=False)]
