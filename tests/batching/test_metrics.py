"""Histograms, their export to Prometheus, and advice on the recent past."""

import pickle

import numpy as np
import pytest
from support import require

import sdbs


def same(x):
    return x


def after_batches(*sizes):
    queue = sdbs.batched(same)
    for size in sizes:
        queue.submit_many(np.arange(size)).result()
    return queue


def test_histograms_merge_without_loss():
    first, second = after_batches(1, 2, 2).stats(), after_batches(2, 9).stats()
    second = pickle.loads(pickle.dumps(second))
    sizes = sum(stats.size_histogram for stats in (first, second))
    assert sizes == sdbs.Histogram({1: 1, 2: 3, 9: 1}, 16)
    assert (sizes.count, sizes.mean) == (5, 3.2)
    assert [sizes.percentile(percent) for percent in (0, 20, 21, 80, 81, 100)] == [1, 1, 2, 2, 9, 9]
    for times in first.wait_histogram + second.wait_histogram, first.run_histogram:
        rounded = sum(seconds * count for seconds, count in times.counts.items())
        assert 0 < times.sum == pytest.approx(rounded, rel=1 / 32)
    assert sdbs.Histogram().percentile(50) == sdbs.Histogram().mean == 0
    with pytest.raises(ValueError, match="percent"):
        sizes.percentile(101)


def test_advice_forgets_an_overload_that_has_passed(held_queue):
    queue, _, release = held_queue(max_batch_size=2, max_enqueued_batches=1)
    with pytest.raises(sdbs.QueueFullError):
        for i in range(3):
            queue.submit(i, block=False)
    release()
    assert "found no room" in queue.stats().advice
    for i in range(101):
        queue(i)
    assert queue.stats().advice.startswith("Most calls run alone")


@pytest.mark.parametrize(
    ("options", "words"),
    [({}, "another shape or dtype"), ({"pad": 0}, "Padding makes the batches 2.0x")],
)
def test_advice_names_the_cause_of_an_overload(held_queue, options, words):
    queue, _, release = held_queue(max_batch_size=20, max_enqueued_batches=1, **options)
    with pytest.raises(sdbs.QueueFullError):
        for length in range(21):
            queue.submit(np.ones(length), block=False)
    release()
    queue.close()
    assert words in queue.stats().advice


@pytest.fixture
def scrape():
    client, parser = require("prometheus_client"), require("prometheus_client.parser")

    def read(collector):
        registry = client.CollectorRegistry()
        registry.register(collector)
        families = parser.text_string_to_metric_families(client.generate_latest(registry).decode())
        return {
            (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
            for family in families
            for sample in family.samples
        }

    return read


def test_a_collector_exports_queues_as_they_are_at_each_scrape(scrape):
    queue, odd_label = after_batches(1, 4, 5), 'a"b\n'
    collector = sdbs.prometheus.Collector(queue, after_batches(), **{odd_label: after_batches(1)})
    queue(0)
    found, stats = scrape(collector), queue.stats()
    completed = [
        found["sdbs_queue_tasks_total", "completed", name] for name in ("same", "same_2", odd_label)
    ]
    assert completed == [4, 0, 1]
    rows = [found["sdbs_queue_batch_rows_bucket", le, "same"] for le in ("1.0", "4.0", "+Inf")]
    assert (rows, found["sdbs_queue_batch_rows_sum", "same"]) == ([2, 3, 4], 11)
    assert found["sdbs_queue_wait_seconds_sum", "same"] == stats.wait_histogram.sum
    assert found["sdbs_queue_run_seconds_bucket", "68.719476736", "same"] == 4


def test_a_collector_exports_loaders_and_refuses_other_things(scrape):
    loader = sdbs.range(10).map(same).map(same).batch(2).loader()
    collector = sdbs.prometheus.Collector(loader)
    assert scrape(collector)["sdbs_loader_elements_total", "loader"] == 0
    list(loader)
    found = scrape(collector)
    assert found["sdbs_loader_elements_total", "loader"] == 5
    in_maps = sum(stage.seconds for stage in loader.stats().stages if stage.op == "map")
    assert found["sdbs_loader_stage_seconds_total", "loader", "map(same)"] == in_maps
    for other in sdbs.range(3), sdbs.Scheduler():
        with pytest.raises(TypeError, match="queues and loaders"):
            sdbs.prometheus.Collector(other)
