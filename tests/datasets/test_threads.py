"""A loader's threads: kept between epochs, and shared out within a batch."""

import threading

from support import PATIENCE, run_script

import sdbs


def test_threads_and_their_locals_last_from_epoch_to_epoch():
    local, made = threading.local(), []

    def connect(i):
        if not hasattr(local, "connection"):
            local.connection = object()
            made.append(local.connection)
        return i

    with sdbs.range(200).map(connect).batch(4).loader(threads=2) as loader:
        for _ in range(10):
            assert len(list(loader)) == 50
    assert 1 <= len(made) <= 2


def test_resting_threads_are_few_and_go_at_a_close_or_a_fork():
    script = """
        import os, time, sdbs

        def settled(most):
            give_up = time.monotonic() + 30
            while len(os.listdir("/proc/self/task")) - before > most and time.monotonic() < give_up:
                os.sched_yield()
            return len(os.listdir("/proc/self/task")) - before

        before = len(os.listdir("/proc/self/task"))
        loaders = [sdbs.range(3).map(int).loader(threads=1) for _ in range(20)]
        for loader in loaders:
            list(loader)
        print(settled(4))
        loaders[-1].close()
        print(settled(3))
        if not os.fork():
            os._exit(len(list(loaders[-2])))
        print(os.waitstatus_to_exitcode(os.wait()[1]), settled(0) <= 0, len(list(loaders[-2])))
    """
    assert run_script(script).split() == ["4", "3", "3", "True", "3"]


def test_all_threads_share_one_batch():
    everyone = threading.Barrier(32, timeout=PATIENCE)

    def meet(i):
        if i < 32:
            everyone.wait()
        return i

    (batch,) = sdbs.range(32).map(meet).batch(32).loader(threads=32)
    assert batch.tolist() == list(range(32))
