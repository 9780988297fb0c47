"""What ignore_errors replaces, drops, reports and refuses."""

import errno
import gc
import gzip
import pickle
import warnings
import weakref

import numpy as np
import pytest

import sdbs

pytestmark = pytest.mark.filterwarnings("ignore:ignore_errors.. (took|dropped)")


def failing(bad, error=ValueError):
    def check(x):
        if int(x) in bad:
            raise error(f"bad {x}") if isinstance(error, type) else error
        return x

    return check


def stream(count):
    return sdbs.from_generator(lambda: range(count))


@pytest.fixture(params=[0, 3])
def read(request):
    return lambda ds: list(ds.loader(threads=request.param))


def test_another_element_stands_in_and_the_choice_never_changes(read):
    ds = sdbs.range(1000).map(failing({3, 500, 999})).ignore_errors()
    rows = read(ds)
    assert len(ds) == len(rows) == 1000
    assert {i: x for i, x in enumerate(rows) if i != x} == {3: 631, 500: 418, 999: 6}
    assert [ds[i] for i in (3, 4, -1)] == [rows[3], 4, rows[-1]]


def test_without_failures_it_changes_neither_order_nor_draws():
    def draws(ds):
        return list(ds.shuffle(seed=1).random_map(lambda x, rng: (x, rng.random())))

    assert draws(sdbs.range(50).ignore_errors()) == draws(sdbs.range(50))


def test_stand_ins_are_spread_over_the_data():
    rows = list(sdbs.range(4000).map(failing(range(2000))).ignore_errors(limit=1))
    counts = np.bincount((np.array(rows[:2000]) - 2000) // 200)
    assert len(counts) == 10 and counts.min() > 150 and counts.max() < 250


def test_stand_ins_come_from_all_ranks_but_not_from_outside_a_shard_of_the_users():
    check = failing(range(0, 400, 8))
    own = sdbs.range(400).auto_shard(4, 0).map(check).ignore_errors(limit=1)
    fold = sdbs.range(400).shard(4, 0).map(check).ignore_errors(limit=1)
    assert {x % 4 for x in own} == {0, 1, 2, 3}
    assert {x % 4 for x in fold} == {0}


def test_a_rank_makes_only_its_own_elements():
    seen = []
    list(sdbs.range(40).auto_shard(4, 1).map(seen.append).ignore_errors())
    assert sorted(seen) == list(range(1, 40, 4))


def test_failures_waste_little_of_the_work_before_them():
    seen = []
    ds = sdbs.range(4096).map(lambda x: seen.append(x) or x).map(failing(range(0, 4096, 16)))
    assert len(next(iter(ds.ignore_errors(limit=1).batch(4096).loader(threads=0)))) == 4096
    assert len(seen) < 4 * 4096


def test_rows_stay_paired_through_zip_and_a_batch(read):
    images = np.arange(300, dtype=np.float32).repeat(50).reshape(300, 50)
    pairs = sdbs.zip(sdbs.from_arrays(images), sdbs.range(300).map(failing({7, 64, 65})))
    for image, label in read(pairs.ignore_errors().batch(32)):
        assert (image == label[:, None]).all() and not {7, 64, 65} & set(label)


@pytest.mark.filterwarnings("ignore:.*starts afresh")
def test_after_a_cache_a_bad_row_is_tried_again_and_never_stored(tmp_path):
    bad = {5}
    ds = sdbs.range(20).map(lambda x: failing(bad)(x)).cache(tmp_path, key="k").ignore_errors()
    assert 5 not in list(ds)
    bad.clear()
    assert list(ds) == list(range(20))


def test_only_the_bad_records_of_an_indexed_file_are_replaced(tmp_path, read):
    lines = ["{oops" if n in (5, 6, 150) else str(n) for n in range(200)]
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    ds = sdbs.from_jsonl(tmp_path / "a.jsonl").shuffle().ignore_errors().with_valid().batch(64)
    kept = [n for rows, valid in read(ds) for n in rows[valid]]
    assert sorted(kept) == [n for n in range(200) if n not in (5, 6, 150)]


def test_endless_data(read):
    rows = read(sdbs.range(10).repeat().map(failing({4})).ignore_errors(limit=0.5).take(100))
    assert [x for i, x in enumerate(rows) if i % 10 != 4] == [0, 1, 2, 3, 5, 6, 7, 8, 9] * 10
    assert 4 not in rows


BAD = {0, 7, 8, 29}
GOOD = [x for x in range(30) if x not in BAD]
check = failing(BAD)


@pytest.mark.parametrize(
    "make",
    [
        lambda: stream(30).map(check),
        lambda: stream(30).map(check, threads=1).map(int),
        lambda: stream(30).random_map(lambda x, rng: check(x)),
        lambda: stream(30).filter(lambda x: check(x) >= 0),
        lambda: stream(30).flat_map(lambda x: [check(x)]),
        lambda: stream(30).map(check).flat_map(lambda x: [x]),
        lambda: stream(30).map(check).shuffle(buffer_size=1),
        lambda: stream(40).map(check).take(30),
        lambda: stream(10).map(check).concatenate(sdbs.range(10, 30).map(check)),
        lambda: sdbs.range(30).map(check).filter(lambda x: True),
        lambda: stream(30).map(check).apply(lambda rows: rows),
        lambda: sdbs.mix([stream(30).map(check)]),
        lambda: sdbs.zip(stream(30).map(check), sdbs.range(30)).map(lambda pair: pair[1]),
        lambda: sdbs.zip(stream(30), sdbs.range(30).map(check)).map(lambda pair: pair[0]),
    ],
)
def test_a_stream_drops_the_element_wherever_it_failed(make, read):
    assert read(make().ignore_errors()) == GOOD


def test_a_stream_is_sharded_after_its_failures_are_dropped(read):
    ds = stream(30).map(check).ignore_errors()
    shares = [read(ds.auto_shard(3, rank, remainder="drop")) for rank in range(3)]
    assert shares == [GOOD[:24][rank::3] for rank in range(3)]


def test_dropping_after_equal_shares_warns_and_ties_the_state_to_the_rank():
    with pytest.warns(UserWarning, match="unequal again"):
        ds = stream(30).auto_shard(3, 1, remainder="drop").map(check).ignore_errors()
    assert list(ds) == [x for x in GOOD if x % 3 == 1]
    assert ds.loader().state_dict()["shards"] == [[3, 1]]


@pytest.mark.parametrize("interleave", [1, 3])
def test_the_rest_of_a_damaged_file_is_dropped(tmp_path, read, interleave):
    (tmp_path / "a.jsonl").write_text("1\n2\n")
    (tmp_path / "b.jsonl").write_text("3\n{oops\n4\n")
    (tmp_path / "c.jsonl.gz").write_bytes(b"not gzip at all")
    (tmp_path / "d.jsonl.gz").write_bytes(gzip.compress(b"5\n6\n"))
    ds = sdbs.read_jsonl(tmp_path / "*", interleave=interleave).ignore_errors()
    assert sorted(read(ds)) == [1, 2, 3, 5, 6]
    loader = ds.loader()
    list(loader)
    messages = sorted(failure.message for failure in loader.stats().errors.first)
    assert len(messages) == 2 and "b.jsonl" in messages[0] and "c.jsonl.gz" in messages[1]


def test_files_that_fail_to_open_leave_the_same_order_on_any_threads(tmp_path):
    for n in range(4):
        (tmp_path / f"{n}.txt").write_text("".join(f"{n}{i}\n" for i in range(n + 2)))
    paths = [tmp_path / "0.txt", None, *(tmp_path / f"{n}.txt" for n in (1, 9, 2, 3))]
    ds = sdbs.read_lines(sdbs.from_sequence(paths), interleave=2)
    ds = ds.ignore_errors((TypeError, FileNotFoundError))
    assert list(ds.loader(threads=0)) == list(ds.loader(threads=2))
    assert len(list(ds)) == 2 + 3 + 4 + 5


def test_a_damaged_file_in_one_input_of_zip_raises_rather_than_shift_the_pairs(tmp_path):
    (tmp_path / "a.jsonl").write_text("0\n{oops\n2\n")
    (tmp_path / "b.jsonl").write_text("3\n4\n")
    with pytest.raises(sdbs.CorruptDataError):
        list(sdbs.zip(sdbs.read_jsonl(tmp_path / "*"), sdbs.range(5)).ignore_errors())


def test_a_generator_that_fails_raises_since_nothing_would_follow():
    with pytest.raises(ValueError, match="bad 7"):
        list(sdbs.from_generator(lambda: map(failing({7}), range(30))).ignore_errors())


def test_after_batch_it_warns_and_acts_on_whole_batches(read):
    with pytest.warns(UserWarning, match="replaces a whole batch"):
        replaced = sdbs.range(12).map(failing({5})).batch(4).map(list).ignore_errors()
    with pytest.warns(UserWarning, match="drops a whole batch"):
        dropped = stream(12).map(failing({5})).batch(4).map(list).ignore_errors()
    with pytest.warns(UserWarning, match="drops a whole batch"):
        uncollated = stream(12).batch(4, collate=lambda rows: [*map(failing({5}), rows)])
        uncollated = uncollated.ignore_errors()
    ends = [[0, 1, 2, 3], [8, 9, 10, 11]]
    assert read(dropped) == read(uncollated) == read(replaced)[::2] == ends
    assert read(replaced)[1] in ends


@pytest.mark.parametrize("source", [sdbs.range, stream])
class TestEitherKind:
    def test_other_classes_raise_at_their_place(self, source):
        seen = []
        with pytest.raises(KeyError):
            seen.extend(source(20).map(failing({9}, KeyError)).ignore_errors((ValueError, OSError)))
        assert seen == list(range(9))

    def test_a_later_stage_takes_what_an_earlier_one_does_not(self, source):
        ds = source(20).map(failing({3}, KeyError)).map(failing({9}))
        loader = ds.ignore_errors(ValueError).ignore_errors(KeyError).loader()
        assert set(loader) == set(range(20)) - {3, 9}
        assert {failure.type for failure in loader.stats().errors.first} == {KeyError, ValueError}

    def test_later_failures_are_not_its_own(self, source):
        with pytest.raises(ValueError, match="bad 3"):
            list(source(20).ignore_errors().map(failing({3})))

    @pytest.mark.parametrize("error", [KeyboardInterrupt, SystemExit])
    def test_an_interrupt_is_never_ignored(self, source, error):
        with pytest.raises(error):
            list(source(20).map(failing({3}, error)).ignore_errors().loader(threads=0))

    @pytest.mark.parametrize(
        ("error", "named"),
        [
            (lambda: OSError(errno.EIO, "disk"), OSError),
            (lambda: FileNotFoundError(errno.ENOENT, "gone"), FileNotFoundError),
            (lambda: TimeoutError("slow"), OSError),
            (MemoryError, MemoryError),
            (lambda: ModuleNotFoundError("PIL"), ImportError),
            (lambda: sdbs.ServiceError("lost"), sdbs.ServiceError),
        ],
    )
    def test_a_failure_of_the_system_is_ignored_only_by_name(self, source, error, named):
        ds = source(20).map(failing({3}, error()))
        with pytest.raises(type(error())) as caught:
            list(ds.ignore_errors((Exception, sdbs.Error)))
        assert "to `errors`" in caught.value.__notes__[-1]
        assert 3 not in list(ds.ignore_errors((ValueError, named)))

    def test_an_oserror_without_an_errno_is_the_datas(self, source):
        assert 3 not in list(source(20).map(failing({3}, OSError)).ignore_errors())

    def test_it_warns_of_five_and_counts_all_anew_in_each_pass(self, source):
        ds = source(5000).map(failing(range(99, 5000, 200)[:24])).ignore_errors()
        loader = ds.loader(threads=0)
        count = 24 + (source is sdbs.range)  # one stand-in is bad too
        assert not loader.stats().errors
        for _ in range(2):
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                list(loader)
            messages = [str(warning.message) for warning in caught]
            assert len(messages) == 5 and "only counted" in messages[-1]
            assert "ValueError: bad 99 (in map(check), at element 99: " in messages[0]
            errors = loader.stats().errors
            assert (errors.count, len(errors.first)) == (count, 20)
            assert errors.first[0].place.startswith("in map(check), at element 99: ")
            assert f"{count} failures ignored" in str(loader.stats())

    def test_past_the_limit_it_raises_the_latest(self, source):
        ds = source(10_000).map(failing(range(20, 10_000, 20)))
        loader = ds.ignore_errors().loader(threads=0)
        with pytest.raises(ValueError, match="bad 220" if source is stream else "bad") as caught:
            list(loader)
        assert "gave up, since 11 of " in caught.value.__notes__[-1]
        assert loader.stats().errors.count == 10
        assert len(list(ds.ignore_errors(limit=0.1))) > 9_500

    def test_ten_failures_pass_under_any_limit(self, source):
        ds = source(100_000).map(failing(range(10))).ignore_errors(limit=0)
        assert min(ds.head(100)) == 10

    def test_a_function_that_always_fails_raises_at_once(self, source, read):
        with pytest.raises(ZeroDivisionError):
            read(source(100).repeat().map(lambda x: 1 // 0).ignore_errors())

    def test_an_ignored_failure_keeps_nothing_alive(self, source):
        held = []

        def load(x):
            pixels = np.zeros(10)
            held.append(weakref.ref(pixels))
            return failing({3})(x)

        loader = source(10).map(load).ignore_errors().loader()
        list(loader)
        gc.collect()
        assert loader.stats().errors.count == 1 and not any(each() is not None for each in held)

    def test_a_warning_that_is_an_error_ends_the_pass(self, source):
        with warnings.catch_warnings(), pytest.raises(UserWarning, match="bad 3"):
            warnings.simplefilter("error")
            list(source(10).map(failing({3})).ignore_errors())


def test_a_full_shuffle_buffer_counts_toward_the_elements_so_far():
    ds = stream(20_000).map(failing(range(500, 20_000, 500))).shuffle(buffer_size=20_000)
    assert len(list(ds.ignore_errors())) == 20_000 - 39


@pytest.mark.parametrize("length", [1, 5])
def test_with_no_good_element_it_raises_under_any_limit(length):
    with pytest.raises(ValueError, match="bad"):
        list(sdbs.range(length).map(failing(range(5))).ignore_errors(limit=1))


def test_it_pickles_and_prints():
    ds = sdbs.from_sequence(["1", "x", "3"]).map(int).ignore_errors(ValueError)
    assert list(pickle.loads(pickle.dumps(ds))) == list(ds)
    assert repr(ds).endswith("map(int) -> ignore_errors(ValueError)>")


def test_workers_drop_from_a_stream_and_share_one_limit_between_splits():
    with sdbs.LocalCluster(1) as cluster:
        rows = sdbs.range(2000).filter(bool)
        few = rows.map(failing({5, 700})).ignore_errors().distribute(cluster)
        assert sorted(few) == [x for x in range(1, 2000) if x not in (5, 700)]
        with pytest.raises(ValueError, match="bad"):
            list(rows.map(failing(range(2000))).ignore_errors().distribute(cluster))
        with pytest.raises(ValueError, match="before distribute"):
            rows.distribute(cluster).ignore_errors()


def test_an_indexed_cache_may_not_follow_but_a_streams_may():
    with pytest.raises(ValueError, match="store each stand-in for good"):
        sdbs.range(30).map(check).ignore_errors().map(int).cache()
    assert list(stream(30).map(check).ignore_errors().cache().map(int).cache()) == GOOD


def test_it_warns_where_a_stand_in_would_leak_or_part_a_pair():
    ds = sdbs.range(30).ignore_errors()
    with pytest.warns(UserWarning, match="leaks into training"):
        ds.split(0.5, 0.5)
    with pytest.warns(UserWarning, match="no longer paired"):
        sdbs.zip(ds, sdbs.range(30))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"errors": ValueError("x")}, TypeError),
        ({"errors": BaseException}, TypeError),
        ({"errors": ()}, TypeError),
        ({"errors": 0.05}, TypeError),
        ({"limit": None}, TypeError),
        ({"limit": True}, TypeError),
        ({"limit": 10}, ValueError),
        ({"limit": -0.1}, ValueError),
        ({"limit": float("nan")}, ValueError),
    ],
)
def test_bad_arguments(arguments, error):
    with pytest.raises(error, match=next(iter(arguments))):
        sdbs.range(3).ignore_errors(**arguments)
