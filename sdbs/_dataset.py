"""`Dataset`: the operations that build a graph. The core runs it."""

import itertools
import math
import numbers
import os
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from sdbs import _arguments, _nesting, _pitfalls
from sdbs._cache.stats import CacheStats
from sdbs._display import Table
from sdbs._errors import ShardError
from sdbs._graph import (
    Graph,
    bind,
    check_size,
    disordered_by,
    joined,
    label,
    reordered_by,
    shown_names,
)
from sdbs._images.gallery import MOST_PICTURES, Gallery, gallery
from sdbs._ops.apply import Apply
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.batch import Batch
from sdbs._ops.bucket import bucket_stage
from sdbs._ops.cache import cache_stage, nearest_stats
from sdbs._ops.concatenate import Concatenate
from sdbs._ops.distribute import Distribute
from sdbs._ops.filter import Filter
from sdbs._ops.flat_map import FlatMap
from sdbs._ops.ignore_errors import ahead_of_ranks, ignore_errors_stage
from sdbs._ops.load_image import load_image_stage
from sdbs._ops.map import Map
from sdbs._ops.pack import pack_stage
from sdbs._ops.random_map import RandomMap
from sdbs._ops.read_files import ReadFiles
from sdbs._ops.repeat import Repeat
from sdbs._ops.sample import sample_stage
from sdbs._ops.select import select_stage
from sdbs._ops.shard import Shard
from sdbs._ops.shard_hint import ShardHint
from sdbs._ops.shuffle import Shuffle
from sdbs._ops.shuffle_chunks import shuffle_chunks_stage
from sdbs._ops.skip import Skip
from sdbs._ops.split import Split
from sdbs._ops.stage import Stage
from sdbs._ops.take import Take
from sdbs._ops.unbatch import Unbatch
from sdbs._ops.with_valid import WithValid, refuse_after_with_valid, with_fillers_marked
from sdbs._process_local import ProcessLocal
from sdbs._running.loader import Loader, length_of
from sdbs._running.lookups import Lookups
from sdbs._running.other_loaders import IndexWatch
from sdbs._sharding import POLICIES, first_epoch, resolve
from sdbs._storage import Options

if TYPE_CHECKING:
    from sdbs.service._client.cluster import Cluster

_MOST_INTERLEAVED = 65_536


def _shard_numbers(num_shards: Any, index: Any) -> tuple[int, int]:
    count = _arguments.integer("num_shards", num_shards, least=1)
    own = _arguments.integer("index", index)
    if own >= count:
        raise ValueError(f"index {own} is not one of {count} shards: use 0 to {count - 1}")
    return count, own


def _check_one_order(graph: Graph, op: str) -> None:
    if distributed := disordered_by(graph):
        raise ShardError(
            f"{distributed} gives each rank another order, so shares of it would overlap: "
            f"call {op}() before distribute(), or cache() the source to fix its order"
        )


def _details(graph: Graph) -> list[str]:
    return [line for index, stage in enumerate(graph) for line in stage.details(graph, index)]


def check_dataset(name: str, value: Any) -> None:
    if not isinstance(value, Dataset):
        raise TypeError(
            f"{name} takes sdbs datasets, not {reprlib.repr(value)}: "
            "make one with sdbs.from_sequence or sdbs.from_arrays"
        )


class Dataset:
    """An immutable recipe for elements. Start with a source, such as `sdbs.from_arrays`.

    An indexed dataset has `len(ds)` and `ds[i]`; a stream can only be read in order. Each
    `for x in ds` runs the next epoch.
    """

    # reversed() would index, and stop quietly at an IndexError in a user's function.
    __reversed__ = None

    def __init__(self, graph: Graph) -> None:
        if not isinstance(graph, tuple) or not graph or not isinstance(graph[-1], Stage):
            raise TypeError("a Dataset is made by a source, such as sdbs.from_arrays")
        check_size(graph)
        self._graph = graph
        self._default_loader: Loader | None = None
        self._lookups = ProcessLocal(Lookups)
        self._index_watch = ProcessLocal(IndexWatch)
        # Binding refuses what is too long or cannot be sharded, here rather than in the first pass.
        plan = bind(resolve(graph, discover=False).graph, running=False)
        self._indexed, self._endless = plan.indexed, plan.endless

    def __reduce__(self) -> tuple[Any, ...]:
        return Dataset, (self._graph,)

    def _then(self, stage: Stage, stacklevel: int = 3) -> "Dataset":
        """Add a stage. `stacklevel` leads from here to the user's line, for warnings."""
        _pitfalls.check_equal_steps(self._graph, stage, stacklevel)
        return Dataset((*self._graph, stage))

    def map(self, fn: Callable[[Any], Any], *, threads: int | None = None) -> "Dataset":
        """Replace each element by `fn(element)`, in parallel and in order.

        At most `threads` calls run at once: pass 1 for a function that is not thread-safe. That is
        the default where `fn` is seen to reach an open file, a fast tokenizer or the like.
        """
        _arguments.function("fn", fn)
        return self._then(Map(fn, _arguments.thread_count(threads)))

    def random_map(
        self,
        fn: Callable[[Any, np.random.Generator], Any],
        *,
        seed: int = 0,
        threads: int | None = None,
    ) -> "Dataset":
        """Replace each element by `fn(element, rng)`.

        What `rng` draws depends only on the seed, the epoch and which element this is.
        """
        _arguments.function("fn", fn)
        return self._then(RandomMap(fn, _arguments.seed(seed), _arguments.thread_count(threads)))

    def load_image(
        self,
        field: str | int | None = None,
        *,
        size: int | tuple[int, int] | None = None,
        crop: Literal["center", "random"] | None = None,
        resize: int | None = None,
        scale: tuple[float, float] = (0.08, 1.0),
        ratio: tuple[float, float] = (3 / 4, 4 / 3),
        flip: bool = False,
        interpolation: Literal["bilinear", "bicubic"] = "bilinear",
        mode: Literal["RGB", "L"] = "RGB",
        layout: Literal["HWC", "CHW"] = "HWC",
        dtype: Any = "uint8",
        mean: float | Sequence[float] | None = None,
        std: float | Sequence[float] | None = None,
        exif: bool = False,
        draft: bool = False,
        seed: int = 0,
    ) -> "Dataset":
        """Replace a path, a URL, encoded bytes or uint8 pixels by a cropped and resized picture.

        `field` is a key or a tuple's index; without it, the whole element is replaced. `size` is
        a side or (height, width), and `resize` scales the shorter side first. The work is done
        without the GIL. docs/images.md explains each argument.
        """
        stage = load_image_stage(
            field, seed, size=size, crop=crop, resize=resize, scale=scale, ratio=ratio, flip=flip,
            interpolation=interpolation, mode=mode, layout=layout, dtype=dtype, mean=mean, std=std,
            exif=exif, draft=draft,
        )  # fmt: skip
        return self._then(stage)

    def shuffle(
        self,
        *,
        seed: int = 0,
        buffer_size: int | None = None,
        reshuffle: bool = True,
        chunks: int | None = None,
    ) -> "Dataset":
        """Shuffle, in a new order each epoch unless `reshuffle` is false.

        Indexed data is permuted whole, in constant memory. A stream, or endless data, goes through
        a buffer of `buffer_size` elements. With `chunks`, the rows of `from_tar`, `from_parquet`
        and the like are drawn from so many chunks at a time, so that each is read about once.
        """
        seed, reshuffle = _arguments.seed(seed), bool(reshuffle)
        if chunks is not None:
            return self._then(
                shuffle_chunks_stage(self._graph, seed, chunks, buffer_size, reshuffle)
            )
        buffered = self._endless or not self._indexed
        if buffer_size is not None:
            buffer_size = _arguments.integer("buffer_size", buffer_size, least=1)
        elif self._endless:
            raise ValueError(
                "an endless dataset cannot be shuffled whole: shuffle before repeat(), "
                "or pass buffer_size"
            )
        elif buffered:
            raise ValueError(
                "a stream cannot be shuffled whole: pass buffer_size, as in "
                "shuffle(buffer_size=10_000), or call cache() first to shuffle everything"
            )
        return self._then(Shuffle(seed, buffer_size, reshuffle, buffered))

    def batch(
        self,
        size: int,
        drop_remainder: bool = False,
        *,
        pad: Any = None,
        collate: Callable[[list[Any]], Any] | None = None,
    ) -> "Dataset":
        """Stack `size` elements into one, with an array (or a list of objects) for each leaf.

        `pad` fills arrays up to the batch's largest shape: one value, or one per field, as in
        `{"ids": 1, "mask": 0}`. `collate(list_of_elements)` replaces stacking.
        """
        size, drop_remainder = _arguments.integer("size", size, least=1), bool(drop_remainder)
        if collate is not None:
            _arguments.function("collate", collate)
            if pad is not None:
                raise ValueError("collate replaces stacking, so it cannot be given with pad")
        return self._then(Batch(size, drop_remainder, _arguments.pad(pad), collate))

    def pack(
        self,
        length: int,
        *,
        mode: Literal["split", "whole"] = "split",
        separator: int | None = None,
        pad: Any = 0,
        add: Iterable[str] = ("position_ids", "segment_ids"),
        dtype: DTypeLike = np.int64,
    ) -> "Dataset":
        """Pack documents (arrays of ids, or dicts of such fields) into dicts of rows of `length`.

        "split" joins them and cuts every `length`; "whole" cuts only a document longer than that.
        `separator` ends each. `add` may also name "labels". It is indexed after `from_tokens`,
        `cache()` or a list, so shuffle after it; anything else is packed as a stream.

        A `transformers` model keeps the documents apart only if it gets `position_ids`, no
        `attention_mask`, and `use_cache=False`.
        """
        return self._then(pack_stage(self._graph, length, mode, separator, pad, add, dtype))

    def bucket(
        self,
        max_tokens: int,
        *,
        lengths: ArrayLike | None = None,
        max_rows: int | None = None,
        multiple: int = 8,
        pad: Any = 0,
        seed: int = 0,
    ) -> "Dataset":
        """Make shuffled, padded batches of similar lengths, of at most `max_tokens` with padding.

        Rows are grouped by their longest array, rounded up to `multiple`. It is indexed when
        `pack` would be, or given each row's length in `lengths`.
        """
        how = max_tokens, lengths, max_rows, multiple, pad, seed
        return self._then(bucket_stage(self._graph, *how))

    def select(self, indices: ArrayLike) -> "Dataset":
        """Keep the elements at `indices`, in that order, or those where a boolean array is true."""
        return self._then(select_stage(self._graph, indices))

    def sample(self, weights: ArrayLike, n: int | None = None, *, seed: int = 0) -> "Dataset":
        """Draw `n` elements (by default as many as there are) with replacement, anew each epoch.

        `weights` has a number for each element.
        """
        return self._then(sample_stage(self._graph, weights, n, seed))

    def apply(self, fn: Callable[[Iterator[Any]], Iterable[Any]]) -> "Dataset":
        """Yield what `fn(iterator)` yields, for a step with state. A stream.

        It is called once per pass, and runs on one thread.
        """
        _arguments.function("fn", fn)
        return self._then(Apply(fn))

    def take(self, n: int) -> "Dataset":
        """Keep the first `n` elements."""
        return self._then(Take(_arguments.integer("n", n)))

    def skip(self, n: int) -> "Dataset":
        """Drop the first `n` elements."""
        n = _arguments.integer("n", n)
        if n:
            _pitfalls.check_skip(self._graph)
        return self._then(Skip(n))

    def shard(self, n: int, i: int) -> "Dataset":
        """Keep the elements at positions `i`, `i + n`, `i + 2n` and so on."""
        _check_one_order(self._graph, "shard")
        return self._then(Shard(*_shard_numbers(n, i)))

    def concatenate(self, other: "Dataset") -> "Dataset":
        """Follow this dataset by `other`. For many datasets, use `sdbs.concatenate`."""
        check_dataset("concatenate", other)
        graph = joined([self._graph, other._graph], Concatenate(2))
        _pitfalls.check_labels(graph)
        return Dataset(graph)

    def repeat(self, n: int | None = None) -> "Dataset":
        """Repeat `n` times, or endlessly. Each repetition reshuffles and draws anew."""
        return self._then(Repeat(None if n is None else _arguments.integer("n", n)))

    def split(self, *fractions: float, seed: int = 0) -> tuple["Dataset", ...]:
        """Cut into random parts that are disjoint, complete and the same in every epoch."""
        seed = _arguments.seed(seed)
        if not all(isinstance(fraction, numbers.Real) for fraction in fractions):
            raise TypeError(f"fractions must be numbers, as in split(0.9, 0.1), not {fractions}")
        if any(f < 0 for f in fractions) or not math.isclose(sum(fractions), 1, abs_tol=1e-6):
            raise ValueError(
                f"fractions must sum to 1 and not be negative, as in split(0.9, 0.1), "
                f"but {fractions} sum to {sum(fractions):g}"
            )
        if self._endless:
            raise ValueError("an endless dataset cannot be split: split before repeat()")
        if not self._indexed:
            raise ValueError("a stream cannot be split: call cache() first, or split its files")
        if reordering := reordered_by(self._graph):
            raise ValueError(
                f"split() after {reordering.op}() would give other parts each epoch: split first, "
                f"and then {reordering.op} the parts"
            )
        if distributed := disordered_by(self._graph):
            raise ValueError(
                f"{distributed} yields in no fixed order, so split() would give other parts each "
                "time the cache is built: cache() the source and split that, before distribute()"
            )
        _pitfalls.check_split(self._graph)
        return tuple(self._then(Split(fractions, seed, part)) for part in range(len(fractions)))

    def filter(self, fn: Callable[[Any], Any]) -> "Dataset":
        """Keep the elements for which `fn(element)` is true. It is called in order. A stream."""
        _arguments.function("fn", fn)
        return self._then(Filter(fn))

    def flat_map(self, fn: Callable[[Any], Iterable[Any]]) -> "Dataset":
        """Replace each element by what `fn(element)` yields. It is called in order. A stream."""
        _arguments.function("fn", fn)
        return self._then(FlatMap(fn))

    def unbatch(self) -> "Dataset":
        """Replace each batch by its rows. A stream."""
        return self._then(Unbatch())

    def _read(
        self,
        op: str,
        open: Callable[[str], Iterator[list[Any]]],
        storage_options: Options,
        *,
        interleave: int,
        **params: Any,
    ) -> "Dataset":
        """Replace each path by its records, which `open(path)` yields in lists."""
        interleave = _arguments.integer("interleave", interleave, least=1, most=_MOST_INTERLEAVED)
        return self._then(ReadFiles(op, open, interleave, params, storage_options), stacklevel=5)

    def cache(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        memory: int | str | None = None,
        spill: bool | str | os.PathLike[str] = True,
        key: str | int | None = None,
    ) -> "Dataset":
        """Store the rows once per machine, for every epoch and process. The result is indexed.

        Rows live under `path` until they are removed. Without it they live until the last process
        that used them exits: in shared memory up to `memory` (bytes, or as in "4GiB"), and the
        rest under `spill` (a folder; True for the temporary folder; False for nowhere).

        A change to the stages before it, their functions or their source makes a new cache. It
        cannot see the environment, or files that a function opens: change `key` when those change.
        """
        return self._then(
            cache_stage(self._graph, self._indexed, self._endless, path, memory, spill, key)
        )

    def cache_stats(self) -> CacheStats:
        """Describe the nearest cache before this dataset. It fills and builds nothing."""
        return nearest_stats(resolve(self._graph).graph)

    def auto_shard(
        self,
        num_shards: int | None = None,
        index: int | None = None,
        *,
        policy: Literal["data", "file", "file_or_data", "hint", "off"] = "data",
        remainder: Literal["keep", "drop", "pad"] | None = None,
    ) -> "Dataset":
        """Keep this rank's share. Without numbers, the rank is found anew at each pass.

        `policy` says what is dealt: elements ("data"), whole files ("file"), files where the graph
        allows it ("file_or_data"), or what passes each `shard_hint()` ("hint"). `remainder`
        settles the last, incomplete round: "drop" it, "pad" it from the start, or "keep" it.
        """
        _arguments.choice("policy", policy, POLICIES)
        if policy == "off":
            num_shards = index = remainder = None
        _arguments.choice("remainder", remainder, (None, "keep", "drop", "pad"))
        if remainder == "pad":
            refuse_after_with_valid(self._graph, 'auto_shard(remainder="pad")')
        if (num_shards is None) != (index is None):
            raise ValueError(
                f"give both num_shards and index, or neither, not {num_shards} and {index}"
            )
        if num_shards is not None:
            num_shards, index = _shard_numbers(num_shards, index)
        if policy != "off":
            _check_one_order(self._graph, "auto_shard")
        if policy == "data" and num_shards != 1:
            _pitfalls.check_repeated_work(self._graph)
        graph = (*self._graph, AutoShard(num_shards, index, policy, remainder))
        if sum(share.discovered for share in resolve(graph, discover=False).shares) > 1 and (
            num_shards is None and policy != "off"
        ):
            raise ShardError(
                "this dataset is already sharded by rank, and a second auto_shard() would lose "
                "most of it: remove one of them"
            )
        return Dataset(graph)

    def ignore_errors(
        self,
        errors: type[Exception] | tuple[type[Exception], ...] = Exception,
        *,
        limit: float = 0.01,
    ) -> "Dataset":
        """Go on when making an element fails with one of `errors`, in any earlier stage.

        Indexed data gets another of its elements in that place, so its length, shards and states
        hold. A stream drops the element, or the rest of a damaged file. The first few failures
        warn, and `stats().errors` counts all. After ten, it raises once more than the share `limit`
        of the elements so far have failed. A failure of storage, of memory or of the cluster is
        ignored only if `errors` names it, as with `OSError`.
        """
        refuse_after_with_valid(self._graph, "ignore_errors()")
        stage = ignore_errors_stage(self._graph, self._indexed, errors, limit)
        return Dataset(ahead_of_ranks(self._then(stage)._graph))

    def with_valid(self) -> "Dataset":
        """Yield `(element, valid)`, so that an evaluation can count each row once.

        `valid` is false for a row that `auto_shard(remainder="pad")` or `ignore_errors` put in.
        Call it after those, and before `batch`.
        """
        return Dataset(with_fillers_marked(self._graph))._then(WithValid())

    def shard_hint(self) -> "Dataset":
        """Mark the place where `auto_shard(policy="hint")` divides the data."""
        return self._then(ShardHint())

    def distribute(
        self,
        cluster: "Cluster | int",
        *,
        policy: Literal["dynamic", "data", "file", "file_or_data", "hint", "off"] = "dynamic",
        job: str | None = None,
        consumers: int | None = None,
        consumer: int | None = None,
        broadcast: bool = False,
        target: Literal["any", "local"] = "any",
        key: str | int | None = None,
    ) -> "Dataset":
        """Run everything so far on a cluster's workers, or on so many processes of its own.

        Each element arrives exactly once, also when workers die. Indexed data under "dynamic"
        keeps its order, its random draws, `len` and resume. Other policies give each worker a
        share, as `auto_shard` does; under "off" each yields everything.

        Processes that name the same `job` divide each epoch's elements; or get them in step, as
        `consumer` i of `consumers` n; or all get all, with `broadcast`. With `target="local"` only
        workers on this machine take part. The clients of a job must have equal fingerprints, or
        the same `key`, which then stands for their functions and data.
        """
        from sdbs.service._client.reader import distribute_stage

        how = policy, job, consumers, consumer, broadcast, target
        return self._then(distribute_stage(self._graph, cluster, *how, key=key))

    def loader(
        self, *, threads: int | None = None, prefetch: int | None = None, progress: bool = False
    ) -> Loader:
        """Make a `Loader`, which counts epochs and can save and restore its position.

        By default `threads` is this process's share of the CPUs, and grows while the consumer
        waits on an idle process; 0 runs everything in the caller. `prefetch` caps the finished
        elements held. `progress` shows a tqdm bar.
        """
        return Loader(self, threads=threads, prefetch=prefetch, progress=progress)

    def __iter__(self) -> Iterator[Any]:
        if (epoch := _nesting.epoch_for(self)) is not None:
            nested = Loader(self)
            nested.set_epoch(epoch)
            return iter(nested)
        if self._default_loader is None or self._default_loader._process != os.getpid():
            self._default_loader = Loader(self)
        return iter(self._default_loader)

    def _preview(self) -> Iterator[Any]:
        # Joining a job would take elements from its other clients.
        graph = tuple(s for s in self._graph if not (isinstance(s, Distribute) and s.is_shared))
        return first_epoch(graph)

    def head(self, n: int = 5) -> list[Any]:
        """The first `n` elements of epoch 0. It leaves the epoch alone."""
        return list(itertools.islice(self._preview(), _arguments.integer("n", n)))

    def show(self, n: int = 16) -> Gallery:
        """In a notebook, a grid of the first `n` pictures of epoch 0, with their labels."""
        return gallery(self._graph, self._preview(), _arguments.integer("n", n, most=MOST_PICTURES))

    def __len__(self) -> int:
        return length_of(self._graph)

    def __bool__(self) -> bool:
        """False only for an indexed dataset of no elements."""
        return self._endless or not self._indexed or len(self) > 0

    def __getitem__(self, index: int) -> Any:
        """Element `index` of epoch 0."""
        if not self._indexed:
            raise TypeError("a stream can only be read in order: use head(), or cache() it")
        if isinstance(index, slice):
            raise TypeError(f"a dataset cannot be sliced with {index}: use skip() and take()")
        index = _arguments.integer("an index", index, least=-math.inf, most=math.inf)
        element = self._lookups.get().element(self._graph, index)
        self._index_watch.get().note(self)
        return element

    @property
    def stages(self) -> list[Stage]:
        """The stages after rewriting for this rank, source first."""
        return list(resolve(self._graph).graph)

    def _summary(self) -> tuple[str, Graph]:
        graph = resolve(self._graph).graph
        plan = bind(graph, running=False)
        kind = "indexed" if plan.indexed else "stream"
        if plan.endless:
            kind += ", endless"
        elif plan.length is not None:
            kind += f", length {plan.length}"
        return kind, graph

    def __repr__(self) -> str:
        kind, graph = self._summary()
        return "\n  ".join([f"<sdbs.Dataset ({kind}): {label(graph)}>", *_details(graph)])

    def _repr_html_(self) -> str:
        kind, graph = self._summary()
        rows = [("" if at is None else str(at + 1), name) for at, name in shown_names(graph)]
        rows += [("", line) for line in _details(graph)]
        return Table("sdbs.Dataset", kind, rows=rows, labels=2).html()
