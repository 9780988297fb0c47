/* How the core calls users' functions, iterators and collation. */
#include "binding/cache/stage.h"
#include "binding/collate.h"
#include "binding/dataset/plan.h"
#include "core/base/numbers.h"
#include "core/rows/gather.h"

#define WEIGHED_DEPTH 4
#define OBJECT_BYTES 64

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

static PyObject *call_with_generator(PyObject *function, PyObject *element, uint64_t key) {
    static PyObject *make_generator;
    if (!sdbs_import(&make_generator, "sdbs._random", "generator"))
        return NULL;
    PyObject *generator = PyObject_CallFunction(make_generator, "K", (unsigned long long)key);
    PyObject *result =
        generator ? PyObject_CallFunctionObjArgs(function, element, generator, NULL) : NULL;
    Py_XDECREF(generator);
    return result;
}

static PyObject *call_function(const sdbs_stage *stage, PyObject *element, uint64_t key) {
    PyObject *function = ((sdbs_stage_host *)stage->host)->function;
    if (stage->op == SDBS_OP_SEQUENCE)
        return PyObject_GetItem(function, element);
    if (stage->op == SDBS_OP_RANDOM_MAP)
        return call_with_generator(function, element, key);
    if (stage->op != SDBS_OP_EXPAND)
        return PyObject_CallOneArg(function, element);
    PyObject *iterable =
        stage->input_count ? PyObject_CallOneArg(function, element) : PyObject_CallNoArgs(function);
    PyObject *iterator = iterable ? PyObject_GetIter(iterable) : NULL;
    Py_XDECREF(iterable);
    return iterator;
}

static sdbs_code call(const sdbs_stage *stage, sdbs_row *row, int64_t position, uint64_t key,
                      sdbs_error *error) {
    PyObject *element = stage->input_count ? sdbs_box(row) : PyLong_FromLongLong(position);
    if (!element)
        return sdbs_catch(error);
    PyObject *result = call_function(stage, element, key);
    int keep = result && stage->op == SDBS_OP_FILTER ? PyObject_IsTrue(result) : 0;
    sdbs_code code = SDBS_OK;
    if (!result || keep < 0)
        code = sdbs_blame(stage->name, position, stage->input_count ? element : NULL, error);
    Py_DECREF(element);
    if (!keep)
        sdbs_row_clear(row);
    if (code || stage->op == SDBS_OP_FILTER) {
        Py_XDECREF(result);
        return code;
    }
    /* A function is often not thread-safe because it returns one buffer again and again. */
    if (stage->gate && stage->gate->width == 1 && !(result = sdbs_detach(result)))
        return sdbs_catch(error);
    row->handle = result;
    return SDBS_OK;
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

static sdbs_code append_one(PyObject *element, sdbs_block *out, sdbs_error *error) {
    sdbs_code code = sdbs_block_reserve(out, 1, error);
    if (!code)
        out->rows[out->count++] = (sdbs_row){.handle = Py_NewRef(element)};
    return code;
}

static sdbs_code connect_remote(const sdbs_stage *stage, const sdbs_occasion *occasion,
                                void **iterator, sdbs_error *error) {
    *iterator = PyObject_CallFunction(((sdbs_stage_host *)stage->host)->function, "lklll",
                                      occasion->epoch, occasion->epoch_key, occasion->start,
                                      occasion->length, occasion->random_before);
    return *iterator ? SDBS_OK : sdbs_catch(error);
}

/* Each step gives a list of elements and one of their origins. Errors come with their blame. */
static sdbs_code read_remote(PyObject *iterator, sdbs_block *out, sdbs_error *error) {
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

static sdbs_code read_step(const sdbs_stage *stage, void *iterator, int64_t position,
                           sdbs_block *out, sdbs_error *error) {
    if (stage->op == SDBS_OP_REMOTE)
        return read_remote(iterator, out, error);
    bool chunked = ((sdbs_stage_host *)stage->host)->chunked;
    PyObject *item = PyIter_Next(iterator);
    if (!item && !PyErr_Occurred())
        return SDBS_END;
    if (item && chunked && !PyList_Check(item))
        Py_SETREF(item, PyErr_Format(PyExc_TypeError, "a chunk of rows must be a list"));
    if (!chunked)
        item = sdbs_detach(item);
    if (!item)
        return sdbs_blame(stage->name, position, NULL, error);
    sdbs_code code = (chunked ? append_chunk : append_one)(item, out, error);
    Py_DECREF(item);
    return code;
}

/* Rows that are objects already are moved into the list, and leave holes. */
static PyObject *box_all(sdbs_row *rows, int64_t count) {
    PyObject *elements = PyList_New(count);
    for (int64_t i = 0; elements && i < count; i++) {
        PyObject *element;
        if (rows[i].table) {
            sdbs_prefetch_rows(rows, count, i);
            element = sdbs_box(&rows[i]);
        } else {
            element = rows[i].handle;
            rows[i].handle = NULL;
        }
        PyList_SET_ITEM(elements, i, element);
        if (!element)
            Py_CLEAR(elements);
    }
    return elements;
}

static bool is_batch_of_text(PyObject *elements) {
    PyTypeObject *type = Py_TYPE(PyList_GET_ITEM(elements, 0));
    bool text = type == &PyUnicode_Type || type == &PyBytes_Type;
    for (Py_ssize_t i = 1; text && i < PyList_GET_SIZE(elements); i++)
        text = Py_IS_TYPE(PyList_GET_ITEM(elements, i), type);
    return text;
}

static PyObject *combine_rows(const sdbs_stage *stage, sdbs_row *rows, int64_t count,
                              sdbs_buffers *buffers) {
    const sdbs_stage_host *host = stage->host;
    bool stacks = stage->op == SDBS_OP_BATCH && !host->function;
    sdbs_collation how = {.pad = host->pad, .buffers = buffers};
    struct sdbs_cache *cache = stacks ? sdbs_shared_cache(rows, count) : NULL;
    if (cache || (stacks && sdbs_shared_layout(rows, count))) {
        PyObject *batch = cache ? sdbs_cache_batch(cache, rows, count, &how)
                                : sdbs_gather_with_text(rows, count, buffers);
        if (batch != Py_NotImplemented)
            return batch;
        Py_DECREF(batch);
    }
    PyObject *elements = box_all(rows, count), *result;
    if (!elements || (stacks && (!host->pad || host->pad == Py_None) && is_batch_of_text(elements)))
        return elements;
    if (stacks)
        result = sdbs_collate(PySequence_Fast_ITEMS(elements), count, &how);
    else if (host->function)
        result = PyObject_CallOneArg(host->function, elements);
    else
        result = PyList_AsTuple(elements);
    Py_DECREF(elements);
    return result;
}

static sdbs_code combine(const sdbs_stage *stage, sdbs_row *rows, int64_t count, int64_t position,
                         sdbs_buffers *buffers, void **handle, sdbs_error *error) {
    *handle = combine_rows(stage, rows, count, buffers);
    return *handle ? SDBS_OK : sdbs_blame(stage->name, position, NULL, error);
}

/* Tensors and their like tell their size as NumPy does. */
static int64_t weigh_foreign(PyObject *object) {
    if (!PyObject_HasAttrString((PyObject *)Py_TYPE(object), "nbytes"))
        return 0;
    PyObject *size = PyObject_GetAttrString(object, "nbytes");
    int64_t bytes = size ? PyLong_AsLongLong(size) : 0;
    Py_XDECREF(size);
    PyErr_Clear();
    return bytes > 0 ? bytes : 0;
}

static int64_t weigh_at(PyObject *object, int depth) {
    if (PyArray_Check(object))
        return OBJECT_BYTES + PyArray_NBYTES((PyArrayObject *)object);
    if (PyBytes_Check(object))
        return OBJECT_BYTES + PyBytes_GET_SIZE(object);
    if (PyUnicode_Check(object))
        return OBJECT_BYTES + PyUnicode_GET_LENGTH(object);
    int64_t bytes = OBJECT_BYTES;
    if (depth == WEIGHED_DEPTH || PyLong_Check(object) || PyArray_IsScalar(object, Generic))
        return bytes;
    /* Items are held while they are weighed, since `nbytes` may run any code. */
    Py_INCREF(object);
    Py_BEGIN_CRITICAL_SECTION(object);
    PyObject *value;
    if (PyList_Check(object)) {
        Py_ssize_t length = PyList_GET_SIZE(object);
        bytes += length ? length * weigh_at(PyList_GET_ITEM(object, 0), depth + 1) : 0;
    } else if (PyTuple_Check(object)) {
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(object); i++)
            bytes += weigh_at(PyTuple_GET_ITEM(object, i), depth + 1);
    } else if (PyDict_Check(object)) {
        for (Py_ssize_t place = 0; PyDict_Next(object, &place, NULL, &value);)
            bytes += weigh_at(value, depth + 1);
    } else {
        bytes += weigh_foreign(object);
    }
    Py_END_CRITICAL_SECTION();
    Py_DECREF(object);
    return bytes;
}

static int64_t weigh(void *handle) {
    return weigh_at(handle, 0);
}

const sdbs_functions sdbs_python_functions = {call, read_step, combine, weigh, connect_remote};
