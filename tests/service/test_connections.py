"""Connections that break, or cannot be made, between processes that are otherwise well."""

import contextlib
import dataclasses
import gc
import itertools
import os
import resource
import threading

import numpy as np
import pytest
from clusters import eventually, local_only
from support import PATIENCE

import sdbs
from sdbs.service._client import session
from sdbs.service._common.remote import RemoteRendezvous
from sdbs.service._transports import sockets

pytestmark = local_only


@contextlib.contextmanager
def no_more_files(pid):
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)


def wide_rows(count):
    return sdbs.range(count).map(lambda n: np.full(1 << 14, n))


def test_a_client_reconnects_to_a_worker_in_mid_epoch(cluster):
    workers, seen = cluster.workers, []
    for row in wide_rows(1500).distribute(cluster):
        seen.append(row[-1])
        if len(seen) % 500 == 1:
            for link in list(cluster._session().workers._links.values()):
                link.close()
    assert seen == list(range(1500))
    assert cluster.workers == workers


def shared_files():
    gc.collect()  # without the GIL, a piece otherwise waits for the thread that received it
    names = (os.path.realpath(entry) for entry in os.scandir("/proc/self/fd"))
    return sum("memfd:sdbs" in name for name in names)


def test_a_piece_that_arrives_after_a_break_is_let_go(new_cluster, monkeypatch):
    arrive, arrivals, late = RemoteRendezvous._arrive, itertools.count(), []

    def hold_all_but_the_first(*arguments):
        late.append(arguments) if next(arrivals) else arrive(*arguments)

    before = shared_files()
    with wide_rows(1500).distribute(new_cluster(1)).loader() as loader:
        monkeypatch.setattr(RemoteRendezvous, "_arrive", hold_all_but_the_first)
        rows = iter(loader)
        next(rows)
        eventually(lambda: late)
        assert shared_files() > before
    monkeypatch.undo()
    while late:
        arrive(*late.pop())
    eventually(lambda: shared_files() <= before)


def test_a_client_leaves_even_if_ctrl_c_lands_in_its_leaving(new_cluster, monkeypatch):
    tell = session.Session.tell

    def interrupted(*_):
        monkeypatch.setattr(session.Session, "tell", tell)
        raise KeyboardInterrupt

    cluster = new_cluster(1)
    rows = iter(wide_rows(1500).distribute(cluster))
    next(rows)
    monkeypatch.setattr(session.Session, "tell", interrupted)
    monkeypatch.setattr("sys.unraisablehook", lambda _: None)  # pytest's would keep the frames
    with contextlib.suppress(KeyboardInterrupt):
        rows.close()

    def has_left():
        gc.collect()
        return not cluster.state()["iterations"]

    eventually(has_left)


def test_a_client_that_can_open_no_file_says_so_and_recovers(new_cluster, monkeypatch):
    cluster = new_cluster(1)
    # Only the client's retries are cut short: the dispatcher keeps its patience.
    monkeypatch.setattr(session, "_LEAST_TIMEOUT", 0)
    client = cluster._session()
    client.options = dataclasses.replace(client.options, worker_timeout=0.25)
    ds = wide_rows(1500).distribute(cluster)
    rows = iter(ds)
    next(rows)
    with pytest.raises(sdbs.ServiceError, match="Too many open files"), no_more_files(os.getpid()):
        list(rows)
    assert [row[-1] for row in ds] == list(range(1500))


def test_a_worker_that_can_take_no_connection_is_replaced(new_cluster):
    cluster = new_cluster(1)
    (worker,) = cluster.workers
    with no_more_files(worker.pid):
        for _ in range(2):  # a waiting accept has its descriptor already
            with sdbs.connect(cluster.address) as other:
                assert list(sdbs.range(9).distribute(other)) == list(range(9))
        eventually(lambda: cluster.workers not in ([], [worker]))


def test_a_long_message_fails_if_no_thread_can_finish_sending_it(tmp_path, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    with sockets.listen(path := str(tmp_path / "deaf")):
        caller = sockets.Caller(path)
        monkeypatch.setattr(threading.Thread, "start", refuse)
        with pytest.raises(ConnectionError, match="can't start new thread"):
            caller.call("anything", bytes(1 << 24)).result(PATIENCE)
