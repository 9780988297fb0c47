#include "binding/dataset/table.h"

#include "binding/array.h"
#include "binding/cache/stage.h"
#include "binding/element.h"
#include "core/rows/copy.h"
#include "core/rows/gather.h"

/* NumPy allocates less than this faster than an aligned buffer is had. */
#define SMALL_ROW_BYTES 1024

static const sdbs_array_table *owner_of(const sdbs_table *table) {
    return (const sdbs_array_table *)table->layout;
}

static PyArrayObject *array_of(const sdbs_table *table, int column) {
    return (PyArrayObject *)PyList_GET_ITEM(owner_of(table)->arrays, column);
}

static PyArray_Descr *dtype_of(const sdbs_table *table, int column) {
    return (PyArray_Descr *)PyList_GET_ITEM(owner_of(table)->dtypes, column);
}

static PyObject *add_array(PyObject *leaf, const sdbs_field *field, void *context) {
    sdbs_array_table *table = context;
    if (!PyArray_Check(leaf) || PyArray_NDIM((PyArrayObject *)leaf) == 0)
        return sdbs_field_error(PyExc_TypeError, field, "is not an array of rows");
    PyArray_Descr *stored = PyArray_DESCR((PyArrayObject *)leaf);
    PyObject *dtype = PyArray_ISNBO(stored->byteorder)
                          ? Py_NewRef(stored)
                          : (PyObject *)PyArray_DescrNewByteorder(stored, NPY_NATIVE);
    bool added = dtype && PyList_Append(table->dtypes, dtype) == 0 &&
                 PyList_Append(table->arrays, leaf) == 0;
    Py_XDECREF(dtype);
    return added ? Py_NewRef(Py_None) : NULL;
}

static sdbs_column describe(PyArrayObject *array) {
    PyArray_Descr *dtype = PyArray_DESCR(array);
    if (!sdbs_is_plain(dtype) || PyDataType_ISSTRING(dtype))
        return (sdbs_column){.kind = SDBS_COLUMN_HOST};
    sdbs_column column = {
        .data = PyArray_BYTES(array),
        .row_stride = PyArray_STRIDE(array, 0),
        .row_bytes = PyArray_ITEMSIZE(array),
        .item_bytes = PyArray_ITEMSIZE(array),
        .shape = PyArray_DIMS(array) + 1,
        .strides = PyArray_STRIDES(array) + 1,
    };
    for (int axis = PyArray_NDIM(array) - 2; axis >= 0; axis--) {
        if (column.shape[axis] > 1 && column.strides[axis] != column.row_bytes)
            column.strided_axes = PyArray_NDIM(array) - 1;
        column.row_bytes *= column.shape[axis];
    }
    if (!PyArray_ISNBO(dtype->byteorder))
        column.swap_bytes = (int)column.item_bytes / (PyDataType_ISCOMPLEX(dtype) ? 2 : 1);
    return column;
}

sdbs_array_table *sdbs_array_table_new(PyObject *arrays) {
    sdbs_array_table *table = PyMem_Calloc(1, sizeof *table);
    if (!table)
        return (void *)PyErr_NoMemory();
    if (!(table->arrays = PyList_New(0)) || !(table->dtypes = PyList_New(0)) ||
        !(table->skeleton = sdbs_map_leaves(arrays, add_array, table)))
        goto fail;
    int count = (int)PyList_GET_SIZE(table->arrays);
    table->layout = (sdbs_layout){.signature = (uintptr_t)table, .column_count = count};
    table->table.layout = &table->layout;
    if (!(table->table.columns = PyMem_New(sdbs_column, (size_t)count))) {
        PyErr_NoMemory();
        goto fail;
    }
    for (int i = 0; i < count; i++) {
        table->table.columns[i] = describe(array_of(&table->table, i));
        table->layout.needs_host |= table->table.columns[i].kind == SDBS_COLUMN_HOST;
    }
    return table;
fail:
    sdbs_array_table_free(table);
    return NULL;
}

sdbs_array_table *sdbs_range_table_new(void) {
    PyObject *model = PyArray_EMPTY(1, &(npy_intp){0}, NPY_INT64, 0);
    sdbs_array_table *table = model ? sdbs_array_table_new(model) : NULL;
    Py_XDECREF(model);
    if (table)
        table->table.columns[0].kind = SDBS_COLUMN_PLACE;
    return table;
}

void sdbs_array_table_free(sdbs_array_table *table) {
    if (!table)
        return;
    Py_XDECREF(table->skeleton);
    Py_XDECREF(table->arrays);
    Py_XDECREF(table->dtypes);
    PyMem_Free(table->table.columns);
    PyMem_Free(table);
}

/* A walk over a skeleton, which visits the columns in order. */
typedef struct walk {
    const sdbs_row *rows;
    int64_t count;
    sdbs_buffers *buffers;
    int column;
} walk;

static PyObject *form_of_column(PyObject *Py_UNUSED(leaf), const sdbs_field *Py_UNUSED(field),
                                void *context) {
    walk *at = context;
    int column = at->column++;
    PyArrayObject *array = array_of(at->rows->table, column);
    return Py_BuildValue(
        "[ON]", dtype_of(at->rows->table, column),
        PyArray_IntTupleFromIntp(PyArray_NDIM(array) - 1, PyArray_DIMS(array) + 1));
}

int sdbs_array_table_unify(sdbs_array_table *table, PyObject *known) {
    walk at = {.rows = &(sdbs_row){.table = &table->table}};
    PyObject *form = sdbs_map_leaves(table->skeleton, form_of_column, &at);
    /* As text, since equality would overlook the order of keys and the names of tuples. */
    PyObject *key = form ? PyObject_Repr(form) : NULL;
    PyObject *own = key ? PyLong_FromUnsignedLongLong(table->layout.signature) : NULL;
    PyObject *first = own ? PyDict_SetDefault(known, key, own) : NULL;
    if (first)
        table->layout.signature = PyLong_AsUnsignedLongLong(first);
    Py_XDECREF(form);
    Py_XDECREF(key);
    Py_XDECREF(own);
    return first ? 0 : -1;
}

static PyObject *box_host_cell(const sdbs_row *row, int column) {
    PyArrayObject *array = array_of(row->table, column);
    return sdbs_detach(PyArray_NDIM(array) == 1
                           ? PyArray_GETITEM(array, PyArray_GETPTR1(array, row->at))
                           : PySequence_GetItem((PyObject *)array, row->at));
}

static PyObject *box_cell(PyObject *Py_UNUSED(leaf), const sdbs_field *Py_UNUSED(field),
                          void *context) {
    walk *at = context;
    const sdbs_table *table = at->rows->table;
    int column = at->column++;
    if (table->columns[column].kind == SDBS_COLUMN_HOST)
        return box_host_cell(at->rows, column);
    PyArrayObject *array = array_of(table, column);
    PyArray_Descr *dtype = dtype_of(table, column);
    int axes = PyArray_NDIM(array) - 1;
    max_align_t scalar[2];
    if (axes == 0 && dtype->type_num < NPY_OBJECT) {
        sdbs_gather_row((char *)scalar, at->rows, column);
        return PyArray_Scalar(scalar, dtype, NULL);
    }
    const npy_intp *shape = PyArray_DIMS(array) + 1;
    PyObject *cell =
        table->columns[column].row_bytes < SMALL_ROW_BYTES
            ? PyArray_SimpleNewFromDescr(axes, shape, (PyArray_Descr *)Py_NewRef(dtype))
            : sdbs_array_new(NULL, dtype, axes, shape);
    if (!cell)
        return NULL;
    if (table->columns[column].row_bytes > SDBS_BRIEF_COPY)
        sdbs_host_leave();
    sdbs_gather_row(PyArray_BYTES((PyArrayObject *)cell), at->rows, column);
    sdbs_host_enter();
    return axes ? cell : PyArray_Return((PyArrayObject *)cell);
}

static PyObject *adopt_batch(void *buffer, const sdbs_table *table, int column, int64_t size) {
    PyArrayObject *array = array_of(table, column);
    npy_intp shape[SDBS_MAX_AXES] = {size};
    memcpy(shape + 1, PyArray_DIMS(array) + 1, (size_t)(PyArray_NDIM(array) - 1) * sizeof *shape);
    return sdbs_array_adopt(buffer, dtype_of(table, column), PyArray_NDIM(array), shape);
}

static PyObject *box_gathered(PyObject *Py_UNUSED(leaf), const sdbs_field *Py_UNUSED(field),
                              void *context) {
    walk *at = context;
    sdbs_table *table = at->rows->table;
    int column = at->column++;
    void *buffer = table->columns[column].data;
    table->columns[column].data = NULL;
    return adopt_batch(buffer, table, column, table->batch_size);
}

PyObject *sdbs_box(sdbs_row *row) {
    if (!row->table)
        return Py_NewRef((PyObject *)row->handle);
    bool gathered = row->table->batch_size != 0;
    if (!gathered && owner_of(row->table)->cache)
        return sdbs_cache_box(owner_of(row->table)->cache, row->at);
    walk at = {.rows = row};
    PyObject *element =
        sdbs_map_leaves(owner_of(row->table)->skeleton, gathered ? box_gathered : box_cell, &at);
    if (gathered) {
        sdbs_row_clear(row);
        row->handle = Py_XNewRef(element);
    }
    return element;
}

struct sdbs_cache *sdbs_shared_cache(const sdbs_row *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const sdbs_table *table = rows[i].table;
        if (!table || table->batch_size || !owner_of(table)->cache ||
            owner_of(table)->cache != owner_of(rows[0].table)->cache)
            return NULL;
    }
    return owner_of(rows[0].table)->cache;
}

/* NULL without an exception if a cell is not text. */
static PyObject *gather_text(const walk *at, int column) {
    PyObject *texts = PyList_New(at->count);
    for (int64_t i = 0; texts && i < at->count; i++) {
        PyObject *cell = box_host_cell(&at->rows[i], column);
        PyList_SET_ITEM(texts, i, cell);
        if (!cell || !(PyUnicode_Check(cell) || PyBytes_Check(cell)))
            Py_CLEAR(texts);
    }
    return texts;
}

static PyObject *gather_any(PyObject *Py_UNUSED(leaf), const sdbs_field *Py_UNUSED(field),
                            void *context) {
    walk *at = context;
    const sdbs_table *table = at->rows->table;
    int column = at->column++;
    if (table->columns[column].kind == SDBS_COLUMN_HOST)
        return gather_text(at, column);
    void *buffer =
        sdbs_buffer_allocate(at->buffers, (size_t)(at->count * table->columns[column].row_bytes));
    if (!buffer)
        return PyErr_NoMemory();
    sdbs_gather_column(buffer, at->rows, at->count, column);
    sdbs_host_enter();
    return adopt_batch(buffer, table, column, at->count);
}

PyObject *sdbs_gather_with_text(const sdbs_row *rows, int64_t count, sdbs_buffers *buffers) {
    walk at = {rows, count, buffers, 0};
    PyObject *batch = sdbs_map_leaves(owner_of(rows->table)->skeleton, gather_any, &at);
    return batch || PyErr_Occurred() ? batch : Py_NewRef(Py_NotImplemented);
}
