"""Queues, caches and clusters in a terminal and in a notebook, and the advice of queues."""

import threading
from unittest import mock

import numpy as np
import pytest
from support import PATIENCE

import sdbs
from sdbs._batching.advice import advise


@pytest.fixture
def scheduler():
    with sdbs.Scheduler(threads=1) as scheduler:
        yield scheduler


def same(batch):
    return batch


def advice_as_if(queue, waited, ran):
    """The advice for the queue's real counts, had each task waited and each batch run so long."""

    def with_those_times(recent, *options):
        times = {"waited": waited * recent.tasks, "ran": ran * recent.batches}
        return advise(recent._replace(**times), *options)

    with mock.patch("sdbs._batching.stats.advise", with_those_times):
        return queue.stats().advice


def test_a_new_queue_has_nothing_to_say(scheduler):
    assert str(scheduler.add_queue(same).stats()).endswith("No batch has run.")


@pytest.mark.parametrize(
    ("rows", "waited", "words"),
    [
        (1, 0.1, "Most calls run alone"),
        (2, 1.9, "The queue keeps up"),
        (4, 1.9, "The queue keeps up"),
        (4, 2.1, "raise max_batch_size"),
        (2, 2.1, "the time goes to max_wait"),
    ],
)
def test_a_queues_advice_follows_its_batches_and_its_waits(scheduler, rows, waited, words):
    queue = scheduler.add_queue(same, max_batch_size=4)
    for _ in range(3):
        queue.submit_many(np.arange(rows)).result()
    assert words in advice_as_if(queue, waited, ran=1)


def test_refused_tasks_mean_overload(scheduler):
    gate = threading.Event()
    queue = scheduler.add_queue(
        lambda batch: gate.wait(PATIENCE) and batch, max_batch_size=1, max_enqueued_batches=1
    )
    with pytest.raises(sdbs.QueueFullError):
        for x in range(3):
            queue.submit(x, block=False)
    gate.set()
    assert queue.stats().advice.startswith("1 task found no room")


def test_the_tables_of_queue_and_scheduler(scheduler):
    def model(batch):
        return batch

    model.__name__ = "<i>model"
    queue = scheduler.add_queue(model, max_batch_size=16)
    for size in [2] * 8 + [5, 9]:
        queue.submit_many(np.arange(size)).result()
    title, _, sizes, *_ = str(queue.stats()).splitlines()
    assert title == "Queue of <i>model: 10 completed; 10 batches"
    assert sizes.split()[-5:] == ["16", "2", "5", "9", "9"]
    assert str(scheduler.stats()).splitlines()[2].split()[:5] == [
        "<i>model",
        "10",
        "0",
        "10",
        "3.0",
    ]
    for html in queue.stats()._repr_html_(), scheduler.stats()._repr_html_():
        assert "&lt;i&gt;model" in html
        assert "<i>" not in html


def test_the_table_of_a_cache(tmp_path):
    dataset = sdbs.range(1200).cache(tmp_path)
    list(dataset)
    title, *rows = str(dataset.cache_stats()).splitlines()
    assert title == f"Cache {dataset.cache_stats().fingerprint}: ready"
    assert [row.split()[-1] for row in rows[:3]] == ["1,200", "0", "1,200"]
    assert ">1,200</td>" in dataset.cache_stats()._repr_html_()


def test_a_cluster_shows_its_workers_or_that_it_is_closed():
    with sdbs.LocalCluster(1) as cluster:
        html = cluster._repr_html_()
        assert f">{cluster.workers[0].pid}</td>" in html
        assert "1 worker, 0 active iterations" in html
    assert "the cluster was closed" in cluster._repr_html_()
