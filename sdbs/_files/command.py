"""`sdbs index`: makes indexes ahead of time."""

import argparse
import json
import os
from typing import Any

from sdbs import _arguments, _paths
from sdbs._display import counted
from sdbs._files.indexes import Indexes
from sdbs._files.scanning import Format, Kind, check_is_regular
from sdbs._files.sources import OPS, encoding_name
from sdbs._readers import storage
from sdbs._storage import Options, identify, urls

_FORMATS = {op.removeprefix("from_"): kind for kind, op in OPS.items()}
_BY_SUFFIX = {
    **dict.fromkeys(["txt", "text", "csv", "tsv", "log"], Kind.LINES),
    **dict.fromkeys(["jsonl", "ndjson", "json"], Kind.JSON_LINES),
    **dict.fromkeys(["tfrecord", "tfrecords", "tfrec"], Kind.TFRECORDS),
    **dict.fromkeys(["tar", "tgz", "tbz2", "txz", "tzst"], Kind.TAR_SAMPLES),
}


def _kind_of(path: str) -> Kind:
    suffixes = os.path.basename(urls.file_name(path)).lower().split(".")[1:]
    # As in "train.tfrecord-00000-of-00016.gz".
    for suffix in reversed([each.partition("-")[0] for each in suffixes]):
        if suffix == "parquet":
            raise ValueError(f"{_paths.unsigned(path)!r} is Parquet, which needs no index")
        if suffix in _BY_SUFFIX:
            return _BY_SUFFIX[suffix]
    raise ValueError(f"the name {_paths.unsigned(path)!r} does not tell its format: pass --format")


def _run(arguments: argparse.Namespace) -> int:
    if not isinstance(arguments.storage_options, dict):
        raise ValueError("""--storage-options must be a JSON object, as in '{"anon": true}'""")
    options = Options(arguments.storage_options)
    folder = None if arguments.to is None else _arguments.folder("--to", arguments.to)
    compression = None if arguments.compression == "none" else arguments.compression
    encoding = encoding_name(arguments.encoding)
    by_kind: dict[Kind, list[str]] = {}
    for path in _paths.expand(arguments.files, options):
        kind = _FORMATS[arguments.format] if arguments.format else _kind_of(path)
        by_kind.setdefault(kind, []).append(path)
    for kind, paths in by_kind.items():
        format = Format(kind, compression, encoding if kind == Kind.LINES else "utf-8-sig")
        store = Indexes(format, folder)
        files = identify(list(map(_paths.absolute, paths)), options)
        for file in files:
            check_is_regular(file, OPS[kind])
        indexes = store.of(files, check=True)
        if store.unwritable:
            raise OSError(
                f"indexes cannot be stored in {store.folder}: {store.unwritable.strerror}"
            )
        rows = counted(sum(index.records for index in indexes), "row")
        print(
            f"{OPS[kind]}: {rows} in {counted(len(paths), 'file')}, {store.scanned:,} scanned now; "
            f"indexes in {store.folder}"
        )
    return 0


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "index", help="index files for from_lines, from_jsonl, from_tfrecord and from_tar"
    )
    parser.add_argument("files", nargs="+", metavar="FILES", help="paths, globs or URLs")
    parser.add_argument("--to", metavar="FOLDER", help="the folder that index= will name")
    parser.add_argument("--format", choices=list(_FORMATS), help="by default, from each name")
    compressions = [name or "none" for name in storage.COMPRESSIONS]
    parser.add_argument("--compression", choices=compressions, default="infer")
    parser.add_argument("--encoding", default="utf-8-sig", help="of lines")
    parser.add_argument("--storage-options", type=json.loads, default={}, metavar="JSON")
    parser.set_defaults(run=_run)
