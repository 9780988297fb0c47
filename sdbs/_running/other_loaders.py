"""A pipeline inside another loader, which knows nothing of its epochs or of dividing it.

Whether the user's code divides the rows among PyTorch's workers cannot be seen in general, and
dividing them twice would lose some. So they are divided only where no code of the user's can have
done it. Anywhere else they are left alone, with a warning.
"""

import builtins
import itertools
import sys
import warnings
from collections.abc import Iterator
from types import FrameType
from typing import TYPE_CHECKING, Any

from sdbs._graph import Graph
from sdbs._machine import discover_rank
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.distribute import Distribute
from sdbs._ops.shard import Shard
from sdbs._ops.stage import Stage, Varies

if TYPE_CHECKING:
    from sdbs._dataset import Dataset
    from sdbs._running.loader import Loader

_WORKER_MODULE = "torch.utils.data._utils.worker"
_FETCHER_MODULE = "torch.utils.data._utils.fetch"
_WATCHED_FRAMES = 16
_LOOKUPS_PER_COUNT = 100  # finding the length can be slow, so it is done only now and then


def _callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame := frame and frame.f_back:
        yield frame


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _varying(graph: Graph) -> Stage | None:
    return next((stage for stage in graph if stage.varies_by_epoch is not Varies.NOTHING), None)


class IndexWatch:
    """Warns once if `ds[i]` serves epoch after epoch of a pipeline that should vary."""

    def __init__(self) -> None:
        self._lookups = 0
        self._is_over = False

    def note(self, dataset: "Dataset") -> None:
        if self._is_over or not (stage := _varying(dataset._graph)):
            self._is_over = True
            return
        self._lookups += 1
        counts = self._lookups % _LOOKUPS_PER_COUNT == 0 and not dataset._endless
        modules = map(_module_of, itertools.islice(_callers(), _WATCHED_FRAMES))
        if _FETCHER_MODULE in modules or (counts and self._lookups > len(dataset)):
            self._is_over = True
            warnings.warn(
                f"ds[i] is always from epoch 0, so for a loader that indexes this pipeline {stage} "
                "does the same in every epoch: end the pipeline with batch(), and give it to "
                "sdbs.torch.Loader or sdbs.transformers.Trainer",
                stacklevel=3,
            )


class _HandingOn:
    """The bodies of `__iter__` that hand on every element of an attribute, and do nothing else."""

    rows: Any

    def returns(self) -> Any:
        return iter(self.rows)

    def converts(self) -> Any:
        return map(int, self.rows)

    def delegates(self) -> Any:
        yield from self.rows

    def loops(self) -> Any:
        for row in self.rows:  # noqa: UP028
            yield row


def _only_hands_on(dataset: Any, loader: "Loader") -> bool:
    method = type(dataset).__iter__
    forms = _HandingOn.returns, _HandingOn.converts, _HandingOn.delegates, _HandingOn.loops
    code = getattr(method, "__code__", None)
    if not code or code.co_code not in (form.__code__.co_code for form in forms):
        return False
    *called, attribute = code.co_names
    if called[:1] not in ([], ["iter"], ["map"]) or any(
        name in method.__globals__ or name not in vars(builtins) for name in called
    ):
        return False
    held = getattr(dataset, "__dict__", {}).get(attribute, getattr(type(dataset), attribute, None))
    return getattr(held, "_default_loader", None) is loader


def _runs_no_users_code(loader: "Loader", worker: dict[str, Any], dataset: Any) -> bool:
    """If so, all workers have the same pipeline, and each would pass all of it on."""
    return (
        worker.get("init_fn", True) is None
        and str(getattr(worker.get("collate_fn"), "__module__", None)).startswith("torch.")
        and _only_hands_on(dataset, loader)
        and all(s.holds_only_data or not s.calls_python for s in loader._graph)
        and not any(isinstance(stage, Distribute) for stage in loader._graph)
    )


def _knows_of_workers(graph: Graph, dataset: Any, workers: int) -> bool:
    """Whether the user seems to have divided it. This only spares a warning."""
    names = getattr(getattr(type(dataset).__iter__, "__code__", None), "co_names", ())
    counts = (stage.num_shards for stage in graph if isinstance(stage, AutoShard | Shard))
    return "get_worker_info" in names or any(count and count % workers == 0 for count in counts)


def _worker_variables() -> dict[str, Any] | None:
    """Those of PyTorch's loop in a worker, unless this pass serves another pipeline's stage."""
    passes = 0
    for frame in _callers():
        if _module_of(frame) == _WORKER_MODULE and frame.f_code.co_name == "_worker_loop":
            return dict(frame.f_locals) if passes == 1 else None
        passes += (_module_of(frame), frame.f_code.co_name) == ("sdbs._running.loader", "__iter__")
    return None


def fit_to_worker(loader: "Loader") -> None:
    """Before a first pass, which an IterableDataset may be beginning in a DataLoader's worker."""
    module, graph = sys.modules.get(_WORKER_MODULE), loader._graph
    info = module and module.get_worker_info()
    if not info or not isinstance(info.dataset, sys.modules["torch.utils.data"].IterableDataset):
        return
    if (worker := _worker_variables()) is None:
        return
    meant_whole = any(isinstance(stage, AutoShard) and stage.policy == "off" for stage in graph)
    is_certain = not meant_whole and _runs_no_users_code(loader, worker, info.dataset)
    workers, faults = info.num_workers, []
    if workers > 1 and is_certain:
        loader._graph = (*graph, AutoShard(workers, info.id, "data", "keep"))
    elif workers > 1 and not (meant_whole or _knows_of_workers(graph, info.dataset, workers)):
        faults.append(
            f"each of the {workers} workers gets every row. To divide them, iterate "
            "pipeline.shard(info.num_workers, info.id), where info = get_worker_info(). If you do "
            'divide them, or each needs all, add auto_shard(policy="off")'
        )
    if _varying(graph) and not (loader._epoch_was_chosen or worker.get("persistent_workers")):
        # All workers have one base seed, new in each epoch. Other ranks may have another.
        if is_certain and discover_rank()[0] == 1:
            loader._epoch = (info.seed - info.id) % 2**31
        else:
            faults.append(
                "each epoch's new workers run epoch 0 again. Pass persistent_workers=True, or "
                "iterate a pipeline.loader() on which you called set_epoch()"
            )
    for fault in faults if info.id == 0 else ():
        warnings.warn(
            f"a pipeline is iterated in a DataLoader's workers, so {fault}. Simplest is "
            "sdbs.torch.Loader(pipeline) in the DataLoader's place: it needs no workers",
            stacklevel=4,
        )
