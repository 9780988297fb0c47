"""What `stats()` says when an indexed source of files is the bottleneck."""

from sdbs._display import size
from sdbs._graph import Context, Graph, Links
from sdbs._ops.file_source import FileSource
from sdbs._ops.shuffle_chunks import ShuffleChunks

_WASTEFUL = 2  # bytes read for each that is delivered
_FEW_REQUESTS = 64  # for single rows: somebody may only have looked at these


def for_file_source(graph: Graph, index: int, epoch: int) -> str | None:
    """None for any other stage, or if its files are not the cause."""
    stage, context = graph[index], Context(Links(graph), index, running=False)
    if not isinstance(stage, FileSource) or not (pool := stage.counts(context)):
        return None
    by_chunks = any(isinstance(later, ShuffleChunks) for later in context.later())
    fits = pool["kept_bytes"] <= pool["memory"]
    more_memory = f"raise its memory= to {size(pool['kept_bytes'])}"
    wasteful = pool["read_bytes"] > _WASTEFUL * pool["delivered_bytes"]
    if not fits and not by_chunks and pool["requests"] > _FEW_REQUESTS:
        return f"it sends a request for every few rows, so use shuffle(chunks=64), or {more_memory}"
    if not fits and wasteful:
        cure = (
            "make chunks= a multiple of the ranks that fits in memory=, with auto_shard() before "
            "batch()"
            if by_chunks
            else "use shuffle(chunks=64) right after it"
        )
        return f"it reads far more than it delivers, so {cure}, or {more_memory}"
    if pool["kept_bytes"]:
        cause = "the time goes to fetching and unpacking its chunks"
        if fits:
            return None if epoch else f"{cause}, and later epochs find them in memory"
        return f"{cause}, so to do that only once, {more_memory}, or cache() it on a local disk"
    cure = "" if by_chunks else "shuffle(chunks=64), which reads long stretches, or "
    return (
        "the time goes to reading its files, so unless they are in the page cache, use "
        f"{cure}faster storage"
    )
