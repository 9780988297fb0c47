"""Tells an exception from a user's function which stage and element it came from."""

import contextlib
import reprlib
from typing import Any

from sdbs._storage import urls


class _Brief(reprlib.Repr):
    def repr_str(self, text: str, level: int) -> str:
        return super().repr_str(urls.unsigned(text), level)


_brief = _Brief()
_brief.maxstring = _brief.maxother = 200


def annotate(error: BaseException, stage: str, position: int, element: Any) -> BaseException:
    """Return what the consumer should get. `element` is None if there is none to show."""
    if not isinstance(error, Exception):
        return error
    if isinstance(error, StopIteration):
        # As itself it would look like the end of the epoch.
        cause, error = error, RuntimeError(f"{stage} raised StopIteration")
        error.__cause__ = cause
    note = f"sdbs: in {stage}, at element {position}"
    # The user's own exception matters more than a broken __repr__ or a frozen class.
    with contextlib.suppress(Exception):
        note += "" if element is None else f": {_brief.repr(element)}"
    with contextlib.suppress(Exception):
        vars(error).setdefault("__notes__", []).append(note)
    return error
