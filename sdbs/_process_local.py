"""State that belongs to one process."""

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_Value = TypeVar("_Value")


class ProcessLocal(Generic[_Value]):
    """Holds what `make()` returns. A pickled copy and a forked child each call it for their own."""

    def __init__(self, make: Callable[[], _Value]) -> None:
        self._make = make
        self._value, self._process = make(), os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return ProcessLocal, (self._make,)

    def get(self) -> _Value:
        if self._process != os.getpid():
            self._value, self._process = self._make(), os.getpid()
        return self._value
