"""Caches shared between real processes, which are killed and run out of room."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from support import PATIENCE, SANITIZED, run_script

import sdbs
from sdbs._cli import main

KILLS = int(os.environ.get("SDBS_KILLS", "6"))


@pytest.fixture
def start():
    """Starts a script that talks in lines, in a process group that ends with the test."""
    started = []

    def start(source, *arguments, **env):
        command = [sys.executable, "-u", "-c", textwrap.dedent(source), *map(str, arguments)]
        pipe = subprocess.PIPE
        started.append(
            subprocess.Popen(
                command,
                stdin=pipe,
                stdout=pipe,
                text=True,
                env={**os.environ, **env},
                start_new_session=True,
            )
        )
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.stdin.close()
        process.stdout.close()
        process.wait()


def step(*processes):
    """Lets each go on to its next line, and gives those lines."""
    for process in processes:
        print(file=process.stdin, flush=True)
    return [json.loads(process.stdout.readline()) for process in processes]


def leftovers():
    folders = (os.environ[name] for name in ("SDBS_SHM_DIR", "SDBS_SPILL_DIR"))
    return [path for folder in folders for path in Path(folder).glob("*/*")]


RANK = """
    import sys, numpy as np, sdbs
    calls = []
    def decode(i):
        calls.append(i)
        return np.full(25_000, i, np.int32), i
    def proportional_bytes():
        rollup = open("/proc/self/smaps_rollup").read()
        return 1024 * int(rollup.split("Pss:")[1].split()[0])
    source = sdbs.range(2000)
    if sys.argv[1] == "stream":
        source = source.filter(lambda i: True)
    rows = source.map(decode).cache()
    train = rows.shuffle().auto_shard(remainder="drop").batch(4)
    def epoch(batches):
        calls.clear()
        seen = []
        for x, i in batches:
            assert (x == i[:, None]).all()
            seen += i.tolist()
        return [len(calls), seen]
    for work in [int, proportional_bytes, lambda: epoch(train), lambda: epoch(train),
                 lambda: len(epoch(rows.batch(4).loader(threads=0))[1]), proportional_bytes]:
        input()
        print(work())
    input()
"""


@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_four_ranks_decode_each_row_once_and_hold_one_copy(start, kind):
    ranks = [start(RANK, kind, RANK=str(rank), WORLD_SIZE="4") for rank in range(4)]
    step(*ranks)
    interpreters = sum(step(*ranks))
    for fewest, most in [(2000, 2004), (0, 0)]:
        calls, shares = zip(*step(*ranks), strict=True)
        assert fewest <= sum(calls) <= most
        assert sorted(i for share in shares for i in share) == list(range(2000))
    assert step(*ranks) == [2000] * 4
    copies = (sum(step(*ranks)) - interpreters) / (2000 * 100_000)
    assert 0.9 < copies <= 1.2 or SANITIZED  # ASan holds on to freed memory
    for rank in ranks:
        assert leftovers()
        rank.communicate("\n", PATIENCE)
        assert rank.returncode == 0
    assert not leftovers()


# Forking from one process makes a round cheap enough to have hundreds. The environment, which no
# fingerprint sees, tells a victim from the rest.
KILL_ROUNDS = """
    import itertools, os, random, signal, sys, time, traceback, numpy as np, sdbs
    kind, folder, rounds = sys.argv[1], sys.argv[2], int(sys.argv[3])

    def row(i):
        if pipe := os.environ.pop("TELL_OF_FIRST_ROW", None):
            if os.environ["FORK"] and not os.fork():
                os.read(int(os.environ["FORK"]), 1)
                os._exit(0)
            os.write(int(pipe), b"!")
        return {"i": int(i), "x": np.full(i * 37 % 5000, i, np.int32)}

    def use(key):
        source = sdbs.range(600)
        source = (source.filter(lambda i: True) if kind == "stream" else source).map(row, threads=1)
        rows = source.cache(folder, key=key) if folder else source.cache(memory="2MB", key=key)
        seen = []
        for got in rows.shuffle(seed=os.getpid()):
            assert got["x"].tolist() == [got["i"]] * (got["i"] * 37 % 5000)
            seen.append(got["i"])
        assert sorted(seen) == list(range(600))

    def client(key, gate=None, **env):
        if child := os.fork():
            return child
        try:
            signal.alarm(100)
            os.close(release)
            os.environ.update(env)
            gate is None or os.read(gate, 1)
            use(key)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)

    linger, release = os.pipe()
    use("warm-up")
    began = time.perf_counter()
    len(sdbs.range(600).filter(lambda i: True).map(row).cache())
    span, rng, killed = time.perf_counter() - began, random.Random(kind + folder[:1]), 0
    for key in itertools.count():
        if key >= rounds and killed >= rounds / 2:
            break
        gate, tell = os.pipe()
        others = [client(key, gate) for _ in range(2)]
        heard, first_row = os.pipe()
        victim = client(key, TELL_OF_FIRST_ROW=str(first_row), FORK=str(linger) * (key % 2))
        # One round in three kills it sooner, while it may be making its files.
        if key % 3 != 2:
            os.read(heard, 1)
        os.write(tell, b"!!")
        # If too many ended by themselves, the span was timed on a busier machine.
        time.sleep(rng.uniform(0, 1.5 * span) if key < rounds else 0)
        os.kill(victim, signal.SIGKILL)
        killed += os.waitpid(victim, 0)[1] == signal.SIGKILL
        assert [os.waitpid(other, 0)[1] for other in others] == [0, 0], f"in round {key}"
        for pipe in (gate, tell, heard, first_row):
            os.close(pipe)
    sdbs.range(1).cache()[0]
    print(killed)
"""


@pytest.mark.timeout(120 + KILLS)
@pytest.mark.parametrize("kind", ["indexed", "stream"])
@pytest.mark.parametrize("stored", [False, True], ids=["memory", "disk"])
def test_the_rest_finish_whenever_one_is_killed(kind, stored, tmp_path):
    arguments = (kind, tmp_path if stored else "", KILLS)
    env = {"PYTHONWARNINGS": "error:the cache in"}
    assert int(run_script(KILL_ROUNDS, *arguments, env=env, timeout=110 + KILLS)) >= KILLS / 2
    assert not leftovers()
    assert main(["cache", "verify", str(tmp_path)]) == 0


BUILDER = """
    import os, sys, sdbs
    def numbers():
        yield from [bytes(100_000)] * 30
        if os.environ.get("STALL"):
            if os.environ["STALL"] == "fork" and not os.fork():
                os.close(1)
                os.read(0, 1)
                os._exit(0)
            print('"building"')
            assert input() != "raise"
        yield b"last"
    input()
    print('"starting"')
    try:
        print(len(sdbs.from_generator(numbers).cache(**eval(sys.argv[1])).loader(threads=0)))
    except (AssertionError, KeyboardInterrupt, sdbs.CacheFullError) as error:
        print(f'"{type(error).__name__}"')
    input()
"""


def hear(process):
    return json.loads(process.stdout.readline())


def wait_until_it_has_the_lock_file(process):
    deadline = time.monotonic() + PATIENCE
    while not any(
        os.path.realpath(link).endswith("/lock")
        for link in Path(f"/proc/{process.pid}/fd").iterdir()
        if link.exists()
    ):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def builder_and_waiter(start, stall="yes", options="{}"):
    builder, waiter = start(BUILDER, options, STALL=stall), start(BUILDER, options)
    assert step(builder) == ["starting"] and hear(builder) == "building"
    assert step(waiter) == ["starting"]
    wait_until_it_has_the_lock_file(waiter)
    return builder, waiter


@pytest.mark.parametrize("end", ["fork and kill", "interrupt", "raise"])
def test_a_waiter_takes_over(start, end):
    builder, waiter = builder_and_waiter(start, "fork" if end == "fork and kill" else "yes")
    if end == "raise":
        print("raise", file=builder.stdin, flush=True)
    else:
        builder.send_signal(signal.SIGINT if end == "interrupt" else signal.SIGKILL)
    assert hear(waiter) == 31


def test_a_waiter_answers_ctrl_c_and_a_build_can_be_watched(start, capsys):
    builder, waiter = builder_and_waiter(start)
    waiter.send_signal(signal.SIGINT)
    assert hear(waiter) == "KeyboardInterrupt"
    assert main(["cache", "list"]) == 0
    assert re.search(r"building  [123]\d rows", capsys.readouterr().out)
    assert main(["cache", "remove"]) == 1
    assert step(builder) == [31]


def test_a_build_whose_builder_died_is_listed_as_abandoned(start, capsys):
    builder = start(BUILDER, "{}", STALL="yes")
    assert step(builder) == ["starting"] and hear(builder) == "building"
    builder.kill()
    builder.wait()
    assert main(["cache", "list"]) == 0
    assert re.search(r"abandoned  \d+ rows", capsys.readouterr().out)


def test_the_next_run_reclaims_what_killed_processes_left(start, tmp_path):
    processes = builder_and_waiter(start, options=f"dict(memory=10**6, spill={str(tmp_path)!r})")
    assert step(processes[0]) == [31]
    for process in processes:
        process.kill()
        process.wait()
    assert leftovers() and list(tmp_path.glob("*/*"))
    run_script("import sdbs; sdbs.range(1).cache()[0]")
    assert not leftovers() and not list(tmp_path.glob("*/*"))


def test_forked_workers_share_their_parents_cache_and_the_last_removes_its_own():
    printed = run_script("""
        import multiprocessing, sdbs
        shared, unused = sdbs.range(100).map(int).cache(), sdbs.range(7).cache()
        def work(start):
            assert list(shared.skip(start).take(50)) == list(range(start, start + 50))
        shared[0]
        context = multiprocessing.get_context("fork")
        for job in [(work, [0]), (work, [50]), (list, [unused])]:
            process = context.Process(None, job[0], args=job[1])
            process.start()
            process.join()
        print(shared.cache_stats().rows, shared.cache_stats().misses, unused.cache_stats().rows)
    """)
    assert printed.split() == ["100", "1", "0"]


# 200 MB of rows. What it prints has the state or the error, the rows' places, and the warnings.
OUT_OF_ROOM = """
    import json, sys, warnings, numpy as np, sdbs
    source = sdbs.range(2000)
    if sys.argv[1] == "stream":
        source = source.filter(lambda i: True)
    rows = source.map(lambda i: np.full(25_000, i, np.int32)).cache(**eval(sys.argv[2]))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            for _ in range(2):
                for i, batch in enumerate(rows.batch(10)):
                    assert (batch.T == np.arange(10 * i, 10 * i + 10)).all()
                assert i == 199
            state = rows.cache_stats().state
        except sdbs.CacheFullError as error:
            state = str(error)
    stats = rows.cache_stats()
    said = [str(warning.message) for warning in caught]
    print(json.dumps([state, stats.rows_in_memory, stats.rows_on_disk, said]))
"""


@pytest.fixture
def on_small_mounts():
    """Runs a script with mounts of its own, of so many megabytes, as shared memory and as disk."""
    unshare = ["unshare", "--user", "--map-root-user", "--mount", "sh", "-ec"]
    if not shutil.which("unshare") or subprocess.call([*unshare, "mount -t tmpfs none /mnt"]):
        pytest.skip("this machine lets no test mount a file system")

    def run(source, *arguments, memory, disk, first="true"):
        mounts = [
            f'mkdir -p "${name}"; mount -t tmpfs -o size={size}m none "${name}"'
            for name, size in [("SDBS_SHM_DIR", memory), ("SDBS_SPILL_DIR", disk)]
        ]
        script = "; ".join([*mounts, first, 'exec "$@"'])
        python = [sys.executable, "-c", textwrap.dedent(source), *arguments]
        return json.loads(subprocess.check_output([*unshare, script, "sh", *python], timeout=60))

    return run


@pytest.mark.parametrize("kind", ["indexed", "stream"])
@pytest.mark.parametrize(("options", "most"), [("{}", 336), ("dict(memory='1GiB')", 671)])
def test_rows_spill_from_a_small_mount(on_small_mounts, kind, options, most):
    state, in_memory, on_disk, said = on_small_mounts(
        OUT_OF_ROOM, kind, options, memory=64, disk=400
    )
    assert state == "ready" and most - 20 < in_memory <= most and in_memory + on_disk == 2000
    assert len(said) == 1 and "spills to" in said[0]


def test_with_the_disk_full_too_an_indexed_cache_goes_on(on_small_mounts):
    state, _, on_disk, said = on_small_mounts(OUT_OF_ROOM, "indexed", "{}", memory=64, disk=32)
    assert state == "full" and 280 < on_disk <= 0.9 * 32 * 2**20 / 100_000
    assert len(said) == 2 and "computed each time" in said[1]


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ("{}", "spill space ran out .* spill= a folder"),
        ("dict(spill=False)", "memory ran out .* raise memory="),
        ("dict(path=__import__('os').environ['SDBS_SPILL_DIR'])", "disk space ran out"),
    ],
)
def test_with_the_disk_full_too_a_stream_is_refused(on_small_mounts, options, advice):
    state, *_ = on_small_mounts(OUT_OF_ROOM, "stream", options, memory=64, disk=32)
    assert re.search(advice, state)


@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_mounts_that_others_have_filled_are_no_signal(on_small_mounts, kind):
    fill = 'head -c 1048576 /dev/zero > "${}/other"'.format
    first = fill("SDBS_SHM_DIR")
    outcome = on_small_mounts(OUT_OF_ROOM, kind, "{}", memory=1, disk=400, first=first)
    assert outcome[:3] == ["ready", 0, 2000]
    first += "; " + fill("SDBS_SPILL_DIR")
    state, *_, said = on_small_mounts(OUT_OF_ROOM, kind, "{}", memory=1, disk=1, first=first)
    assert "ran out" in state if kind == "stream" else (state, len(said)) == ("full", 1)


def test_a_cache_that_no_dataset_uses_gives_way(on_small_mounts):
    script = """
        import json, sdbs
        def make(key):
            return sdbs.range(100).map(lambda i: bytes(100_000)).cache(
                memory="1GiB", spill=False, key=key)
        used = make("used")
        list(used), list(make("idle")), list(make("new"))
        print(json.dumps([make(key).cache_stats().rows for key in ("used", "idle", "new")]))
    """
    assert on_small_mounts(script, memory=24, disk=1) == [100, 0, 100]


def test_a_read_only_cache_is_read_and_what_it_lacks_is_computed(on_small_mounts, tmp_path):
    script = """
        import sys, sdbs
        rows = sdbs.range(int(sys.argv[2])).map(int).cache(sys.argv[1])
        assert rows.head(int(sys.argv[3])) == list(range(int(sys.argv[3])))
        print([rows.cache_stats().hits, rows.cache_stats().misses])
    """
    run_script(script, tmp_path, 9, 4)
    first = f"mount --bind -o ro '{tmp_path}' '{tmp_path}'"
    assert on_small_mounts(script, tmp_path, "9", "9", memory=1, disk=1, first=first) == [4, 5]


def test_every_client_learns_that_there_was_no_room_and_a_later_one_starts_afresh(start):
    options = "dict(memory=3_000_500, spill=False)"
    builder, waiter = builder_and_waiter(start, options=options)
    assert step(builder) == ["CacheFullError"] and hear(waiter) == "CacheFullError"
    later = start(BUILDER, "{}")
    assert step(later) == ["starting"] and hear(later) == 31


@pytest.mark.parametrize("fault", ["link", "open to all"])
def test_a_folder_that_is_not_private_is_refused(fault, tmp_path):
    root = Path(os.environ["SDBS_SHM_DIR"]) / f"sdbs-{os.geteuid()}"
    root.parent.mkdir(parents=True)
    if fault == "link":
        root.symlink_to(tmp_path)
    else:
        root.mkdir()
        root.chmod(0o777)
    with pytest.raises(PermissionError, match="SDBS_SHM_DIR"):
        list(sdbs.range(3).cache())
    assert not list(root.iterdir())
