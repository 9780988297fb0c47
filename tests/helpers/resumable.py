"""Graphs whose saved states are kept in states_v1.json: do not change them."""

import sdbs


def with_draw(n, rng):
    return [int(n), int(rng.bit_generator.random_raw() % 1000)]


def indexed():
    return sdbs.range(700).shuffle(seed=3).take(23).random_map(with_draw, seed=4).batch(4)


def stream():
    rows = sdbs.from_generator(lambda: range(30)).filter(lambda n: n % 4)
    return rows.shuffle(seed=5, buffer_size=6).random_map(with_draw).batch(3)


def across_ranks(ranks=3, rank=1):
    rows = sdbs.range(48).shuffle(seed=6).auto_shard(ranks, rank, remainder="drop")
    return rows.random_map(with_draw).batch(12 // ranks)


def of_one_rank():
    part, _ = sdbs.range(40).split(0.75, 0.25, seed=7)
    return part.shard_hint().repeat(2).random_map(with_draw).auto_shard(2, 1, policy="hint")
