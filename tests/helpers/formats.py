"""Writers of the formats that sdbs reads, which share no code with it."""

import io
import json
import struct
import tarfile
from collections import namedtuple

import pytest
from support import require

import sdbs


def _crc_step(state):
    for _ in range(8):
        state = state >> 1 ^ (0x82F63B78 if state & 1 else 0)
    return state


_CRC_STEPS = [_crc_step(byte) for byte in range(256)]


def crc32c(data):
    state = 0xFFFFFFFF
    for byte in data:
        state = state >> 8 ^ _CRC_STEPS[(state ^ byte) & 255]
    return state ^ 0xFFFFFFFF


def checksummed(data):
    crc = crc32c(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def tfrecord_header(length):
    return checksummed(struct.pack("<Q", length))


def tfrecord(records):
    return b"".join(tfrecord_header(len(record)) + checksummed(record) for record in records)


def tar(members, format=tarfile.PAX_FORMAT):
    """`members` are pairs of a name and its text, or a member type such as tarfile.DIRTYPE."""
    output = io.BytesIO()
    with tarfile.open(fileobj=output, mode="w", format=format, encoding="utf-8") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                content = content.encode()
            else:
                member.type, content = content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return output.getvalue()


def parquet(rows, **options):
    output = io.BytesIO()
    table = require("pyarrow").Table.from_pylist(rows)
    require("pyarrow.parquet").write_table(table, output, **options)
    return output.getvalue()


# `encode` makes a file of some words, and `element` is what one of them reads as.
Format = namedtuple("Format", "read encode element")
FORMATS = {
    "lines": Format(sdbs.read_lines, lambda words: "".join(f"{w}\n" for w in words).encode(), str),
    "jsonl": Format(
        sdbs.read_jsonl,
        lambda words: "".join(json.dumps([w]) + "\n" for w in words).encode(),
        lambda word: [word],
    ),
    "tfrecord": Format(
        sdbs.read_tfrecord, lambda words: tfrecord(map(str.encode, words)), str.encode
    ),
    "tar": Format(
        sdbs.read_tar,
        lambda words: tar((f"{w}.txt", w) for w in words),
        lambda word: {"__key__": word, "txt": word.encode()},
    ),
    "parquet": Format(
        sdbs.read_parquet,
        lambda words: parquet([{"word": w} for w in words]),
        lambda word: {"word": word},
    ),
}


def before_damage(dataset, message):
    """The elements that arrive before a CorruptDataError that matches `message`."""
    elements = []
    with pytest.raises(sdbs.CorruptDataError, match=message):
        for element in dataset:
            elements.append(element)
    return elements
