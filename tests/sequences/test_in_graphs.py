"""Random graphs that end with each operation give what the model gives, however they are run."""

import json
import random

import pytest
from model import OPERATIONS, Node, build, deal, expected, is_indexed, plain, random_node

import sdbs

pytestmark = [
    pytest.mark.filterwarnings("ignore:.*(leaks into|unequal again|input of zip|every rank)"),
    pytest.mark.parametrize(
        "name", ["tokens", "mix", "pack", "bucket", "select", "sample", "apply"]
    ),
]


def nodes(name, purpose, number, fits=lambda node: True):
    source, found = random.Random(name + purpose), []
    while len(found) < number:
        node = random_node(source, name, source.randint(1, 3))
        if fits(node) and 2 < len(expected(node)) <= 60:
            found.append(node)
    return found


def states(loader):
    """The state before each element, and after the last."""
    saved = [loader.state_dict()] + [loader.state_dict() for _ in loader]
    return json.loads(json.dumps(saved))


def test_resume_at_every_step(name):
    for node in nodes(name, "resume", 5):
        node = Node("random_map", (1,), (node,))
        ds, elements = build(node), expected(node, epoch=2)
        first = ds.loader()
        first.set_epoch(2)
        for step, state in enumerate(states(first)):
            loader = ds.loader(threads=step % 2 * 2)
            loader.load_state_dict(state)
            assert plain(list(loader)) == elements[step:], (node, step)


def test_every_state_moves_to_another_number_of_ranks(name):
    for node in nodes(name, "ranks", 4, lambda node: "auto_shard" not in repr(node)):
        ds, whole = build(node), expected(node)
        for step, state in enumerate(states(ds.auto_shard(3, 1, remainder="drop").loader())):
            for rank in range(2):
                loader = ds.auto_shard(2, rank, remainder="pad").loader(threads=0)
                loader.load_state_dict(state)
                assert plain(list(loader)) == deal(whole, 2, rank, "pad", 3 * step), (node, step)


def test_a_cache_keeps_the_rows_and_their_draws_or_is_refused(name):
    if name in ("bucket", "sample"):
        with pytest.raises(ValueError, match=f"after {name}.* would freeze"):
            build(nodes(name, "cache", 1)[0]).cache()
        return
    for node in nodes(name, "cache", 5, lambda node: OPERATIONS["cache"].draw(None, node) == ()):
        drawn = Node("random_map", (0,), (Node("cache", (), (node,)),))
        loader = build(drawn).loader()
        assert [plain(list(loader)) for _ in range(2)] == [expected(drawn, e) for e in range(2)]


@pytest.fixture(scope="module")
def cluster():
    with sdbs.LocalCluster(2) as started:
        yield started


def test_workers_yield_the_same(name, cluster):
    for node in nodes(name, "distribute", 4):
        policy = "dynamic" if is_indexed(node) else "data"
        loader = build(node).distribute(cluster, policy=policy).loader()
        order = list if is_indexed(node) else lambda rows: sorted(rows, key=repr)
        for epoch in range(2):
            assert order(plain(list(loader))) == order(expected(node, epoch)), node
