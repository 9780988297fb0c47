"""`python -m benchmarks [SUITE ...]` runs the named suites, or all: each module with a `main`."""

import argparse
import os
import platform
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).parent
SUITES = sorted(path.stem.removeprefix("bench_") for path in HERE.glob("bench_*.py"))

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}")
    chosen = parser.parse_args().suites or SUITES
    if unknown := set(chosen) - set(SUITES):
        parser.error(f"no suite {', '.join(sorted(unknown))}: choose from {', '.join(SUITES)}")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    cpus = len(os.sched_getaffinity(0))
    print(f"{cpus} CPUs, {platform.machine()}, Python {platform.python_version()}", flush=True)
    # Each has a process of its own, so that one's peers and settings do not reach the next.
    script = "from benchmarks.bench_{} import main; main()"
    failed = [s for s in chosen if subprocess.call([sys.executable, "-c", script.format(s)])]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)
