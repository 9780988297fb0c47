"""Each stated limit is refused by name, in a process with little memory and processor time."""

import pytest
from formats import tfrecord_header
from support import SANITIZED, run_script

pytestmark = pytest.mark.skipif(SANITIZED, reason="ASan reserves more memory than the cap allows")

CAPPED = """
    import functools, resource, sys, time
    import numpy as np, sdbs

    deep = functools.reduce(lambda inner, _: (inner,), range(50_000), 1)
    vast = np.broadcast_to(np.uint8(0), 2**40)
    one = lambda element: sdbs.from_sequence([0]).map(lambda _: element)
    path = sys.argv[3]

    in_use = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (int(sys.argv[2]) << 20), -1))
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 15, -1))
    try:
        eval(sys.argv[1])
    except (ValueError, sdbs.CorruptDataError) as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("attempt", "limit"),
    [
        ("sdbs.from_arrays(deep)", "32 levels"),
        ("one(deep).batch(1).head()", "32 levels"),
        ("one(deep).cache().head()", "32 levels"),
        ("sdbs.batched(len)(deep)", "32 levels"),
        ("functools.reduce(lambda ds, _: ds.concatenate(ds), range(60), sdbs.range(1))", "100,000"),
        ("functools.reduce(lambda ds, _: ds.skip(0), range(5000), sdbs.range(1))", "of 1,000"),
        ("sdbs.concatenate([sdbs.concatenate([sdbs.range(1)] * 50_000)] * 50_000)", "100,000"),
        ("sdbs.concatenate(iter(lambda ds=sdbs.range(1): ds, None))", "100,000"),
        ("sdbs.range(2**40).repeat(2**40)", "limit of 2**63"),
        ("sdbs.range(2**70)", "limit"),
        ("sdbs.from_arrays(vast[None])", "1 GiB"),
        ("one(2**40).map(lambda n: np.broadcast_to(0, n)).cache().head()", "1 GiB"),
        ("sdbs.read_tfrecord(path).head()", f"limit of {2**30}"),
        ("sdbs.range(1).loader(threads=10**9)", "1,024"),
        ("sdbs.Scheduler(threads=10**9)", "1,024"),
        ("sdbs.LocalCluster(10**9)", "10,000"),
    ],
)
def test_a_limit(attempt, limit, tmp_path):
    (tmp_path / "file").write_bytes(tfrecord_header(2**40))
    assert limit in run_script(CAPPED, attempt, 600, tmp_path / "file")


def test_a_line_without_end_takes_little_more_memory_than_the_limit():
    assert f"limit of {2**30}" in run_script(
        CAPPED, "sdbs.read_lines(path).head()", 1500, "/dev/zero"
    )
