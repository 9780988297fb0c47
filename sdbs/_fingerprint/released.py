"""Keeps the fingerprints of released caches, however sdbs's own functions move or are renamed."""

from typing import NoReturn


class ReleasedFunction:
    """Is hashed as the function of this name in sdbs 0.1.0 was."""

    VERSION = "sdbs 0.1.0"

    def __init__(self, module: str, name: str) -> None:
        self.module = module
        self.name = name

    def __call__(self, *arguments: object) -> NoReturn:
        """Exists because `functools.partial` takes only what is callable."""
        raise NotImplementedError
