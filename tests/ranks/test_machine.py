"""Ranks and CPUs, from what launchers and control groups say."""

import os
import sys
import types

import pytest

import sdbs
from sdbs import _machine


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Sets up one of 64 CPUs, with these files and variables."""

    def set_up(files=(), affinity=64, parents=None, **variables):
        for name, text in dict(files).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))
        monkeypatch.setattr(
            os, "sched_getaffinity", lambda pid: set(range((pid and parents) or affinity))
        )

    monkeypatch.setattr(_machine, "_ROOT", tmp_path)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.delitem(sys.modules, "torch", raising=False)
    _machine._job_cpus.cache_clear()
    yield set_up
    _machine._job_cpus.cache_clear()


STEP = {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 0}
TERMINAL = {**STEP, "SLURM_PTY_PORT": 1, "SLURM_TASK_PID": 7}
SHELL = {"proc/7/cmdline": "/usr/bin/bash\0-l\0"}


@pytest.mark.parametrize(
    ("variables", "files", "rank"),
    [
        ({"PMI_SIZE": 2, "PMI_RANK": 1}, {}, (2, 1)),
        ({"MV2_COMM_WORLD_SIZE": 3, "MV2_COMM_WORLD_RANK": 2}, {}, (3, 2)),
        ({**STEP, "PMI_SIZE": 8, "PMI_RANK": 5}, {}, (8, 5)),
        (TERMINAL, SHELL, (1, 0)),
        ({**TERMINAL, "PMI_SIZE": 4, "PMI_RANK": 0}, SHELL, (1, 0)),
        ({**TERMINAL, "PMI_SIZE": 4, "PMI_RANK": 1, "MPI_LOCALNRANKS": 4}, SHELL, (4, 1)),
        ({**TERMINAL, "WORLD_SIZE": 2, "RANK": 1}, SHELL, (2, 1)),
        (TERMINAL, {"proc/7/cmdline": "python\0train.py\0"}, (4, 0)),
        (TERMINAL, {"proc/7/cmdline": "/bin/bash\0run.sh\0"}, (4, 0)),
    ],
)
def test_the_rank(machine, variables, files, rank):
    machine(files, **variables)
    count, index = rank
    assert list(sdbs.range(24).auto_shard()) == list(range(index, 24, count))


def test_a_terminal_whose_task_cannot_be_seen_warns(machine):
    machine(**TERMINAL)
    with pytest.warns(UserWarning, match="srun --pty.*alone"):
        assert _machine.discover_rank() == (1, 0)


@pytest.mark.parametrize(("client", "rank"), [(None, (1, 0)), (object(), (4, 3))])
def test_an_old_jax(monkeypatch, client, rank):
    space = types.SimpleNamespace
    jax = space(distributed=space(), process_count=lambda: 4, process_index=lambda: 3)
    monkeypatch.setitem(sys.modules, "jax", jax)
    monkeypatch.setitem(
        sys.modules, "jax._src.distributed", space(global_state=space(client=client))
    )
    assert _machine.discover_rank() == rank


V2 = {"proc/self/cgroup": "0::/job/step/task_0\n"}
V1 = {"proc/self/cgroup": "4:cpu,cpuacct:/job/step\n3:cpuset:/job\n"}
GROUPS = "sys/fs/cgroup"
CPUSET = {**V2, f"{GROUPS}/job/step/cpuset.cpus.effective": "0-14,32\n"}


@pytest.mark.parametrize(
    ("setting", "cpus"),
    [
        ({}, 64),
        ({"files": {f"{GROUPS}/cpu.max": "250000 100000"}}, 3),
        (
            {
                "files": V2
                | {f"{GROUPS}/job/cpu.max": "600 100", f"{GROUPS}/job/step/cpu.max": "max 100"}
            },
            6,
        ),
        (
            {
                "files": V1
                | {f"{GROUPS}/cpu/job/cpu.cfs_quota_us": "500\n"}
                | {f"{GROUPS}/cpu/job/cpu.cfs_period_us": "100\n"}
            },
            5,
        ),
        ({"files": CPUSET, "affinity": 16, "SLURM_STEP_TASKS_PER_NODE": "4(x2),3"}, 4),
        ({"files": CPUSET, "affinity": 4, "OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 4),
        (
            {
                "files": V1 | {f"{GROUPS}/cpuset/job/cpuset.effective_cpus": "0-7"},
                "MPI_LOCALNRANKS": 2,
            },
            4,
        ),
        ({"affinity": 8, "LOCAL_WORLD_SIZE": 4}, 2),
        ({"affinity": 16, "parents": 64, "LOCAL_WORLD_SIZE": 4}, 16),
        ({"LOCAL_RANK": 0, "NODE_RANK": 0, "WORLD_SIZE": 8}, 8),
        ({"files": SHELL, **TERMINAL, "SLURM_STEP_TASKS_PER_NODE": 4}, 64),
    ],
)
def test_the_share_of_cpus(machine, setting, cpus):
    machine(**setting)
    assert _machine.usable_cpus() == cpus


def test_lightning_on_many_machines_has_a_rank_for_each_device(machine, monkeypatch):
    machine(LOCAL_RANK=1, NODE_RANK=2, WORLD_SIZE=32)
    cuda = types.SimpleNamespace(device_count=lambda: 4)
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(cuda=cuda))
    assert _machine.usable_cpus() == 16


def test_a_local_cluster_keeps_to_the_quota(machine):
    machine(V2 | {f"{GROUPS}/job/cpu.max": "100 100"})
    with sdbs.LocalCluster() as cluster:
        assert len(cluster.workers) == 1
