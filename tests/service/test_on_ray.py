"""Runs this folder's cluster tests again, on two nodes of a real Ray."""

import importlib.util
import os
import re
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest
from support import ROOT

from benchmarks import loopback


@pytest.mark.timeout(820)
def test_the_same_suite_passes_on_ray():
    give_up = pytest.fail if os.environ.get("CI") else pytest.skip
    if not importlib.util.find_spec("ray"):
        give_up("Ray is not installed")
    command = loopback.command("-m", "pytest", "-q", "--durations=15", str(Path(__file__).parent))
    if not command:
        give_up("Ray contacts outside addresses, and no loopback-only namespace can be made here")
    environment = os.environ | {"SDBS_TEST_TRANSPORT": "ray"}
    how = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=ROOT, env=environment, start_new_session=True, **how) as run:
        try:
            printed, _ = run.communicate(timeout=800)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)
    print(printed)  # pytest shows it after a failure, or under -s
    assert run.returncode == 0
    assert re.search(r"^\d+ passed, \d+ deselected", printed, re.MULTILINE)
