"""Clusters themselves: what they tell, who may reach them, and how they end."""

import json
import os
import pickle
import signal
import socket
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from clusters import ON_RAY, SHORT_TIMEOUT, eventually, is_running, local_only, numbers, ray_only
from support import PATIENCE, run_script

import sdbs
import sdbs.testing
from sdbs._cli import main


def pids_of(cluster):
    return [cluster.state()["pid"], *(worker.pid for worker in cluster.workers)]


def folder_of(address):
    return Path(address.removeprefix("unix:"))


def check_nothing_is_left(address, pids):
    eventually(lambda: not any(map(is_running, pids)))
    if address.startswith("unix:"):
        eventually(lambda: not folder_of(address).exists())


def test_the_state_is_json_and_shows_a_running_iteration(cluster):
    with sdbs.testing.create_iteration(cluster, sdbs.range(10**6), "data") as iteration:
        assert [task.worker for task in iteration.tasks] == [w.address for w in cluster.workers]
        state = cluster.state()
        assert json.loads(json.dumps(state)) == state
        assert [worker["index"] for worker in state["workers"]] == [0, 1]
        assert state["iterations"][-1].items() >= {"policy": "data", "clients": 1}.items()
        eventually(lambda: cluster.worker_state(1)["buffered"])
        worker = json.loads(json.dumps(cluster.worker_state(1)))
        assert iteration.tasks[1].id in [task["id"] for task in worker["tasks"]]
    with pytest.raises(ValueError, match=r"no worker 5: the cluster has \[0, 1\]"):
        cluster.worker_state(5)


def test_a_connection_reads_and_closing_it_leaves_the_cluster(cluster):
    with sdbs.connect(cluster.address + "\n") as connected:
        assert connected.workers == cluster.workers
        assert list(sdbs.range(5).distribute(connected)) == list(range(5))
        elements = iter(sdbs.range(10**9).distribute(connected))
        next(elements)
    with pytest.raises(sdbs.ClosedError):
        list(elements)
    assert pickle.loads(pickle.dumps(cluster)).workers == cluster.workers


def test_slots_number_the_workers_and_closing_ends_everything(cluster, new_cluster):
    host = cluster.workers[0].address.rpartition(":")[0]
    slotted = new_cluster(2, worker_slots=["absent", f"{host}:1", f"{host}:%port%"])
    assert [(w.index, w.address) for w in slotted.workers] == [(1, f"{host}:1"), (2, f"{host}:0")]
    shares = sdbs.testing.read_by_worker(slotted, sdbs.range(6), "data")
    assert numbers(shares[f"{host}:1"] + shares[f"{host}:0"]) == list(range(6))
    assert {1, 4} <= set(shares[f"{host}:1"]) and {2, 5} <= set(shares[f"{host}:0"])
    with pytest.raises(sdbs.ServiceError, match="all taken"):
        slotted.add_worker()

    pids = pids_of(slotted)
    slotted.close()
    check_nothing_is_left(slotted.address, pids)
    with pytest.raises(sdbs.ClosedError):
        list(sdbs.range(5).distribute(slotted))
    with pytest.raises(sdbs.ServiceError, match="no dispatcher"):
        sdbs.connect(slotted.address)


@pytest.mark.parametrize("name", ["SIGKILL", pytest.param("SIGSTOP", marks=local_only)])
def test_a_lost_dispatcher_is_an_error_and_leaves_nothing(new_cluster, name):
    cluster = new_cluster(1, worker_timeout=SHORT_TIMEOUT)
    pids, elements = pids_of(cluster), iter(sdbs.range(10**9).distribute(cluster))
    next(elements)
    os.kill(pids[0], getattr(signal, name))
    with pytest.raises(sdbs.ServiceError, match=f"dispatcher at {cluster.address}"):
        list(elements)
    if name == "SIGSTOP":
        cluster.close()
    check_nothing_is_left(cluster.address, pids)


OWNER = """
    import json, sys
    import numpy as np
    import sdbs
    if sys.argv[1]:
        import ray
        ray.init(address=sys.argv[1], logging_level="ERROR", log_to_driver=False)
    cluster = (sdbs.RayCluster if sys.argv[1] else sdbs.LocalCluster)(1)
    ds = sdbs.from_arrays(np.ones((1000, 1000))).repeat().batch(50).map(lambda batch: batch + 1)
    elements = iter(ds.distribute(cluster))
    assert next(elements).sum() == 100_000
    print(json.dumps(cluster.state()), flush=True)
    sys.stdin.readline()
"""


@pytest.mark.parametrize("killed", [True, pytest.param(False, marks=local_only)])
def test_a_script_with_no_guard_works_and_leaves_nothing_however_it_ends(
    new_cluster_on_transport, request, tmp_path, killed
):
    (tmp_path / "owner.py").write_text(textwrap.dedent(OWNER))
    ray_address = request.getfixturevalue("ray_nodes").address if ON_RAY else ""
    command = [sys.executable, tmp_path / "owner.py", ray_address]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        state = json.loads(owner.stdout.readline())
        pids = [state["pid"], state["workers"][0]["pid"]]
        if not ON_RAY:
            # Memory without a name goes with the last process that holds it.
            maps = Path(f"/proc/{pids[1]}/maps").read_text()
            assert "/memfd:sdbs" in maps and "/dev/shm" not in maps
        owner.kill() if killed else owner.stdin.close()
        assert owner.wait(PATIENCE) == (-signal.SIGKILL if killed else 0)
    check_nothing_is_left(state["address"], pids)


@local_only
def test_a_count_starts_workers_that_last_as_long_as_the_dataset():
    ds = sdbs.range(1).map(lambda _: (os.getpid(), os.getppid())).distribute(2, policy="off")
    first = sorted(ds)
    assert sorted(ds) == first and len(set(first)) == 2
    del ds
    eventually(lambda: not any(is_running(pid) for pair in first for pid in pair))


@local_only
def test_a_forked_child_reads_afresh_and_ctrl_c_spares_the_workers():
    script = """
        import os, signal, time
        import sdbs
        os.setsid()
        cluster = sdbs.LocalCluster(1)
        ds = sdbs.range(5).distribute(cluster)
        before = list(ds), cluster.workers
        if not (child := os.fork()):
            same = list(ds) == before[0]
            cluster.close()
            os._exit(0 if same else 1)
        assert os.waitpid(child, 0)[1] == 0
        def ctrl_c(_, terminal=os.getpgrp()):
            os.killpg(terminal, signal.SIGINT)
            time.sleep(600)
        try:
            list(sdbs.range(1).map(ctrl_c).distribute(cluster))
        except KeyboardInterrupt:
            print((list(ds), cluster.workers) == before)
    """
    assert run_script(script) == "True\n"


@local_only
def test_a_malformed_message_costs_only_its_connection(cluster):
    def framed(body):
        return struct.pack("<4sI", b"sdb1", len(body)) + body

    before = cluster.workers
    for path in folder_of(cluster.address).iterdir():
        for message in b"GET / HTTP/1.1\r\n\r\n", framed(b"junk"), framed(pickle.dumps(7)), b"sd":
            with socket.socket(socket.AF_UNIX) as connection:
                connection.settimeout(PATIENCE)
                connection.connect(str(path))
                connection.sendall(message)
                if len(message) < 8:
                    connection.shutdown(socket.SHUT_WR)
                with pytest.raises((ConnectionResetError, IndexError)):
                    connection.recv(1)[0]
    assert list(sdbs.range(5).distribute(cluster)) == list(range(5))
    assert cluster.workers == before


@local_only
def test_a_local_cluster_opens_no_port_and_its_folder_is_private(cluster):
    assert folder_of(cluster.address).stat().st_mode & 0o077 == 0
    unix = {
        f"socket:[{line.split()[6]}]"
        for line in Path("/proc/net/unix").read_text().split("\n")[1:-1]
    }
    for pid in pids_of(cluster):
        opened = {os.readlink(fd) for fd in Path(f"/proc/{pid}/fd").iterdir() if int(fd.name) > 2}
        sockets = {name for name in opened if name.startswith("socket:")}
        assert sockets and sockets <= unix


@local_only
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_another_user_is_turned_away_even_if_the_folder_lets_them_in(new_cluster):
    cluster = new_cluster(0)
    folder = folder_of(cluster.address)
    for path in folder, folder / "dispatcher":
        path.chmod(0o777)
    script = """
        import os, socket, sys
        os.chdir(sys.argv[1])
        os.seteuid(65534)
        connection = socket.socket(socket.AF_UNIX)
        connection.connect("dispatcher")
        print(connection.recv(1))
    """
    assert run_script(script, folder, timeout=PATIENCE) == "b''\n"
    assert cluster.workers == []


@local_only
def test_serve_and_status(capsys):
    command = [sys.executable, "-m", "sdbs", "serve", "--workers", "1", "--worker-timeout", "7"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            with sdbs.connect(address) as cluster:
                elements = iter(sdbs.range(10**9).distribute(cluster, job="train\x1b"))
                assert next(elements) == 0
                assert main(["status", address]) == 0
                rows = [line.split() for line in capsys.readouterr().out.splitlines()]
                assert ["0", "localhost:0", str(cluster.workers[0].pid), "running", "0"] in rows
                assert rows[-1][1:5] == ["'train\\x1b'", "dynamic", "0", "1"]
                assert main(["status", address, "--json"]) == 0
                assert json.loads(capsys.readouterr().out)["options"]["worker_timeout"] == 7
                pids = pids_of(cluster)
        finally:
            server.terminate()
    assert server.returncode == 0
    check_nothing_is_left(address, pids)
    assert main(["status", address]) == 1
    assert capsys.readouterr().err.startswith(f"sdbs: no dispatcher at {address}")


@ray_only
def test_status_attaches_to_ray(cluster, ray_nodes):
    command = [sys.executable, "-m", "sdbs", "status", cluster.address, "--json"]
    printed = subprocess.check_output(command, env=os.environ | {"RAY_ADDRESS": ray_nodes.address})
    workers = json.loads(printed)["workers"]
    assert [worker["pid"] for worker in workers] == [worker.pid for worker in cluster.workers]
    assert len({worker["machine"] for worker in workers}) == 2


@ray_only
def test_without_a_ray_none_is_started(new_cluster_on_transport):
    script = """
        import ray, sdbs
        for start in lambda: sdbs.RayCluster(1), lambda: sdbs.connect("ray:space/name"):
            try:
                start()
            except sdbs.ServiceError as error:
                print(error, ray.is_initialized())
    """
    assert run_script(script) == "there is no Ray to attach to: call ray.init() first False\n" * 2


@pytest.mark.parametrize(
    ("start", "error", "message"),
    [
        (lambda: sdbs.LocalCluster(-1), ValueError, "at least 0"),
        (lambda: sdbs.LocalCluster(10**6), ValueError, "limit"),
        (lambda: sdbs.LocalCluster(1, timeout=1), TypeError, "choose from heartbeat_interval"),
        (lambda: sdbs.LocalCluster(1, worker_timeout=0), ValueError, "at least 0.001"),
        (lambda: sdbs.LocalCluster(1, client_timeout="1"), TypeError, "a number"),
        (lambda: sdbs.LocalCluster(1, worker_slots="a"), TypeError, "list of addresses"),
        (lambda: sdbs.RayCluster(1, resources=2), TypeError, "CPU"),
        (lambda: sdbs.connect("localhost:5000"), ValueError, "not a cluster's address"),
    ],
)
def test_bad_arguments(start, error, message):
    with pytest.raises(error, match=message):
        start()
