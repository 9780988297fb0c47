#include "binding/batching/kind.h"

#include "binding/batching/rows.h"
#include "binding/stack.h"
#include "core/base/numbers.h"

enum { ARRAY = 1, TENSOR, OBJECT, TUPLE, MAPPING };

/* With a `trial`, the walk tries the pad on each leaf instead of folding it. */
static int fold_at(PyObject *example, PyObject *pad, const sdbs_field *field, sdbs_stacking *trial,
                   sdbs_likeness *found);

static void fold(uint64_t *kind, uint64_t value) {
    *kind = sdbs_hash(*kind, value);
}

static int fold_hash(uint64_t *kind, PyObject *object) {
    Py_hash_t hash = object ? PyObject_Hash(object) : -1;
    fold(kind, (uint64_t)hash);
    return hash == -1 ? -1 : 0;
}

static int fold_tensor(PyObject *tensor, bool padded, sdbs_likeness *found) {
    static PyObject *form_of;
    if (!sdbs_import(&form_of, "sdbs._batching.tensors", "form_of"))
        return -1;
    PyObject *form = PyObject_CallFunction(form_of, "Oi", tensor, padded);
    fold(&found->kind, TENSOR);
    int status = fold_hash(&found->kind, form);
    /* A padded tensor's form starts with its rank. */
    if (status == 0 && padded && PyObject_IsTrue(PyTuple_GET_ITEM(form, 0))) {
        Py_ssize_t length = PyObject_Size(tensor);
        found->length = sdbs_max(found->length, length);
        status = length < 0 ? -1 : 0;
    }
    Py_XDECREF(form);
    return status;
}

static int fold_leaf(PyObject *leaf, bool padded, const sdbs_field *field, sdbs_likeness *found) {
    if (!PyArray_CheckExact(leaf) && sdbs_is_tensor(leaf))
        return fold_tensor(leaf, padded, found);
    PyObject *stacked = sdbs_leaf_as_array(leaf, field);
    if (!stacked)
        return -1;
    int status = 0;
    fold(&found->kind, stacked == Py_None ? OBJECT : ARRAY);
    if (stacked != Py_None) {
        PyArrayObject *array = (PyArrayObject *)stacked;
        status = fold_hash(&found->kind, (PyObject *)PyArray_DESCR(array));
        fold(&found->kind, PyArray_NDIM(array));
        if (padded && PyArray_NDIM(array))
            found->length = sdbs_max(found->length, PyArray_DIM(array, 0));
        for (int axis = 0; !padded && axis < PyArray_NDIM(array); axis++)
            fold(&found->kind, PyArray_DIM(array, axis));
    }
    Py_DECREF(stacked);
    return status;
}

static int try_pad(PyObject *leaf, PyObject *pad, const sdbs_field *field, sdbs_stacking *trial) {
    static PyObject *array_like;
    /* An empty list takes its dtype from the pad, and collating refuses a pad of other fields. */
    if ((PyList_Check(leaf) && !PyList_GET_SIZE(leaf)) || sdbs_node_of(pad) != SDBS_LEAF)
        return 0;
    if (!sdbs_import(&array_like, "sdbs._batching.tensors", "array_like"))
        return -1;
    PyObject *stacked = sdbs_is_tensor(leaf) ? PyObject_CallOneArg(array_like, leaf)
                                             : sdbs_leaf_as_array(leaf, field);
    PyArrayObject *array = (PyArrayObject *)stacked;
    if (stacked && stacked != Py_None && PyArray_NDIM(array))
        Py_SETREF(stacked, (PyObject *)sdbs_padding_item(trial, pad, PyArray_DESCR(array), field));
    int status = stacked ? 0 : -1;
    Py_XDECREF(stacked);
    return status;
}

/* A pad of other fields than the example's is left for collating to refuse. */
static int fold_child(PyObject *child, PyObject *pad, const sdbs_field *parent, PyObject *key,
                      Py_ssize_t index, sdbs_stacking *trial, sdbs_likeness *found) {
    sdbs_field field;
    if (sdbs_field_descend(&field, parent, key, index) < 0)
        return -1;
    if (pad && PyDict_Check(pad))
        pad = key ? PyDict_GetItem(pad, key) : NULL;
    else if (pad && PyTuple_Check(pad))
        pad = !key && index < PyTuple_GET_SIZE(pad) ? PyTuple_GET_ITEM(pad, index) : NULL;
    return fold_at(child, pad == Py_None ? NULL : pad, &field, trial, found);
}

static int fold_tuple(PyObject *tuple, PyObject *pad, const sdbs_field *field, sdbs_stacking *trial,
                      sdbs_likeness *found) {
    fold(&found->kind, TUPLE);
    fold(&found->kind, (uintptr_t)Py_TYPE(tuple));
    fold(&found->kind, PyTuple_GET_SIZE(tuple));
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(tuple); i++) {
        if (fold_child(PyTuple_GET_ITEM(tuple, i), pad, field, NULL, i, trial, found) < 0)
            return -1;
    }
    return 0;
}

static int fold_mapping(PyObject *mapping, PyObject *pad, const sdbs_field *field,
                        sdbs_stacking *trial, sdbs_likeness *found) {
    PyObject *dict = PyObject_CallOneArg((PyObject *)&PyDict_Type, mapping), *key, *value;
    int status = dict ? 0 : -1;
    uint64_t sum = MAPPING; /* a sum, since the order of keys does not matter */
    for (Py_ssize_t place = 0; !status && PyDict_Next(dict, &place, &key, &value);) {
        sdbs_likeness entry = {.length = found->length};
        status = fold_hash(&entry.kind, key) < 0
                     ? -1
                     : fold_child(value, pad, field, key, 0, trial, &entry);
        sum += entry.kind;
        found->length = entry.length;
    }
    fold(&found->kind, sum);
    Py_XDECREF(dict);
    return status;
}

static int fold_at(PyObject *example, PyObject *pad, const sdbs_field *field, sdbs_stacking *trial,
                   sdbs_likeness *found) {
    switch (sdbs_node_of(example)) {
    case SDBS_TUPLE:
        return fold_tuple(example, pad, field, trial, found);
    case SDBS_MAPPING:
        return fold_mapping(example, pad, field, trial, found);
    default:
        if (trial)
            return pad ? try_pad(example, pad, field, trial) : 0;
        return fold_leaf(example, pad != NULL, field, found);
    }
}

int sdbs_fold_kind(PyObject *example, PyObject *pad, sdbs_likeness *found) {
    return fold_at(example, pad, NULL, NULL, found);
}

int sdbs_check_pad(PyObject *example, PyObject *pad) {
    sdbs_stacking trial = {.single_pad = sdbs_node_of(pad) == SDBS_LEAF};
    int status = fold_at(example, pad, NULL, &trial, &(sdbs_likeness){0});
    Py_XDECREF(trial.padded_field);
    return status;
}

int sdbs_fold_table_kind(PyObject *table, Py_ssize_t rows, PyObject *pad, sdbs_likeness *found,
                         int64_t *tokens) {
    const sdbs_likeness start = *found;
    uint64_t first = 0;
    for (Py_ssize_t i = 0; i < rows; i++) {
        sdbs_likeness own = start;
        PyObject *row = sdbs_table_view_row(table, i);
        int status = row ? sdbs_fold_kind(row, pad, &own) : -1;
        Py_XDECREF(row);
        if (status < 0)
            return -1;
        if (i == 0)
            found->kind = first = own.kind;
        else if (own.kind != first)
            fold(&found->kind, own.kind);
        found->length = sdbs_max(found->length, own.length);
        *tokens += sdbs_max(own.length, 0);
    }
    return 0;
}
