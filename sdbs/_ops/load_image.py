"""`Dataset.load_image`."""

import contextlib
import dataclasses
import reprlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from sdbs import _arguments, _core
from sdbs._graph import Context, bind
from sdbs._images import answers
from sdbs._images.options import Options, checked
from sdbs._ops.from_generator import FromGenerator
from sdbs._ops.stage import Count, Description, Stage, Varies


def _checked_field(field: Any) -> str | int | None:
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
        if any(isinstance(stage, LoadImage) and stage.field == self.field for stage in inputs):
            return ()  # it gets pixels
        if any(isinstance(stage, FromGenerator) for stage in inputs):
            return ()  # there may be no end to them
        plan = bind(inputs, running=True)
        return () if plan.endless else self._paths_in(_core.Pass(plan))

    def _paths_in(self, rows: Iterable[Any]) -> Iterator[str]:
        # The real pass will meet the same error, and report it with its stage and its element.
        with contextlib.suppress(Exception):
            for row in rows:
                value = row if self.field is None else row[self.field]
                if (path := answers.path_in(value)) is not None:
                    yield path
                elif value is not None:
                    return  # the pictures are in the elements themselves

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


def load_image_stage(field: Any, seed: Any, **options: Any) -> LoadImage:
    return LoadImage(_checked_field(field), checked(**options), _arguments.seed(seed))
