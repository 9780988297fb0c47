"""Operations that change where elements come from, and not what they are."""

import sdbs
from model.registry import count, is_indexed, is_scalar, operation
from model.sources import numbers, scratch_file, source
from sdbs._ops.cache import Cache
from sdbs._ops.distribute import Distribute
from sdbs._ops.from_cache import FromCache


def _may_differ(node):
    """Whether its elements may be of several kinds, which one cache does not take."""
    joins = len(node.inputs) > 1 and not is_scalar(node)
    return joins or any(map(_may_differ, node.inputs))


@operation(
    "cache",
    Cache,
    draw=lambda random, child: None if count(child, "varies") or _may_differ(child) else (),
    indexed=True,
    common=False,
)
def _cache(at):
    return at.rows()


@operation(
    "distribute",
    Distribute,
    draw=lambda random, child: (1,) if is_indexed(child) else None,
    indexed=False,
    common=False,
)
def _distribute(at, workers):
    return at.rows()


def _stored(length):
    folder = scratch_file("empty", b"").with_name(f"cache of {length}")
    list(sdbs.range(length).cache(folder))
    return sdbs.from_cache(folder)


source("from_cache", FromCache, _stored, common=False)(numbers)
