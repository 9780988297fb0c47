"""`Dataset.distribute`. To the engine it is a source, whose elements come from a cluster."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from sdbs._graph import Context
from sdbs._ops.stage import Count, Description, Stage, Varies, no_files
from sdbs._process_local import ProcessLocal

if TYPE_CHECKING:
    from sdbs.service._client.cluster import Cluster
    from sdbs.service._client.reader import Reader


class DistributeOptions(NamedTuple):
    """The arguments of `Dataset.distribute`, checked."""

    cluster: "Cluster | int"
    policy: str
    job: str | None = None
    consumers: int | None = None
    consumer: int | None = None
    broadcast: bool = False
    target: str = "any"
    key: str | int | None = None


class Distribute(Stage):
    op = "distribute"
    inputs = 1
    varies_by_epoch = Varies.NOTHING
    runs_per_split = False
    files = no_files

    def __init__(
        self,
        options: DistributeOptions,
        ordered: bool,
        make_reader: Callable[[DistributeOptions], "Reader"],
        label: str,
    ) -> None:
        self.options = options
        self.reader = ProcessLocal(partial(make_reader, options))
        self._label = label
        # How many clients each get one element of a round, or 0 if the order is not fixed.
        self._clients = (options.consumers or 1) if ordered else 0

    @property
    def params(self) -> dict[str, Any]:
        return self.options._asdict()

    def arguments(self) -> str:
        return self._label

    @property
    def changes_nothing(self) -> bool:
        """Whether it yields just what its input would, so that a state holds with or without it."""
        return self._clients == 1

    @property
    def changes_count(self) -> Count:
        return Count.SAME if self.changes_nothing else Count.BY_LENGTH

    @property
    def keeps_position(self) -> bool:
        return self.changes_nothing

    def order_fields(self) -> tuple[int | str, ...]:
        return (self._clients,)

    def identity(self) -> dict[str, Any]:
        # Where it runs matters only if each worker yields everything.
        policy = self.options.policy
        return {"policy": policy, "workers": policy == "off" and self.name}

    def for_core(self, context: Context) -> Description:
        rows = partial(self.reader.get().rows, context.inputs())
        return {
            "kind": "remote",
            "function": rows,
            "readers": self._clients,
            "shared": self.is_shared,
        }

    @property
    def is_shared(self) -> bool:
        return self.options.job is not None

    @property
    def has_fixed_order(self) -> bool:
        return self._clients > 0

    @property
    def binds_inputs_itself(self) -> bool:
        """With a fixed order, the client needs its input's length, so it opens their caches too."""
        return not self.has_fixed_order

    def cache_refusal(self, indexed: bool) -> str | None:
        if not self.is_shared:
            return None
        return (
            "cache() after distribute(job=...) would freeze one client's part of one epoch: call "
            "cache() first"
        )

    def forget_inputs(self) -> None:
        self.reader.get().registered = None
