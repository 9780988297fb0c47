"""The shared memory in which a worker's pieces wait."""

import gc
from types import SimpleNamespace

import pytest
from clusters import local_only

from sdbs.service._transports.shared_memory import SegmentPool, SegmentViews

pytestmark = local_only

SIZE = 1 << 16


def rows_of(byte):
    return SimpleNamespace(nbytes=SIZE, write_into=lambda memory: memory.fill(byte))


def as_a_client_sees(loan):
    parcel, fields = loan.__reduce__()
    return set(SegmentViews().view(parcel(*fields)).tolist())


@pytest.mark.parametrize("in_a_cycle", [False, True])
def test_a_reused_segment_still_has_its_own_file(in_a_cycle):
    pool = SegmentPool()
    holder = [pool.pack(rows_of(1))]
    if in_a_cycle:
        holder.append(holder)
    del holder
    gc.collect()
    loans = [pool.pack(rows_of(byte)) for byte in (2, 3)]
    assert len(pool.live) == 2
    assert list(map(as_a_client_sees, loans)) == [{2}, {3}]
