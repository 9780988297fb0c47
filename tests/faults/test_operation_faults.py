"""Whichever call fails in a source of files or in an operation, nothing goes wrong quietly."""

import itertools

import operations
import pytest

import sdbs

COUNT = 4
CLEAR_ERRORS = MemoryError, OSError, sdbs.CacheFullError


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    operations.write_inputs(folder := tmp_path_factory.mktemp("inputs"), COUNT)
    return folder


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("graph", operations.GRAPHS)
def test_a_pass(graph, at_every_fault, inputs):
    def scenario():
        with graph(inputs, COUNT).loader(threads=0) as loader:
            return list(loader)

    assert sorted(scenario()) == list(range(COUNT))
    at_every_fault(scenario, CLEAR_ERRORS)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("source", "name"),
    [(sdbs.from_lines, "0.txt.gz"), (sdbs.from_tar, "0.tar"), (sdbs.from_tfrecord, "0.tfrecord")],
)
def test_building_an_index_and_the_run_after_it(source, name, at_every_fault, inputs, tmp_path):
    def rows(index):
        with source(inputs / name, index=index).loader(threads=2) as loader:
            return list(loader)

    def scenario():
        index = tmp_path / str(next(runs))
        try:
            return rows(index)
        except CLEAR_ERRORS:
            assert rows(index) == right, "a failed run spoiled the next"
            raise

    runs, right = itertools.count(), rows(tmp_path / "undisturbed")
    at_every_fault(scenario, CLEAR_ERRORS)


def test_every_kind_of_queue(at_every_fault):
    at_every_fault(lambda: operations.use_every_kind_of_queue(COUNT))
