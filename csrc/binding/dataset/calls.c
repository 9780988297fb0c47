/* How the core calls users' functions and iterators. */
#include "binding/dataset/functions.h"
#include "binding/dataset/generator.h"
#include "binding/element.h"
#include "binding/rows/box.h"
#include "binding/rows/columns.h"
#include "binding/rows/tabulate.h"
#include "core/base/numbers.h"

sdbs_code sdbs_blame(const char *stage, int64_t position, PyObject *element, sdbs_error *error) {
    static PyObject *annotate;
    PyObject *exception = sdbs_take_exception();
    PyObject *annotated =
        sdbs_import(&annotate, "sdbs._blame", "annotate")
            ? PyObject_CallFunction(annotate, "OsLO", exception, stage, (long long)position,
                                    element ? element : Py_None)
            : NULL;
    Py_DECREF(exception);
    return annotated ? sdbs_fail_host(error, annotated) : sdbs_catch(error);
}

static sdbs_code blame(const sdbs_stage *stage, int64_t position, sdbs_row *row,
                       sdbs_error *error) {
    PyObject *element = row ? sdbs_box(row) : NULL;
    PyErr_Clear();
    sdbs_raise(error);
    sdbs_code code = sdbs_blame(stage->name, position, element, error);
    Py_XDECREF(element);
    return code;
}

static sdbs_code judge(void *function, int64_t made, int64_t tried, sdbs_error *error) {
    sdbs_raise(error);
    PyObject *verdict = PyObject_CallFunction(function, "Nll", sdbs_take_exception(), made, tried);
    if (!verdict)
        return sdbs_catch(error);
    if (verdict != Py_None)
        return sdbs_fail_host(error, verdict);
    Py_DECREF(verdict);
    return SDBS_OK;
}

/* Puts a function's result in the row's place. Steals both objects, either of which may be NULL. */
static sdbs_code replace(const sdbs_stage *stage, sdbs_row *row, int64_t position,
                         PyObject *element, PyObject *result, sdbs_error *error) {
    sdbs_code code = result ? SDBS_OK : sdbs_blame(stage->name, position, element, error);
    Py_XDECREF(element);
    sdbs_row_clear(row);
    /* A function is often not thread-safe because it returns one buffer again and again. */
    const sdbs_gate *gate = stage->traits.gate;
    if (result && gate && gate->width == 1 && !(result = sdbs_detach(result)))
        return sdbs_catch(error);
    row->handle = result;
    return code;
}

static sdbs_code look_up(const sdbs_stage *stage, void *items, sdbs_row *row, int64_t position,
                         uint64_t Py_UNUSED(key), sdbs_error *error) {
    PyObject *index = PyLong_FromLongLong(position);
    PyObject *result = index ? PyObject_GetItem(items, index) : NULL;
    Py_XDECREF(index);
    return replace(stage, row, position, NULL, result, error);
}

static sdbs_code look_up_many(void *function, sdbs_row *rows, const int64_t *positions,
                              int64_t count, int64_t *filled, sdbs_error *error) {
    PyObject *indices = PyList_New(count);
    for (int64_t i = 0; indices && i < count; i++) {
        PyObject *index = PyLong_FromLongLong(positions[i]);
        if (index)
            PyList_SET_ITEM(indices, i, index);
        else
            Py_CLEAR(indices);
    }
    PyObject *items = indices ? PyObject_CallOneArg(function, indices) : NULL;
    Py_XDECREF(indices);
    if (!items)
        return sdbs_catch(error);
    *filled =
        PyTuple_Check(items) && PyTuple_GET_SIZE(items) <= count ? PyTuple_GET_SIZE(items) : 0;
    for (int64_t i = 0; i < *filled; i++)
        rows[i].handle = Py_NewRef(PyTuple_GET_ITEM(items, i));
    Py_DECREF(items);
    return SDBS_OK;
}

static sdbs_code map(const sdbs_stage *stage, void *function, sdbs_row *row, int64_t position,
                     uint64_t Py_UNUSED(key), sdbs_error *error) {
    PyObject *element = sdbs_box(row);
    if (!element)
        return sdbs_catch(error);
    return replace(stage, row, position, element, PyObject_CallOneArg(function, element), error);
}

static sdbs_code random_map(const sdbs_stage *stage, void *function, sdbs_row *row,
                            int64_t position, uint64_t key, sdbs_error *error) {
    PyObject *element = sdbs_box(row);
    if (!element)
        return sdbs_catch(error);
    return replace(stage, row, position, element, sdbs_call_with_generator(function, element, key),
                   error);
}

static sdbs_code test(const sdbs_stage *stage, void *function, sdbs_row *row, int64_t position,
                      uint64_t Py_UNUSED(key), sdbs_error *error) {
    PyObject *element = sdbs_box(row);
    if (!element)
        return sdbs_catch(error);
    PyObject *result = PyObject_CallOneArg(function, element);
    int keep = result ? PyObject_IsTrue(result) : -1;
    sdbs_code code = keep < 0 ? sdbs_blame(stage->name, position, element, error) : SDBS_OK;
    Py_XDECREF(result);
    Py_DECREF(element);
    if (!keep)
        sdbs_row_clear(row);
    return code;
}

static sdbs_code open_iterator(const sdbs_stage *stage, void *function, sdbs_row *row,
                               int64_t position, uint64_t Py_UNUSED(key), sdbs_error *error) {
    PyObject *element = stage->input_count ? sdbs_box(row) : NULL;
    if (stage->input_count && !element)
        return sdbs_catch(error);
    PyObject *iterable =
        element ? PyObject_CallOneArg(function, element) : PyObject_CallNoArgs(function);
    PyObject *iterator = iterable ? PyObject_GetIter(iterable) : NULL;
    Py_XDECREF(iterable);
    return replace(stage, row, position, element, iterator, error);
}

/* The items of a list that nobody else holds are moved, and so not touched. */
static sdbs_code append_chunk(PyObject *list, sdbs_block *out, sdbs_error *error) {
    Py_ssize_t count = PyList_GET_SIZE(list);
    if (sdbs_block_reserve(out, count, error))
        return error->code;
    bool shared = Py_REFCNT(list) > 1;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *element = PyList_GET_ITEM(list, i);
        out->rows[out->count + i] = (sdbs_row){.handle = shared ? Py_NewRef(element) : element};
    }
    out->count += count;
    if (!shared)
        Py_SET_SIZE(list, 0);
    return SDBS_OK;
}

static sdbs_code connect_remote(void *function, const sdbs_remote_epoch *epoch, void **iterator,
                                sdbs_error *error) {
    *iterator = PyObject_CallFunction(function, "lklll", epoch->epoch, epoch->epoch_key,
                                      epoch->start, epoch->length, epoch->random_before);
    return *iterator ? SDBS_OK : sdbs_catch(error);
}

/* Each step gives a list of elements and one of their origins. Errors come with their blame. */
static sdbs_code read_remote(const sdbs_stage *Py_UNUSED(stage), void *iterator,
                             int64_t Py_UNUSED(position), sdbs_block *out, sdbs_error *error) {
    PyObject *item = PyIter_Next(iterator), *elements, *origins;
    if (!item && !PyErr_Occurred())
        return SDBS_END;
    if (!item || !PyArg_ParseTuple(item, "O!O!", &PyList_Type, &elements, &PyList_Type, &origins)) {
        Py_XDECREF(item);
        return sdbs_catch(error);
    }
    int64_t first = out->count;
    int64_t count = sdbs_min(PyList_GET_SIZE(elements), PyList_GET_SIZE(origins));
    sdbs_code code = append_chunk(elements, out, error);
    for (int64_t i = 0; !code && i < count; i++)
        out->rows[first + i].origin = PyLong_AsUnsignedLongLongMask(PyList_GET_ITEM(origins, i));
    Py_DECREF(item);
    return code;
}

static sdbs_code read_one(const sdbs_stage *stage, void *iterator, int64_t position,
                          sdbs_block *out, sdbs_error *error) {
    if (sdbs_block_reserve(out, 1, error))
        return error->code;
    PyObject *element = sdbs_detach(PyIter_Next(iterator));
    if (!element)
        return PyErr_Occurred() ? sdbs_blame(stage->name, position, NULL, error) : SDBS_END;
    out->rows[out->count++] = (sdbs_row){.handle = element};
    return SDBS_OK;
}

static sdbs_code read_chunk(const sdbs_stage *stage, void *iterator, int64_t position,
                            sdbs_block *out, sdbs_error *error) {
    PyObject *chunk = PyIter_Next(iterator);
    if (!chunk && !PyErr_Occurred())
        return SDBS_END;
    int64_t rows;
    sdbs_table *table = chunk ? sdbs_table_in(chunk, &rows) : NULL;
    if (chunk && !table && !PyList_Check(chunk))
        Py_SETREF(chunk,
                  PyErr_Format(PyExc_TypeError, "a chunk of rows must be a list or a Table"));
    if (!chunk)
        return position == SDBS_NO_POSITION ? sdbs_catch(error)
                                            : sdbs_blame(stage->name, position, NULL, error);
    sdbs_code code = table ? sdbs_block_add_table(out, table, NULL, rows, error)
                           : append_chunk(chunk, out, error);
    Py_DECREF(chunk);
    return code;
}

/* Steals `element`, which may be NULL. */
static sdbs_code tabulate_as(PyObject *element, sdbs_table **table, sdbs_error *error) {
    *table = element ? sdbs_table_of_element(element) : NULL;
    sdbs_code code = *table ? SDBS_OK : sdbs_catch(error);
    Py_XDECREF(element);
    return code;
}

static sdbs_code tabulate(sdbs_row *row, sdbs_error *error) {
    sdbs_table *table;
    sdbs_code code = tabulate_as(sdbs_box(row), &table, error);
    if (!code) {
        sdbs_row_clear(row);
        *row = (sdbs_row){table, .origin = row->origin};
    }
    return code;
}

static sdbs_code ask(void *function, const sdbs_row *row, int part, const char *note,
                     sdbs_row *answer, sdbs_error *error) {
    if (!function)
        return sdbs_fail(error, SDBS_WRONG_TYPE, "the field is neither text, bytes nor an array");
    *answer = (sdbs_row){0};
    return tabulate_as(PyObject_CallFunction(function, "Ns", sdbs_box_part(row, part), note),
                       &answer->table, error);
}

const sdbs_functions sdbs_python_functions = {
    .look_up = look_up,
    .look_up_many = look_up_many,
    .map = map,
    .random_map = random_map,
    .test = test,
    .open = open_iterator,
    .read_one = read_one,
    .read_chunk = read_chunk,
    .read_remote = read_remote,
    .connect = connect_remote,
    .collate = sdbs_python_collate,
    .make_tuple = sdbs_python_make_tuple,
    .pad = sdbs_python_pad,
    .stack_objects = sdbs_python_stack_objects,
    .tabulate = tabulate,
    .ask = ask,
    .blame = blame,
    .judge = judge,
    .weigh = sdbs_python_weigh,
};
