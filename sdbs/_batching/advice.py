"""One sentence on what a queue's recent batches show."""

from typing import NamedTuple

from sdbs._display import counted

_NOTABLE_PADDING = 1.5


class Recent(NamedTuple):
    """Sums over the recent past, as in csrc/core/scheduler/recent.h."""

    batches: float
    full: float
    mixed: float
    rows: float
    tasks: float
    lost: float
    waited: float
    ran: float
    tokens: float
    padded_tokens: float


def advise(recent: Recent, max_batch_size: int, by_length: bool) -> str:
    """Causes come before their effects: padding and mixed shapes are why a queue overflows."""
    if recent.mixed > recent.batches / 2:
        return (
            f"{recent.mixed / recent.batches:.0%} of the batches left with room while tasks of "
            "another shape or dtype waited: convert the examples to one dtype, and set pad."
        )
    if not by_length and recent.padded_tokens > _NOTABLE_PADDING * recent.tokens > 0:
        return (
            f"Padding makes the batches {recent.padded_tokens / recent.tokens:.1f}x their real "
            "size: set max_tokens, so that tasks of like length go together."
        )
    if recent.lost:
        return (
            f"{counted(int(recent.lost), 'task')} found no room or ran out of time, so the load "
            "has outrun the function: make it faster, or allow more max_enqueued_batches or time."
        )
    if not recent.batches:
        return "No batch has run."
    keeps_up = recent.waited * recent.batches <= 2 * recent.ran * recent.tasks
    full = recent.full / recent.batches
    if not keeps_up and full > 0.5:
        limit = "max_tokens or max_batch_size" if by_length else "max_batch_size"
        return (
            f"{full:.0%} of the batches are full and tasks queue behind them: raise "
            f"{limit} if the function has room for more."
        )
    if max_batch_size > 1 and recent.rows < 1.5 * recent.batches:
        return (
            "Most calls run alone, so batching gains nothing: call from many threads or "
            "coroutines, use map() or submit(), or give max_wait time to collect them."
        )
    if keeps_up:
        return "The queue keeps up: tasks wait less, on average, than two batches take to run."
    return (
        "Tasks wait longer than batches run, though most batches have room: the time goes to "
        "max_wait, or to batches of other queues."
    )
