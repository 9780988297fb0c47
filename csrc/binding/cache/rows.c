/* From a store's records to elements and batches. */
#include "binding/cache/stage.h"
#include "binding/cache/store.h"
#include "binding/stack.h"
#include "core/base/numbers.h"
#include "core/codec/leaves.h"
#include "core/rows/copy.h"

static PyObject *decode_record(sdbs_cache *cache, const char *record) {
    sdbs_encoded row;
    return sdbs_record_read(record, cache->store->model, &row)
               ? sdbs_decode(&sdbs_store_object_of(cache)->decoder, &row)
               : sdbs_not_a_row();
}

PyObject *sdbs_cache_box(sdbs_cache *cache, int64_t place) {
    return decode_record(cache, sdbs_cache_record(cache, place));
}

sdbs_code sdbs_cache_decode(sdbs_cache *cache, const char *record, void **handle,
                            sdbs_error *error) {
    *handle = decode_record(cache, record);
    return *handle ? SDBS_OK : sdbs_catch(error);
}

/* Points the columns of a table that was made from one row at where its record has the values. */
static bool aim_columns(sdbs_table *table, sdbs_cache *cache, const char *record,
                        const sdbs_leaf *leaves, sdbs_encoded *row) {
    for (int i = 0; i < table->layout->column_count; i++) {
        sdbs_column *column = &table->columns[i];
        int64_t shape[SDBS_MAX_AXES];
        sdbs_cell cell;
        if (!sdbs_leaf_read(&leaves[i], row, shape, &cell) || cell.bytes != column->row_bytes)
            return false;
        column->data = (char *)sdbs_cache_record(cache, cell.data - record);
        column->row_stride = 1;
    }
    return true;
}

/* NULL with no exception unless every leaf is numbers. */
static sdbs_array_table *fixed_table(sdbs_cache *cache, const char *record, sdbs_leaf *leaves,
                                     sdbs_encoded *row) {
    int64_t count = sdbs_form_leaves(row->form, leaves);
    for (int64_t i = 0; i < count; i++) {
        if (!leaves[i].kind)
            return NULL;
    }
    PyObject *element = count > 0 ? decode_record(cache, record) : NULL;
    PyObject *batch = element ? sdbs_collate(&element, 1, &(sdbs_collation){0}) : NULL;
    sdbs_array_table *table = batch ? sdbs_array_table_new(batch) : NULL;
    Py_XDECREF(element);
    Py_XDECREF(batch);
    if (table && table->layout.column_count == count &&
        aim_columns(&table->table, cache, record, leaves, row))
        return table;
    sdbs_array_table_free(table);
    return NULL;
}

sdbs_code sdbs_cache_examine(sdbs_cache *cache, const char *record, sdbs_error *error) {
    sdbs_encoded row;
    sdbs_record_read(record, cache->store->model, &row);
    sdbs_leaf *leaves = PyMem_New(sdbs_leaf, (size_t)row.form.size);
    if (!leaves)
        return sdbs_fail_memory(error);
    sdbs_array_table *table = fixed_table(cache, record, leaves, &row);
    PyMem_Free(leaves);
    if (!table && PyErr_Occurred())
        return sdbs_catch(error);
    /* Another thread may have come first. */
    Py_BEGIN_CRITICAL_SECTION(sdbs_store_object_of(cache));
    if (table && !cache->examined) {
        table->cache = cache;
        sdbs_store_object_of(cache)->fixed = table;
        cache->fixed = &table->table;
        cache->fixed_bytes = sdbs_prefix_of(record).bytes;
        table = NULL;
    }
    cache->examined = true;
    Py_END_CRITICAL_SECTION();
    sdbs_array_table_free(table);
    return SDBS_OK;
}

/* A batch in the making, one leaf after another. Its functions give NULL with no exception for what
 * they leave to sdbs_collate. */
typedef struct batching {
    int64_t count;
    sdbs_encoded *rows; /* each is read up to the next leaf */
    sdbs_cell *cells;
    sdbs_view *views;
    const sdbs_leaf *next, *end;
    int64_t shape[SDBS_MAX_AXES + 1]; /* of this leaf's batch */
    bool ragged;
} batching;

/* Reads the leaf of every row. `axes` has room for each one's shape and strides. */
static bool read_cells(batching *self, const sdbs_leaf *leaf, int64_t *axes) {
    self->ragged = false;
    for (int64_t i = 0; i < self->count; i++, axes += 2L * leaf->axes) {
        int64_t *shape = axes, *strides = axes + leaf->axes, stride = leaf->item_bytes;
        if (!sdbs_leaf_read(leaf, &self->rows[i], shape, &self->cells[i]))
            return false;
        for (int axis = leaf->axes - 1; axis >= 0; axis--) {
            int64_t *largest = &self->shape[axis + 1];
            self->ragged = self->ragged || (i && shape[axis] != *largest);
            *largest = i ? sdbs_max(*largest, shape[axis]) : shape[axis];
            strides[axis] = stride;
            stride = sdbs_multiply_capped(stride, shape[axis]);
        }
        self->views[i] = (sdbs_view){self->cells[i].data, shape, strides};
    }
    return true;
}

static PyObject *list_objects(const batching *self, int tag) {
    PyObject *list = PyList_New(self->count);
    for (int64_t i = 0; list && i < self->count; i++) {
        const sdbs_cell *cell = &self->cells[i];
        PyObject *item = tag == SDBS_TAG_NONE ? Py_NewRef(Py_None)
                         : tag == SDBS_TAG_BYTES
                             ? PyBytes_FromStringAndSize(cell->data, cell->bytes)
                             : PyUnicode_DecodeUTF8(cell->data, cell->bytes, "surrogatepass");
        PyList_SET_ITEM(list, i, item);
        if (!item)
            Py_CLEAR(list);
    }
    return list;
}

/* NumPy's number for what the lists hold, unless that is nothing, or both integers and floats. */
static int type_of_lists(const batching *self) {
    bool floats = false, integers = false;
    for (int64_t i = 0; i < self->count; i++) {
        if (self->cells[i].bytes)
            *(self->cells[i].packing == SDBS_PACKING_FLOATS ? &floats : &integers) = true;
    }
    return floats == integers ? NPY_NOTYPE : floats ? NPY_FLOAT64 : NPY_INT64;
}

static PyObject *stack_numbers(const batching *self, const sdbs_leaf *leaf, sdbs_stacking *stacking,
                               PyObject *pad, const sdbs_field *field) {
    int type = leaf->kind ? sdbs_number_type(leaf->kind, leaf->item_bytes) : type_of_lists(self);
    if (type == NPY_NOTYPE || (self->ragged && !pad))
        return NULL;
    PyArray_Descr *dtype = PyArray_DescrFromType(type);
    PyArrayObject *padding = self->ragged ? sdbs_padding_item(stacking, pad, dtype, field) : NULL;
    PyObject *batch = padding || !self->ragged ? sdbs_array_new(stacking->how->buffers, dtype,
                                                                leaf->axes + 1, self->shape)
                                               : NULL;
    if (batch) {
        char *to = PyArray_BYTES((PyArrayObject *)batch);
        const void *item = padding ? PyArray_DATA(padding) : NULL;
        if (PyArray_NBYTES((PyArrayObject *)batch) > SDBS_BRIEF_COPY)
            sdbs_host_leave();
        if (leaf->kind)
            sdbs_stack(to, self->shape + 1, self->views, self->count, leaf->axes, leaf->item_bytes,
                       item);
        else
            sdbs_lists_stack((int64_t *)to, self->shape[1], self->cells, self->count, item);
        sdbs_host_enter();
    }
    Py_XDECREF(padding);
    Py_DECREF(dtype);
    return batch;
}

static PyObject *stack_leaf(sdbs_stacking *stacking, PyObject *pad, const sdbs_field *field) {
    batching *self = stacking->how->context;
    if (self->next == self->end)
        return NULL;
    const sdbs_leaf *leaf = self->next++;
    int64_t *axes = PyMem_New(int64_t, (size_t)(2 * self->count * leaf->axes));
    if (!axes)
        return PyErr_NoMemory();
    PyObject *batch = NULL;
    if (read_cells(self, leaf, axes))
        batch = leaf->kind || leaf->tag == SDBS_TAG_LIST
                    ? stack_numbers(self, leaf, stacking, pad, field)
                    : list_objects(self, leaf->tag);
    PyMem_Free(axes);
    return batch;
}

static PyObject *batch_records(batching *self, sdbs_cache *cache, const sdbs_row *rows,
                               sdbs_collation how) {
    for (int64_t i = 0; i < self->count; i++) {
        sdbs_record_read(sdbs_cache_record(cache, rows[i].at), cache->store->model, &self->rows[i]);
        if (!sdbs_span_equal(self->rows[i].form, self->rows[0].form))
            return NULL;
    }
    sdbs_leaf *leaves = PyMem_New(sdbs_leaf, (size_t)self->rows[0].form.size);
    if (!leaves)
        return PyErr_NoMemory();
    int64_t leaf_count = sdbs_form_leaves(self->rows[0].form, leaves);
    PyObject *batch = NULL, *outline = leaf_count < 0 ? NULL : sdbs_cache_box(cache, rows[0].at);
    if (outline) {
        self->next = leaves;
        self->end = leaves + leaf_count;
        how.stack = stack_leaf;
        how.context = self;
        batch = sdbs_collate(&outline, 1, &how);
    }
    Py_XDECREF(outline);
    PyMem_Free(leaves);
    return batch;
}

PyObject *sdbs_cache_batch(sdbs_cache *cache, const sdbs_row *rows, int64_t count,
                           const sdbs_collation *how) {
    batching self = {.count = count,
                     .rows = PyMem_New(sdbs_encoded, (size_t)count),
                     .cells = PyMem_New(sdbs_cell, (size_t)count),
                     .views = PyMem_New(sdbs_view, (size_t)count),
                     .shape = {count}};
    PyObject *batch = self.rows && self.cells && self.views
                          ? batch_records(&self, cache, rows, *how)
                          : PyErr_NoMemory();
    PyMem_Free(self.rows);
    PyMem_Free(self.cells);
    PyMem_Free(self.views);
    if (!batch && PyErr_Occurred() && PyErr_ExceptionMatches(PyExc_ValueError))
        PyErr_Clear();
    return batch || PyErr_Occurred() ? batch : Py_NewRef(Py_NotImplemented);
}
