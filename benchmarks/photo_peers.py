"""Other ways to turn a folder of photos into shuffled uint8 batches of 224x224."""

import contextlib
import ctypes
import math
import os
import random
import subprocess
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from benchmarks.harness import Contender, Timed

SIDE = 224
BATCH = 32
CORES = len(os.sched_getaffinity(0))

Transform = Callable[[str], Any]


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """Left, top, width and height, distributed as RandomResizedCrop's."""
    for _ in range(10):
        area = width * height * random.uniform(0.08, 1)
        ratio = math.exp(random.uniform(math.log(3 / 4), math.log(4 / 3)))
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if across <= width and down <= height:
            return random.randint(0, width - across), random.randint(0, height - down), across, down
    return 0, 0, width, height


def pillow_random(path: str | BinaryIO, draft: bool = False) -> Any:
    """With `draft`, Pillow reduces as far as still covers the result, as sdbs does."""
    from PIL import Image

    with Image.open(path) as image:
        width, height = image.size
        left, top, across, down = random_box(width, height)
        if draft:
            image.draft("RGB", (SIDE * width // across, SIDE * height // down))
        box = (side * image.width // width for side in (left, top, left + across, top + down))
        result = image.crop(tuple(box)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        result = result.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    return np.array(result)


def pillow_center(path: str, draft: bool = False) -> Any:
    from PIL import Image

    with Image.open(path) as image:
        width, height = (256 * side // min(image.size) for side in image.size)
        if draft:
            image.draft("RGB", (width, height))
        scaled = image.resize((width, height), Image.Resampling.BILINEAR)
    left, top = round((width - SIDE) / 2), round((height - SIDE) / 2)
    return np.array(scaled.crop((left, top, left + SIDE, top + SIDE)))


def counted(batches: Any) -> int:
    """The photos in an epoch, which must be of the right shape."""
    count = 0
    for images, labels in batches:
        if tuple(images.shape) != (len(labels), SIDE, SIDE, 3):
            raise SystemExit(f"a batch has the shape {images.shape}")
        count += len(labels)
    return count


class Photos:
    def __init__(self, paths: Sequence[str], transform: Transform) -> None:
        self.paths, self.transform = paths, transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(self.paths[index]), index


def data_loader(photos: Photos, workers: int, batch: int = BATCH) -> Contender:
    from torch.utils.data import DataLoader

    loader = DataLoader(photos, batch, shuffle=True, num_workers=workers, persistent_workers=True)
    return lambda: counted(loader)


def dali(folder: Path, count: int, crop: str) -> Contender:
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None, prefetch_queue_depth=1,
                  exec_async=False, exec_pipelined=False)  # fmt: skip
    def pipeline() -> Any:
        files, labels = fn.readers.file(file_root=str(folder), shuffle_after_epoch=True)
        if crop == "center":
            scaled = fn.resize(fn.decoders.image(files, device="cpu"), resize_shorter=256)
            return fn.crop(scaled, crop=(SIDE, SIDE)), labels
        box = {"random_area": (0.08, 1.0), "random_aspect_ratio": (3 / 4, 4 / 3)}
        images = fn.decoders.image_random_crop(files, device="cpu", **box)
        # A negative size mirrors, which is cheaper than a flip afterwards.
        width = SIDE * (1.0 - 2.0 * fn.random.coin_flip())
        return fn.resize(images, resize_x=width, resize_y=SIDE), labels

    built = pipeline()
    built.build()

    def batches() -> Any:
        for _ in range(count // BATCH):
            yield tuple(output.as_array() for output in built.run())

    return lambda: counted(batches())


def spdl(paths: Sequence[str], size: tuple[int, int]) -> Contender:
    """FFmpeg decodes, and its filters crop and scale. All photos must have this `size`."""
    import spdl.io
    from spdl.pipeline import PipelineBuilder

    def load(index: int) -> Any:
        left, top, across, down = random_box(*size)
        flip = ",hflip" if random.random() < 0.5 else ""
        filters = f"crop={across}:{down}:{left}:{top}{flip},scale={SIDE}:{SIDE}:flags=bilinear"
        packets = spdl.io.demux_image(paths[index])
        return spdl.io.decode_packets(packets, filter_desc=f"{filters},format=rgb24"), index

    def collate(rows: Any) -> Any:
        frames, labels = zip(*rows, strict=True)
        return spdl.io.to_numpy(spdl.io.convert_frames(list(frames))), labels

    def epoch() -> int:
        order = random.sample(range(len(paths)), len(paths))
        steps = PipelineBuilder().add_source(order).pipe(load, concurrency=CORES).aggregate(BATCH)
        pipeline = steps.pipe(collate).add_sink(2).build(num_threads=CORES + 1)
        with pipeline.auto_stop():
            return counted(pipeline)

    return epoch


def decoding_only(paths: Sequence[str], size: tuple[int, int], scratch: Path) -> Contender:
    """The limit. The files are in memory and the boxes are drawn before the clock starts."""
    source, library = Path(__file__).with_name("decode_only.c"), scratch / "decode_only.so"
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-ljpeg", "-o", library], check=True)
    decode = ctypes.CDLL(str(library)).decode_only
    files = [Path(path).read_bytes() for path in paths]

    def work(jobs: list[Any]) -> None:
        row = ctypes.create_string_buffer(3 * size[0] + 64)
        with contextlib.suppress(IndexError):
            while True:
                decode(*jobs.pop(), row)

    def epoch() -> Timed:
        box = ctypes.c_uint * 4
        jobs = [(data, ctypes.c_size_t(len(data)), box(*random_box(*size))) for data in files]
        start = time.perf_counter()
        with ThreadPoolExecutor(CORES) as pool:
            list(pool.map(work, [jobs] * CORES))
        return Timed(len(files), time.perf_counter() - start)

    return epoch
