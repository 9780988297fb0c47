#include "binding/rows/columns.h"

#include "binding/module.h"
#include "binding/rows/outline.h"

static int count_rows(sdbs_outliner *self, int64_t rows, const sdbs_field *field) {
    if (self->rows >= 0 && rows != self->rows) {
        sdbs_field_error(PyExc_ValueError, field,
                         "has %lld rows, and the fields before it have %lld", (long long)rows,
                         (long long)self->rows);
        return -1;
    }
    self->rows = rows;
    return 0;
}

/* Ragged has checked and frozen its arrays. */
static int describe_ragged(sdbs_outliner *self, PyObject *leaf, const sdbs_field *field,
                           sdbs_type *type, sdbs_column *column) {
    PyObject *parts = PyObject_CallMethod(leaf, "parts", NULL);
    PyArrayObject *data, *starts, *ends;
    const char *content;
    bool described = parts &&
                     PyArg_ParseTuple(parts, "O!O!O!s", &PyArray_Type, &data, &PyArray_Type,
                                      &starts, &PyArray_Type, &ends, &content) &&
                     sdbs_outline_borrow(self, parts) == 0 &&
                     count_rows(self, PyArray_SIZE(starts), field) == 0 &&
                     sdbs_outline_array(self, data, 1, type, column) == 0;
    Py_XDECREF(parts);
    if (!described)
        return -1;
    column->storage = SDBS_RAGGED;
    column->row_stride = column->row_bytes;
    column->row_bytes = 0;
    column->starts = PyArray_DATA(starts);
    column->ends = PyArray_DATA(ends);
    type->axes++;
    if (strcmp(content, "array") != 0)
        *type = strcmp(content, "text") == 0 ? SDBS_TEXT_TYPE : SDBS_BYTES_TYPE;
    return 0;
}

static int describe(sdbs_outliner *self, PyObject *leaf, const sdbs_field *field, sdbs_type *type,
                    sdbs_column *column) {
    static PyObject *ragged;
    if (!PyArray_Check(leaf) && !sdbs_import(&ragged, "sdbs._ragged", "Ragged"))
        return -1;
    if (!PyArray_Check(leaf) && PyObject_TypeCheck(leaf, (PyTypeObject *)ragged))
        return describe_ragged(self, leaf, field, type, column);
    PyArrayObject *array = (PyArrayObject *)leaf;
    if (!PyArray_Check(leaf) || PyArray_NDIM(array) == 0)
        return sdbs_field_error(PyExc_TypeError, field, "is not an array of rows"), -1;
    if (count_rows(self, PyArray_DIM(array, 0), field) < 0)
        return -1;
    if (sdbs_fits_a_column(PyArray_DESCR(array))) {
        column->row_stride = PyArray_STRIDE(array, 0);
        return sdbs_outline_array(self, array, 1, type, column);
    }
    type->content = SDBS_OBJECTS;
    *column = (sdbs_column){.storage = SDBS_HELD, .objects = leaf};
    return sdbs_outline_borrow(self, leaf);
}

sdbs_table *sdbs_table_of_columns(PyObject *columns, int64_t *rows) {
    sdbs_outliner outliner = {describe, .rows = -1};
    sdbs_table *table = sdbs_outline(&outliner, columns);
    if (rows)
        *rows = outliner.rows < 0 ? 0 : outliner.rows;
    return table;
}

/* _core.Table(columns): rows that a reader hands on without an object for each. */
typedef struct table_object {
    PyObject_HEAD
    sdbs_table *table;
    int64_t rows;
} table_object;

static PyObject *table_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    PyObject *columns;
    table_object *self =
        PyArg_ParseTuple(arguments, "O", &columns) ? PyObject_New(table_object, type) : NULL;
    if (self && !(self->table = sdbs_table_of_columns(columns, &self->rows)))
        Py_CLEAR(self);
    return (PyObject *)self;
}

static void table_dealloc(table_object *self) {
    sdbs_table_release(self->table);
    Py_TYPE(self)->tp_free(self);
}

static PyTypeObject table_type = {
    .ob_base = PyVarObject_HEAD_INIT(NULL, 0).tp_name = "sdbs._core.Table",
    .tp_basicsize = sizeof(table_object),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_new = table_new,
    .tp_dealloc = (destructor)table_dealloc,
};

sdbs_table *sdbs_table_in(PyObject *object, int64_t *rows) {
    if (!Py_IS_TYPE(object, &table_type))
        return NULL;
    *rows = ((table_object *)object)->rows;
    return ((table_object *)object)->table;
}

int sdbs_add_table(PyObject *module) {
    return PyModule_AddType(module, &table_type);
}
