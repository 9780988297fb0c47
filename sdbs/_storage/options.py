"""A user's `storage_options`."""

from collections.abc import Mapping
from typing import Any


class Options:
    """Holds credentials, so it is never printed and is no part of a fingerprint."""

    def __init__(self, given: "Mapping[str, Any] | Options | None") -> None:
        if isinstance(given, Options):
            given = given.for_fsspec()
        named = isinstance(given, Mapping) and all(isinstance(name, str) for name in given)
        if given is not None and not named:
            raise TypeError(
                "storage_options must be a dict of fsspec's options by name, such as "
                f"{{'anon': True}}, not this {type(given).__name__}"
            )
        self._given = _copy(given or {})

    def __repr__(self) -> str:
        return f"<storage options: {', '.join(self._given) or 'none'}>"

    def __bool__(self) -> bool:
        return bool(self._given)

    def for_fsspec(self) -> dict[str, Any]:
        """A copy, because fsspec changes the nested dicts that it is given."""
        return _copy(self._given)


def _copy(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _copy(each) if type(each) is dict else each for name, each in options.items()}


DEFAULT = Options(None)
