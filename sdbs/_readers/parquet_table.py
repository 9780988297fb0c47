"""Parquet files as an indexed source: a row group is a chunk, and only footers are needed."""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from sdbs import _paths
from sdbs._dataset import Dataset
from sdbs._errors import CorruptDataError, OptionNeededError
from sdbs._files.source import Chunk, Loaded, table_source
from sdbs._readers import options_for, parquet_file, storage
from sdbs._storage import File, requests
from sdbs._tables.missing import Gaps, check_fill

_FOOTERS_KEPT = 256


def from_parquet(
    files: _paths.Patterns | Dataset,
    *,
    columns: Iterable[str] | None = None,
    fill: Any = None,
    compression: str | None = "infer",
    storage_options: Mapping[str, Any] | None = None,
    index: Any = None,
    memory: int | str | None = None,
) -> Dataset:
    """The rows of Parquet files, indexed, as `from_arrays` gives those of a table. Needs pyarrow.

    A row group is read as a whole, so shuffle large files with `shuffle(chunks=...)`.

    Args:
        files: What `from_files` takes, or a dataset of paths.
        columns: The names of those to read, which every file must have.
        fill: What stands for a missing integer or boolean, or a dict with a value for each of some
            columns. Without it, such a null raises with its column, file and row.
        compression: That of a whole file, not Parquet's own.
        storage_options: For the fsspec file system of a URL, such as `{"anon": True}`.
        index: Unused, since a Parquet file's footer is its index.
        memory: For decoded row groups, in bytes or as in "4GiB".
    """
    parquet_file.library()
    params = {
        "columns": None if columns is None else parquet_file.column_names(columns),
        "fill": check_fill(fill),
        "compression": storage.check_compression(compression),
    }
    options = options_for(files, storage_options)
    open = functools.partial(open_tables, **params)
    return table_source(
        "from_parquet", files, open, memory=memory, storage_options=options, **params
    )


def open_tables(
    files: Sequence[File], *, columns: Sequence[str] | None, fill: Any, compression: str | None
) -> list["_Table"]:
    shared = _Shared(columns, fill, compression)
    open = functools.partial(_Table, shared)
    remote = any(file.remote for file in files)
    tables = requests.run_all(open, files) if remote else list(map(open, files))
    shared.agree([table for table in tables if table.schema is not None])
    return tables


class _Shared:
    """What the files of one source have in common."""

    def __init__(self, columns: Sequence[str] | None, fill: Any, compression: str | None) -> None:
        self.columns, self.fill, self.compression = columns, fill, compression
        self.schemas: dict[bytes, Any] = {}  # so that 10,000 files do not hold one each
        self.types: dict[str, Any] = {}
        self.footers: dict[File, Any] = {}

    def keep(self, file: File, footer: Any) -> None:
        if len(self.footers) >= _FOOTERS_KEPT:
            self.footers.clear()
        self.footers[file] = footer

    def agree(self, tables: list["_Table"]) -> None:
        """Gives each column a type that holds every file's, so that batches do not differ."""
        pa = parquet_file.library("pyarrow")
        for table in {id(table.schema): table for table in reversed(tables)}.values():
            first, schema = tables[0], table.schema
            if odd := set(schema.names) ^ set(first.schema.names):
                raise ValueError(
                    f"only one of {first.file.name} and {table.file.name} has the column "
                    f"{min(odd)!r}: pass columns= with those that all files have"
                )
            for name in first.schema.names:
                known = self.types.get(name, first.schema.field(name).type)
                kind = schema.field(name).type
                try:
                    self.types[name] = _holding_both(pa, known, kind)
                except (pa.ArrowInvalid, pa.ArrowTypeError):
                    raise ValueError(
                        f"column {name!r} is {kind} in {table.file.name}, and {known} in other "
                        "files: write them alike, or pass columns= without it"
                    ) from None
        if tables:
            Gaps(self.fill).of_fields(self.types)  # which refuses a name that is no column's


def _holding_both(pa: Any, one: Any, other: Any) -> Any:
    if one == other:
        return one
    plain = [kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (one, other)]
    if any(map(pa.types.is_decimal, plain)) and any(map(pa.types.is_floating, plain)):
        raise pa.ArrowTypeError("pyarrow would round the decimals")
    schemas = [pa.schema([("column", kind)]) for kind in plain]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


class _Table:
    """One file. If it is compressed as a whole, it is one chunk."""

    def __init__(self, shared: _Shared, file: File) -> None:
        self._shared, self.file = shared, file
        self._packed = parquet_file.is_packed(file, shared.compression)
        self.schema: Any = None
        self.chunks: list[Chunk] = []
        with self._opened() as (_, footer):
            if footer is not None and footer.num_columns:  # an empty data frame has none
                with parquet_file.reporting_damage(file.path, "in its footer"):
                    self._describe(footer)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        file, shared = self.file, self._shared
        with (
            parquet_file.unpacked(file, shared.compression, file.options)
            if self._packed
            else parquet_file.opened(file)
        ) as source:
            footer = shared.footers.get(file) or parquet_file.footer(file.path, source)
            yield source, footer
            parquet_file.check_unchanged(None if self._packed else file, source)
            shared.keep(file, footer)

    def _describe(self, footer: Any) -> None:
        columns = self._shared.columns
        schema = footer.schema.to_arrow_schema().remove_metadata()
        parquet_file.check_columns(self.file.path, schema.names, columns)
        if columns:
            schema = parquet_file.library("pyarrow").schema(map(schema.field, columns))
        self.schema = self._shared.schemas.setdefault(schema.serialize().to_pybytes(), schema)
        groups = map(footer.row_group, range(footer.num_row_groups))
        self.chunks = [
            Chunk(group.num_rows, _decoded_bytes(group, schema, columns)) for group in groups
        ]
        if self._packed:
            self.chunks = [Chunk(footer.num_rows, sum(chunk.nbytes for chunk in self.chunks))]

    def load(self, chunk: int) -> Loaded:
        from sdbs._tables import arrow

        first, rows = sum(each.rows for each in self.chunks[:chunk]), self.chunks[chunk].rows
        place = f"rows {first + 1} to {first + rows}"
        with (
            self._opened() as (source, footer),
            parquet_file.reporting_damage(self.file.path, place),
        ):
            table = self._read(source, footer, chunk)
            if table.num_rows != rows:
                raise CorruptDataError(f"{table.num_rows} of these rows are there")
        gaps = Gaps(self._shared.fill, self.file.name, lambda row: first + row)
        table = self._in_common_types(table)
        return Loaded(arrow.columns(table, gaps), max(table.nbytes, self.chunks[chunk].nbytes))

    def _read(self, source: Any, footer: Any, chunk: int) -> Any:
        columns = self._shared.columns
        groups = list(range(footer.num_row_groups)) if self._packed else [chunk]
        if self.file.remote and not self._packed:
            group = footer.row_group(chunk)
            source.expect(parquet_file.stored_ranges(group, columns, self.file.size))
        # The source's own threads decode several chunks at once.
        table = parquet_file.reader(source, footer).read_row_groups(groups, columns, False)
        table.validate(full=True)
        parquet_file.warn_of_far_dates(self.file.path, source, footer, groups, columns)
        return table

    def _in_common_types(self, table: Any) -> Any:
        pa = parquet_file.library("pyarrow")
        columns = {}
        for name, kind in self._shared.types.items():
            stored = table[name]
            try:
                columns[name] = stored if stored.type == kind else stored.cast(kind)
            except pa.ArrowException as error:
                raise OptionNeededError(
                    f"column {name!r} is {stored.type} in {self.file.name}, and does not fit the "
                    f"{kind} of other files ({error}): write them alike"
                ) from None
        return pa.table(columns)


def _decoded_bytes(group: Any, schema: Any, columns: Sequence[str] | None) -> int:
    """A guess. A footer gives the size of the encoded values, which may be a few bits each."""
    if columns is None:
        encoded = group.total_byte_size
    else:
        chunks = parquet_file.chosen_chunks(group, columns)
        encoded = sum(chunk.total_uncompressed_size for chunk in chunks)
    return int(max(encoded, 8 * len(schema) * group.num_rows))
