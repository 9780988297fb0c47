"""The benchmark for GPUs, at a tiny size on the CPU, since CI has no GPU."""

import re
import subprocess
import sys

from support import ROOT, require

require("torch")


def test_it_feeds_every_model_in_every_way():
    command = [sys.executable, "-m", "benchmarks.bench_training", "--device", "cpu", "--tiny"]
    printed = subprocess.run(
        command, cwd=ROOT, stdout=subprocess.PIPE, text=True, check=True
    ).stdout
    tables = {
        title: [re.split(r"\s{2,}", row.strip())[0] for row in rows]
        for title, *rows in map(str.splitlines, printed.split("\n\n")[1:])
    }
    photos = ["sdbs, files", "sdbs, tar shards"]
    photos += ["DataLoader, files, 1 workers", "DataLoader, tar shards, 1 workers"]
    resident = "a batch kept on the device"
    assert tables["Photos with no model"] == photos
    assert tables["ResNet-50"] == tables["ResNet-18"] == [resident, *photos]
    assert tables["A small GPT"][:2] == [resident, "sdbs, mixed and packed"]
    for title in "Decoding random crops", "Gathering rows of 3 KB", "Packing tokens":
        assert tables[title][0].startswith("cores: 1,")
