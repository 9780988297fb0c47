"""Operations that put rows in to keep a count, and that tell those rows from the rest."""

from dataclasses import replace

from model.elements import total
from model.keys import fold, mix
from model.registry import Node, expected, is_indexed, operation
from model.selecting import deal
from sdbs._ops.auto_shard import AutoShard
from sdbs._ops.ignore_errors import IgnoreErrors
from sdbs._ops.with_valid import WithValid

MARK = 0xF111E2F111E20000
MAPS = {"map", "random_map", "ignore_errors", "with_valid"}
CHOOSING = {"auto_shard", "filter", "shard", "shuffle", "skip", "split", "take"}


class BadRowError(Exception):
    pass


def fails(element):
    return total(element) % 5 == 2


def fragile(element):
    if fails(element):
        raise BadRowError(element)
    return element


def filler(row):
    value, origin = row
    return value, MARK | mix(origin) % 2**16


def stand_in(rows, position):
    for attempt in range(1000 if len(rows) > 1 else 0):
        other = fold(MARK, position, attempt) * (len(rows) - 1) >> 64
        row = rows[other + (other >= position)]
        if not fails(row[0]):
            return filler(row)
    raise BadRowError("no row is good")


def _unsharded(node):
    """`node` without an auto_shard that only maps follow, and that one's arguments."""
    if node.op == "auto_shard":
        return node.inputs[0], node.arguments
    if node.op not in MAPS:
        return node, None
    child, arguments = _unsharded(node.inputs[0])
    return node._replace(inputs=(child,)), arguments


def _draw_ignore(random, child):
    try:
        for epoch in range(2):
            expected(Node("ignore_errors", (), (child,)), epoch)
    except BadRowError:
        return None
    return ()


@operation(
    "ignore_errors",
    IgnoreErrors,
    draw=_draw_ignore,
    build=lambda node, ds: ds.map(fragile).ignore_errors(BadRowError, limit=1),
    common=False,
)
def _ignore_errors(at):
    if not is_indexed(at.node):
        return [row for row in at.rows() if not fails(row[0])]
    whole, shard = _unsharded(at.node)
    if shard:
        return deal(replace(at, node=whole).evaluate(), *shard)
    rows = at.rows()
    return [stand_in(rows, i) if fails(row[0]) else row for i, row in enumerate(rows)]


@operation(
    "marked_padding",
    AutoShard,
    draw=lambda random, child: (3, random.randrange(3)) if _may_mark(child) else None,
    build=lambda node, ds: ds.auto_shard(*node.arguments, remainder="pad").with_valid().map(first),
    common=False,
)
def _marked_padding(at, shards, index):
    rows = at.rows()
    real = deal(rows, shards, index, "keep")
    return real + [filler(row) for row in deal(rows, shards, index, "pad")[len(real) :]]


def first(pair):
    return pair[0]


def _may_mark(child):
    return not _has(child, lambda node: _fills(node) or node.op == "random_map")


def _pads(node):
    return node.op == "auto_shard" and node.arguments[2] == "pad"


def _has(node, test):
    return test(node) or any(_has(child, test) for child in node.inputs)


def _fills(node):
    return _pads(node) or (node.op == "ignore_errors" and is_indexed(node))


def keeps_marks(node):
    if node.op in MAPS | CHOOSING:
        return keeps_marks(node.inputs[0])
    return not _has(node, _fills)


def _marked(node):
    """`node`, with each padding shard where the engine has it: after an ignore_errors."""
    if node.op == "ignore_errors" and is_indexed(node) and (shard := _unsharded(node))[1]:
        node = Node("auto_shard", shard[1], (shard[0],))
    node = node._replace(inputs=tuple(map(_marked, node.inputs)))
    return node._replace(op="marked_padding", arguments=node.arguments[:2]) if _pads(node) else node


def draws_for_padding(node):
    """Marked padding has draws of its own, from wherever the rewriter has put the shard."""
    return _has(node, _pads) and _has(node, lambda each: each.op == "random_map")


@operation(
    "with_valid",
    WithValid,
    draw=lambda random, child: () if keeps_marks(child) and not draws_for_padding(child) else None,
    scalar=False,
    common=False,
)
def _with_valid(at):
    rows = replace(at, node=_marked(at.node.inputs[0])).evaluate()
    return [([value, origin >> 16 != MARK >> 16], origin) for value, origin in rows]
