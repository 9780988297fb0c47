/* A batch of streams: each step of the generator is a batch, with a row for every listener. */
#include "binding/batching/objects.h"
#include "binding/batching/rows.h"

/* A list of each task's listener, with its row. */
static PyObject *deliveries_of(PyObject *table, const sdbs_piece *piece, int64_t count) {
    PyObject *deliveries = PyList_New(count);
    for (Py_ssize_t i = 0; deliveries && i < count; i++, piece = piece->next) {
        const TaskObject *task = piece->task->handle;
        PyObject *pair = Py_BuildValue("ON", task->listener, sdbs_table_copy_row(table, i));
        if (!pair || PyList_SetItem(deliveries, i, pair) < 0)
            Py_CLEAR(deliveries);
    }
    return deliveries;
}

/* 1 if anybody still listens, 0 if not, and -1 on failure. */
static int hand_out(PyObject *step, sdbs_piece *pieces, int64_t count, int64_t rows) {
    static PyObject *deliver;
    if (!sdbs_import(&deliver, "sdbs._batching.stream", "deliver"))
        return -1;
    PyObject *table = sdbs_table_of_result(step, rows);
    PyObject *deliveries = table ? deliveries_of(table, pieces, count) : NULL;
    Py_XDECREF(table);
    if (!deliveries)
        return -1;
    for (; count--; pieces = pieces->next)
        pieces->partly_answered = true;
    PyObject *wanted = PyObject_CallOneArg(deliver, deliveries);
    int status = wanted ? wanted == Py_True : -1;
    Py_XDECREF(wanted);
    Py_DECREF(deliveries);
    return status;
}

int sdbs_stream_steps(PyObject *steps, sdbs_piece *pieces, int64_t count, int64_t rows) {
    if (!PyIter_Check(steps)) {
        PyErr_Format(PyExc_TypeError,
                     "stream needs a function that yields one batch for each step, and this one "
                     "returned %s: call the queue itself for a single result",
                     Py_TYPE(steps)->tp_name);
        return -1;
    }
    int wanted = 1;
    for (PyObject *step; wanted > 0 && (step = PyIter_Next(steps));) {
        wanted = hand_out(step, pieces, count, rows);
        Py_DECREF(step);
    }
    if (PyErr_Occurred())
        return -1;
    for (; count--; pieces = pieces->next)
        Py_XSETREF(((TaskObject *)pieces->task->handle)->result, Py_NewRef(Py_None));
    return 0;
}
