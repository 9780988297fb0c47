"""The bytes of local and remote files.

files.py     what the readers call: identify, read, stream
lookup.py    the sizes and versions of many URLs, and globs
stores.py    picks the store for a URL: web.py, s3.py, copies.py, or store.py for the rest
retry.py     which failures are tried again, and how the others are reported
requests.py  the threads that keep many requests in flight
"""

from sdbs._storage.files import (
    File,
    check_unchanged,
    fetch,
    identify,
    look_up_file,
    read,
    read_many,
    stream,
)
from sdbs._storage.options import DEFAULT, Options
from sdbs._storage.seekable import SeekableFile, open_file
from sdbs._storage.transfer import fetched

__all__ = [
    "DEFAULT",
    "File",
    "Options",
    "SeekableFile",
    "check_unchanged",
    "fetch",
    "fetched",
    "identify",
    "look_up_file",
    "open_file",
    "read",
    "read_many",
    "stream",
]
