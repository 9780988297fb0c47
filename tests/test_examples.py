"""The examples really train. Without their framework they skip, except in CI."""

import re
import runpy
from importlib.util import find_spec

import pytest
from support import ROOT, require, run_script


def accuracy(printed):
    return float(re.search(r"held-out accuracy: ([\d.]+)%", printed)[1])


def run_here(name, capsys):
    runpy.run_path(ROOT / "examples" / name, run_name="__main__")
    return capsys.readouterr().out


def test_plain_pytorch(capsys):
    require("torch")
    assert accuracy(run_here("train_torch.py", capsys)) > 93


@pytest.mark.filterwarnings("ignore:::lightning")
def test_lightning_resumes_to_the_same_batches(capsys):
    require("lightning")
    printed = run_here("train_lightning.py", capsys)
    assert "same batches: True, same weights: True" in printed
    assert accuracy(printed) > 90


def test_jax():
    """In a process of its own, since JAX's threads do not survive the forks of other tests."""
    source = (ROOT / "examples" / "train_jax.py").read_text()
    if not find_spec("jax"):
        require("jax")
    assert accuracy(run_script(source)) > 93


def test_the_tour_in_a_real_kernel(tmp_path):
    for module in "ipykernel", "matplotlib":
        require(module)
    notebook = require("nbformat").read(ROOT / "examples" / "tour.ipynb", as_version=4)
    where = {"metadata": {"path": tmp_path}}
    require("nbclient").NotebookClient(notebook, resources=where).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.get("data", {}) for output in outputs]
    dataset, slow, cured, cache, cluster = (d["text/html"] for d in shown if "text/html" in d)
    assert "from_arrays(150 rows)" in dataset
    assert sum("image/png" in data for data in shown) == 1
    assert re.search(r"map\(decode\)</td><td[^>]*>200<", slow)
    assert re.search(r"map\(decode\)</td><td[^>]*>0<", cured)
    assert "ready" in cache
    assert "2 workers" in cluster
    assert [o.ename for o in outputs if o.output_type == "error"] == ["KeyboardInterrupt"]
    printed = "".join(output.text for output in outputs if output.output_type == "stream")
    assert printed == "one batch further: True\nimages in an epoch: 200\n332833500\n"
