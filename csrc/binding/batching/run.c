/* One batch: collate the tasks' inputs, call the function, and deal out its rows. */
#include "binding/batching/objects.h"
#include "binding/batching/rows.h"

/* Tasks with fewer rows than this on average are collated row by row. */
#define LEAST_JOINED_ROWS 8

typedef struct batch {
    sdbs_piece *pieces;
    int64_t count;
} batch;

static _Thread_local batch running;

int64_t sdbs_running_pieces(sdbs_piece **pieces) {
    *pieces = running.pieces;
    return running.count;
}

static TaskObject *task_of(const sdbs_piece *piece) {
    return piece->task->handle;
}

/* Rows beyond the pieces' own repeat the last. */
static PyObject *examples_of(batch batch, int64_t rows) {
    PyObject *examples = PyList_New(rows), *example = NULL;
    Py_ssize_t filled = 0;
    for (sdbs_piece *piece = batch.pieces; examples && batch.count--; piece = piece->next) {
        TaskObject *task = task_of(piece);
        for (int64_t i = 0; examples && i < piece->size; i++) {
            example = task->many ? sdbs_table_view_row(task->input, piece->start + i)
                                 : Py_NewRef(task->input);
            if (example)
                PyList_SET_ITEM(examples, filled++, example);
            else
                Py_CLEAR(examples);
        }
    }
    while (examples && filled < rows)
        PyList_SET_ITEM(examples, filled++, Py_XNewRef(example));
    return examples;
}

PyObject *sdbs_tensor_stacker(bool single_pad) {
    static PyObject *stacker;
    return sdbs_import(&stacker, "sdbs._batching.tensors", "stacker")
               ? PyObject_CallOneArg(stacker, single_pad ? Py_True : Py_False)
               : NULL;
}

static PyObject *collate(PyObject *examples, sdbs_collation how) {
    bool single_pad = how.pad && sdbs_node_of(how.pad) == SDBS_LEAF;
    how.foreign = single_pad ? sdbs_tensor_stacker(true) : Py_NewRef(how.foreign);
    if (!how.foreign)
        return NULL;
    PyObject *input =
        sdbs_collate(PySequence_Fast_ITEMS(examples), PyList_GET_SIZE(examples), &how);
    Py_DECREF(how.foreign);
    return input;
}

int sdbs_task_object_pad_whole(TaskObject *task, Py_ssize_t rows) {
    sdbs_task core = {.handle = task};
    PyObject *examples = examples_of((batch){&(sdbs_piece){.task = &core, .size = rows}, 1}, rows);
    sdbs_collation how = task->queue->collation;
    how.buffers = NULL; /* the pool is for batches, and this is larger */
    Py_SETREF(task->input, examples ? collate(examples, how) : NULL);
    Py_XDECREF(examples);
    return task->input ? 0 : -1;
}

/* Whether joining the tasks' tables gives the same batch as collating their rows, and sooner. */
static bool joins_whole(const QueueObject *queue, batch batch, int64_t rows) {
    if (queue->collation.pad || rows < LEAST_JOINED_ROWS * batch.count)
        return false;
    for (sdbs_piece *piece = batch.pieces; batch.count--; piece = piece->next) {
        if (!task_of(piece)->regular)
            return false;
        rows -= piece->size;
    }
    return rows == 0;
}

static PyObject *tables_of(batch batch) {
    PyObject *tables = PyList_New(batch.count);
    sdbs_piece *piece = batch.pieces;
    for (Py_ssize_t i = 0; tables && i < batch.count; i++, piece = piece->next) {
        PyObject *table = task_of(piece)->input;
        table = piece->task->piece_count == 1
                    ? Py_NewRef(table)
                    : sdbs_table_view_rows(table, piece->start, piece->size);
        if (!table || PyList_SetItem(tables, i, table) < 0)
            Py_CLEAR(tables);
    }
    return tables;
}

static PyObject *input_of(QueueObject *queue, batch batch, int64_t rows) {
    static PyObject *join;
    if (!sdbs_import(&join, "sdbs._batching.tensors", "join"))
        return NULL;
    bool whole = joins_whole(queue, batch, rows);
    PyObject *parts = whole ? tables_of(batch) : examples_of(batch, rows);
    if (parts)
        Py_SETREF(parts,
                  whole ? PyObject_CallOneArg(join, parts) : collate(parts, queue->collation));
    /* What is not stacked is still the callers', and is shared with filler rows and retries. */
    if (parts && !whole)
        Py_SETREF(parts, sdbs_table_copy_lists(parts));
    return parts;
}

static PyObject *call_function(QueueObject *queue, int replica, batch batch, int64_t rows) {
    /* Or `isolate_errors` would start again what exit has just stopped. */
    if (sdbs_exiting()) {
        sdbs_error error = {0};
        sdbs_fail(&error, SDBS_CLOSED, "the interpreter is exiting");
        return sdbs_raise(&error);
    }
    PyObject *input = input_of(queue, batch, rows);
    if (!input)
        return NULL;
    PyObject *function = PyTuple_GET_ITEM(queue->functions, replica);
    PyObject *result = task_of(batch.pieces)->several_arguments
                           ? PyObject_Call(function, input, NULL)
                           : PyObject_CallOneArg(function, input);
    Py_DECREF(input);
    return result;
}

static int deal_table(PyObject *table, batch batch) {
    Py_ssize_t row = 0;
    for (sdbs_piece *piece = batch.pieces; batch.count--; piece = piece->next) {
        TaskObject *task = task_of(piece);
        PyObject *share = task->many ? sdbs_table_copy_rows(table, row, piece->size)
                                     : sdbs_table_copy_row(table, row);
        if (!share)
            return -1;
        row += piece->size;
        if (task->core->piece_count == 1)
            Py_XSETREF(task->result, share);
        else if (PyList_SetItem(task->result, piece - task->core->pieces, share) < 0)
            return -1;
    }
    return 0;
}

static int deal(PyObject *result, batch batch, int64_t rows) {
    if (PyGen_Check(result)) {
        PyErr_SetString(PyExc_TypeError, "the function is a generator, so its results come step by "
                                         "step: call the queue's stream or astream");
        return -1;
    }
    PyObject *table = sdbs_table_of_result(result, rows);
    int status = table ? deal_table(table, batch) : -1;
    Py_XDECREF(table);
    return status;
}

static sdbs_code run(void *handle, int replica, sdbs_piece *pieces, int64_t count, int64_t rows,
                     sdbs_error *error) {
    running = (batch){pieces, count};
    PyObject *result = call_function(handle, replica, running, rows);
    int status = !result                     ? -1
                 : task_of(pieces)->listener ? sdbs_stream_steps(result, pieces, count, rows)
                                             : deal(result, running, rows);
    sdbs_code code = status == 0 ? SDBS_OK : sdbs_catch(error);
    Py_XDECREF(result); /* which closes a generator that has not ended */
    running.count = 0;
    return code;
}

static void fail(sdbs_piece *pieces, int64_t count, sdbs_error *error) {
    for (; count--; pieces = pieces->next) {
        TaskObject *task = task_of(pieces);
        PyObject *traceback = PyException_GetTraceback(error->cause);
        Py_BEGIN_CRITICAL_SECTION(task);
        if (!task->exception) {
            task->exception = Py_NewRef(error->cause);
            task->traceback = Py_XNewRef(traceback);
        }
        Py_END_CRITICAL_SECTION();
        Py_XDECREF(traceback);
    }
}

const sdbs_queue_host sdbs_python_queue_host = {sdbs_task_object_start, run, fail,
                                                sdbs_task_object_answer};
