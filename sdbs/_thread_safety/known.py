"""The objects that are known to give wrong results when two threads use one at once."""

import functools
import io
import re
import sys
import threading
from typing import Any, NamedTuple


class Kind(NamedTuple):
    words: str
    # If there are any, it is unsafe only for code that names one of these.
    only_with: frozenset[str] = frozenset()


FILE = Kind("an open file")
_ARCHIVE = Kind("an open archive")
_DATABASE = Kind("a database connection")
_TOKENIZER = Kind("a fast tokenizer")
_VIDEO = Kind("a video reader")
_SETS_LENGTH = frozenset({"enable_truncation", "no_truncation", "enable_padding", "no_padding"})

# By the package and the name of a class, or of one of its bases.
_KINDS = {
    (package, name): kind
    for kind, classes in {
        FILE: {
            "_io": "_IOBase",
            "tempfile": "_TemporaryFileWrapper SpooledTemporaryFile",
            "codecs": "StreamReader StreamReaderWriter",
            "wave": "Wave_read",
            "soundfile": "SoundFile",
            "pyarrow": "NativeFile ParquetFile",
            "netCDF4": "Dataset Variable",
            "rasterio": "DatasetBase",
            "osgeo": "Dataset",
            "tifffile": "TiffFile",
            "tables": "File Node",
            "pandas": "HDFStore",
            "pysam": "HTSFile FastaFile",
            "pymupdf": "Document",
            "mxnet": "MXRecordIO",
        },
        Kind("a memory map that is read by seeking", frozenset({"seek"})): {"mmap": "mmap"},
        _ARCHIVE: {
            "tarfile": "TarFile",
            "zipfile": "ZipFile",
            "rarfile": "RarFile",
            "py7zr": "SevenZipFile",
        },
        _DATABASE: {
            "sqlite3": "Connection Cursor",
            "shelve": "Shelf",
            "dbm": "_Database",
            "_gdbm": "gdbm",
            "_dbm": "dbm",
            "duckdb": "DuckDBPyConnection",
            "_duckdb": "DuckDBPyConnection",
            "psycopg": "Connection Cursor",
            "psycopg2": "connection cursor",
            "pymysql": "Connection Cursor",
            "MySQLdb": "Connection",
            "mysql": "MySQLConnectionAbstract",
            "pyodbc": "Connection Cursor",
            "sqlalchemy": "Connection Session",
            "lmdb": "Cursor",
            "builtins": "Cursor",  # how lmdb's own extension names it
        },
        Kind("an open connection"): {
            "http": "HTTPConnection",
            "ftplib": "FTP",
            "paramiko": "SFTPClient",
        },
        # These keep the length of the latest call as their state.
        _TOKENIZER: {"transformers": "PreTrainedTokenizerFast TokenizersBackend"},
        _TOKENIZER._replace(only_with=_SETS_LENGTH): {"tokenizers": "Tokenizer"},
        _VIDEO: {
            "cv2": "VideoCapture",
            "decord": "VideoReader AudioReader AVReader",
            "av": "Container",
            "torchcodec": "VideoDecoder AudioDecoder",
            "torchvision": "VideoReader",
            "torchaudio": "StreamReader",
            "torio": "StreamingMediaDecoder",
            "imageio": "Reader PluginV3",
            "moviepy": "FFMPEG_VideoReader",
        },
    }.items()
    for package, names in classes.items()
    for name in names.split()
}

# A call, written with its dots, that always gives one of those.
OPENS_ONE = re.compile(
    r"((io|gzip|bz2|lzma|tarfile|av|shelve|wave|rasterio)\.)?open|(\w+\.)*"
    r"(ZipFile|TarFile|SoundFile|Video(Reader|Capture|Decoder))"
    r"|(sqlite3|duckdb|psycopg2?|pymysql)\.connect"
)
# A name in code that may open one.
MAY_OPEN_ONE = re.compile(
    r"open|connect|^load|^from_(pretrained|file)$|^cursor$|^BytesIO$|^get_reader$"
    r"|(File|Reader|Tokenizer|TokenizerFast|Decoder|Capture|Connection|Archive|Store)$"
)


@functools.lru_cache(maxsize=4096)
def kind_of(cls: type) -> Kind | None:
    names = ((str(base.__module__).partition(".")[0], base.__name__) for base in cls.__mro__)
    return next((_KINDS[name] for name in names if name in _KINDS), None)


def is_only_written(thing: Any) -> bool:
    """A log, a terminal or a closed file cannot put wrong bytes into a row."""
    if not isinstance(thing, io.IOBase):
        return False
    try:
        return thing is sys.stdin or thing.closed or not thing.readable()
    except (OSError, ValueError, AttributeError):
        return True


def belongs_to_one_thread(thing: Any) -> bool:
    """SQLite refuses every thread but the one that connected, unless it was told not to."""
    sqlite3 = sys.modules.get("sqlite3")
    if not sqlite3 or not isinstance(thing, sqlite3.Connection | sqlite3.Cursor):
        return False
    connection = thing.connection if isinstance(thing, sqlite3.Cursor) else thing
    refusals = []

    def try_it() -> None:
        try:
            connection.cursor().close()
        except sqlite3.ProgrammingError as error:
            refusals.append(error)

    other = threading.Thread(target=try_it)
    other.start()
    other.join()
    return bool(refusals)
