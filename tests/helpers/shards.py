"""What the tests of indexed files share."""

import os
from collections import namedtuple

from formats import FORMATS

import sdbs
from sdbs import _core
from sdbs._graph import contexts
from sdbs._sharding import resolve

Indexed = namedtuple("Indexed", "source read encode element")
INDEXED = {
    name: Indexed(getattr(sdbs, f"from_{name}"), *FORMATS[name])
    for name in ("lines", "jsonl", "tfrecord", "tar")
}


def words(count, prefix="w"):
    return [f"{prefix}{number:04}" for number in range(count)]


def save(path, content):
    """As a file that was not written just now, for which indexing would wait."""
    path.write_bytes(content)
    status = path.stat()
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns - 10**10))
    return path


def pool_of(dataset):
    """What the first file source of `dataset` has read so far."""
    graph = resolve(dataset._graph).graph
    stage, context = next(
        each for each in contexts(graph, running=True) if hasattr(each[0], "pool")
    )
    return _core.describe_pool(stage.pool(context.inputs(), graph))
