"""Makes the dataset of an indexed source of files."""

from typing import Any

from sdbs import _arguments
from sdbs._dataset import Dataset
from sdbs._files.pools import Opener
from sdbs._files.tables import Chunk, Loaded, TableFile, TableFormat, TableOpener
from sdbs._graph import disordered_by
from sdbs._ops.file_source import FileSource
from sdbs._ops.from_files import FromFiles
from sdbs._ops.stage import Varies
from sdbs._paths import Patterns, absolute, expand
from sdbs._storage import Options

__all__ = ["Chunk", "Loaded", "TableFile", "TableFormat", "file_source", "table_source"]


def file_source(
    op: str,
    files: Patterns | Dataset,
    opener: Opener,
    memory: int | str | None,
    storage_options: Options,
    options: dict[str, Any],
) -> Dataset:
    """`options` holds all that decides the rows, besides the files."""
    limit = None if memory is None else _arguments.byte_count("memory", memory)
    if not isinstance(files, Dataset):
        paths = tuple(map(absolute, expand(files, storage_options)))
        files = Dataset((FromFiles(paths, storage_options),))
    graph = files._graph
    varying = (stage for stage in graph if stage.varies_by_epoch is not Varies.NOTHING)
    if stage := next(varying, None) or disordered_by(graph):
        raise ValueError(
            f"{op} needs the same files in every epoch, and {stage} changes them: shuffle its "
            "rows instead, with shuffle() or shuffle(chunks=64)"
        )
    if files._endless:
        raise ValueError(f"{op} needs a list of files that ends: repeat() its rows instead")
    return files._then(FileSource(op, graph, opener, limit, storage_options, options))


def table_source(
    op: str,
    files: Patterns | Dataset,
    open: TableFormat,
    *,
    memory: int | str | None,
    storage_options: Options,
    **options: Any,
) -> Dataset:
    """`open(files)` is called once in each process, when the files are first needed."""
    return file_source(op, files, TableOpener(op, open), memory, storage_options, options)
