#include "binding/rows/box.h"

#include "binding/array.h"
#include "binding/cache/codec.h"
#include "binding/element.h"
#include "core/rows/copy.h"

/* NumPy allocates less than this faster than an aligned buffer is had. */
#define SMALL_VALUE_BYTES 1024

PyArray_Descr *sdbs_dtype_of(const sdbs_type *type) {
    return type->dtype ? (PyArray_Descr *)Py_NewRef(type->dtype)
                       : PyArray_DescrFromType(sdbs_number_type(type->kind, type->item_bytes));
}

static PyObject *box_held(PyObject *objects, int64_t at) {
    if (!PyArray_Check(objects))
        return PySequence_GetItem(objects, at);
    /* A function must not be able to change the source through its argument. */
    PyArrayObject *array = (PyArrayObject *)objects;
    return sdbs_detach(PyArray_NDIM(array) == 1 ? PyArray_GETITEM(array, PyArray_GETPTR1(array, at))
                                                : PySequence_GetItem(objects, at));
}

static PyObject *box_string(const sdbs_cell *cell, const sdbs_type *type) {
    if (!cell->data)
        Py_RETURN_NONE;
    if (type->content == SDBS_BYTES)
        return PyBytes_FromStringAndSize(cell->data, cell->length);
    return PyUnicode_DecodeUTF8(cell->data, cell->length,
                                type->appearance == SDBS_AS_PYTHON ? "surrogatepass"
                                                                   : "surrogateescape");
}

static PyObject *box_scalar(const sdbs_cell *cell, const sdbs_type *type, PyArray_Descr *dtype) {
    union {
        max_align_t any[2];
        int64_t integer;
        double real;
    } value;
    sdbs_copy_cell((char *)&value, NULL, cell, type, NULL);
    bool python = type->appearance == SDBS_AS_PYTHON;
    if (python && type->item_bytes == 8 && (type->kind == 'i' || type->kind == 'f'))
        return type->kind == 'i' ? PyLong_FromLongLong(value.integer)
                                 : PyFloat_FromDouble(value.real);
    PyObject *scalar = PyArray_Scalar(&value, dtype, NULL);
    if (scalar && python)
        Py_SETREF(scalar, PyObject_CallMethod(scalar, "item", NULL));
    return scalar;
}

static PyObject *box_array(const sdbs_cell *cell, const sdbs_type *type, PyArray_Descr *dtype) {
    static PyObject *as_tensor;
    npy_intp shape[SDBS_MAX_AXES];
    int64_t bytes = sdbs_cell_shape(cell, type, shape);
    PyObject *array =
        bytes < SMALL_VALUE_BYTES
            ? PyArray_SimpleNewFromDescr(type->axes, shape, (PyArray_Descr *)Py_NewRef(dtype))
            : sdbs_array_new(NULL, dtype, type->axes, shape);
    if (!array)
        return NULL;
    if (bytes > SDBS_BRIEF_COPY)
        sdbs_host_leave();
    sdbs_copy_cell(PyArray_BYTES((PyArrayObject *)array), shape, cell, type, NULL);
    sdbs_host_enter();
    if (type->appearance == SDBS_AS_PYTHON)
        Py_SETREF(array, PyArray_ToList((PyArrayObject *)array));
    else if (type->appearance == SDBS_AS_TENSOR)
        Py_SETREF(array, sdbs_import(&as_tensor, SDBS_VALUES_MODULE, "as_tensor")
                             ? PyObject_CallOneArg(as_tensor, array)
                             : NULL);
    else if (type->appearance == SDBS_AS_USUAL)
        return PyArray_Return((PyArrayObject *)array);
    return array;
}

PyObject *sdbs_box_value(const sdbs_row *row, int column) {
    const sdbs_type *type = &row->table->layout->types[column];
    if (type->content == SDBS_OBJECTS)
        return box_held(row->table->columns[column].objects, row->at);
    sdbs_cell cell = sdbs_cell_of(row, column);
    if (type->content != SDBS_NUMBERS || !cell.data)
        return box_string(&cell, type);
    PyArray_Descr *dtype = sdbs_dtype_of(type);
    if (!dtype)
        return NULL;
    bool scalar = type->axes == 0 && type->kind &&
                  (type->appearance == SDBS_AS_USUAL || type->appearance == SDBS_AS_PYTHON);
    PyObject *value = (scalar ? box_scalar : box_array)(&cell, type, dtype);
    Py_DECREF(dtype);
    return value;
}

static PyObject *box_strings(const sdbs_cell *cells, int64_t count, const sdbs_type *type) {
    PyObject *list = PyList_New(count);
    for (int64_t i = 0; list && i < count; i++) {
        PyObject *item = box_string(&cells[i], type);
        PyList_SET_ITEM(list, i, item);
        if (!item)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *box_batch_column(const sdbs_row *row, int index) {
    const sdbs_table *batch = row->table;
    const sdbs_column *column = &batch->columns[index];
    const sdbs_type *type = &batch->layout->types[index];
    if (type->content == SDBS_OBJECTS)
        return Py_NewRef((PyObject *)column->objects);
    if (type->content != SDBS_NUMBERS)
        return box_strings(column->cells, batch->batch_size, type);
    npy_intp shape[SDBS_MAX_AXES];
    shape[0] = batch->batch_size;
    for (int axis = 0; axis < type->axes; axis++)
        shape[axis + 1] = column->shape[axis];
    PyArray_Descr *dtype = sdbs_dtype_of(type);
    PyObject *array =
        dtype ? sdbs_array_adopt(sdbs_buffer_retain(column->buffer), dtype, type->axes + 1, shape)
              : NULL;
    Py_XDECREF(dtype);
    return array;
}

static PyObject *no_value(const sdbs_row *Py_UNUSED(row), int Py_UNUSED(column)) {
    Py_RETURN_NONE;
}

typedef PyObject *leaf_maker(const sdbs_row *row, int column);

static int put_in_dict(PyObject *dict, sdbs_name key, PyObject *value) {
    int status = key.object ? PyDict_SetItem(dict, key.object, value)
                            : PyDict_SetItemString(dict, key.text, value);
    Py_DECREF(value);
    return status;
}

static PyObject *build(const sdbs_layout *layout, int index, leaf_maker *make,
                       const sdbs_row *row) {
    const sdbs_part *part = &layout->parts[index];
    if (part->node == SDBS_LEAF)
        return make(row, part->column);
    PyObject *group = part->node == SDBS_TUPLE ? PyTuple_New(part->children) : PyDict_New();
    for (int i = 0, child = index + 1; group && i < part->children;
         i++, child = layout->parts[child].end) {
        PyObject *item = build(layout, child, make, row);
        if (item && part->node == SDBS_TUPLE)
            PyTuple_SET_ITEM(group, i, item);
        else if (!item || put_in_dict(group, layout->parts[child].key, item) < 0)
            Py_CLEAR(group);
    }
    return part->like.object ? sdbs_tuple_like(part->like.object, group) : group;
}

PyObject *sdbs_box_part(const sdbs_row *row, int part) {
    return build(row->table->layout, part, sdbs_box_value, row);
}

PyObject *sdbs_box_structure(const sdbs_layout *layout) {
    return build(layout, 0, no_value, NULL);
}

static PyObject *box_packed(const sdbs_row *row) {
    void *element = NULL;
    sdbs_error error = {0};
    return row->table->packing->box(row, &element, &error) ? sdbs_raise(&error) : element;
}

PyObject *sdbs_box(sdbs_row *row) {
    if (!row->table)
        return Py_NewRef((PyObject *)row->handle);
    if (row->table->packing)
        return box_packed(row);
    if (!row->table->batch_size)
        return sdbs_box_part(row, 0);
    PyObject *batch = build(row->table->layout, 0, box_batch_column, row);
    if (batch) {
        sdbs_row_clear(row);
        row->handle = Py_NewRef(batch);
    }
    return batch;
}
