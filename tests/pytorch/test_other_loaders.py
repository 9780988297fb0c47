"""A pipeline inside PyTorch's own loader."""

import contextlib
import itertools
import warnings

import pytest
from torch_cases import data, torch

import sdbs

pytestmark = pytest.mark.filterwarnings("ignore:.*(fork|worker processes in total)")

ALL = list(range(12))
SHUFFLED = sdbs.range(12).shuffle(seed=0)


class Returns(data.IterableDataset):
    def __init__(self, pipeline):
        self.pipeline = pipeline

    def __iter__(self):
        return iter(self.pipeline)


class Converts(Returns):
    def __iter__(self):
        return map(int, self.pipeline)


class Delegates(Returns):
    def __iter__(self):
        yield from self.pipeline


class Loops(Returns):
    def __iter__(self):
        for row in self.pipeline:  # noqa: UP028
            yield row


def worker():
    return data.get_worker_info().id


class DividedByAHelper(Returns):
    def __iter__(self):
        return itertools.islice(self.pipeline, worker(), None, 2)


class DividedInPlainSight(Returns):
    def __iter__(self):
        return itertools.islice(self.pipeline, data.get_worker_info().id, None, 2)


class Sharded(Returns):
    def __iter__(self):
        return iter(self.pipeline.shard(2, worker()))


class ChosenByAProperty(data.IterableDataset):
    parts = sdbs.range(6), sdbs.range(12).skip(6)

    @property
    def pipeline(self):
        return self.parts[worker()]

    def __iter__(self):
        return iter(self.pipeline)


class LooksUp(Returns):
    def __iter__(self):
        return (list(self.pipeline)[at] for at in range(worker(), 12, 2))


class Indexes(data.Dataset):
    def __len__(self):
        return 12

    def __getitem__(self, at):
        return list(sdbs.range(12))[at]


def choose_part(number):
    data.get_worker_info().dataset.pipeline = ChosenByAProperty.parts[number]


@pytest.fixture
def run(tmp_path):
    """Two epochs of two workers, and the text of their warnings."""
    log = tmp_path / "warnings"

    def show(message, *_):
        with log.open("a") as file:
            print(message, file=file)

    def two_epochs(dataset, **options):
        log.write_text("")
        torch.manual_seed(0)
        with warnings.catch_warnings():
            warnings.filterwarnings("always", "a pipeline is iterated")
            warnings.showwarning = show
            loader = data.DataLoader(
                dataset, None, num_workers=2, multiprocessing_context="fork", **options
            )
            return [*map(int, loader)], [*map(int, loader)], log.read_text()

    return two_epochs


@pytest.mark.parametrize("kind", [Returns, Converts, Delegates, Loops])
def test_workers_that_only_hand_a_pipeline_on_yield_each_row_once_in_a_new_order(run, kind):
    first, second, warned = run(kind(SHUFFLED.auto_shard()))
    assert (sorted(first), sorted(second), warned) == (ALL, ALL, "")
    assert first != second


def test_the_persistent_workers_of_all_ranks_give_the_pipelines_own_order(run, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        own = SHUFFLED.auto_shard()
        assert run(Returns(own), persistent_workers=True) == (list(own), list(own), "")
    first, second, warned = run(Returns(own))
    assert (len(first), first) == (6, second)
    assert "persistent_workers=True" in warned


DIVIDED_BY_THE_USER = {
    "a helper": (DividedByAHelper(sdbs.range(12).auto_shard()), {}),
    "a property": (ChosenByAProperty(), {}),
    "a lookup table": (LooksUp(sdbs.range(12).auto_shard()), {}),
    "worker_init_fn": (Returns(None), {"worker_init_fn": choose_part}),
    "a source": (Returns(sdbs.from_generator(lambda: range(worker(), 12, 2)).auto_shard()), {}),
    "a map": (Returns(sdbs.range(6).map(lambda at: 2 * at + worker()).auto_shard()), {}),
    "collate_fn": (Returns(sdbs.range(6)), {"collate_fn": lambda at: 2 * at + worker()}),
}


@pytest.mark.parametrize("name", DIVIDED_BY_THE_USER)
def test_rows_that_the_users_code_may_divide_are_left_alone_with_a_warning(run, name):
    dataset, options = DIVIDED_BY_THE_USER[name]
    first, _, warned = run(dataset, **options)
    assert sorted(first) == ALL
    assert "each of the 2 workers gets every row" in warned


@pytest.mark.parametrize(
    "dataset",
    [
        DividedInPlainSight(sdbs.range(12)),
        Sharded(sdbs.range(12)),
        LooksUp(sdbs.range(12).auto_shard(policy="off")),
        Indexes(),
    ],
    ids=lambda dataset: type(dataset).__name__,
)
def test_workers_that_are_seen_to_be_right_are_not_warned(run, dataset):
    assert run(dataset) == (ALL, ALL, "")


def test_workers_that_repeat_epoch_0_are_warned_unless_the_epoch_was_set(run):
    first, second, warned = run(DividedInPlainSight(SHUFFLED))
    assert first == second == SHUFFLED.head(12)
    assert "run epoch 0 again" in warned
    (loader := SHUFFLED.loader()).set_epoch(0)
    assert run(DividedInPlainSight(loader)) == (first, first, "")


def noisy(rows):
    return sdbs.range(rows).random_map(lambda i, rng: rng.random())


@contextlib.contextmanager
def no_warning():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        yield


@pytest.mark.parametrize("wrap", [lambda rows: rows, lambda rows: data.Subset(rows, [0, 1])])
def test_a_loader_that_indexes_random_stages_is_warned_once(wrap):
    with pytest.warns(UserWarning, match=r"epoch 0.*random_map.*sdbs\.torch\.Loader") as caught:
        list(data.DataLoader(wrap(noisy(4))))
    assert len(caught) == 1


def test_any_loop_is_warned_in_its_second_epoch_and_a_fixed_pipeline_never():
    rows = noisy(150)
    with no_warning():
        list(data.DataLoader(sdbs.range(4).map(float)))
        first = [rows[i] for i in range(150)]
    with pytest.warns(UserWarning, match="epoch 0"):
        assert [rows[i] for i in range(150)] == first
