#include "binding/rows/tabulate.h"

#include "binding/rows/outline.h"

/* These give 1 if they described the leaf, 0 if it must stay an object, and -1 on an error. */

static int describe_bytes(sdbs_outliner *self, PyObject *leaf, const char *data, int64_t size,
                          sdbs_column *column) {
    sdbs_cell cell = {.data = data, .length = size};
    *column =
        (sdbs_column){.storage = SDBS_CELLS, .cells = sdbs_outline_copy(self, &cell, sizeof cell)};
    return column->cells && sdbs_outline_borrow(self, leaf) == 0 ? 1 : -1;
}

static int describe_text(sdbs_outliner *self, PyObject *leaf, sdbs_type *type,
                         sdbs_column *column) {
    Py_ssize_t size;
    const char *text = PyUnicode_AsUTF8AndSize(leaf, &size);
    if (!text) /* it has surrogates */
        return PyErr_Clear(), 0;
    *type = SDBS_TEXT_TYPE;
    return describe_bytes(self, leaf, text, size, column);
}

/* Reads a Python int or float of the given kind into 8 bytes. */
static bool read_number(PyObject *number, char kind, void *to) {
    int overflow = 0;
    if (!Py_IS_TYPE(number, kind == 'f' ? &PyFloat_Type : &PyLong_Type))
        return false;
    if (kind == 'f')
        *(double *)to = PyFloat_AS_DOUBLE(number);
    else
        *(int64_t *)to = PyLong_AsLongLongAndOverflow(number, &overflow);
    return !overflow;
}

static int describe_numbers(sdbs_outliner *self, PyObject *const *numbers, int64_t count, int axes,
                            sdbs_type *type, sdbs_column *column) {
    char kind = count && PyFloat_CheckExact(numbers[0]) ? 'f' : 'i';
    if (count && kind == 'i' && !PyLong_CheckExact(numbers[0]))
        return 0;
    /* The shape comes first, and then the values. */
    int64_t *values = sdbs_outline_copy(self, NULL, (count + 1) * (int64_t)sizeof *values);
    if (!values)
        return -1;
    values[0] = count;
    for (int64_t i = 0; i < count; i++) {
        if (!read_number(numbers[i], kind, &values[i + 1]))
            return 0;
    }
    *type = sdbs_numbers_type(kind, sizeof *values, axes);
    type->appearance = SDBS_AS_PYTHON;
    *column = (sdbs_column){
        .data = (char *)(values + 1), .row_bytes = count * type->item_bytes, .shape = values};
    return 1;
}

static int describe_list(sdbs_outliner *self, PyObject *list, sdbs_type *type,
                         sdbs_column *column) {
    int status;
    Py_BEGIN_CRITICAL_SECTION(list);
    status =
        describe_numbers(self, PySequence_Fast_ITEMS(list), PyList_GET_SIZE(list), 1, type, column);
    Py_END_CRITICAL_SECTION();
    return status;
}

static int describe_array(sdbs_outliner *self, PyObject *leaf, sdbs_type *type,
                          sdbs_column *column) {
    PyArrayObject *array = (PyArrayObject *)PyArray_FROM_O(leaf);
    if (!array)
        return -1;
    bool is_bool = PyBool_Check(leaf), no_axes = PyArray_Check(leaf) && PyArray_NDIM(array) == 0;
    type->appearance = is_bool ? SDBS_AS_PYTHON : no_axes ? SDBS_AS_ARRAY : SDBS_AS_USUAL;
    /* An array in another byte order would come back in the native one. */
    int status = sdbs_fits_a_column(PyArray_DESCR(array)) && PyArray_ISNOTSWAPPED(array);
    if (status && sdbs_outline_array(self, array, 0, type, column) < 0)
        status = -1;
    Py_DECREF(array);
    return status;
}

static int describe_typed(sdbs_outliner *self, PyObject *leaf, sdbs_type *type,
                          sdbs_column *column) {
    if (PyUnicode_CheckExact(leaf))
        return describe_text(self, leaf, type, column);
    if (PyBytes_CheckExact(leaf) || leaf == Py_None) {
        *type = SDBS_BYTES_TYPE;
        return leaf == Py_None ? describe_bytes(self, leaf, NULL, 0, column)
                               : describe_bytes(self, leaf, PyBytes_AS_STRING(leaf),
                                                PyBytes_GET_SIZE(leaf), column);
    }
    if (PyLong_CheckExact(leaf) || PyFloat_CheckExact(leaf))
        return describe_numbers(self, &leaf, 1, 0, type, column);
    if (PyList_CheckExact(leaf))
        return describe_list(self, leaf, type, column);
    if (PyArray_CheckExact(leaf) || PyBool_Check(leaf) || PyArray_CheckAnyScalarExact(leaf))
        return describe_array(self, leaf, type, column);
    return 0;
}

static int describe(sdbs_outliner *self, PyObject *leaf, const sdbs_field *Py_UNUSED(field),
                    sdbs_type *type, sdbs_column *column) {
    int status = describe_typed(self, leaf, type, column);
    if (status)
        return status < 0 ? -1 : 0;
    PyObject *one = PyTuple_Pack(1, leaf);
    *type = (sdbs_type){.content = SDBS_OBJECTS};
    *column = (sdbs_column){.storage = SDBS_HELD, .objects = one};
    status = one ? sdbs_outline_borrow(self, one) : -1;
    Py_XDECREF(one);
    return status;
}

sdbs_table *sdbs_table_of_element(PyObject *element) {
    return sdbs_outline(&(sdbs_outliner){.describe = describe}, element);
}

sdbs_layout *sdbs_layout_of_element(PyObject *element) {
    sdbs_table *table = sdbs_table_of_element(element);
    sdbs_layout *layout = table ? sdbs_layout_retain(table->layout) : NULL;
    sdbs_table_release(table);
    return layout;
}
