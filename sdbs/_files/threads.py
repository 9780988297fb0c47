"""Runs a function over many files at once."""

import threading
from collections.abc import Callable, Sequence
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
) -> list[_Result]:
    """The results in order, or the first item's failure. `tick` is called while waiting.

    After a failure or Ctrl-C no more calls start, and `stop` is set for those under way.
    """
    pool = ThreadPoolExecutor(max(1, threads), "sdbs-files")
    results = []
    try:
        for future in [pool.submit(function, item) for item in items]:
            while not wait([future], _TICK_SECONDS).done:
                tick()
            results.append(future.result())
            tick()
    except BaseException:
        if stop:
            stop.set()
        pool.shutdown(wait=False, cancel_futures=True)
        raise
    pool.shutdown()
    return results
