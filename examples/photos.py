"""Trains a small residual network on your photos. It can be stopped, and resumed on other ranks.

    python examples/photos.py FOLDER --checkpoint run.pt
    torchrun --nproc-per-node 4 examples/photos.py FOLDER --checkpoint run.pt
    python examples/photos.py "shards/*.tar"

FOLDER/cat/1.jpg is a photo of the class "cat". In a tar shard, 1.cls holds the number of the class
of 1.jpg, as in WebDataset. Needs PyTorch, and Pillow for all but plain JPEG.
"""

import argparse
import math
import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

import sdbs

SAVE_EVERY = 100  # steps
PICTURES = "jpg", "jpeg", "png", "webp"
SHARDS = ".tar", ".tar.gz", ".tgz"


def convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Module:
    """GroupNorm, unlike BatchNorm, does not depend on how a batch is divided between ranks."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False), nn.GroupNorm(8, outputs)
    )


class Block(nn.Module):
    """Halves the picture's sides, and doubles its channels."""

    def __init__(self, inputs: int) -> None:
        super().__init__()
        outputs = 2 * inputs
        self.residual = nn.Sequential(
            convolution(inputs, outputs, stride=2), nn.ReLU(), convolution(outputs, outputs)
        )
        self.shortcut = nn.Conv2d(inputs, outputs, 1, stride=2)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.residual(x) + self.shortcut(x))


def network(classes: int) -> nn.Module:
    return nn.Sequential(
        convolution(3, 16, stride=2),
        nn.ReLU(),
        *map(Block, (16, 32, 64)),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(128, classes),
    )


def image_and_label(sample: dict[str, Any]) -> dict[str, Any]:
    for suffix in PICTURES:
        if suffix in sample:
            return {"__key__": sample["__key__"], "image": sample[suffix], "label": label(sample)}
    raise ValueError(f"{sample['__key__']} has no picture")


def label(sample: dict[str, Any]) -> int:
    return int(sample["cls"])


def open_photos(source: str) -> tuple[sdbs.Dataset, int]:
    """Elements with an "image" and a "label", and the number of classes."""
    if source.endswith(SHARDS):
        samples = sdbs.from_tar(source, suffixes=["cls"])
        if not any("cls" in sample for sample in samples.head(100)):
            raise ValueError(f"{source} has no labels: 1.jpg needs a 1.cls beside it")
        labels = samples.map(label).ignore_errors()
        return sdbs.from_tar(source).map(image_and_label), max(labels) + 1
    photos = sdbs.from_image_folder(source)
    return photos, len(photos.classes)


def pipelines(photos: sdbs.Dataset, size: int, batch: int) -> tuple[sdbs.Dataset, sdbs.Dataset]:
    """This rank's batches for training and for validation."""
    train, held_out = photos.split(0.85, 0.15)
    train = (
        train.shuffle()
        .auto_shard(remainder="drop")
        .load_image(
            "image", size=size, crop="random", scale=(0.5, 1), flip=True, exif=True, draft=True
        )
        .ignore_errors()
        .batch(batch)
    )
    held_out = (
        held_out.auto_shard(remainder="pad")
        .load_image("image", size=size, crop="center", exif=True, draft=True)
        .ignore_errors()
        .with_valid()
        .batch(batch)
    )
    return train, held_out


@torch.no_grad()
def validate(net: nn.Module, loader: sdbs.Loader, device: torch.device) -> list[int]:
    """How many photos were named rightly and how many were seen, over all ranks."""
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for batch, valid in loader:
        right = net(sdbs.torch.normalize(batch["image"])).argmax(1) == batch["label"]
        counts += torch.stack([(right & valid).sum(), valid.sum()])
    if dist.is_initialized():
        dist.all_reduce(counts)
    return counts.tolist()


def join_ranks() -> tuple[int, int, torch.device]:
    """This process's rank, the number of ranks, and its device."""
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))
        torch.cuda.set_device(device)
    if not dist.is_torchelastic_launched():
        return 0, 1, device
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    return dist.get_rank(), dist.get_world_size(), device


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("source", help='a folder of class folders, or shards as a quoted "*.tar"')
    parser.add_argument("--size", type=int, default=64, help="of the square crops, in pixels")
    parser.add_argument("--batch", type=int, default=24, help="photos in a step, over all ranks")
    parser.add_argument("--epochs", type=int, default=20)
    parser.add_argument("--checkpoint", type=Path, help="is saved here, and resumed if it exists")
    parser.add_argument("--stop-at-step", type=int, help="save and stop, as at a time limit")
    return parser


def main() -> None:
    parser = make_parser()
    arguments = parser.parse_args()
    rank, ranks, device = join_ranks()
    if arguments.checkpoint and not arguments.checkpoint.parent.is_dir():
        parser.error(f"there is no folder {arguments.checkpoint.parent} for the checkpoint")
    if arguments.batch < 1 or arguments.batch % ranks:
        parser.error(f"--batch {arguments.batch} cannot be divided between {ranks} ranks")
    try:
        photos, classes = open_photos(arguments.source)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    if classes < 2:
        parser.error(
            f"{arguments.source} has only one class: give the folder that has one for each"
        )
    train, held_out = (
        sdbs.torch.Loader(part, device=device)
        for part in pipelines(photos, arguments.size, arguments.batch // ranks)
    )

    def report(line: str) -> None:
        if rank == 0:
            print(line, flush=True)

    report(f"{len(photos):,} photos of {classes} classes, {len(train):,} steps in an epoch")
    torch.manual_seed(0)
    net, step, steps = network(classes).to(device), 0, arguments.epochs * len(train)
    optimizer = torch.optim.AdamW(net.parameters(), weight_decay=0.05)
    checkpoint = arguments.checkpoint
    if checkpoint and checkpoint.exists():
        saved = torch.load(checkpoint, map_location=device)
        net.load_state_dict(saved["net"])
        optimizer.load_state_dict(saved["optimizer"])
        train.load_state_dict(saved["loader"])  # rank 0's state serves any number of ranks
        step = saved["step"]
        report(f"resuming after step {step:,}")
    model = nn.parallel.DistributedDataParallel(net) if ranks > 1 else net

    def save() -> None:
        if checkpoint and rank == 0:
            parts = {"net": net, "optimizer": optimizer, "loader": train}
            unfinished = checkpoint.with_name(checkpoint.name + ".tmp")
            torch.save({"step": step} | {k: v.state_dict() for k, v in parts.items()}, unfinished)
            unfinished.replace(checkpoint)

    for epoch in range(train.epoch, arguments.epochs):
        for batch in train:
            warm, cooled = min(1, (step + 1) / 20), math.cos(math.pi / 2 * step / steps) ** 2
            optimizer.param_groups[0]["lr"] = 2e-3 * warm * cooled
            scores = model(sdbs.torch.normalize(batch["image"]))
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, batch["label"]).backward()
            optimizer.step()
            step += 1
            if step % SAVE_EVERY == 0 or step == arguments.stop_at_step:
                save()
            if step == arguments.stop_at_step:
                report(f"stopped after step {step:,}")
                return
        right, seen = validate(net, held_out, device)
        report(f"epoch {epoch}: {right:,} of {seen:,} held-out photos right, after step {step:,}")
        save()
    report(str(train.stats()))


if __name__ == "__main__":
    try:
        main()
    finally:
        if dist.is_initialized():
            dist.destroy_process_group()
