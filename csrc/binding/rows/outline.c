#include "binding/rows/outline.h"

#include "binding/array.h"
#include "binding/cache/codec.h"
#include "core/base/grow.h"

int sdbs_outline_borrow(sdbs_outliner *self, PyObject *lender) {
    return PyList_Append(self->lenders, lender);
}

void *sdbs_outline_copy(sdbs_outliner *self, const void *from, int64_t bytes) {
    void *copy = sdbs_keep_memory(&self->keeper, bytes, 1);
    if (!copy)
        return PyErr_NoMemory();
    return from && bytes ? memcpy(copy, from, (size_t)bytes) : copy;
}

/* By its text, since equality would overlook the names of tuples and of a dtype's fields. */
static int hash_of(PyObject *object, uint64_t *hash) {
    PyObject *text = PyObject_Repr(object);
    Py_hash_t value = text ? PyObject_Hash(text) : -1;
    Py_XDECREF(text);
    *hash = (uint64_t)value | 1U;
    return value == -1 ? -1 : 0;
}

bool sdbs_fits_a_column(PyArray_Descr *dtype) {
    return sdbs_is_plain(dtype) && !PyDataType_ISSTRING(dtype);
}

static int describe_dtype(sdbs_outliner *self, PyArray_Descr *stored, sdbs_type *type) {
    PyArray_Descr *dtype = PyArray_ISNBO(stored->byteorder)
                               ? (PyArray_Descr *)Py_NewRef(stored)
                               : PyArray_DescrNewByteorder(stored, NPY_NATIVE);
    if (!dtype)
        return -1;
    type->dtype = dtype;
    type->item_bytes = PyDataType_ELSIZE(dtype);
    bool plain_number =
        PyDataType_ISNUMBER(dtype) && sdbs_number_type(dtype->kind, type->item_bytes) != NPY_NOTYPE;
    type->kind = plain_number ? dtype->kind : '\0';
    int status = PyList_Append(self->names, (PyObject *)dtype);
    if (status == 0 && !plain_number)
        status = hash_of((PyObject *)dtype, &type->dtype_hash);
    Py_DECREF(dtype);
    return status;
}

int sdbs_outline_array(sdbs_outliner *self, PyArrayObject *array, int first_axis, sdbs_type *type,
                       sdbs_column *column) {
    PyArray_Descr *dtype = PyArray_DESCR(array);
    if (describe_dtype(self, dtype, type) < 0 || sdbs_outline_borrow(self, (PyObject *)array) < 0)
        return -1;
    type->axes = PyArray_NDIM(array) - first_axis;
    column->data = PyArray_BYTES(array);
    column->row_bytes = type->item_bytes;
    if (!PyArray_ISNBO(dtype->byteorder))
        column->swap_bytes = (int)type->item_bytes / (PyDataType_ISCOMPLEX(dtype) ? 2 : 1);
    if (type->axes == 0)
        return 0;
    const npy_intp *shape = PyArray_DIMS(array) + first_axis;
    const npy_intp *strides = PyArray_STRIDES(array) + first_axis;
    bool scattered = false;
    for (int axis = type->axes - 1; axis >= 0; axis--) {
        scattered |= shape[axis] > 1 && strides[axis] != column->row_bytes;
        column->row_bytes *= shape[axis];
    }
    /* Copied, since an array can be given another shape in place. */
    int64_t bytes = type->axes * (int64_t)sizeof *shape;
    if (scattered && !(column->strides = sdbs_outline_copy(self, strides, bytes)))
        return -1;
    return (column->shape = sdbs_outline_copy(self, shape, bytes)) ? 0 : -1;
}

static int name_of_key(sdbs_outliner *self, PyObject *key, sdbs_name *name) {
    Py_ssize_t size = 0;
    const char *text = PyUnicode_CheckExact(key) ? PyUnicode_AsUTF8AndSize(key, &size) : NULL;
    PyErr_Clear();
    *name = (sdbs_name){.text = text && (size_t)size == strlen(text) ? text : NULL, .object = key};
    return PyList_Append(self->names, key) < 0 ? -1 : name->text ? 0 : hash_of(key, &name->hash);
}

/* The example has None for each item, so that it keeps none of the element's memory alive. */
static int name_of_class(sdbs_outliner *self, PyObject *tuple, sdbs_name *name) {
    if (PyTuple_CheckExact(tuple) || !sdbs_is_rebuildable_tuple(tuple))
        return 0;
    PyObject *nones = PyTuple_New(PyTuple_GET_SIZE(tuple));
    for (Py_ssize_t i = 0; nones && i < PyTuple_GET_SIZE(nones); i++)
        PyTuple_SET_ITEM(nones, i, Py_NewRef(Py_None));
    PyObject *example = name->object = sdbs_tuple_like(tuple, nones);
    int status =
        example && PyList_Append(self->names, example) == 0 ? hash_of(example, &name->hash) : -1;
    Py_XDECREF(example);
    return status;
}

static int add_part(sdbs_outliner *self, PyObject *element, const sdbs_field *field, sdbs_name key);

static int add_leaf(sdbs_outliner *self, PyObject *leaf, const sdbs_field *field, sdbs_name key) {
    sdbs_type type = {0};
    sdbs_column column = {0};
    if (self->describe(self, leaf, field, &type, &column) < 0)
        return -1;
    int index = self->layout->column_count;
    if (!sdbs_grow(&self->columns, &self->capacity, sdbs_max(4, index + 1), sizeof column))
        return PyErr_NoMemory(), -1;
    self->columns[index] = column;
    sdbs_layout_add_leaf(self->layout, key, type);
    return 0;
}

static int add_tuple(sdbs_outliner *self, PyObject *tuple, const sdbs_field *field, sdbs_name key) {
    sdbs_name like = {0};
    if (name_of_class(self, tuple, &like) < 0)
        return -1;
    sdbs_layout_add_group(self->layout, key, SDBS_TUPLE, (int)PyTuple_GET_SIZE(tuple), like);
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        sdbs_field child;
        if (sdbs_field_descend(&child, field, NULL, i) < 0 ||
            add_part(self, PyTuple_GET_ITEM(tuple, i), &child, (sdbs_name){0}) < 0)
            return -1;
    }
    return 0;
}

static int add_mapping(sdbs_outliner *self, PyObject *mapping, const sdbs_field *field,
                       sdbs_name key) {
    /* A private copy, which no other thread can change during the walk. */
    PyObject *dict = PyDict_CheckExact(mapping)
                         ? PyDict_Copy(mapping)
                         : PyObject_CallOneArg((PyObject *)&PyDict_Type, mapping);
    if (!dict)
        return -1;
    sdbs_layout_add_group(self->layout, key, SDBS_MAPPING, (int)PyDict_GET_SIZE(dict),
                          (sdbs_name){0});
    int status = 0;
    PyObject *child_key, *value;
    for (Py_ssize_t place = 0; status == 0 && PyDict_Next(dict, &place, &child_key, &value);) {
        sdbs_field child;
        sdbs_name name;
        if (sdbs_field_descend(&child, field, child_key, 0) < 0 ||
            name_of_key(self, child_key, &name) < 0)
            status = -1;
        else
            status = add_part(self, value, &child, name);
    }
    Py_DECREF(dict);
    return status;
}

static int add_part(sdbs_outliner *self, PyObject *element, const sdbs_field *field,
                    sdbs_name key) {
    sdbs_node node = sdbs_node_of(element);
    return (node == SDBS_TUPLE     ? add_tuple
            : node == SDBS_MAPPING ? add_mapping
                                   : add_leaf)(self, element, field, key);
}

/* Takes over the layout and the keeper. NULL if out of memory. */
static sdbs_table *finish(sdbs_outliner *self) {
    if (!sdbs_keep(&self->layout->keeper, sdbs_host_release, Py_NewRef(self->names)) ||
        !sdbs_keep(&self->keeper, sdbs_host_release, Py_NewRef(self->lenders)))
        return NULL;
    self->layout = sdbs_layout_finish(self->layout);
    sdbs_table *table = sdbs_table_new(self->layout);
    if (!table)
        return NULL;
    for (int i = 0; i < self->layout->column_count; i++)
        table->columns[i] = self->columns[i];
    table->keeper = self->keeper;
    self->keeper = (sdbs_keeper){0};
    sdbs_table_finish(table);
    return table;
}

sdbs_table *sdbs_outline(sdbs_outliner *self, PyObject *element) {
    self->names = PyList_New(0);
    self->lenders = PyList_New(0);
    self->layout = sdbs_layout_new();
    bool walked = self->names && self->lenders && self->layout &&
                  add_part(self, element, NULL, (sdbs_name){0}) == 0;
    sdbs_table *table = walked ? finish(self) : NULL;
    if (!table && !PyErr_Occurred())
        PyErr_NoMemory();
    sdbs_layout_release(self->layout);
    sdbs_keeper_free(&self->keeper);
    free(self->columns);
    Py_XDECREF(self->names);
    Py_XDECREF(self->lenders);
    return table;
}
