"""examples/photos.py"""

import re
import runpy
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, require, sample, torchrun

import sdbs

EXAMPLE = ROOT / "examples" / "photos.py"
COLOURS = {"blue": (0, 0, 200), "grün": (0, 200, 0), "red [1]": (200, 0, 0)}

pytestmark = pytest.mark.filterwarnings("ignore:ignore_errors.. took")


@pytest.fixture
def run(monkeypatch, capsys):
    require("torch")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *map(str, arguments)])
        runpy.run_path(str(EXAMPLE), run_name="__main__")
        return capsys.readouterr().out

    return run


@pytest.fixture
def folder(tmp_path):
    """87 photos, of which 13 good ones are held out. Every 15th is cut off, empty or no photo."""
    images, rng = require("PIL.Image"), np.random.default_rng(0)
    for n in range(87):
        name = list(COLOURS)[n % 3]
        path = tmp_path / "photos" / name / f"{n}.JPG"
        path.parent.mkdir(parents=True, exist_ok=True)
        images.fromarray((rng.integers(55, size=(30, 40, 3)) + COLOURS[name]).astype("u1")).save(
            path
        )
        if n % 15 == 0:
            path.write_bytes([path.read_bytes()[:-99], b"", b"no photo"][n // 15 % 3])
    return tmp_path / "photos"


def scores(printed):
    """Each epoch's right photos, counted photos and last step."""
    lines = re.findall(r"epoch \d+: (\d+) of (\d+) .* step (\d+)", printed)
    return [tuple(map(int, line)) for line in lines]


def test_it_learns_from_damaged_photos_and_resumes_on_two_ranks(run, folder, tmp_path):
    torch = require("torch")
    options = folder, "--size=16", "--batch=12", "--epochs=4", "--checkpoint"
    held_out = sdbs.from_image_folder(folder).split(0.85, 0.15)[1]
    Path(held_out[0]["image"]).write_bytes(b"")
    printed = run(*options, tmp_path / "whole.pt")
    assert "87 photos of 3 classes" in printed and "failures ignored" in printed
    right, counted, _ = scores(printed)[-1]
    assert right == counted == len(held_out) - 1 == 12

    before = run(*options, tmp_path / "parts.pt", "--stop-at-step=10")
    after = torchrun(2, EXAMPLE, *options, tmp_path / "parts.pt")
    assert after.returncode == 0, after.stderr
    assert scores(before) + scores(after.stdout) == scores(printed)
    whole, parts = (torch.load(tmp_path / name)["net"] for name in ("whole.pt", "parts.pt"))
    torch.testing.assert_close(parts, whole, atol=2e-3, rtol=0)


def test_it_learns_from_tar_shards(run, folder, tmp_path):
    for label, name in enumerate(COLOURS):
        with tarfile.open(tmp_path / f"{label}.tar", "w") as shard:
            (tmp_path / "label").write_text(f"{label}\n")
            for path in sorted((folder / name).iterdir()):
                shard.add(path, path.name)
                shard.add(tmp_path / "label", f"{path.stem}.cls")
    printed = run(tmp_path / "*.tar", "--size=16", "--batch=12", "--epochs=4")
    right, counted, _ = scores(printed)[-1]
    assert "87 photos of 3 classes" in printed and 7 <= right == counted <= 13


def test_real_photos(run):
    printed = run(sample("imagefolder/clothing"), "--size=32", "--epochs=1")
    assert "245 photos of 10 classes" in printed
    assert [score[1:] for score in scores(printed)] == [(37, 9)]


def test_a_folder_without_classes_is_explained(run, folder, capsys):
    with pytest.raises(SystemExit):
        run(folder / "blue")
    assert "for each class" in capsys.readouterr().err
