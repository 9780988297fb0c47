"""`Dataset.load_image`."""

import dataclasses
import itertools
import reprlib
from collections.abc import Iterable
from functools import partial
from typing import Any

from sdbs._ops.stage import Count, Description, Stage, Varies

from sdbs import _arguments, _core
from sdbs._graph import Context, bind
from sdbs._images import answers
from sdbs._images.options import Options


def checked_field(field: Any) -> str | int | None:
    if isinstance(field, str | None):
        return field
    if isinstance(field, bool) or not hasattr(field, "__index__"):
        raise TypeError(
            f"field must be a key or a tuple's index, not {reprlib.repr(field)}: "
            "the other arguments go by name, as in size=224"
        )
    return _arguments.integer("field", field, -(2**31), 2**31 - 1)


class LoadImage(Stage):
    op = "load_image"
    inputs = 1
    changes_count = Count.SAME
    runs_per_split = True
    keeps_position = True
    runs_in_parallel = True
    holds_only_data = True

    def __init__(self, field: str | int | None, options: Options, seed: int) -> None:
        self.field = field
        self.options = options
        self.seed = seed

    @property
    def params(self) -> dict[str, Any]:
        return {"field": self.field, **dataclasses.asdict(self.options), "seed": self.seed}

    @property
    def varies_by_epoch(self) -> Varies:
        return Varies.DRAWS if self.options.is_random else Varies.NOTHING

    @property
    def worth_caching(self) -> bool:
        return True

    def cache_refusal(self, indexed: bool) -> str | None:
        if not self.options.is_random:
            return None
        return (
            "cache() after load_image() would freeze one epoch's crops and flips: "
            "use load_image(resize=256).cache(), and crop with a second load_image() after it"
        )

    def arguments(self) -> str:
        shown = [] if self.field is None else [repr(self.field)]
        if size := self.options.size:
            shown.append(f"{size[0]}x{size[1]}")
        return ", ".join(shown)

    def order_fields(self) -> tuple[int | str, ...]:
        return (self.seed,) if self.options.is_random else ()

    def files(self, context: Context) -> Iterable[str]:
        inputs = context.inputs()
        if all(stage.only_chooses for stage in inputs):
            return ()  # their sources have listed them
        plan = bind(inputs, running=True)
        if plan.endless:
            return ()
        # Pictures that are in the elements themselves are not worth a pass over all of them.
        values = (row if self.field is None else row[self.field] for row in _core.Pass(plan))
        paths = (answers.path_in(value) for value in values if value is not None)
        return map(str, itertools.takewhile(lambda path: path is not None, paths))

    def identity(self) -> dict[str, Any]:
        return self.params

    def for_core(self, context: Context) -> Description:
        return {
            "kind": "native",
            "native": self.options.native(answers.jpeg_decoder()),
            "whole": self.field is None,
            "key": self.field if isinstance(self.field, str) else None,
            "index": self.field if isinstance(self.field, int) else 0,
            "ask": partial(answers.answer, exif=self.options.exif),
            "random": self.options.is_random,
            "seed": self.seed,
        }
