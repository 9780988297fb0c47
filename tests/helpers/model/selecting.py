"""Operations that choose and reorder elements."""

import itertools
from fractions import Fraction

from model.keys import fold, permuted
from model.registry import count, is_indexed, operation
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.shard import Shard
from sdbs._ops.shard_hint import ShardHint
from sdbs._ops.shuffle import Shuffle
from sdbs._ops.skip import Skip
from sdbs._ops.split import Split
from sdbs._ops.take import Take


def deal(rows, shards, index, remainder, offset=0):
    rest = rows[offset:]
    if remainder == "drop":
        rest = rest[: len(rest) - len(rest) % shards]
    if remainder == "pad":
        rest += itertools.islice(itertools.cycle(rows), -len(rest) % shards)
    return rest[index::shards]


def buffered_shuffle(rows, key, size):
    rows, buffer = iter(rows), []
    for drawn in itertools.count():
        buffer += itertools.islice(rows, size - len(buffer))
        if not buffer:
            return
        place = fold(key, drawn) * len(buffer) >> 64
        yield buffer[place]
        buffer[place] = buffer[-1]
        buffer.pop()


def _reshuffles(node):
    return node.arguments[2]


def _build_shuffle(node, ds):
    seed, size, anew = node.arguments
    return ds.shuffle(seed=seed, buffer_size=size, reshuffle=anew)


@operation(
    "shuffle",
    Shuffle,
    draw=lambda random, child: (
        random.randint(0, 2),
        random.choice([1, 3, 50]),
        random.random() < 0.7,
    ),
    build=_build_shuffle,
    random=True,
    varies=_reshuffles,
    reorders=_reshuffles,
)
def _shuffle(at, seed, size, anew):
    rows, key = at.rows(), at.key_of_epoch(seed) if anew else at.fixed_key(seed)
    if not is_indexed(at.node):
        return list(buffered_shuffle(rows, key, size))
    return [rows[permuted(key, len(rows), i)] for i in range(len(rows))]


def _draw_split(random, child):
    allowed = is_indexed(child) and not count(child, "reorders")
    return (random.randint(0, 2), random.randint(0, 1)) if allowed else None


@operation(
    "split",
    Split,
    draw=_draw_split,
    build=lambda node, ds: ds.split(0.75, 0.25, seed=node.arguments[0])[node.arguments[1]],
    random=True,
)
def _split(at, seed, part):
    rows, key = at.rows(), at.fixed_key(seed)
    cut = int(len(rows) * Fraction(3, 4) + Fraction(1, 2))
    order = [permuted(key, len(rows), i) for i in range(len(rows))]
    return [rows[i] for i in (order[:cut], order[cut:])[part]]


@operation("take", Take, draw=lambda random, child: (random.choice([0, 1, 5, 20, 500]),))
def _take(at, n):
    return at.rows()[:n]


@operation("skip", Skip, draw=lambda random, child: (random.choice([0, 1, 5]),))
def _skip(at, n):
    return at.rows()[n:]


def _draw_shard(random, child):
    shards = random.randint(1, 4)
    return shards, random.randrange(shards)


@operation("shard", Shard, draw=_draw_shard)
def _shard(at, shards, index):
    return at.rows()[index::shards]


@operation(
    "auto_shard",
    AutoShard,
    draw=lambda random, child: (
        *_draw_shard(random, child),
        random.choice(["keep", "drop", "pad"]),
    ),
    build=lambda node, ds: ds.auto_shard(*node.arguments[:2], remainder=node.arguments[2]),
)
def _auto_shard(at, shards, index, remainder):
    return deal(at.rows(), shards, index, remainder)


@operation("shard_hint", ShardHint, common=False)
def _shard_hint(at):
    return at.rows()
