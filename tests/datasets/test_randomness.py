import functools
import itertools
import math
from collections import Counter

import numpy as np
import pytest
from model import plain

import sdbs
from sdbs._random import generator


def bits(_, rng):
    return int(rng.bit_generator.random_raw())


def epoch_of(ds, epoch):
    loader = ds.loader()
    loader.set_epoch(epoch)
    return plain(list(loader))


def test_orders_and_draws_that_must_never_change():
    """Saved states, and users' experiments, rely on these from release to release."""
    assert epoch_of(sdbs.range(10).shuffle(), 0) == [5, 1, 3, 7, 4, 9, 6, 0, 2, 8]
    assert epoch_of(sdbs.range(10).shuffle(seed=1), 1) == [6, 1, 8, 0, 4, 2, 7, 5, 9, 3]
    assert sdbs.range(1000).shuffle(seed=7).head(6) == [842, 768, 624, 206, 208, 991]
    assert sdbs.range(10**15).shuffle().head(3) == [123255976772649, 5289792087603, 548949646814102]
    stream = sdbs.from_generator(lambda: range(10))
    assert list(stream.shuffle(buffer_size=4)) == [2, 3, 0, 4, 7, 5, 9, 1, 6, 8]
    assert list(map(list, sdbs.range(10).split(0.7, 0.3))) == [[1, 9, 0, 3, 7, 6, 5], [2, 4, 8]]
    assert list(sdbs.range(2).random_map(bits, seed=3).repeat(2)) == [
        704824282482980787,
        16465167572955217726,
        17643130430462116408,
        15665220172730477036,
    ]


@pytest.mark.parametrize("power", range(18))
def test_a_shuffle_is_a_bijection(power):
    for length in (2**power - 1, 2**power, 2**power + 1):
        batches = list(sdbs.range(length).shuffle(seed=power).batch(4096))
        order = np.concatenate(batches) if length else batches
        np.testing.assert_array_equal(np.sort(order), np.arange(length))


def assert_uniform(counts, cells):
    """Within five standard deviations of the chi-squared distribution's mean."""
    counts = np.array(list(counts))
    assert len(counts) == cells
    statistic = ((counts - counts.mean()) ** 2).sum() / counts.mean()
    assert abs(statistic - (cells - 1)) < 5 * math.sqrt(2 * (cells - 1))


@pytest.mark.parametrize("length", [3, 4, 5])
def test_all_orders_are_about_equally_likely(length):
    orders = (sdbs.range(length).shuffle(seed=seed).batch(length)[0] for seed in range(2400))
    assert_uniform(Counter(map(tuple, orders)).values(), math.factorial(length))


@pytest.mark.parametrize("length", [257, 1000, 2**16 + 1])
def test_neighbours_are_independent(length):
    order = sdbs.range(length).shuffle().take(200).repeat(200).batch(10**6)[0].reshape(-1, 2)
    steps = (order[:, 1] - order[:, 0]) % length - 1
    assert_uniform(np.bincount(steps * 32 // (length - 1)), 32)


def test_rows_sorted_by_label_are_mixed_from_the_first_batch():
    first = sdbs.from_arrays(np.repeat(np.arange(10), 100_000)).shuffle().batch(1000)[0]
    assert_uniform(np.bincount(first), 10)


def test_seeds_and_epochs_are_hashed_and_not_added():
    pairs = list(itertools.product(range(3), range(3)))
    orders = {tuple(epoch_of(sdbs.range(20).shuffle(seed=s), e)) for s, e in pairs}
    assert len(orders) == len(pairs)


def test_no_two_elements_ranks_stages_or_epochs_share_draws():
    def second(first, rng):
        return [first, bits(first, rng)]

    ds = sdbs.range(30).repeat(2).auto_shard
    draws = [
        draw
        for rank, epoch in itertools.product(range(3), range(2))
        for pair in epoch_of(ds(3, rank).random_map(bits).random_map(second), epoch)
        for draw in pair
    ]
    assert len(set(draws)) == len(draws) == 2 * 2 * 60


def test_the_generator_can_spawn():
    ds = sdbs.range(2).random_map(lambda _, rng: [child.random() for child in rng.spawn(2)])
    assert ds[0] == ds[0]
    assert len({*ds[0], *ds[1]}) == 4


def test_a_split_is_disjoint_complete_and_the_same_in_every_epoch():
    parts = sdbs.range(1001).split(0.8, 0.1, 0.1, seed=5)
    assert [len(part) for part in parts] == [801, 100, 100]
    assert sorted(itertools.chain(*parts)) == list(range(1001))
    assert epoch_of(parts[1], 0) == epoch_of(parts[1], 7)


def test_augmenting_first_does_not_change_a_split_or_a_fixed_order():
    rows = sdbs.range(300)
    augmented = rows.random_map(lambda n, _: n)
    assert list(augmented.split(0.8, 0.2)[0]) == list(rows.split(0.8, 0.2)[0])
    assert list(augmented.shuffle(reshuffle=False)) == list(rows.shuffle(reshuffle=False))


@pytest.mark.filterwarnings("error")
def test_zip_warns_where_its_inputs_look_paired_and_are_not():
    rows = sdbs.range(9)
    shuffled, drawn = rows.shuffle(), rows.random_map(bits)
    with pytest.warns(UserWarning, match="shuffle after zip"):
        sdbs.zip(shuffled.map(int), rows, shuffled)
    with pytest.warns(UserWarning, match="other draws"):
        sdbs.zip(drawn.map(int), drawn)
    sdbs.zip(shuffled, rows.shuffle(seed=1))
    assert all(a != b for a, b in sdbs.zip(drawn, rows.random_map(bits)))


def many_draws(rng):
    """The first leaves half of a 64-bit word behind, which must not reach the next row."""
    children = rng.spawn(2)
    return int(rng.integers(2**32, dtype=np.uint32)), rng.random(), children[1].random()


@pytest.mark.parametrize("threads", [0, 3])
def test_a_reused_generator_draws_as_a_new_one_does(threads):
    def twice(_, rng):
        return many_draws(rng), many_draws(generator(rng.bit_generator.seed_seq._key))

    pairs = list(sdbs.range(50).random_map(twice).loader(threads=threads))
    assert all(got == expected for got, expected in pairs)
    assert len(set(pairs)) == 50


@pytest.mark.parametrize(
    "keep",
    [
        lambda rng: rng.random,
        lambda rng: np.random.Generator(rng.bit_generator).random,
        lambda rng: functools.partial(first_of_child, rng.bit_generator.seed_seq),
    ],
    ids=["generator", "bit generator", "seed"],
)
def test_a_generator_that_the_function_keeps_stays_its_own(keep):
    at_once = sdbs.range(20).random_map(lambda _, rng: keep(rng)())
    later = sdbs.range(20).random_map(lambda i, rng: keep(rng) if i % 3 else keep(rng)())
    kept = list(later.loader(threads=1))
    assert [draw() if callable(draw) else draw for draw in kept] == list(at_once)


def first_of_child(seed):
    return int(seed.spawn(1)[0].generate_state(1)[0])


def test_a_random_map_inside_another_leaves_its_generator_alone():
    inner = sdbs.range(3).random_map(bits, seed=5)
    nested = sdbs.range(5).random_map(lambda i, rng: inner.head(3) and bits(i, rng))
    assert list(nested) == list(sdbs.range(5).random_map(bits))
