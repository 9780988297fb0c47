"""The failures that are sdbs's own. Bad arguments raise ValueError or TypeError instead."""

from sdbs._display import printable


class Error(Exception):
    """The base of every failure that sdbs itself reports."""

    def __str__(self) -> str:
        """Messages hold the names of users' files, which must not steer a terminal."""
        return "\n".join(map(printable, super().__str__().split("\n")))


class QueueFullError(Error):
    """A queue had no room, and the caller chose not to wait."""


class ClosedError(Error):
    """The loader, queue or scheduler was closed, or belongs to the process that forked this one."""


class ShardError(Error):
    """The dataset cannot be divided in the way that was asked for."""


class CacheFullError(Error):
    """A stream's rows fit neither the cache's memory nor its spill space."""


class CorruptDataError(Error):
    """A file or a cache is damaged."""


class FileChangedError(CorruptDataError):
    """A file was changed while a dataset was using it."""


class OptionNeededError(ValueError):
    """Sound data cannot be read with the arguments that were given, so it is no bad element."""


class AbortedError(Error):
    """A step of a rendezvous was aborted."""


class ServiceError(Error):
    """The data service cannot deliver what it promised."""
