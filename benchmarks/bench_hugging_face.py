"""from_sequence over a Hugging Face dataset, beside PyTorch's loader. Neither has workers."""

import tempfile
from functools import partial
from typing import Any

import numpy as np

import sdbs
from benchmarks.harness import peer, race

ROWS, BATCH = 6_400, 64


def count_rows(loader: Any) -> int:
    return sum(len(batch["label"]) for batch in loader)


def compare(title: str, table: Any) -> None:
    import torch

    loaders = {
        "sdbs": sdbs.torch.Loader(sdbs.from_sequence(table).shuffle().batch(BATCH)),
        "DataLoader": torch.utils.data.DataLoader(table, BATCH, shuffle=True),
    }
    contenders = {name: partial(count_rows, loader) for name, loader in loaders.items()}
    race(f"A Hugging Face dataset on disk, shuffled: {title}", contenders, rounds=5)


def main() -> None:
    if not (peer("torch") and (datasets := peer("datasets"))):
        return
    datasets.disable_progress_bars()
    rng = np.random.default_rng(0)
    columns = {
        "ids": rng.integers(50_000, size=(ROWS, 128)),
        "text": [f"row {row} " * 20 for row in range(ROWS)],
        "label": np.arange(ROWS),
    }
    with tempfile.TemporaryDirectory() as folder:
        datasets.Dataset.from_dict(columns).save_to_disk(folder)
        table = datasets.load_from_disk(folder)
        compare("text", table.remove_columns("ids"))
        ids = table.remove_columns("text")
        compare("128 ids as a list", ids)
        compare("128 ids as an array", ids.with_format("numpy"))
        compare("128 ids as a tensor", ids.with_format("torch"))
