/* Makes batches and tuples of Python objects, where the core's gather cannot. */
#include "binding/dataset/functions.h"
#include "binding/dataset/misfits.h"
#include "binding/rows/box.h"
#include "binding/stack.h"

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

sdbs_code sdbs_python_collate(const sdbs_stage *stage, const sdbs_collator *collator,
                              sdbs_row *rows, int64_t count, int64_t position,
                              sdbs_buffers *buffers, void **batch, sdbs_error *error) {
    sdbs_collation how = {.pad = collator->pad,
                          .length = collator->length,
                          .padded_length = collator->padded_length,
                          .buffers = buffers};
    PyObject *elements = box_all(rows, count);
    if (elements && collator->collate)
        *batch = PyObject_CallOneArg(collator->collate, elements);
    else if (elements && (how.pad || !is_batch_of_text(elements)))
        *batch = sdbs_collate(PySequence_Fast_ITEMS(elements), count, &how);
    else
        *batch = Py_XNewRef(elements);
    sdbs_code code = *batch ? SDBS_OK : sdbs_blame(stage->name, position, NULL, error);
    if (code && elements && !collator->collate)
        sdbs_name_misfits(stage, rows, elements, &how, error);
    Py_XDECREF(elements);
    return code;
}

sdbs_code sdbs_python_make_tuple(sdbs_row *rows, int64_t count, void **tuple, sdbs_error *error) {
    PyObject *items = box_all(rows, count);
    *tuple = items ? PyList_AsTuple(items) : NULL;
    Py_XDECREF(items);
    return *tuple ? SDBS_OK : sdbs_catch(error);
}

/* What is wrong with the rows is reported when they are collated whole, with the field's name. */
static sdbs_code decline_if_refused(sdbs_error *error) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_ValueError) &&
        !PyErr_ExceptionMatches(PyExc_TypeError))
        return sdbs_catch(error);
    PyErr_Clear();
    return SDBS_OK;
}

/* A walk over an element's leaves, up to the one that needs padding. */
typedef struct pad_search {
    const sdbs_type *type;
    int leaves_before;
    bool again;
    sdbs_pad_item *item;
} pad_search;

static PyObject *look_for_pad(sdbs_stacking *stacking, PyObject *pad, const sdbs_field *field) {
    pad_search *search = stacking->how->context;
    if (search->leaves_before-- || !pad || search->type->item_bytes > SDBS_MAX_PAD_BYTES)
        Py_RETURN_NONE;
    if (search->again && stacking->single_pad &&
        !(stacking->padded_field = PyUnicode_FromString("")))
        return NULL;
    PyArray_Descr *dtype = sdbs_dtype_of(search->type);
    PyArrayObject *item = dtype ? sdbs_padding_item(stacking, pad, dtype, field) : NULL;
    Py_XDECREF(dtype);
    if (item)
        memcpy(search->item->bytes, PyArray_DATA(item), (size_t)search->type->item_bytes);
    search->item->given = item != NULL;
    return (PyObject *)item;
}

/* Collates an empty element of the same structure, so that a pad value means what it always does.
 */
sdbs_code sdbs_python_pad(void *pad, sdbs_layout *layout, int column, bool again,
                          sdbs_pad_item *item, sdbs_error *error) {
    pad_search search = {column < 0 ? NULL : &layout->types[column], column, again, item};
    sdbs_collation how = {.pad = pad, .stack = look_for_pad, .context = &search};
    PyObject *structure = sdbs_box_structure(layout);
    PyObject *walked = structure ? sdbs_collate(&structure, 1, &how) : NULL;
    item->given = walked && (item->given || column < 0);
    Py_XDECREF(structure);
    Py_XDECREF(walked);
    return decline_if_refused(error);
}

sdbs_code sdbs_python_stack_objects(const sdbs_row *rows, int64_t count, int column,
                                    sdbs_buffers *buffers, void **batch, sdbs_error *error) {
    PyObject *values = PyList_New(count);
    for (int64_t i = 0; values && i < count; i++) {
        PyObject *value = sdbs_box_value(&rows[i], column);
        PyList_SET_ITEM(values, i, value);
        if (!value)
            Py_CLEAR(values);
    }
    if (values && !is_batch_of_text(values))
        Py_SETREF(values, sdbs_collate(PySequence_Fast_ITEMS(values), count,
                                       &(sdbs_collation){.buffers = buffers}));
    *batch = values;
    return decline_if_refused(error);
}
