import itertools

import numpy as np
import pytest
from model import plain
from model.sequences import turns

import sdbs

APART = 10**15


def numbered(lengths):
    """Row k of input i is i * APART + k."""
    return [sdbs.range(i * APART, i * APART + length) for i, length in enumerate(lengths)]


def as_stream(ds):
    return ds.filter(lambda _: True)


def everything(ds):
    return np.concatenate(list(ds.batch(1 << 16)))


def test_the_order_never_changes():
    ds = sdbs.mix([sdbs.range(100), sdbs.range(100, 200)], [0.7, 0.3], seed=1)
    assert (len(ds), plain(ds.head(12))) == (147, [100, 101, 102, 0, 103, 1, 2, 3, 104, 4, 5, 105])


@pytest.mark.parametrize("position", [0, 128 * 10**9, 2**61])
def test_any_position_is_as_in_the_model(position):
    weights = [0.5, 0, 1e-3, 7, 2, 0.25, 3]
    inputs = [ds.repeat() for ds in numbered([10**6] * 7)]
    ds = sdbs.mix(inputs, weights, seed=2**64 - 1, until=None).skip(position)
    model = itertools.islice(turns(weights, 2**64 - 1, position // 128), 1000)
    assert plain(ds.head(1000)) == [i * APART + turn % 10**6 for i, turn in model]


@pytest.mark.parametrize("weights", [[1, 1], [0.7, 0.3], [5, 3, 1, 1], list(range(1, 101))])
def test_every_run_of_ten_thousand_holds_the_shares(weights):
    inputs = everything(sdbs.mix(numbered([10**6] * len(weights)), weights, until=50_000)) // APART
    for number, weight in enumerate(weights):
        so_far = np.cumsum(inputs == number)
        held = so_far[10_000:] - so_far[:-10_000]
        assert abs(held - 10_000 * weight / sum(weights)).max() < 100


def test_a_weight_of_one_in_a_million_is_honoured():
    rows = everything(sdbs.mix(numbered([10**7] * 2), [1 - 1e-6, 1e-6], until=5 * 10**6))
    assert (rows[rows >= APART] - APART).tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("ranks", [2, 3, 8, 64, 128, 256])
def test_every_rank_sees_the_mix(ranks):
    ds = sdbs.mix(numbered([10**7] * 2), until=2000 * ranks)
    by_rank = (everything(ds) // APART).reshape(-1, ranks).mean(axis=0)
    assert abs(by_rank - 0.5).max() < 0.05


@pytest.mark.parametrize("kind", [lambda ds: ds, as_stream], ids=["indexed", "stream"])
@pytest.mark.parametrize("lengths", [(1, 1, 1), (300, 40, 7), (5, 900, 128)])
def test_where_it_ends(kind, lengths):
    inputs, weights = [kind(ds) for ds in numbered(lengths)], [3, 2, 1]
    endless = plain(sdbs.mix(inputs, weights, until=None).head(4000))
    first, whole, some = (
        plain(list(sdbs.mix(inputs, weights, until=u))) for u in ("first", "all", 77)
    )
    assert (first, whole, some) == (endless[: len(first)], endless[: len(whole)], endless[:77])
    assert len(set(first)) == len(first)
    assert endless[len(first)] in first
    assert len(set(whole)) == sum(lengths) > len(set(whole[:-1]))


def test_a_repetition_is_reshuffled_and_draws_anew_while_the_turns_stay():
    small = sdbs.range(30).shuffle().random_map(lambda n, rng: (n, rng.integers(APART)))
    ds = sdbs.mix([small, sdbs.range(-999, 0).map(lambda n: (n, 0))], until=256)
    epochs = [np.array(list(ds)) for _ in range(2)]
    assert ((epochs[0][:, 0] < 0) == (epochs[1][:, 0] < 0)).all()
    rows = np.concatenate([epoch[epoch[:, 0] >= 0][:120] for epoch in epochs]).reshape(8, 30, 2)
    assert (np.sort(rows[..., 0]) == np.arange(30)).all()
    assert len({tuple(order) for order in rows[..., 0]}) == 8
    assert len(np.unique(rows[..., 1])) == 240


def test_one_dataset_given_twice_gets_other_draws_after_the_mix():
    ds = sdbs.mix([sdbs.range(5)] * 2, until=100).random_map(lambda _, rng: rng.integers(APART))
    assert len(set(ds)) == 100


@pytest.mark.parametrize("until", ["first", "all"])
@pytest.mark.parametrize("unread", [sdbs.range(0), sdbs.from_generator(lambda: 1 / 0)])
def test_an_input_of_weight_zero_is_never_read_and_ends_nothing(until, unread):
    assert plain(list(sdbs.mix([unread, sdbs.range(200)], [0, 2], until=until))) == [*range(200)]


@pytest.mark.parametrize("until", ["first", "all", 500, None])
@pytest.mark.parametrize(
    "empty", [sdbs.range(0), as_stream(sdbs.range(0)), sdbs.from_sequence([[]]).pack(4)]
)
def test_an_empty_input_is_refused(until, empty):
    with pytest.raises(ValueError, match=r"input 1 of mix, .* is empty.*the weight 0"):
        sdbs.mix([sdbs.range(200), empty], until=until).head(300)


def test_endless_inputs():
    endless = sdbs.range(3).repeat()
    assert set(sdbs.mix([endless, sdbs.range(10, 200)])) == {0, 1, 2, *range(10, 200)}
    with pytest.raises(TypeError, match="endless"):
        len(sdbs.mix([endless, endless]))
    with pytest.raises(ValueError, match="input 0 of mix is endless"):
        sdbs.mix([endless, sdbs.range(3)], until="all")


@pytest.mark.parametrize("kind", [lambda ds: ds, as_stream], ids=["indexed", "stream"])
def test_a_failure_comes_after_all_that_is_before_it(kind):
    good = plain(list(sdbs.mix(numbered([300, 300]))))
    a, b = numbered([300, 300])
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(sdbs.mix([kind(a.map(lambda n: n + 0 // int(n - 150))), b]))
    assert seen == good[: good.index(150)]


def test_a_thousand_inputs():
    ds = sdbs.mix([each.shuffle() for each in numbered([50] * 1000)], until=20_000)
    assert set(np.bincount(everything(ds) // APART)) <= set(range(17, 24))


def saved_by(**changes):
    arguments = {"lengths": [500, 500], "weights": [0.7, 0.3], "until": 400} | changes
    return sdbs.mix(numbered(arguments.pop("lengths")), **arguments).loader()


@pytest.mark.parametrize(
    "change", [{"weights": [0.7, 0.3001]}, {"lengths": [500, 501]}, {"until": "all"}, {"seed": 1}]
)
def test_a_state_of_another_mix_is_refused(change):
    with pytest.raises(ValueError, match="another shape"):
        saved_by(**change).load_state_dict(saved_by().state_dict())


def test_weights_in_the_same_ratio_are_the_same_mix():
    assert saved_by(weights=np.array([70, 30])).state_dict() == saved_by().state_dict()


def test_printing_shows_shares_rows_and_repetitions():
    packed = sdbs.from_sequence([[1] * 80]).pack(4)
    ds = sdbs.mix([sdbs.range(9000), packed.shuffle()], [3, 1], until=1280).batch(8)
    for shown in repr(ds), ds._repr_html_():
        assert "input 0: 75% of the rows, 960 used of 9,000, 0.11 repetitions" in shown
        assert "input 1: 25% of the rows, 320 used of 20, 16.00 repetitions" in shown


def test_printing_fills_no_cache():
    rows = sdbs.range(10).map(lambda n: [n] * 4).cache()
    ds = sdbs.mix([rows.pack(4)], until=25)
    assert repr(ds).endswith("100% of the rows, 25 used")
    assert rows.cache_stats().rows == 0
    len(ds)
    assert "25 used of 10, 2.50 repetitions" in repr(ds)


@pytest.mark.parametrize(
    ("arguments", "error", "complaint"),
    [
        ({"datasets": []}, ValueError, "at least one"),
        ({"datasets": sdbs.range(3)}, TypeError, "a list of datasets"),
        ({"datasets": [[1, 2]]}, TypeError, "takes sdbs datasets"),
        ({"weights": [1]}, ValueError, "1 weights for 2 datasets"),
        ({"weights": [0, 0]}, ValueError, "cannot all be 0"),
        ({"weights": [1, -1]}, ValueError, "not negative"),
        ({"weights": [1, float("nan")]}, ValueError, "finite"),
        ({"weights": [1, "2"]}, TypeError, "must be a number"),
        ({"weights": {0: 1, 1: 1}}, TypeError, "a list of numbers"),
        ({"until": "last"}, ValueError, "until must be one of"),
        ({"until": 1e6}, TypeError, "until must be an integer"),
        ({"until": -1}, ValueError, "at least 0"),
        (
            {"datasets": numbered([5, 10**14]), "weights": [1, 1e-9], "until": "all"},
            ValueError,
            "limit",
        ),
    ],
)
def test_refusals_name_the_cause(arguments, error, complaint):
    with pytest.raises(error, match=complaint):
        sdbs.mix(**{"datasets": numbered([3, 3])} | arguments)
