"""Copies batches to a CUDA device while it works on the batch before."""

import reprlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch

from sdbs.torch._tensors import map_nested

_Started = TypeVar("_Started")
_NOTHING: Any = object()


def checked_device(device: Any) -> torch.device | None:
    """None for the CPU. A CUDA device gets its index, since "cuda" differs between threads."""
    if device is None:
        return None
    if not isinstance(device, str | int | torch.device):
        raise TypeError(f'device must be like "cuda" or "cuda:1", not {reprlib.repr(device)}')
    try:
        chosen = torch.device("cuda", device) if isinstance(device, int) else torch.device(device)
    except RuntimeError as error:
        raise ValueError(f"device={device!r} is not a device: {error}") from None
    if chosen.type != "cuda":
        return None if chosen.type == "cpu" else chosen
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if (chosen.index or 0) >= count:
        raise ValueError(
            f"device={device!r} is not here, where PyTorch finds {count} CUDA devices: "
            "choose another, or None for the CPU"
        )
    return torch.device("cuda", torch.cuda.current_device()) if chosen.index is None else chosen


def moved(device: torch.device, leaf: Any) -> Any:
    return leaf.to(device) if hasattr(leaf, "to") else leaf


def one_ahead(batches: Iterator[Any], start: Callable[[Any], _Started]) -> Iterator[_Started]:
    """`start(batch)` for each, called one turn early. An error still comes at its own turn."""
    due = _NOTHING
    while True:
        try:
            following = start(next(batches))
        except Exception as error:
            if due is not _NOTHING:
                yield due
            if isinstance(error, StopIteration):
                return
            raise
        if due is not _NOTHING:
            yield due
        due = following


def marking_the_last(batches: Iterator[Any]) -> Iterator[tuple[Any, bool]]:
    """Each batch, and whether it is the last."""
    ended = False

    def watched() -> Iterator[Any]:
        nonlocal ended
        yield from batches
        ended = True

    return ((batch, ended) for batch in one_ahead(watched(), lambda batch: batch))


class Copier:
    """Copies on a stream of its own, which the loop's stream waits for."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)

    def _send(self, leaf: Any) -> Any:
        # What is on a device already was made on another stream, so `finish` moves it.
        if isinstance(leaf, torch.Tensor) and leaf.is_cpu and leaf.layout == torch.strided:
            return leaf.to(self._device, non_blocking=True)
        return leaf

    def start(self, batch: Any) -> tuple[Any, torch.cuda.Event]:
        with torch.cuda.stream(self._stream):
            return map_nested(self._send, batch), self._stream.record_event()

    def finish(self, started: tuple[Any, torch.cuda.Event]) -> Any:
        batch, copied = started
        stream = torch.cuda.current_stream(self._device)
        stream.wait_event(copied)

        def hand_over(leaf: Any) -> Any:
            leaf = moved(self._device, leaf)
            if isinstance(leaf, torch.Tensor) and leaf.layout == torch.strided:
                # Or the next copy could be given this memory while kernels are yet to read it.
                leaf.record_stream(stream)
            return leaf

        return map_nested(hand_over, batch)
