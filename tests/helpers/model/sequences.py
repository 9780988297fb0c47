"""Tokens, mixing, packing, buckets, and choosing rows. It holds their orders still."""

import functools
import itertools
from fractions import Fraction

import numpy as np
from token_files import write_megatron

import sdbs
from model.elements import plain, total
from model.keys import fold, mix, permuted
from model.registry import count, expected, is_indexed, operation
from model.sources import scratch_file
from sdbs._ops.apply import Apply
from sdbs._ops.bucket import Bucket
from sdbs._ops.from_sequence import FromSequence
from sdbs._ops.from_tokens import FromTokens
from sdbs._ops.mix import Mix
from sdbs._ops.pack import Pack
from sdbs._ops.sample import Sample
from sdbs._ops.select import Select

END = 5
BLOCK = 128
CHOOSERS = {"shuffle", "split", "take", "skip", "shard", "auto_shard", "repeat", "concatenate"}
CHOOSERS |= {"mix", "select", "sample"}


@functools.lru_cache(256)
def length_of(node):
    return len(expected(node))


def document_of(element):
    """From 0 to 12 tokens, and some end in END."""
    number = total(element)
    return np.array([(number * 7 + i * i) % 11 for i in range(number * 5 % 13)], np.int32)


def some_documents(length):
    return [document_of(i + 1).tolist() for i in range(length)]


def _build_tokens(node):
    length, kind = node.arguments
    prefix = scratch_file(f"tokens-{length}-{kind}", b"")
    if not prefix.with_suffix(".idx").exists():
        write_megatron(prefix, some_documents(length), sentence=4 if kind == "sentences" else None)
    if kind in ("window", "separator"):
        return sdbs.from_tokens(prefix.with_suffix(".bin"), dtype=np.uint16, **{kind: END})
    return sdbs.from_tokens(prefix.with_suffix(".idx"))


@operation(
    "tokens",
    FromTokens,
    inputs=(0,),
    draw=lambda random, child: (
        random.choice([0, 1, 7, 23, 61]),
        random.choice(["documents", "sentences", "window", "separator"]),
    ),
    build=_build_tokens,
    scalar=False,
)
@operation(
    "documents",
    FromSequence,
    inputs=(0,),
    draw=lambda random, child: (random.choice([0, 2, 12, 40]), "documents"),
    build=lambda node: sdbs.from_sequence(some_documents(node.arguments[0])),
    scalar=False,
)
def _tokens(at, length, kind):
    documents = some_documents(length)
    flat = sum(documents, [])  # noqa: RUF017
    if kind == "window":
        documents = [flat[i : i + END] for i in range(0, len(flat) - END + 1, END)]
    if kind == "separator":
        ends = sorted({0, len(flat), *(i + 1 for i, token in enumerate(flat) if token == END)})
        documents = [flat[start:stop] for start, stop in itertools.pairwise(ends)]
    return [(document, i) for i, document in enumerate(documents)]


def parts_of(weights):
    whole = sum(map(Fraction, weights))
    return [weight and max(1, round(Fraction(weight) * 10**12 / whole)) for weight in weights]


def turns_among(parts, positions):
    """How many of the first `positions` each of the positive `parts` gets, before shuffling."""
    if len(parts) == 1:
        return [positions]
    left, right = parts[: len(parts) // 2], parts[len(parts) // 2 :]
    to_left = (sum(left) * 2**64 // sum(parts) * positions + 2**63) >> 64
    return turns_among(left, to_left) + turns_among(right, positions - to_left)


def turns(weights, seed, first_block=0):
    """Yields, for each position, whose turn it is and how many it has had."""
    inputs = [i for i, weight in enumerate(weights) if weight]
    parts = [part for part in parts_of(weights) if part]
    for block in itertools.count(first_block):
        before, after = (turns_among(parts, each * BLOCK) for each in (block, block + 1))
        order = [i for i in range(len(parts)) for _ in range(before[i], after[i])]
        for i in range(1, BLOCK):
            other = fold(mix(seed), block, i) * (i + 1) >> 64
            order[i], order[other] = order[other], order[i]
        for i in order:
            yield inputs[i], before[i]
            before[i] += 1


def _is_never_empty(node):
    varies_in_length = not is_indexed(node) and count(node, "varies")
    return length_of(node) >= (12 if varies_in_length else 1)


def _settled(node):
    """The weights, seed and end, made fit for the inputs that were drawn after them."""
    weights, seed, until = node.arguments
    weights = [w * _is_never_empty(each) for w, each in zip(weights, node.inputs, strict=False)]
    lengths = [length_of(each) for w, each in zip(weights, node.inputs, strict=True) if w]
    is_long = until == "all" and max(lengths) > min(60, 8 * min(lengths))
    return weights, seed, "first" if is_long else until


def _draw_mix(random, child):
    weights = random.choice([1, 0.7]), random.choice([1, 1, 0.3, 2, 0]), random.choice([1, 3])
    until = random.choice(["first", "first", "all", "all", 0, 9, 40, 140])
    return (weights, random.randint(0, 2), until) if _is_never_empty(child) else None


def _build_mix(node, *inputs):
    weights, seed, until = _settled(node)
    return sdbs.mix(inputs, weights, seed=seed, until=until)


@operation("mix", Mix, inputs=(1, 2, 2, 3), draw=_draw_mix, build=_build_mix, makes_origins=True)
def _mix(at, *_):
    weights, seed, until = _settled(at.node)
    left = {i: (0, at.rows(i)) for i, weight in enumerate(weights) if weight}
    unseen, mixed = set(left), []
    for input, _ in turns(weights, seed):
        repetition, rows = left[input]
        if len(mixed) == until or (until == "all" and not unseen):
            break
        if not rows and until == "first":
            break
        if not rows:
            repetition, rows = repetition + 1, at.rows(input, repetition + 1)
        (value, origin), *rest = rows
        mixed.append((value, at.in_part(repetition * len(weights) + input, origin)))
        left[input] = repetition, rest
        unseen -= set() if rest else {input}
    return mixed


def cut_up(lengths, length):
    """Rows of (document, start, stop), as mode "split" makes them."""
    tokens = [(document, i) for document, size in enumerate(lengths) for i in range(size)]
    rows = []
    for start in range(0, len(tokens), length):
        runs = itertools.groupby(tokens[start : start + length], lambda token: token[0])
        rows.append([(d, run[0][1], run[-1][1] + 1) for d, run in ((d, [*r]) for d, r in runs)])
    return rows


def best_fit(lengths, length):
    """The same for mode "whole"."""
    full = [
        [(d, i - length, i)] for d, n in enumerate(lengths) for i in range(length, n + 1, length)
    ]
    rests = [(d, n - n % length, n) for d, n in enumerate(lengths) if n % length]
    rows, rooms = [], []  # a room is (tokens, since when, row)
    for now, rest in enumerate(sorted(rests, key=lambda rest: rest[1] - rest[2])):
        size = rest[2] - rest[1]
        if fitting := [room for room in rooms if room[0] >= size]:
            rooms.remove(room := min(fitting))
        else:
            room = length, now, len(rows)
            rows.append([])
        rows[room[2]].append(rest)
        rooms.append((room[0] - size, now, room[2]))
    return full + rows


def best_fit_in_windows(lengths, length):
    """The same for a stream."""
    enough, rows, first, held = length * min(max(2**22 // length, 16), 512), [], 0, []
    for stop, size in enumerate(lengths, 1):
        held += [size] * (size > 0)
        if sum(held) >= enough or len(held) == 2**16 or stop == len(lengths):
            window = best_fit(lengths[first:stop], length)
            rows += [[(first + d, start, end) for d, start, end in row] for row in window]
            first, held = stop, []
    return rows


def packed(documents, length, mode="split", separator=None, stream=False):
    """The rows as dicts of lists with every field that can be added, and their first pieces."""
    if separator is not None:
        documents = [d + [separator] * (d[-1:] not in ([], [separator])) for d in documents]
    plan = cut_up if mode == "split" else best_fit_in_windows if stream else best_fit
    for pieces in plan([len(document) for document in documents], length):
        row = {"input_ids": [], "labels": [], "position_ids": [], "segment_ids": []}
        for number, (document, start, stop) in enumerate(pieces, 1):
            row["input_ids"] += documents[document][start:stop]
            row["labels"] += [-100, *documents[document][start + 1 : stop]]
            row["position_ids"] += range(stop - start)
            row["segment_ids"] += [number] * (stop - start)
        room = length - len(row["input_ids"])
        padding = [0] * room, [-100] * room, list(range(room)), [0] * room
        yield {name: row[name] + rest for name, rest in zip(row, padding, strict=True)}, pieces[0]


def _holds_documents(node):
    if node.op in CHOOSERS:
        return all(map(_holds_documents, node.inputs))
    return node.op in ("tokens", "documents")


def _is_planned(node):
    """`cached` is the last argument of pack and bucket."""
    (child,) = node.inputs
    return node.arguments[-1] or (_holds_documents(child) and not count(child, "reorders"))


def _as_documents(node, ds):
    ds = ds if _holds_documents(node.inputs[0]) else ds.map(document_of)
    return ds.cache() if node.arguments[-1] else ds


def _documents_at(at):
    rows = at.rows()
    if _holds_documents(at.node.inputs[0]):
        return rows
    return [(document_of(value).tolist(), origin) for value, origin in rows]


def _draw_cached(random, child):
    return not (count(child, "varies") or _holds_documents(child)) and random.random() < 0.5


def _fields_of(row):
    return [plain(field) for field in row.values()]


def _build_pack(node, ds):
    length, mode, separator, _ = node.arguments
    add = "labels", "position_ids", "segment_ids"
    rows = _as_documents(node, ds).pack(length, mode=mode, separator=separator, add=add)
    return rows.map(_fields_of)


@operation(
    "pack",
    Pack,
    draw=lambda random, child: (
        random.choice([3, 8, 16, 50]),
        random.choice(["split", "whole"]),
        random.choice([None, END]),
        _draw_cached(random, child),
    ),
    build=_build_pack,
    indexed=_is_planned,
    scalar=False,
    makes_origins=True,
)
def _pack(at, length, mode, separator, cached):
    rows = _documents_at(at)
    made = packed([value for value, _ in rows], length, mode, separator, not is_indexed(at.node))
    return [
        (list(row.values()), fold(at.in_part(1, rows[document][1]), start))
        for row, (document, start, _) in made
    ]


def buckets(lengths, max_tokens, max_rows, multiple, key=None):
    """The rows of each batch. Without a `key`, as a stream gives them."""
    held, batches = {}, []
    for row, length in enumerate(lengths):
        number = max(1, -(-length // multiple))
        held.setdefault(number, []).append(row)
        if key is None and len(held[number]) == min(max_tokens // (number * multiple), max_rows):
            batches.append(held.pop(number))
    for number, rows in sorted(held.items()):
        if key is not None:
            rows = [rows[permuted(fold(key, number), len(rows), i)] for i in range(len(rows))]
        most = min(max_tokens // (number * multiple), max_rows)
        batches += [part.tolist() for part in np.array_split(rows, -(-len(rows) // most))]
    if key is None:
        return batches
    return [batches[permuted(key, len(batches), i)] for i in range(len(batches))]


def _has_plan(node):
    return node.arguments[-2] or _is_planned(node)


def _draw_bucket(random, child):
    budget = random.choice([100, 200]), random.choice([3, 1000]), random.choice([1, 4])
    can_tell = is_indexed(child) and not count(child, "varies")
    told = can_tell and random.random() < 0.4
    return *budget, random.randint(0, 2), told, not told and _draw_cached(random, child)


def _build_bucket(node, ds):
    max_tokens, max_rows, multiple, seed, told, _ = node.arguments
    (child,) = node.inputs
    as_document = (lambda value: value) if _holds_documents(child) else document_of
    lengths = [len(as_document(value)) for value in expected(child)] if told else None
    return _as_documents(node, ds).bucket(
        max_tokens, lengths=lengths, max_rows=max_rows, multiple=multiple, pad=99, seed=seed
    )


@operation(
    "bucket",
    Bucket,
    draw=_draw_bucket,
    build=_build_bucket,
    indexed=_has_plan,
    scalar=False,
    random=True,
    varies=True,
    reorders=True,
)
def _bucket(at, max_tokens, max_rows, multiple, seed, *_):
    rows, made = _documents_at(at), []
    key = at.key_of_epoch(seed) if is_indexed(at.node) else None
    for batch in buckets([len(value) for value, _ in rows], max_tokens, max_rows, multiple, key):
        values = [rows[row][0] for row in batch]
        width = -(-max(map(len, values)) // multiple) * multiple
        made.append(([v + [99] * (width - len(v)) for v in values], rows[batch[0]][1]))
    return made


def _chosen(at, indices):
    rows = at.rows()
    return [(rows[i][0], fold(at.in_part(1, rows[i][1]), n)) for n, i in enumerate(indices)]


def _draw_select(random, child):
    if not is_indexed(child):
        return None
    length = length_of(child)
    if not count(child, "reorders") and random.random() < 0.4:
        return (tuple(random.random() < 0.6 for _ in range(length)),)
    return (tuple(random.randrange(-length, length) for _ in range(min(3 * length, 30))),)


@operation("select", Select, draw=_draw_select, makes_origins=True)
def _select(at, indices):
    is_mask = indices and isinstance(indices[0], bool)
    return _chosen(at, [i for i, keep in enumerate(indices) if keep] if is_mask else indices)


def draws(weights, n, key):
    largest = 2 ** min(40, 62 - len(weights).bit_length())
    parts = [weight and max(1, round(weight / max(weights) * largest)) for weight in weights]
    sums = list(itertools.accumulate(parts))
    drawn = (fold(key, position) * sums[-1] >> 64 for position in range(n))
    return [sum(below <= number for below in sums) for number in drawn]


def _draw_sample(random, child):
    if not is_indexed(child) or count(child, "reorders") or not length_of(child):
        return None
    weights = 1, *(random.choice([0, 0.1, 1, 7]) for _ in range(length_of(child) - 1))
    return weights, random.choice([None, 0, 5, 50]), random.randint(0, 2)


@operation(
    "sample",
    Sample,
    draw=_draw_sample,
    build=lambda node, ds: ds.sample(*node.arguments[:2], seed=node.arguments[2]),
    random=True,
    varies=True,
    reorders=True,
    makes_origins=True,
)
def _sample(at, weights, n, seed):
    return _chosen(at, draws(weights, len(weights) if n is None else n, at.key_of_epoch(seed)))


def running_totals(elements):
    so_far = 0
    for number, element in enumerate(elements):
        so_far = (so_far + total(element)) % 1009
        if number % 3:
            yield so_far
    yield so_far


@operation(
    "apply",
    Apply,
    build=lambda node, ds: ds.apply(running_totals),
    indexed=False,
    scalar=True,
    makes_origins=True,
)
def _apply(at):
    rows = at.rows()
    return at.expanded([([value for value, _ in rows], rows[0][1] if rows else 0)], running_totals)
