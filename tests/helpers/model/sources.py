"""Sources. Each yields the numbers from 0."""

import functools
import tempfile
from pathlib import Path

import numpy as np

import sdbs
from model.registry import operation
from sdbs._ops.from_arrays import FromArrays
from sdbs._ops.from_files import FromFiles
from sdbs._ops.from_generator import FromGenerator
from sdbs._ops.from_sequence import FromSequence
from sdbs._ops.range import Range
from sdbs._ops.read_files import ReadFiles


def source(name, stage, make, lengths=(0, 1, 2, 7, 12, 23, 40, 61, 300), **fields):
    """As `operation`, for a source that `make(length)` builds."""
    return operation(
        name,
        stage,
        inputs=(0,),
        draw=lambda random, child: (random.choice(lengths),),
        build=lambda node: make(*node.arguments),
        **fields,
    )


@functools.cache
def _folder():
    return tempfile.TemporaryDirectory()


def scratch_file(name, content):
    """A file that lasts until the tests end."""
    path = Path(_folder().name, name)
    if not path.exists():
        path.write_bytes(content)
    return path


def _number_in_name(path):
    return int(Path(path).name)


def _files(length):
    return sdbs.from_files([scratch_file(str(i), b"") for i in range(length)]).map(_number_in_name)


def _lines(length):
    content = b"".join(b"%d\n" % i for i in range(length))
    return sdbs.read_lines(scratch_file(f"{length}.txt", content)).map(int)


@source("range", Range, sdbs.range)
@source("arrays", FromArrays, lambda length: sdbs.from_arrays(np.arange(length)))
@source("sequence", FromSequence, lambda length: sdbs.from_sequence(range(length)))
@source("files", FromFiles, _files, lengths=(1, 7), common=False)
def numbers(at, length):
    return [(i, i) for i in range(length)]


@source(
    "generator",
    FromGenerator,
    lambda length: sdbs.from_generator(lambda: range(length)),
    indexed=False,
    makes_origins=True,
)
@source("lines", ReadFiles, _lines, indexed=False, makes_origins=True, common=False)
def _streamed_numbers(at, length):
    return at.expanded([(length, 0)], range)
