"""Real models on packed rows."""

import itertools
import re
import subprocess
import sys

import numpy as np
import pytest
from support import ROOT, require, sample

import sdbs


@pytest.mark.parametrize("family", ["Llama", "GPT2"])
@pytest.mark.parametrize("mode", ["split", "whole"])
def test_a_packed_row_has_the_logits_and_loss_of_its_pieces_alone(family, mode):
    torch, transformers = require("torch"), require("transformers")
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=50, bos_token_id=1, eos_token_id=1, initializer_range=0.5, **sizes
    )
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(config).double().eval()
    rng = np.random.default_rng(0)
    documents = sdbs.from_sequence([rng.integers(2, 50, n) for n in (5, 1, 0, 21, 9, 3, 6)])
    rows = documents.pack(16, mode=mode, separator=1, add=("position_ids", "labels"))
    (batch,) = sdbs.torch.Loader(rows.batch(9))
    together = model(**batch, use_cache=False)
    leaking = model(**batch, attention_mask=torch.ones_like(batch["input_ids"]), use_cache=False)
    assert (together.logits - leaking.logits).abs().max() > 0.1

    ids, loss, predicted = batch["input_ids"].flatten(), 0, 0
    for start, stop in itertools.pairwise(sdbs.cu_seqlens(batch).tolist()):
        piece = ids[None, start:stop]
        alone = model(piece).logits[0]
        torch.testing.assert_close(
            together.logits.flatten(0, 1)[start:stop], alone, atol=1e-4, rtol=0
        )
        if piece.all():  # it is not padding
            loss += torch.nn.functional.cross_entropy(
                alone[:-1], piece[0, 1:], reduction="sum"
            ).item()
            predicted += stop - start - 1
    assert together.loss.item() == pytest.approx(loss / predicted, abs=1e-4)


def test_the_example_stops_on_two_ranks_and_resumes_on_three():
    require("torch")
    corpora = sample("text/tinyshakespeare.txt"), sample("jsonl/gsm8k_test.jsonl")
    command = [sys.executable, ROOT / "examples" / "pretrain.py", *corpora, "--steps=12"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "the 12 global batches are those of an unbroken run: True" in done.stdout
    steps = re.findall(r"(\d) ranks, step +\d+: loss ([\d.]+)", done.stdout)
    assert (steps[0][0], steps[-1][0]) == ("2", "3")
    assert float(steps[-1][1]) < float(steps[0][1]) - 1
