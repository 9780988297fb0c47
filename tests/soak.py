"""Everything at once, under abuse: `make soak`, whose arguments here are SECONDS and EXITS.

Each round starts three threads of work, while the main thread breaks, forks, kills workers and is
interrupted. Every row is checked. A round that takes two minutes counts as a hang. A slow machine
does fewer rounds, but never too few to tell a leak.
"""

import faulthandler
import gc
import itertools
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import operations

import sdbs

ROWS, WIDTH = 600, 300
HANG_SECONDS = 120
FEWEST_SAMPLES = 9
SETTLING_SECONDS = 30

# How far each may rise, from the highest of the early rounds to the lowest of the last ones.
TOLERANCE = {"threads": 0, "descriptors": 4, "megabytes": 40, "shared megabytes": 16}

# Workers would refuse to cut the others into splits, or would only repeat the same work.
SERVED = [
    operations.from_compressed_lines,
    operations.from_tar,
    operations.from_cache,
    operations.load_image,
    operations.pack,
    operations.bucket,
]

EXITING = """
import sys, threading
from concurrent.futures import CancelledError
import numpy as np, sdbs

rows = sdbs.range(10**4).map(lambda n: np.full(300, n))
work = [
    lambda: iter(rows.shuffle().repeat().batch(8)),
    lambda: iter(sdbs.from_generator(lambda: range(10**9)).map(str).batch(8)),
    lambda: iter(rows.cache().shuffle().repeat().batch(8)),
    lambda: sdbs.batched(np.negative).map(iter(int, 1)),
    lambda: iter(sdbs.from_tar(f"{inputs}/*.tar").shuffle(chunks=4).repeat().batch(8)),
    lambda: iter(sdbs.from_image_folder(f"{inputs}/photos").repeat().load_image("image", resize=9)),
    lambda: iter(sdbs.mix([sdbs.from_tokens(f"{inputs}/tokens.idx").pack(8)] * 2, until=None)),
    lambda: iter(rows.repeat().ignore_errors().apply(iter)),
    lambda: iter(sdbs.from_parquet(f"{inputs}/*.parquet").shuffle(chunks=4).repeat().batch(8)),
    lambda: iter(rows.repeat().batch(8).distribute(1)),
]
number, inputs = int(sys.argv[1]), sys.argv[2]
elements = work[number % len(work)]()
for _ in range(1 + number % 7):
    next(elements)

def drain():
    try:
        for _ in elements:
            pass
    except (sdbs.ClosedError, CancelledError):  # exit cancels the tasks that have not started
        pass

if number % 3 == 0:
    threading.Thread(target=drain, daemon=True).start()
"""


def decode(number):
    return np.full(WIDTH, number, np.int32), number


def read(ds, source):
    """Check an epoch, or some of one."""
    most, seen = source.choice([None, source.randrange(30)]), []
    for rows, numbers in itertools.islice(ds, most):
        assert (rows == numbers[:, None]).all()
        seen += numbers.tolist()
    assert len(set(seen)) == len(seen)
    assert most is not None or len(seen) == ROWS


def any_rows(source):
    numbers = source.choice([sdbs.range(ROWS), sdbs.from_generator(lambda: range(ROWS))])
    return numbers.map(decode)


def plain_pass(source):
    ds = any_rows(source).shuffle(buffer_size=50).batch(source.randint(1, 64))
    read(ds.loader(threads=source.choice([None, 0, 4])), source)


def cached_pass(source):
    memory = source.choice([None, 200_000])
    ds = any_rows(source).cache(memory=memory, key=source.randrange(4))
    read(ds.shuffle().batch(source.randint(1, 64)), source)


def queued_calls(source):
    with sdbs.Scheduler(threads=2) as scheduler:
        queue = scheduler.add_queue(np.negative, max_batch_size=source.randint(1, 16))
        futures = {number: queue.submit(number) for number in range(200)}
        cancelled = {n for n in source.sample(range(200), 20) if futures[n].cancel()}
        assert all(futures[n].result() == -n for n in futures.keys() - cancelled)


def other_queues(source):
    operations.use_every_kind_of_queue(source.randint(4, 200))


def operation_pass(source, inputs, graph=None):
    """An epoch that is broken off anywhere, and then abandoned or resumed from its state."""
    graph = graph or source.choice(operations.GRAPHS)
    first, second = (graph(inputs, ROWS).loader(threads=source.choice([None, 0, 4])) for _ in "ab")
    first.set_epoch(source.randrange(100))
    seen = list(itertools.islice(first, source.randrange(1, ROWS)))
    assert len(set(seen)) == len(seen), graph
    if source.random() < 0.7:
        second.load_state_dict(first.state_dict())
        assert sorted([*seen, *second]) == list(range(ROWS)), graph


def served_operation(source, inputs, cluster, graph=None):
    graph = graph or source.choice(SERVED)
    assert sorted(graph(inputs, ROWS).distribute(cluster)) == list(range(ROWS)), graph


def served_pass(source, cluster):
    read(sdbs.range(ROWS).shuffle().map(decode).batch(16).distribute(cluster), source)


def local_work(inputs):
    operation = partial(operation_pass, inputs=inputs)
    return [plain_pass, cached_pass, queued_calls, other_queues, *[operation] * 4]


def interrupted(source, inputs, cluster):
    """Ctrl-C at a random moment of work that would never end."""
    served = sdbs.range(ROWS).map(decode).distribute(cluster)
    operation = source.choice(operations.GRAPHS)(inputs, ROWS).map(decode)
    rows = source.choice([any_rows(source), served, operation])
    timer = threading.Timer(source.uniform(0, 0.05), os.kill, [os.getpid(), signal.SIGINT])
    try:
        timer.start()
        for row, number in rows.repeat():
            assert row[0] == number
            if timer.finished.is_set():  # Python drops an interrupt that lands in a finalizer
                break
        time.sleep(0.05)
    except KeyboardInterrupt:
        pass
    timer.join()


def forked(source, inputs, _):
    if (child := os.fork()) == 0:
        try:
            source.choice(local_work(inputs))(source)
            os._exit(0)
        finally:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def killed_worker(source, _, cluster):
    """One of two, so that no piece of work is seen to kill three."""
    if len(workers := cluster.workers) == 2:
        os.kill(source.choice(workers).pid, signal.SIGKILL)


def resources(cluster, shared_folder):
    """None while a worker is missing."""
    gc.collect()
    pids = [os.getpid(), *(worker.pid for worker in cluster.workers)]
    try:
        return held_by(pids, shared_folder) if len(pids) == 3 else None
    except (FileNotFoundError, ProcessLookupError):
        return None


def held_by(pids, shared_folder):
    status = Counter()
    for line in itertools.chain(
        *(Path(f"/proc/{pid}/status").read_text().splitlines() for pid in pids)
    ):
        name, value, *_ = [*line.split(), ""]
        status[name] += int(value) if value.isdecimal() else 0
    stored = sum(path.stat().st_blocks / 2 for path in shared_folder.rglob("*"))
    return {
        "threads": status["Threads:"],
        "descriptors": sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in pids),
        "megabytes": status["RssAnon:"] // 1024,
        "shared megabytes": int(status["RssShmem:"] + stored) // 1024,
    }


def warm_up(inputs, cluster, pool):
    """What is imported or started once, here or in a worker, is no leak."""
    source = random.Random(0)
    list(pool.map(lambda graph: operation_pass(source, inputs, graph), operations.GRAPHS))
    for graph in SERVED:
        served_operation(source, inputs, cluster, graph)


def check_for_leaks(samples, take_sample):
    """Threads and memory go in their own time, so only what stays is a leak."""
    third, give_up = len(samples) // 3, time.monotonic() + SETTLING_SECONDS
    early, late = samples[:third], samples[-max(1, third // 3) :]
    for name, tolerance in TOLERANCE.items():
        highest, lowest = max(each[name] for each in early), min(each[name] for each in late)
        while lowest > highest + tolerance and time.monotonic() < give_up:
            time.sleep(0.1)
            lowest = min(lowest, (take_sample() or late[-1])[name])
        print(f"{name}: at most {highest} at first, down to {lowest} at the end")
        assert lowest <= highest + tolerance, name


def soak(seconds, inputs, shared_folder):
    done, end = Counter(), time.monotonic() + seconds
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
    cluster = sdbs.LocalCluster(2, worker_timeout=HANG_SECONDS)
    with cluster, ThreadPoolExecutor(3) as pool:
        work = local_work(inputs)
        work += [partial(served_pass, cluster=cluster)]
        work += [partial(served_operation, inputs=inputs, cluster=cluster)]
        take_sample = partial(resources, cluster, shared_folder)
        warm_up(inputs, cluster, pool)
        samples = [take_sample()]
        while time.monotonic() < end or len(samples) < FEWEST_SAMPLES:
            faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
            source = random.Random(done.total())
            running = [
                pool.submit(source.choice(work), random.Random(source.random())) for _ in range(9)
            ]
            (abuse,) = source.choices([interrupted, forked, killed_worker], [5, 5, 1])
            abuse(source, inputs, cluster)
            for future in running:
                future.result()
            done[abuse.__name__] += 1
            samples += filter(None, [take_sample()])
        print(f"{done.total()} rounds of 9 pieces of work: {dict(done)}")
        check_for_leaks(samples, take_sample)
    faulthandler.cancel_dump_traceback_later()


def exit_in_mid_work(times, inputs):
    def run(number):
        command = [sys.executable, "-c", EXITING, str(number), inputs]
        done = subprocess.run(command, capture_output=True, text=True, timeout=HANG_SECONDS)
        assert (done.returncode, done.stderr) == (0, ""), (number, done)

    with ThreadPoolExecutor(2) as pool:
        print(f"{len(list(pool.map(run, range(times))))} clean exits in mid-work")


def main(seconds, exits):
    warnings.filterwarnings("ignore", ".*(spill|fork|ignore_errors)")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as shared,
        tempfile.TemporaryDirectory() as spill,
        tempfile.TemporaryDirectory() as inputs,
    ):
        os.environ.update(
            SDBS_SHM_DIR=shared, SDBS_SPILL_DIR=spill, SDBS_INDEX_DIR=f"{inputs}/index"
        )
        operations.write_inputs(inputs, ROWS)
        if seconds:
            soak(seconds, Path(inputs), Path(shared))
        exit_in_mid_work(exits, inputs)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
