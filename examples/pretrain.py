"""Pre-trains a tiny GPT on two corpora. It stops on 2 processes, and resumes on 3.

    python examples/pretrain.py tinyshakespeare.txt gsm8k_test.jsonl

The first file is plain text, with a blank line between documents. The second is JSONL, with
"question" and "answer". Each is tokenised once into a stored cache, and packed; the two are mixed.
The script starts torchrun twice, and then checks that the global batches of the two runs together
are those of a run that never stopped.
"""

import argparse
import hashlib
import itertools
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

import sdbs
import sdbs.torch

LENGTH, GLOBAL_BATCH = 128, 12
END, VOCABULARY = 256, 257  # a token is a byte, or the end of a document
WIDTH, HEADS = 64, 4


def paragraphs(lines: Iterable[str]) -> Iterator[str]:
    for has_text, group in itertools.groupby(lines, bool):
        if has_text:
            yield "\n".join(group)


def worked_problem(record: dict[str, str]) -> str:
    return f"{record['question']}\n{record['answer']}"


def tokenize(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


def packed_rows(arguments: argparse.Namespace) -> sdbs.Dataset:
    prose = sdbs.read_lines(arguments.text).apply(paragraphs)
    problems = sdbs.read_jsonl(arguments.jsonl).map(worked_problem)
    parts = [
        texts.map(tokenize)
        .cache(arguments.folder / "tokens")
        .pack(LENGTH, separator=END, add=("position_ids", "segment_ids", "labels"))
        .shuffle()
        for texts in (prose, problems)
    ]
    return sdbs.mix(parts, [0.7, 0.3], until=arguments.steps * GLOBAL_BATCH)


class GPT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(LENGTH, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, HEADS, 4 * WIDTH, dropout=0, batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, VOCABULARY))

    def forward(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
        segments = batch["segment_ids"]
        # A token sees the earlier tokens of its own document, and nothing else.
        hidden = ~(segments[:, :, None] == segments[:, None, :]).tril()
        x = self.tokens(batch["input_ids"]) + self.positions(batch["position_ids"])
        for layer in self.layers:
            x = layer(x, hidden.repeat_interleave(HEADS, dim=0))
        logits = self.head(x[:, :-1])
        return nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"][:, 1:].flatten())


def digest(ids: np.ndarray) -> str:
    return hashlib.sha256(ids.tobytes()).hexdigest()


def train(arguments: argparse.Namespace) -> None:
    """One rank's part of a run, until step `arguments.stop`."""
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    batches = packed_rows(arguments).auto_shard(remainder="drop").batch(GLOBAL_BATCH // ranks)
    loader = sdbs.torch.Loader(batches, device="cpu")

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(GPT())
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    checkpoint, seen = arguments.folder / "checkpoint.pt", []
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        for name, part in parts.items():
            part.load_state_dict(saved[name])  # rank 0's loader state serves every rank
        seen = saved["seen"]

    for batch in loader:
        loss = model(batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        shares = [torch.empty_like(batch["input_ids"]) for _ in range(ranks)]
        dist.all_gather(shares, batch["input_ids"])
        seen.append(digest(torch.stack(shares, dim=1).numpy()))  # rows were dealt like cards
        if rank == 0 and (len(seen) % 10 == 1 or len(seen) == arguments.stop):
            print(f"{ranks} ranks, step {len(seen):3}: loss {loss.item():.2f}", flush=True)
        if len(seen) == arguments.stop:
            break

    if rank == 0:
        states = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**states, "seen": seen}, checkpoint)
        print(f"saved at position {states['loader']['position']}", flush=True)
    dist.barrier()
    dist.destroy_process_group()
    sys.stdout.flush()
    os._exit(0)  # Gloo's threads can abort a Python that is finalizing, and the next run must start


def torchrun(ranks: int, stop: int, folder: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", f"--master-port={port}", "--local-addr=127.0.0.1"]
    command += [__file__, *sys.argv[1:], f"--stop={stop}", f"--folder={folder}"]
    local = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    subprocess.run(command, env={**os.environ, **local}, check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    parser.add_argument("jsonl", type=Path)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--stop", type=int, help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.steps < 2:
        parser.error("--steps must be at least 2, one for each run")
    if arguments.stop:
        train(arguments)
        return
    with tempfile.TemporaryDirectory() as folder:
        arguments.folder = Path(folder)
        torchrun(2, arguments.steps // 2, arguments.folder)
        torchrun(3, arguments.steps, arguments.folder)
        rows = packed_rows(arguments)
        unbroken = [digest(batch["input_ids"]) for batch in rows.batch(GLOBAL_BATCH)]
        same = torch.load(arguments.folder / "checkpoint.pt")["seen"] == unbroken
        print(rows)
    print(f"the {len(unbroken)} global batches are those of an unbroken run: {same}")
    sys.exit(not same)


if __name__ == "__main__":
    main()
