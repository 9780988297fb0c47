"""Random graphs with ignore_errors and with_valid give what the list model gives."""

import json
import random

import pytest
from model import OPERATIONS, Node, build, deal, expected, is_indexed, plain, random_graph
from model.filling import BadRowError, draws_for_padding, keeps_marks

import sdbs

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(leaks into training|unequal again|input of zip|every rank)", "ignore:ignore_errors"
)

LATER = ["map", "random_map", "shuffle", "take", "skip", "shard", "filter", "batch", "repeat"]


def then(source, node, name):
    arguments = OPERATIONS[name].draw(source, node)
    return node if arguments is None else Node(name, arguments, (node,))


def runs(node):
    try:
        return [expected(node, epoch) for epoch in range(2)]
    except BadRowError:
        return None


def graphs(seed, count=30, later=LATER):
    """Each comes with its first two epochs."""
    source = random.Random(seed)
    while count:
        node = random_graph(source, source.randint(0, 4))
        for name in ["auto_shard", "map"][: source.choice([0, 0, 1, 2])]:
            node = then(source, node, name)
        node = Node("ignore_errors", (), (node,))
        for name in source.choices(later, k=source.randint(0, 2)):
            node = then(source, node, name)
        if epochs := runs(node):
            count -= 1
            yield node, epochs, source


@pytest.mark.parametrize("seed", range(3))
def test_every_thread_count_and_epoch(seed):
    for node, epochs, source in graphs(seed):
        for threads in (0, 1, 4):
            loader = build(node).loader(threads=threads, prefetch=source.choice([None, 0, 5]))
            assert [plain(list(loader)), plain(list(loader))] == epochs, (node, threads)


@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
def test_ranks_dealt_back_together_are_the_whole(remainder):
    for node, (whole, _), source in graphs(remainder):
        ranks, ds = source.randint(1, 5), build(node)
        shares = [plain(list(ds.auto_shard(ranks, i, remainder=remainder))) for i in range(ranks)]
        assert shares == [deal(whole, ranks, i, remainder) for i in range(ranks)], node


def states(loader):
    """The state before each step, and after the last."""
    iterator, saved = iter(loader), [loader.state_dict()]
    saved += [loader.state_dict() for _ in iterator]
    return json.loads(json.dumps(saved))


def resumed(ds, state):
    loader = ds.loader(threads=2)
    loader.load_state_dict(state)
    return plain(list(loader))


@pytest.mark.parametrize("seed", range(10, 12))
def test_resume_at_every_step(seed):
    for node, (whole, _), _ in graphs(seed, count=20):
        ds = build(node)
        for step, state in enumerate(states(ds.loader())[:40]):
            assert resumed(ds, state) == whole[step:], (node, step)


@pytest.mark.parametrize("seed", range(20, 23))
def test_a_state_moves_between_rank_counts_although_the_shard_came_first(seed):
    source, checked = random.Random(seed), 0
    while checked < 15:
        data = random_graph(source, source.randint(0, 3))
        if not is_indexed(data) or "auto_shard" in repr(data):
            continue

        def on_rank(*shard, data=data):
            node = Node("auto_shard", (*shard, "drop"), (data,))
            return Node("ignore_errors", (), (Node("random_map", (1,), (node,)),))

        if not (epochs := runs(on_rank(1, 0))):
            continue
        checked += 1
        before, after = source.randint(1, 4), source.randint(1, 4)
        for step, state in enumerate(states(build(on_rank(before, before - 1)).loader())[:8]):
            for rank in range(after):
                share = deal(epochs[0], after, rank, "drop", step * before)
                assert resumed(build(on_rank(after, rank)), state) == share, (data, step)


@pytest.mark.parametrize("seed", range(30, 34))
def test_with_valid_flags_what_was_put_in_or_says_that_it_cannot(seed):
    outcomes = set()
    for node, _, source in graphs(seed, later=[*LATER, "auto_shard", "auto_shard"]):
        flagged = Node("with_valid", (), (node,))
        outcomes.add(keeps_marks(node))
        if not keeps_marks(node):
            with pytest.raises(ValueError, match="cannot tell which rows"):
                build(flagged)
        elif not draws_for_padding(node):
            loader = build(flagged).loader(threads=source.choice([0, 3]))
            assert [plain(list(loader)), plain(list(loader))] == runs(flagged), node
    assert outcomes == {True, False}


@pytest.mark.parametrize("seed", range(40, 43))
def test_the_valid_rows_of_all_ranks_are_the_whole(seed):
    source = random.Random(seed)
    for _ in range(30):
        node, ranks = random_graph(source, source.randint(0, 4)), source.randint(1, 5)
        if "pad" in repr(node):
            continue
        shares = [
            plain(list(build(node).auto_shard(ranks, rank, remainder="pad").with_valid()))
            for rank in range(ranks)
        ]
        dealt = [pair for step in zip(*shares, strict=True) for pair in step]
        assert [value for value, valid in dealt if valid] == expected(node), node


def test_workers_give_the_same():
    with sdbs.LocalCluster(2) as cluster:
        for node, (whole, _), _ in graphs(50, count=12):
            if not is_indexed(node):
                continue
            assert plain(list(build(node).distribute(cluster))) == whole, node
            if keeps_marks(node) and not draws_for_padding(node):
                flagged = build(node).distribute(cluster).with_valid()
                assert plain(list(flagged)) == expected(Node("with_valid", (), (node,))), node
