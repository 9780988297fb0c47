"""Finds the file and the record that an element came from, for an error's message.

Rows carry no such thing, only their origin. A stage that makes origins hashes its input's with a
number, and that hash can be undone, so this works backwards through the graph.
"""

import contextlib
from collections.abc import Sequence

from sdbs import _origins
from sdbs._graph import Context, Graph, Links, input_indices


def _record_of(links: Links, salts: Sequence[int | None], at: int, origin: int) -> str | None:
    while True:
        stage, salt, inputs = links.graph[at], salts[at], input_indices(links.graph, at)
        if found := stage.record_of(Context(links, at, running=True), origin, salt or 0):
            return found
        if salt is not None or len(inputs) != 1 or stage.rows_per_element != 1:
            break
        (at,) = inputs
    if salt is None or not stage.only_chooses:
        return None
    # It joins datasets end to end. Only the right one knows the origin that is left.
    candidates = (
        _record_of(links, salts, each, _origins.before_part(salt, part, origin))
        for part, each in enumerate(inputs)
    )
    return next(filter(None, candidates), None)


def note_records(
    error: BaseException, graph: Graph, salts: Sequence[int | None], at: int, origins: Sequence[int]
) -> None:
    """Notes where some rows of the input of `graph[at]` came from. The binding calls it.

    `salts` has the salt of each stage that makes origins, and None for the others.
    """
    with contextlib.suppress(Exception):  # the error matters more than where it came from
        links = Links(graph)
        found = [_record_of(links, salts, at - 1, origin) for origin in origins]
        if records := " and ".join(filter(None, found)):
            vars(error).setdefault("__notes__", []).append(f"sdbs: from {records}")
