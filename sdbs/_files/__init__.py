"""Indexed datasets that read files where they lie.

sources.py   from_lines, from_jsonl, from_tfrecord and from_tar
source.py    what from_parquet builds on
records.py   what the core asks of Python while it reads records
tables.py    the same for chunks that are decoded into tables
scanning.py  makes one file's index
indexes.py   finds, shares and stores indexes
advice.py    what stats() says of a slow source
command.py   `sdbs index`
"""
