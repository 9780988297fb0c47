"""Writes the files that `from_tokens` reads."""

import itertools
import struct

import numpy as np

CODES = {"uint8": 1, "int8": 2, "int16": 3, "int32": 4, "int64": 5, "float32": 7, "uint16": 8}


def megatron_index(lengths, firsts, dtype, offsets=None):
    """`firsts` has each document's first sequence, and then the number of sequences."""
    lengths, dtype = np.array(lengths, np.int64), np.dtype(dtype)
    if offsets is None:
        offsets = (np.cumsum(lengths) - lengths) * dtype.itemsize
    header = struct.pack("<9sQBQQ", b"MMIDIDX", 1, CODES[dtype.name], len(lengths), len(firsts))
    arrays = lengths.astype("<i4"), np.array(offsets, "<i8"), np.array(firsts, "<i8")
    return header + b"".join(array.tobytes() for array in arrays)


def write_megatron(prefix, documents, dtype="uint16", sentence=None):
    """Returns the index's path. With `sentence`, documents are stored as sequences that long."""
    cut = [
        [each[i : i + sentence] for i in range(0, len(each), sentence)] if sentence else [each]
        for each in documents
    ]
    lengths = [len(sequence) for sequences in cut for sequence in sequences]
    firsts = [0, *itertools.accumulate(map(len, cut))]
    np.array([*itertools.chain(*documents)], dtype).tofile(f"{prefix}.bin")
    with open(f"{prefix}.idx", "wb") as file:
        file.write(megatron_index(lengths, firsts, dtype))
    return f"{prefix}.idx"
