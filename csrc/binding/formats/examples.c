/* The function parse_examples: tf.train.Example records in, a dict of features out. */
#include "binding/module.h"

#include "binding/array.h"
#include "core/base/numbers.h"
#include "core/formats/examples.h"

/* Less than this is parsed sooner than another thread could take the GIL. */
#define BRIEF_PARSE ((size_t)32 << 10U)

static PyObject *bytes_of(sdbs_bytes span) {
    return PyBytes_FromStringAndSize((const char *)span.data, (Py_ssize_t)span.size);
}

static int type_of(sdbs_feature_kind kind) {
    return kind == SDBS_FEATURE_INT64 ? NPY_INT64 : NPY_FLOAT32;
}

static PyObject *adopt_values(sdbs_example_column *column, int type, int axes,
                              const npy_intp *shape) {
    PyArray_Descr *dtype = PyArray_DescrFromType(type);
    PyObject *array = sdbs_array_adopt(column->values, dtype, axes, shape);
    column->values = NULL;
    Py_DECREF(dtype);
    return array;
}

static PyObject *dense_bytes(const sdbs_example_column *column, int axes, const npy_intp *shape) {
    const sdbs_bytes *values = (const sdbs_bytes *)column->values;
    if (axes == 0)
        return bytes_of(values[0]);
    PyObject *array = PyArray_SimpleNew(axes, shape, NPY_OBJECT);
    npy_intp count = array ? PyArray_SIZE((PyArrayObject *)array) : 0;
    for (npy_intp i = 0; array && i < count; i++) {
        PyObject **items = PyArray_DATA((PyArrayObject *)array);
        if (!(items[i] = bytes_of(values[i])))
            Py_CLEAR(array);
    }
    return array;
}

/* `records` is -1 for a lone record, whose array gets no axis for the batch. */
static PyObject *dense_feature(sdbs_example_column *column, PyObject *row_shape, npy_intp records) {
    npy_intp shape[NPY_MAXDIMS + 1] = {records};
    int batched = records >= 0;
    int axes = PyArray_IntpFromSequence(row_shape, shape + batched, NPY_MAXDIMS);
    if (axes < 0)
        return NULL;
    return column->dense_kind == SDBS_FEATURE_BYTES
               ? dense_bytes(column, axes + batched, shape)
               : adopt_values(column, type_of(column->dense_kind), axes + batched, shape);
}

static PyObject *ragged_entry(const sdbs_feature *feature, void *values, PyObject *owner) {
    npy_intp count = (npy_intp)feature->count;
    PyObject *entry;
    if (feature->kind == SDBS_FEATURE_FLOAT || feature->kind == SDBS_FEATURE_INT64) {
        entry = PyArray_SimpleNewFromData(1, &count, type_of(feature->kind), values);
        if (entry && PyArray_SetBaseObject((PyArrayObject *)entry, Py_NewRef(owner)) < 0)
            Py_CLEAR(entry);
        return entry;
    }
    entry = PyList_New(count);
    for (npy_intp i = 0; entry && i < count; i++) {
        PyObject *value = bytes_of(((const sdbs_bytes *)values)[i]);
        if (value)
            PyList_SET_ITEM(entry, i, value);
        else
            Py_CLEAR(entry);
    }
    return entry;
}

static PyObject *ragged_feature(sdbs_example_column *column, npy_intp records) {
    char *values = column->values;
    PyObject *owner = adopt_values(column, NPY_UINT8, 1, &(npy_intp){0});
    if (!owner)
        return NULL;
    PyObject *feature =
        records < 0 ? ragged_entry(&column->cells->feature, values, owner) : PyList_New(records);
    for (npy_intp i = 0; feature && i < records; i++) {
        const sdbs_example_cell *cell = &column->cells[i];
        PyObject *entry = ragged_entry(&cell->feature, values + cell->offset, owner);
        if (entry)
            PyList_SET_ITEM(feature, i, entry);
        else
            Py_CLEAR(feature);
    }
    Py_DECREF(owner);
    return feature;
}

static PyObject *name_of(const sdbs_example_column *column) {
    PyObject *name =
        PyUnicode_DecodeUTF8((const char *)column->name.data, (Py_ssize_t)column->name.size, NULL);
    if (name || !PyErr_ExceptionMatches(PyExc_UnicodeDecodeError))
        return name;
    PyErr_Clear();
    sdbs_error error = {0};
    sdbs_fail(&error, SDBS_CORRUPT, "a feature's name is not UTF-8: '%.*s'",
              (int)sdbs_min((int64_t)column->name.size, 80), (const char *)column->name.data);
    return sdbs_raise(&error);
}

static PyObject *features_of(sdbs_examples *examples, PyObject *shapes, npy_intp records) {
    PyObject *features = PyDict_New();
    for (size_t i = 0; features && i < examples->column_count; i++) {
        sdbs_example_column *column = &examples->columns[i];
        PyObject *name = name_of(column), *feature = NULL;
        PyObject *shape = name && column->dense ? PyObject_GetItem(shapes, name) : NULL;
        if (shape)
            feature = dense_feature(column, shape, records);
        else if (name && !column->dense)
            feature = ragged_feature(column, records);
        if (!feature || PyDict_SetItem(features, name, feature) < 0)
            Py_CLEAR(features);
        Py_XDECREF(name);
        Py_XDECREF(shape);
        Py_XDECREF(feature);
    }
    return features;
}

static sdbs_code make_dense(sdbs_examples *examples, PyObject *shapes, sdbs_error *error) {
    PyObject *name, *shape;
    for (Py_ssize_t at = 0; !error->code && PyDict_Next(shapes, &at, &name, &shape);) {
        npy_intp sizes[NPY_MAXDIMS];
        Py_ssize_t size;
        const char *text = PyUnicode_AsUTF8AndSize(name, &size);
        int axes = text ? PyArray_IntpFromSequence(shape, sizes, NPY_MAXDIMS) : -1;
        if (axes < 0)
            return sdbs_catch(error);
        if (axes >= NPY_MAXDIMS)
            return sdbs_fail(error, SDBS_INVALID, "the shape of '%s' has too many axes", text);
        int64_t count = 1;
        for (int axis = 0; axis < axes; axis++)
            count = sdbs_multiply_capped(count, sizes[axis]);
        sdbs_examples_make_dense(examples, (sdbs_bytes){(const uint8_t *)text, (size_t)size},
                                 (size_t)count, error);
    }
    return error->code;
}

/* Only bytes will do, and a tuple of them: neither can change while the GIL is released. */
static sdbs_code find_records(PyObject *records, sdbs_bytes *spans, size_t *bytes,
                              sdbs_error *error) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(records); i++) {
        PyObject *record = PyTuple_GET_ITEM(records, i);
        if (!PyBytes_Check(record))
            return sdbs_fail(error, SDBS_WRONG_TYPE, "a record must be bytes, not %s",
                             Py_TYPE(record)->tp_name);
        spans[i] =
            (sdbs_bytes){(const uint8_t *)PyBytes_AS_STRING(record), (size_t)Py_SIZE(record)};
        *bytes += spans[i].size;
    }
    return SDBS_OK;
}

static PyObject *parse_examples(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *records, *shapes;
    int batched;
    if (!PyArg_ParseTuple(arguments, "O!O!p", &PyTuple_Type, &records, &PyDict_Type, &shapes,
                          &batched))
        return NULL;
    Py_ssize_t count = PyTuple_GET_SIZE(records);
    if (!batched && count != 1)
        return PyErr_Format(PyExc_ValueError, "%zd records are a batch", count);
    sdbs_bytes *spans = PyMem_New(sdbs_bytes, (size_t)count);
    if (!spans)
        return PyErr_NoMemory();
    sdbs_examples examples = {.records = spans, .record_count = (size_t)count};
    sdbs_error error = {0};
    size_t bytes = 0;
    if (!find_records(records, spans, &bytes, &error) && !make_dense(&examples, shapes, &error)) {
        if (bytes > BRIEF_PARSE)
            sdbs_host_leave();
        sdbs_examples_parse(&examples, &error);
        sdbs_host_enter();
    }
    PyObject *features =
        error.code ? sdbs_raise(&error) : features_of(&examples, shapes, batched ? count : -1);
    sdbs_examples_free(&examples);
    PyMem_Free(spans);
    return features;
}

int sdbs_examples_init(PyObject *module) {
    static PyMethodDef functions[] = {
        {"parse_examples", parse_examples, METH_VARARGS,
         "parse_examples($module, records, shapes, batched, /)\n--\n\n"
         "The features of a tuple of records. `shapes` is a dict that no other thread can see."},
        {0},
    };
    return PyModule_AddFunctions(module, functions);
}
