"""Runs a function over many files at once."""

import collections
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_TICK_SECONDS = 0.2


def each(
    function: Callable[[_Item], _Result],
    items: Sequence[_Item],
    *,
    threads: int,
    stop: threading.Event | None = None,
    tick: Callable[[], None] = lambda: None,
) -> Generator[_Result, None, None]:
    """Yields the results in order, or raises the first failure. Calls `tick` while it waits.

    After a failure or Ctrl-C no more calls start, and `stop` is set for those under way.
    """
    pool = ThreadPoolExecutor(max(1, threads), "sdbs-files")
    try:
        futures = collections.deque(pool.submit(function, item) for item in items)
        while futures:
            while not wait([futures[0]], _TICK_SECONDS).done:
                tick()
            yield futures.popleft().result()
            tick()
    except BaseException:
        if stop:
            stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown()
