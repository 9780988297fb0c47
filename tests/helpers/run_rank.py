"""Runs a script as one of torchrun's ranks, and then leaves without finalizing Python.

Gloo's threads outlive the script. One that frees a tensor while Python is finalizing aborts the
process, which would fail a test now and then.
"""

import os
import runpy
import sys

if __name__ == "__main__":
    del sys.argv[0]
    sys.path[0] = os.path.dirname(sys.argv[0])
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)
