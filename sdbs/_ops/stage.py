"""What every operation declares about itself.

The rest of sdbs asks a stage these questions, and never looks at its name. The abstract ones have
no safe answer, so a subclass that leaves one out fails when it is defined. A class attribute
answers for a property, as in `inputs = 1`.
"""

import abc
import enum
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from sdbs._display import printable
from sdbs._storage import DEFAULT, Options

if TYPE_CHECKING:
    from sdbs._graph import Context, Graph
    from sdbs._thread_safety.guard import Guard

Description: TypeAlias = dict[str, Any]


class Varies(enum.Enum):
    """What a stage does differently in each epoch."""

    NOTHING = enum.auto()
    DRAWS = enum.auto()  # it changes each element at random
    ORDER = enum.auto()  # it puts other elements at each position


class Count(enum.Enum):
    """How the number of elements that a stage yields follows from its input."""

    SAME = enum.auto()
    BY_LENGTH = enum.auto()  # from the inputs' lengths alone, or an indexed source's own
    BY_CONTENT = enum.auto()  # from what the elements hold, so it can differ between ranks
    ENDLESS = enum.auto()


class SplitSize(NamedTuple):
    """How many source positions the stages so far want in one split of a distributed stream."""

    least: int = 1
    per_element: int = 1  # source positions in one element, after those stages
    final: bool = False  # later stages have no say
    exact: bool = False  # a split has `least` positions, however long the source is


class RowsVersion(NamedTuple):
    """Tells whether a plan of `pack` or `bucket` was made from the rows that a stage has now."""

    facts: object = None  # plain data, which differs if the rows may
    shared: bool = True  # other processes find the same facts for the same rows
    lasting: bool = True  # and so will later ones


class Stage(abc.ABC):
    """One source or operation of a dataset: `op` is its name, and `params` its arguments.

    A stage is a value. It is shared between graphs and pickled for workers, so what it opens to
    run belongs in a `ProcessLocal`.
    """

    def __new__(cls, *arguments: Any, **options: Any) -> Any:
        if cls is Stage:  # as only an old pickle asks
            raise TypeError(
                "this dataset was pickled by an older sdbs, and a pickle loads only in the version "
                "that wrote it: build the dataset again, which keeps its caches and states"
            )
        return super().__new__(cls)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        asked = sorted(Stage.__abstractmethods__)
        if missing := [name for name in asked if getattr(cls, name) is getattr(Stage, name)]:
            raise TypeError(f"{cls.__name__} must declare {', '.join(missing)}: see {__name__}")

    @property
    @abc.abstractmethod
    def op(self) -> str:
        """The name of the function or method that adds it. Saved states and caches hold this."""

    @property
    @abc.abstractmethod
    def params(self) -> dict[str, Any]:
        """Its arguments, for the user to look at."""

    @property
    @abc.abstractmethod
    def inputs(self) -> int:
        """How many datasets it reads: 0 for a source."""

    @property
    @abc.abstractmethod
    def varies_by_epoch(self) -> Varies:
        """A cache may not follow a stage that varies, nor a split one whose order does."""

    @property
    @abc.abstractmethod
    def changes_count(self) -> Count:
        """A count that depends on content is warned of after `auto_shard`."""

    @property
    @abc.abstractmethod
    def runs_per_split(self) -> bool:
        """Whether workers may apply it to each piece of a stream instead of to the whole."""

    @property
    @abc.abstractmethod
    def keeps_position(self) -> bool:
        """Whether, with it after `auto_shard`, a saved position holds for any number of ranks.

        It must then yield, in order, one element for every `rows_per_element` of its input.
        """

    @abc.abstractmethod
    def order_fields(self) -> tuple[int | str, ...]:
        """What decides which element is at which position.

        A state is refused unless these are as they were when it was saved, so those of a released
        operation never change. A source includes its length, and may read data to find it.
        """

    @abc.abstractmethod
    def files(self, context: "Context") -> Iterable[str]:
        """The paths and URLs that it reads or yields. A change to one makes a new cache."""

    def check_open_files(self, since: float) -> None:  # noqa: B027
        """Raises if it holds on to what it read from a file that has changed.

        It need not look again if it has looked after `since`, a time of `time.monotonic`.
        """

    @abc.abstractmethod
    def identity(self) -> dict[str, Any]:
        """All that decides its elements, besides `op`, its inputs and its files.

        A fingerprint hashes these keys and values in order, so those of a released operation never
        change, even where they repeat themselves. Use plain data and the user's own objects: a
        function or class of sdbs would count by its module, its name and sdbs's version.
        """

    @abc.abstractmethod
    def for_core(self, context: "Context") -> Description:
        """What the core is told: the `kind` of an operation in csrc/core/ops/, and its parameters.

        This is called each time the graph is bound, and `name` and `inputs` are added to it. Only
        if `context.running` may it read data or open anything. Until then, a stage that does not
        know its length says `unsized`.
        """

    # The rest have answers that are safe for any operation.

    threads: int | None = None
    """The `threads=` that the user gave it. A loader starts at least so many."""
    guard: "Guard | None" = None
    """Makes the calls of the user's function take turns, where threads would harm it."""
    rows_per_element: int = 1
    """See `keeps_position`."""
    only_chooses: bool = False
    """It yields nothing but elements of its inputs, unchanged, or paths that `files` lists."""
    counts_inputs_by_depth: bool = False
    """Only its deepest input counts toward the limit on stages."""
    calls_python: bool = False
    """It may hold the GIL for long. This and the next are for the advice of `stats()`."""
    runs_in_parallel: bool = False
    """More threads can make it faster."""
    storage_options: Options = DEFAULT
    """What its `files` are looked up with. They hold secrets, so keep them out of `identity`."""

    @property
    def gathers(self) -> bool:
        """Whether the core makes its elements, as batches in the loader's buffers."""
        return False

    @property
    def is_map(self) -> bool:
        """Whether it yields one element for each of its input's, at the same position."""
        return self.keeps_position and self.changes_count is Count.SAME

    def arguments(self) -> str:
        """What its name shows between the brackets. Keep it short."""
        return ""

    @property
    def name(self) -> str:
        return printable(f"{self.op}({self.arguments()})")

    def __repr__(self) -> str:
        return self.name

    @property
    def worth_caching(self) -> bool:
        """Whether advice may suggest a cache after it, when it is slow."""
        return self.calls_python

    def cache_refusal(self, indexed: bool) -> str | None:
        """Why a cache may not come after it, if it may not. `indexed` is of the cache's input."""
        if self.varies_by_epoch is Varies.NOTHING:
            return None
        frozen = "draws" if self.varies_by_epoch is Varies.DRAWS else "order"
        return f"cache() after {self.op}() would freeze one epoch's {frozen}: call cache() first"

    def may_unbalance_ranks(self, before: "Graph") -> bool:
        """Whether, given as many elements on each rank, it may yield more on one than another."""
        return self.inputs > 0 and self.changes_count is Count.BY_CONTENT

    @property
    def has_fixed_order(self) -> bool:
        """False if the order of its elements depends on timing."""
        return True

    @property
    def binds_inputs_itself(self) -> bool:
        """Whether its inputs run in a pass of their own, and not in the plan that it is part of."""
        return False

    @property
    def origins_only_count(self) -> bool:
        """Whether its elements could differ from run to run while their origins stay the same."""
        return self.changes_count is Count.BY_CONTENT

    def split_refusal_name(self) -> str:
        """What a message calls it when it cannot run per split."""
        return self.name

    def split_size(self, size: SplitSize) -> SplitSize:
        """What it and the stages before it want of a split."""
        return size

    @property
    def holds_only_data(self) -> bool:
        """Whether its identity has no code in it, which a quick look for changes can then skip."""
        return False

    def watched_collection(self) -> list[Any] | dict[Any, Any] | None:
        """A list or dict of the user's that must not change while a cache is filled from it."""
        return None

    @property
    def vouches_for_inputs(self) -> bool:
        """Whether its identity stands in for what a fingerprint cannot read in its inputs."""
        return False

    @property
    def has_rows_at_hand(self) -> bool:
        """Whether, if its inputs do, its rows can be read once more to measure them."""
        return self.only_chooses and self.inputs > 0

    def rows_version(self) -> RowsVersion:
        """What its name and `order_fields` leave out. It has just been bound to run."""
        return RowsVersion()

    @property
    def repeated_by_ranks(self) -> bool:
        """Whether it needs all of a stream, so that `auto_shard` after it should warn."""
        return False

    def details(self, graph: "Graph", index: int) -> list[str]:
        """Lines that a printed dataset adds about it, which is `graph[index]`."""
        return []

    def record_of(self, context: "Context", origin: int, salt: int) -> str | None:
        """The file and the record in it, if it read the element that has this origin."""
        return None

    def forget_inputs(self) -> None:
        """Drop any copy of earlier stages, since a cache is about to be built from them."""
        return


def no_fields(stage: Stage) -> tuple[int | str, ...]:
    """For `order_fields = no_fields`."""
    return ()


def no_files(stage: Stage, context: "Context") -> Iterable[str]:
    """For `files = no_files`."""
    return ()


def function_name(function: Callable[..., Any]) -> str:
    while isinstance(function, partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return name if isinstance(name, str) else type(function).__name__
