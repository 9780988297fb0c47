"""Prints the oldest version that pyproject.toml allows of each package, for `make matrix`."""

import re
from pathlib import Path

LISTS = "dependencies", "torch", "ray", "images", "cloud", "parquet"

if __name__ == "__main__":
    project = (Path(__file__).parent.parent / "pyproject.toml").read_text()
    for name in LISTS:
        (line,) = re.findall(rf"^{name} = \[.*\]$", project, re.MULTILINE)
        for package, version in re.findall(r'"([\w-]+)(?:\[\w+\])?>=([\d.]+)"', line):
            print(f"{package}=={version}")
