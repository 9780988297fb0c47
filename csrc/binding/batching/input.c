/* Makes a task of a call's arguments: their copy, kind and length, and the task's times. */
#include "binding/batching/kind.h"
#include "binding/batching/objects.h"
#include "binding/batching/rows.h"

#include "core/base/numbers.h"
#include "core/base/wait.h"

/* Of a length and of a priority, so that sums of them cannot overflow. */
#define LARGEST INT32_MAX

static int read_integer(PyObject *value, const char *name, int64_t least, int64_t *integer) {
    if (PyBool_Check(value) || !PyIndex_Check(value)) {
        PyErr_Format(PyExc_TypeError, "%s must be an integer, not %.80R", name, value);
        return -1;
    }
    *integer = PyNumber_AsSsize_t(value, NULL);
    if (*integer == -1 && PyErr_Occurred())
        return -1;
    if (*integer >= least && *integer <= LARGEST)
        return 0;
    PyErr_Format(PyExc_ValueError, "%s must be from %lld to %d, not %.80R", name, (long long)least,
                 LARGEST, value);
    return -1;
}

/* A new reference to one example of the task. */
static PyObject *example_of(const TaskObject *task, Py_ssize_t row) {
    return task->many ? sdbs_table_view_row(task->input, row) : Py_NewRef(task->input);
}

/* A pad that cannot be used fails the first call, not only those that overlap. */
static int check_pad(TaskObject *task, uint64_t kind) {
    QueueObject *queue = task->queue;
    _Atomic uint64_t *passed = &queue->paddable_kinds[kind % PADDABLE_KINDS];
    if (!queue->collation.pad || *passed == kind)
        return 0;
    PyObject *example = example_of(task, 0);
    int status = example ? sdbs_check_pad(example, queue->collation.pad) : -1;
    Py_XDECREF(example);
    if (status == 0)
        *passed = kind;
    return status;
}

/* Sets the task's input, its kind, and its extent as padding sees it. */
static int read_input(TaskObject *task, PyObject *arguments, sdbs_input_form form,
                      sdbs_extent *extent, uint64_t *kind) {
    if (!PyTuple_Check(arguments) || !PyTuple_GET_SIZE(arguments)) {
        PyErr_SetString(PyExc_TypeError, "a task needs at least one argument to be batched");
        return -1;
    }
    task->several_arguments = PyTuple_GET_SIZE(arguments) > 1;
    task->many = form == SDBS_COPIED_ROWS;
    PyObject *input = task->several_arguments ? arguments : PyTuple_GET_ITEM(arguments, 0);
    PyObject *pad = task->queue->collation.pad;
    sdbs_likeness found = {.kind = task->several_arguments + (task->listener ? 2 : 0),
                           .length = -1};
    Py_ssize_t rows = 1;
    int64_t tokens = 0;
    if (!task->many) {
        task->input = form == SDBS_COPIED_EXAMPLE ? sdbs_snapshot(input) : Py_NewRef(input);
        if (!task->input || sdbs_fold_kind(task->input, pad, &found) < 0)
            return -1;
    } else if (!(task->input = sdbs_table_of_input(input, &rows, &task->regular)) ||
               sdbs_fold_table_kind(task->input, task->regular ? sdbs_min(rows, 1) : rows, pad,
                                    &found, &tokens) < 0) {
        return -1;
    }
    if (!task->many || task->regular)
        tokens = sdbs_multiply_capped(sdbs_max(rows, 0), sdbs_max(found.length, 0));
    *extent = (sdbs_extent){rows, found.length, tokens};
    *kind = found.kind;
    return 0;
}

static int ask_lengths(TaskObject *task, sdbs_extent *extent) {
    PyObject *function = task->queue->length;
    extent->length = extent->tokens = 0;
    for (Py_ssize_t row = 0; row < extent->rows; row++) {
        PyObject *example = example_of(task, row);
        PyObject *answer = !example                  ? NULL
                           : task->several_arguments ? PyObject_Call(function, example, NULL)
                                                     : PyObject_CallOneArg(function, example);
        int64_t length;
        int status = answer ? read_integer(answer, "what length returns", 0, &length) : -1;
        Py_XDECREF(answer);
        Py_XDECREF(example);
        if (status < 0)
            return -1;
        extent->length = sdbs_max(extent->length, length);
        extent->tokens += length;
    }
    return 0;
}

static int settle_length(TaskObject *task, sdbs_extent *extent) {
    if (task->queue->length)
        return ask_lengths(task, extent);
    if (extent->length < 0 && extent->rows > 0 && task->queue->core->options.limits.by_length) {
        PyErr_SetString(PyExc_ValueError,
                        "max_tokens needs each example's length, and this one has no padded field "
                        "with an axis: give the queue length=, such as length=len for strings");
        return -1;
    }
    extent->length = sdbs_max(extent->length, 0);
    return 0;
}

/* Pieces that were padded each by itself, or to a neighbour's shape, could not be joined. */
static int prepare_pieces(TaskObject *task) {
    sdbs_task *core = task->core;
    if (task->queue->collation.pad) {
        core->kind = sdbs_hash(core->kind, (uintptr_t)task);
        if (!task->regular && sdbs_task_object_pad_whole(task, core->size) < 0)
            return -1;
    }
    return (task->result = PyList_New(core->piece_count)) ? 0 : -1;
}

static int read_times(sdbs_task *task, PyObject *timeout, PyObject *clock) {
    if (timeout != Py_None) {
        int64_t nanoseconds = PyLong_AsLongLong(timeout);
        if (nanoseconds == -1 && PyErr_Occurred())
            return -1;
        task->deadline = sdbs_add_capped(sdbs_now(), nanoseconds);
    }
    if (!clock)
        return 0;
    PyObject *now = PyObject_CallNoArgs(clock);
    if (now)
        task->created = PyFloat_AsDouble(now);
    Py_XDECREF(now);
    return PyErr_Occurred() ? -1 : 0;
}

static int prepare(TaskObject *task, PyObject *const *given, sdbs_input_form form) {
    sdbs_extent extent;
    uint64_t kind;
    int64_t priority;
    if (read_integer(given[2], "priority", -LARGEST, &priority) < 0 ||
        read_input(task, given[0], form, &extent, &kind) < 0 ||
        (extent.rows > 0 && check_pad(task, kind) < 0) || settle_length(task, &extent) < 0)
        return -1;
    sdbs_error error = {0};
    if (sdbs_exiting())
        sdbs_fail(&error, SDBS_CLOSED, "the interpreter is exiting");
    else
        task->core = sdbs_queue_new_task(task->queue->core, extent, &error);
    if (!task->core) {
        sdbs_raise(&error);
        return -1;
    }
    task->core->handle = task;
    task->core->kind = kind;
    task->core->priority = priority;
    if (task->core->piece_count > 1 && prepare_pieces(task) < 0)
        return -1;
    return read_times(task->core, given[1], task->queue->scheduler->clock);
}

TaskObject *sdbs_task_object_new(QueueObject *queue, PyObject *const *given, sdbs_input_form form,
                                 PyObject *listener) {
    TaskObject *task = (TaskObject *)sdbs_task_type.tp_alloc(&sdbs_task_type, 0);
    if (!task)
        return NULL;
    task->queue = (QueueObject *)Py_NewRef(queue);
    task->listener = listener == Py_None ? NULL : Py_NewRef(listener);
    if (prepare(task, given, form) < 0)
        Py_CLEAR(task);
    return task;
}
