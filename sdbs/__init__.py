"""sdbs keeps an accelerator fed."""

import importlib as _importlib
from typing import TYPE_CHECKING

from sdbs._batching.decorator import batched
from sdbs._batching.histogram import Histogram
from sdbs._batching.queue import Queue
from sdbs._batching.scheduler import Scheduler
from sdbs._batching.stats import QueueStats, SchedulerStats
from sdbs._cache.stats import CacheStats
from sdbs._dataset import Dataset
from sdbs._errors import (
    AbortedError,
    CacheFullError,
    ClosedError,
    CorruptDataError,
    Error,
    FileChangedError,
    QueueFullError,
    ServiceError,
    ShardError,
)
from sdbs._failures import ErrorStats
from sdbs._files.sources import from_jsonl, from_lines, from_tar, from_tfrecord
from sdbs._images.folder import from_image_folder
from sdbs._readers import read_jsonl, read_lines, read_parquet, read_tar, read_tfrecord
from sdbs._readers.example import parse_example
from sdbs._readers.parquet_table import from_parquet
from sdbs._running.loader import Loader
from sdbs._running.stats import LoaderStats, StageStats
from sdbs._sequences.bounds import cu_seqlens
from sdbs._sequences.sources import from_tokens, mix
from sdbs._sources import (
    concatenate,
    from_arrays,
    from_cache,
    from_files,
    from_generator,
    from_sequence,
    range,
    zip,
)
from sdbs.service._client.cluster import Cluster, LocalCluster, RayCluster, connect

if TYPE_CHECKING:
    from sdbs import prometheus as prometheus
    from sdbs import torch as torch
    from sdbs import transformers as transformers
else:

    def __getattr__(name: str) -> object:
        """These are imported when first named, since each imports an optional package."""
        if name in ("prometheus", "torch", "transformers"):
            return _importlib.import_module(f"sdbs.{name}")
        raise AttributeError(f"module 'sdbs' has no attribute {name!r}")


__version__ = "0.2.0"

__all__ = [
    "AbortedError",
    "CacheFullError",
    "CacheStats",
    "ClosedError",
    "Cluster",
    "CorruptDataError",
    "Dataset",
    "Error",
    "ErrorStats",
    "FileChangedError",
    "Histogram",
    "Loader",
    "LoaderStats",
    "LocalCluster",
    "Queue",
    "QueueFullError",
    "QueueStats",
    "RayCluster",
    "Scheduler",
    "SchedulerStats",
    "ServiceError",
    "ShardError",
    "StageStats",
    "batched",
    "concatenate",
    "connect",
    "cu_seqlens",
    "from_arrays",
    "from_cache",
    "from_files",
    "from_generator",
    "from_image_folder",
    "from_jsonl",
    "from_lines",
    "from_parquet",
    "from_sequence",
    "from_tar",
    "from_tfrecord",
    "from_tokens",
    "mix",
    "parse_example",
    "range",
    "read_jsonl",
    "read_lines",
    "read_parquet",
    "read_tar",
    "read_tfrecord",
    "zip",
]
