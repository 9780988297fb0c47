"""What the Python tests share."""

import importlib
import os
import socket
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent.parent
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
SANITIZED = "libasan" in os.environ.get("LD_PRELOAD", "")
PATIENCE = 60  # seconds after which a gate that never opened fails its test


def require(module):
    """Import an optional package. Without it a test skips, except in CI, where it fails."""
    return importlib.import_module(module) if os.environ.get("CI") else pytest.importorskip(module)


def sample(name):
    """The path of a public sample file, which is kept outside the project."""
    path = Path(os.environ.get("SDBS_SAMPLES", ROOT.parent / "shared" / "data")) / name
    if not path.exists():
        pytest.skip(f"no sample {name}: set SDBS_SAMPLES")
    return path


def torchrun(ranks, script, *arguments):
    """Runs a script on so many ranks, which talk over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    launcher += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    return subprocess.run(
        [*launcher, Path(__file__).with_name("run_rank.py"), script, *arguments],
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        check=False,
    )


def run_script(source, *arguments, env=None, timeout=2 * PATIENCE):
    """Run Python source in a new process, which must succeed. Returns what it printed."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *map(str, arguments)],
        env={**os.environ, **(env or {})},
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout
