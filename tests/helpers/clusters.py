"""What the data service's tests share. They run once on local processes, and once on Ray."""

import contextlib
import os
import time
from pathlib import Path

import pytest
from support import PATIENCE

ON_RAY = os.environ.get("SDBS_TEST_TRANSPORT") == "ray"
# For a test that must wait a timeout out. It must also pass if a sound worker is taken for frozen.
SHORT_TIMEOUT = 4 if ON_RAY else 1
local_only = pytest.mark.local_only
ray_only = pytest.mark.ray_only


def eventually(condition):
    """Wait for what another process is to bring about. Returns the condition's true value."""
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.01)
    return result


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def first_time(marker):
    """True for exactly one caller, in whichever process."""
    with contextlib.suppress(FileExistsError):
        os.mkdir(marker)
        return True
    return False


def numbers(elements):
    return sorted(map(int, elements))
