"""Indexed files, and the shuffle of their chunks."""

import functools
import itertools

import sdbs
from model.keys import fold, permuted
from model.registry import count, is_indexed, operation
from model.sources import numbers, scratch_file, source
from sdbs._ops.file_source import FileSource
from sdbs._ops.shuffle_chunks import ShuffleChunks

ROWS_IN_A_FILE = 20


@functools.cache
def _order(key, length):
    return [permuted(key, length, position) for position in range(length)]


def in_lanes(key, chunk_rows, lanes):
    """The order of shuffle(chunks=lanes)."""
    firsts = [0, *itertools.accumulate(chunk_rows)]
    chunks = _order(key, len(chunk_rows))
    order = [
        firsts[chunk] + row
        for chunk in chunks
        for row in _order(fold(key, chunk), chunk_rows[chunk])
    ]
    length, longer = divmod(len(order), lanes)
    starts = [lane * length + min(lane, longer) for lane in range(lanes)]
    return [order[starts[p % lanes] + p // lanes] for p in range(len(order))]


def _parts(length):
    return [range(length)[at : at + ROWS_IN_A_FILE] for at in range(0, length, ROWS_IN_A_FILE)]


def _records(length):
    files = [
        scratch_file(f"{part.start}-{part.stop}.jsonl", b"".join(b"%d\n" % i for i in part))
        for part in _parts(length) or [range(0)]
    ]
    return sdbs.from_jsonl(files)


source("records", FileSource, _records, common=False)(numbers)


def _draw(random, child):
    if not is_indexed(child) or count(child, "random") or count(child, "makes_origins"):
        return None
    return random.randint(0, 2), random.choice([4, 17])


def _build(node, ds):
    """Only files may come before it, so they stand in for its input, with as many rows."""
    return _records(len(ds)).shuffle(seed=node.arguments[0], chunks=node.arguments[1])


@operation(
    "shuffle_chunks",
    ShuffleChunks,
    draw=_draw,
    build=_build,
    common=False,
    scalar=True,
    random=True,
    varies=True,
    reorders=True,
)
def _shuffle_chunks(at, seed, lanes):
    chunk_rows = list(map(len, _parts(len(at.rows()))))
    return [(i, i) for i in in_lanes(at.key_of_epoch(seed), chunk_rows, lanes)]
