"""What the launcher and the machine say: this process's rank, and its share of the CPUs."""

import contextlib
import functools
import math
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

_ROOT = Path("/")
_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"}

# A launcher that runs inside another's job comes first. Slurm's is the step's task count, not the
# job's: a batch script is one process, whatever it allocated.
_RANK_VARIABLES = (
    ("WORLD_SIZE", "RANK"),
    ("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"),
    ("MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_RANK"),
    ("PMI_SIZE", "PMI_RANK"),
    ("SLURM_STEP_NUM_TASKS", "SLURM_PROCID"),
)
_MPI_LOCAL_SIZES = "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"


def _number(name: str) -> int | None:
    # Slurm writes a list, as in "4(x2),3".
    text = os.environ.get(name, "").split(",")[0].split("(")[0]
    return int(text) if text.isdecimal() else None


def _runs_in_slurms_terminal() -> bool:
    """Whether this was typed into `srun --pty bash`, whose other tasks run nothing.

    A step that is started from that shell inherits its variables, so the task's command decides.
    """
    if "SLURM_PTY_PORT" not in os.environ or _number("SLURM_PROCID") != 0:
        return False
    try:
        command = (_ROOT / f"proc/{_number('SLURM_TASK_PID')}/cmdline").read_bytes()
    except OSError:
        if (tasks := _number("SLURM_STEP_NUM_TASKS") or 1) > 1:
            warnings.warn(
                f"this process is under `srun --pty` with {tasks} tasks, and is taken to run "
                "alone: if every task runs it, pass num_shards and index to auto_shard",
                stacklevel=1,
            )
        return True
    program, *arguments = os.fsdecode(command).rstrip("\0").split("\0")
    is_shell = os.path.basename(program).lstrip("-") in _SHELLS
    return is_shell and all(
        each in ("-i", "-l", "-il", "-li") or each[:2] == "--" for each in arguments
    )


def _is_from_slurm(size_name: str) -> bool:
    """srun sets PMI's variables too. MPICH's and Intel's own launcher adds one of its own."""
    if size_name == "PMI_SIZE":
        is_same = _number("PMI_SIZE") == _number("SLURM_STEP_NUM_TASKS")
        return is_same and "MPI_LOCALNRANKS" not in os.environ
    return size_name == "SLURM_STEP_NUM_TASKS"


def _jax_is_distributed() -> bool:
    """`jax.distributed.is_initialized` says the same, but only from JAX 0.5.1 on."""
    state = getattr(sys.modules.get("jax._src.distributed"), "global_state", None)
    public = getattr(sys.modules.get("jax"), "distributed", None)
    if ask := getattr(public, "is_initialized", None):
        return bool(ask())
    return getattr(state, "client", None) is not None


def discover_rank() -> tuple[int, int]:
    """The number of ranks, and this one's index."""
    torch = sys.modules.get("torch.distributed")
    if torch and torch.is_available() and torch.is_initialized():
        return torch.get_world_size(), torch.get_rank()
    if _jax_is_distributed():
        return sys.modules["jax"].process_count(), sys.modules["jax"].process_index()
    for size_name, rank_name in _RANK_VARIABLES:
        size, rank = os.environ.get(size_name), os.environ.get(rank_name)
        if not (size and rank):
            continue
        if not (size.isdecimal() and rank.isdecimal() and int(rank) < int(size)):
            raise ValueError(
                f"the environment has {rank_name}={rank!r} and {size_name}={size!r}, which is no "
                "rank: correct them, or pass num_shards and index to auto_shard"
            )
        if _is_from_slurm(size_name) and _runs_in_slurms_terminal():
            break
        return int(size), int(rank)
    return 1, 0


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and of those above it, innermost first."""
    try:
        lines = (_ROOT / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        lines = []
    for _, controllers, own in (line.split(":", 2) for line in lines or ["0::/"]):
        if not controllers or controller in controllers.split(","):
            # A container may see only the upper folders, with its own group as the top one.
            mount = _ROOT / "sys/fs/cgroup" / (controllers and controller)
            parts = Path(own).parts[1:]
            yield from (mount.joinpath(*parts[:depth]) for depth in range(len(parts), -1, -1))


def _quotas() -> Iterator[float]:
    for folder in _control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                if quota.isdecimal():
                    yield int(quota) / int(period)


def _cpuset_size() -> int | None:
    """Of the job. Slurm may give each of its tasks a smaller one, which the affinity shows."""
    for folder in _control_groups("cpuset"):
        for name in () if folder.name.startswith("task_") else ("cpus.effective", "effective_cpus"):
            with contextlib.suppress(OSError, ValueError):
                spans = (
                    span.split("-") for span in (folder / f"cpuset.{name}").read_text().split(",")
                )
                return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
    return None


@functools.cache
def _job_cpus() -> int:
    """What all the ranks on this machine may use together."""
    return math.ceil(min([_cpuset_size() or os.cpu_count() or 1, *_quotas()]))


def _lightning_ranks() -> int | None:
    """Lightning starts a process for each device, and says only how many all machines have."""
    own, everywhere = _number("LOCAL_RANK"), _number("WORLD_SIZE")
    if own is None or not everywhere:
        return None
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    devices: int = cuda.device_count() if cuda else 0
    # Where each process sees one device, their number says nothing.
    return min(everywhere, devices) if devices > max(own, 1) else everywhere


def _local_ranks() -> tuple[int, bool]:
    """How many run on this machine, and whether their launcher leaves them its own affinity."""
    if ranks := _number("LOCAL_WORLD_SIZE"):
        return ranks, True
    ranks = next(filter(None, map(_number, _MPI_LOCAL_SIZES)), None)
    if not ranks and (ranks := _number("SLURM_STEP_TASKS_PER_NODE")) and _runs_in_slurms_terminal():
        ranks = None
    if ranks and ranks > 1:
        return ranks, False
    return _lightning_ranks() or 1, True


def usable_cpus(*, shared: bool = True) -> int:
    """The CPUs that this process may use, shared out among the machine's ranks."""
    own, together = os.sched_getaffinity(0), _job_cpus()
    ranks, inherited = _local_ranks() if shared else (1, False)
    if inherited and ranks > 1:
        # As under taskset. A rank that has narrowed its own affinity has its share already.
        with contextlib.suppress(OSError):
            together = min(together, len(own | os.sched_getaffinity(os.getppid())))
    return max(1, min(len(own), together // ranks))
