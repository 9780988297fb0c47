import json

import numpy as np
from support import ROOT, require, torchrun

import sdbs


def train(ranks, *arguments):
    done = torchrun(ranks, ROOT / "examples" / "torchrun_resume.py", *arguments)
    return done, [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]


def test_two_processes_are_killed_and_three_resume(tmp_path):
    require("torch")
    killed, before = train(2, tmp_path / "run.pt", "--crash-at-step=14")
    assert "SIGKILL" in killed.stderr
    resumed, after = train(3, tmp_path / "run.pt")
    assert resumed.returncode == 0, resumed.stderr

    shapes = [np.shape(step["rows by rank"]) for step in before + after]
    assert shapes == [(2, 12)] * 14 + [(3, 8)] * 16
    dealt_back = [np.transpose(step["rows by rank"]).ravel().tolist() for step in before + after]
    alone = sdbs.range(240).shuffle().batch(24)
    assert dealt_back == [batch.tolist() for _ in range(3) for batch in alone]
    assert (np.sort(np.reshape(dealt_back, (3, 240))) == np.arange(240)).all()
