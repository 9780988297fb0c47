/* A queue's statistics as plain Python values. Times are in nanoseconds. */
#include "binding/batching/objects.h"

/* A list of each value with its count, and the values' sum. */
static PyObject *histogram(const sdbs_tally *tally) {
    PyObject *list = PyList_New(tally->length);
    for (int64_t i = 0; list && i < tally->length; i++) {
        const sdbs_tally_entry *entry = &tally->entries[i];
        PyObject *pair = Py_BuildValue("LL", (long long)entry->value, (long long)entry->count);
        if (!pair || PyList_SetItem(list, i, pair) < 0)
            Py_CLEAR(list);
    }
    return Py_BuildValue("Nd", list, tally->sum);
}

static PyObject *named_counts(const sdbs_queue_counts *counts) {
    const int64_t *ended = counts->outcomes;
    return Py_BuildValue(
        "{sLsLsLsLsLsLsLsLsL}", "completed", (long long)ended[SDBS_TASK_COMPLETED], "failed",
        (long long)ended[SDBS_TASK_FAILED], "rejected", (long long)ended[SDBS_TASK_REJECTED],
        "cancelled", (long long)ended[SDBS_TASK_CANCELLED], "expired",
        (long long)ended[SDBS_TASK_EXPIRED], "enqueued_tasks", (long long)counts->enqueued_tasks,
        "running_tasks", (long long)counts->running_tasks, "tokens", (long long)counts->tokens,
        "padded_tokens", (long long)counts->padded_tokens);
}

/* In the order of sdbs_figure. */
static PyObject *figures(const sdbs_recent *recent) {
    PyObject *list = PyList_New(SDBS_FIGURES);
    for (sdbs_figure figure = 0; list && figure < SDBS_FIGURES; figure++) {
        PyObject *sum = PyFloat_FromDouble(sdbs_recent_sum(recent, figure));
        if (!sum || PyList_SetItem(list, figure, sum) < 0)
            Py_CLEAR(list);
    }
    return list;
}

PyObject *sdbs_queue_object_stats(QueueObject *queue, PyObject *Py_UNUSED(ignored)) {
    sdbs_error error = {0};
    sdbs_queue_stats stats;
    if (sdbs_queue_read_stats(queue->core, &stats, &error))
        return sdbs_raise(&error);
    PyObject *result =
        Py_BuildValue("NNNNN", named_counts(&stats.counts), histogram(&stats.batch_sizes),
                      histogram(&stats.waits), histogram(&stats.runs), figures(&stats.recent));
    sdbs_queue_stats_free(&stats);
    return result;
}
