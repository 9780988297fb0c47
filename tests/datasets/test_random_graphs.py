"""Random graphs give what the list model gives, however they are run."""

import json
import os
import random

import cloudpickle
import pytest
from model import Node, build, deal, expected, is_indexed, plain, random_graph

pytestmark = pytest.mark.filterwarnings(
    "ignore:.*(leaks into training|unequal again|input of zip|every rank)"
)

GRAPHS_PER_SEED = int(os.environ.get("SDBS_GRAPHS", "20"))


def graphs(seed):
    source = random.Random(seed)
    return [(random_graph(source, source.randint(1, 6)), source) for _ in range(GRAPHS_PER_SEED)]


@pytest.mark.parametrize("seed", range(15))
def test_every_thread_count_and_epoch(seed):
    for node, source in graphs(seed):
        ds = build(node)
        epochs = [expected(node, epoch) for epoch in range(2)]
        for threads in (0, 1, 4):
            loader = ds.loader(threads=threads, prefetch=source.choice([None, None, 0, 1, 5]))
            assert [plain(list(loader)), plain(list(loader))] == epochs, (node, threads)


@pytest.mark.parametrize("seed", range(20, 25))
def test_length_indexing_head_and_pickling(seed):
    for node, _ in graphs(seed):
        ds, elements = cloudpickle.loads(cloudpickle.dumps(build(node))), expected(node)
        assert plain(ds.head(4)) == elements[:4], node
        if is_indexed(node):
            assert len(ds) == len(elements), node
            assert plain([ds[i] for i in range(len(ds))[:30]]) == elements[:30], node
            assert not elements or plain(ds[-1]) == elements[-1], node


@pytest.mark.parametrize("seed", range(30, 40))
@pytest.mark.parametrize("remainder", ["keep", "drop", "pad"])
def test_ranks_dealt_back_together_are_the_whole(seed, remainder):
    for node, source in graphs(seed)[:20]:
        ranks, ds = source.randint(1, 5), build(node)
        whole = plain(list(ds))
        shares = [plain(list(ds.auto_shard(ranks, i, remainder=remainder))) for i in range(ranks)]
        assert shares == [deal(whole, ranks, i, remainder) for i in range(ranks)], node
        assert remainder == "keep" or len(set(map(len, shares))) == 1


def after_steps(loader, steps):
    iterator = iter(loader)
    taken = [plain(next(iterator)) for _ in range(steps)]
    return taken, json.loads(json.dumps(loader.state_dict()))


@pytest.mark.parametrize("seed", range(40, 50))
def test_resume_twice_from_random_steps(seed):
    for node, source in graphs(seed):
        ds, elements = build(node), expected(node, epoch=3)
        loader, seen = ds.loader(threads=2), []
        loader.set_epoch(3)
        for _ in range(2):
            taken, state = after_steps(loader, source.randint(0, len(elements) - len(seen)))
            seen += taken
            loader = ds.loader(threads=source.choice([0, 2]))
            loader.load_state_dict(state)
        assert seen + plain(list(loader)) == elements, node
        assert loader.epoch == 4


@pytest.mark.parametrize("seed", range(50, 60))
def test_resume_on_another_number_of_ranks(seed):
    for node, source in graphs(seed):
        if "auto_shard" in repr(node):
            continue
        before, after = source.randint(1, 4), source.randint(1, 4)
        remainder, whole = source.choice(["keep", "drop", "pad"]), expected(node)
        steps = source.randint(0, len(whole) // before)
        first = build(Node("auto_shard", (before, source.randrange(before), remainder), (node,)))
        _, state = after_steps(first.loader(), steps)
        for rank in range(after):
            loader = build(node).auto_shard(after, rank, remainder=remainder).loader()
            loader.load_state_dict(state)
            assert plain(list(loader)) == deal(whole, after, rank, remainder, steps * before), node
