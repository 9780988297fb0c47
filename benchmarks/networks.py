"""The networks that the training benchmark feeds. They are here so that it needs only PyTorch."""

from typing import Any

import torch
from torch import nn


def _convolution(inputs: int, outputs: int, kernel: int, stride: int = 1) -> list[nn.Module]:
    return [
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
    ]


class _Residual(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        if bottleneck:
            shapes = [(inputs, width, 1), (width, width, 3, stride), (width, self.outputs, 1)]
        else:
            shapes = [(inputs, width, 3, stride), (width, width, 3)]
        layers = [layer for shape in shapes for layer in (*_convolution(*shape), nn.ReLU(True))]
        self.body = nn.Sequential(*layers[:-1])
        same = stride == 1 and inputs == self.outputs
        self.shortcut = nn.Sequential(
            *([] if same else _convolution(inputs, self.outputs, 1, stride))
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.relu_(self.body(x) + self.shortcut(x))


class ResNet(nn.Module):
    """ResNet-18 or ResNet-50. It takes uint8 photos and their labels, and returns the loss."""

    def __init__(self, depth: int, width: int = 64) -> None:
        super().__init__()
        layers = [*_convolution(3, width, 7, 2), nn.ReLU(True), nn.MaxPool2d(3, 2, 1)]
        channels = width
        for level, blocks in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
            for number in range(blocks):
                stride = 2 if level and not number else 1
                layers.append(block := _Residual(channels, width << level, stride, depth == 50))
                channels = block.outputs
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000)]
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        images = batch["image"].permute(0, 3, 1, 2) / 127.5 - 1
        return nn.functional.cross_entropy(self.layers(images), batch["label"])


class _Attending(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = max(1, width // 64)
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.think = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        parts = self.project(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = nn.functional.scaled_dot_product_attention(*parts, is_causal=True)
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        return x + self.think(x)


class GPT(nn.Module):
    """Returns the loss of a batch. It attends across documents, which is the quickest step."""

    def __init__(self, length: int, width: int, depth: int, vocabulary: int = 50_304) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(vocabulary, width), nn.Embedding(length, width)
        self.layers = nn.Sequential(
            *(_Attending(width) for _ in range(depth)),
            nn.LayerNorm(width),
            nn.Linear(width, vocabulary, bias=False),
        )

    def forward(self, batch: dict[str, Any]) -> torch.Tensor:
        ids = batch["input_ids"]
        logits = self.layers(self.tokens(ids) + self.positions(batch["position_ids"]))
        return nn.functional.cross_entropy(logits.flatten(0, 1), ids.roll(-1, 1).flatten())
