"""Operations that change where elements come from, and not what they are."""

from model.registry import count, is_indexed, operation
from sdbs._ops.cache import Cache
from sdbs._ops.distribute import Distribute


@operation(
    "cache",
    Cache,
    draw=lambda random, child: None if count(child, "varies") else (),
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
