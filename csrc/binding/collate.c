#include "binding/collate.h"

#include "binding/stack.h"

static PyObject *collate_at(sdbs_stacking *stacking, PyObject *const *elements, PyObject *pad,
                            const sdbs_field *field);

static PyObject *keys_differ(const sdbs_field *field, PyObject *keys, PyObject *other) {
    PyObject *other_keys = PyMapping_Keys(other);
    if (other_keys)
        sdbs_field_error(PyExc_ValueError, field,
                         "has keys %R in one element of a batch and %R in another: "
                         "give all the same keys, or pass collate=",
                         keys, other_keys);
    Py_XDECREF(other_keys);
    return NULL;
}

/* A pad that is a leaf applies to everything below it; one with structure must match `like`. */
static int check_pad(PyObject *pad, PyObject *like, const sdbs_field *field) {
    sdbs_node node = pad ? sdbs_node_of(pad) : SDBS_LEAF;
    if (node == SDBS_LEAF)
        return 0;
    int fits = node == sdbs_node_of(like);
    if (fits && node == SDBS_TUPLE)
        fits = PyTuple_GET_SIZE(pad) == PyTuple_GET_SIZE(like);
    PyObject *key;
    for (Py_ssize_t place = 0;
         fits == 1 && node == SDBS_MAPPING && PyDict_Next(pad, &place, &key, NULL);)
        fits = PySequence_Contains(like, key);
    if (fits == 0)
        sdbs_field_error(PyExc_ValueError, field,
                         "does not have the fields of pad=%R: it is %.200R", pad, like);
    return fits == 1 ? 0 : -1;
}

static PyObject *collate_child(sdbs_stacking *stacking, PyObject *const *children, PyObject *pad,
                               const sdbs_field *parent, PyObject *key, Py_ssize_t index) {
    sdbs_field field;
    if (sdbs_field_descend(&field, parent, key, index) < 0)
        return NULL;
    if (pad && sdbs_node_of(pad) != SDBS_LEAF)
        pad = key ? PyDict_GetItem(pad, key) : PyTuple_GET_ITEM(pad, index);
    return collate_at(stacking, children, pad == Py_None ? NULL : pad, &field);
}

static PyObject *collate_tuples(sdbs_stacking *stacking, PyObject *const *tuples, PyObject *pad,
                                const sdbs_field *field, PyObject **children) {
    Py_ssize_t width = PyTuple_GET_SIZE(tuples[0]);
    for (Py_ssize_t i = 1; i < stacking->count; i++) {
        if (PyTuple_GET_SIZE(tuples[i]) != width)
            return sdbs_field_error(PyExc_ValueError, field,
                                    "is a tuple of %zd in one element of a batch and of %zd in "
                                    "another: for data of varying length use an array, with pad=",
                                    width, PyTuple_GET_SIZE(tuples[i]));
    }
    PyObject *batch = PyTuple_New(width);
    for (Py_ssize_t index = 0; batch && index < width; index++) {
        for (Py_ssize_t i = 0; i < stacking->count; i++)
            children[i] = PyTuple_GET_ITEM(tuples[i], index);
        PyObject *column = collate_child(stacking, children, pad, field, NULL, index);
        if (column)
            PyTuple_SET_ITEM(batch, index, column);
        else
            Py_CLEAR(batch);
    }
    return sdbs_tuple_like(tuples[0], batch);
}

/* NULL with no exception if the key is absent, which a defaultdict must not hide. */
static PyObject *look_up(PyObject *mapping, PyObject *key) {
    if (mapping == Py_None)
        Py_RETURN_NONE;
    if (PyDict_CheckExact(mapping))
        return Py_XNewRef(PyDict_GetItemWithError(mapping, key));
    return PySequence_Contains(mapping, key) == 1 ? PyObject_GetItem(mapping, key) : NULL;
}

static PyObject *collate_mappings(sdbs_stacking *stacking, PyObject *const *mappings,
                                  PyObject *model, PyObject *pad, const sdbs_field *field,
                                  PyObject **children) {
    PyObject *keys = PyMapping_Keys(model);
    PyObject *batch = keys ? PyDict_New() : NULL;
    for (Py_ssize_t i = 0; batch && i < stacking->count; i++) {
        if (mappings[i] == model || mappings[i] == Py_None)
            continue;
        Py_ssize_t size = PyObject_Size(mappings[i]);
        if (size != PyList_GET_SIZE(keys))
            Py_SETREF(batch, size < 0 ? NULL : keys_differ(field, keys, mappings[i]));
    }
    for (Py_ssize_t index = 0; batch && index < PyList_GET_SIZE(keys); index++) {
        PyObject *key = PyList_GET_ITEM(keys, index), *column = NULL;
        Py_ssize_t found = 0;
        while (found < stacking->count && (children[found] = look_up(mappings[found], key)))
            found++;
        if (found == stacking->count)
            column = collate_child(stacking, children, pad, field, key, index);
        else if (!PyErr_Occurred())
            keys_differ(field, keys, mappings[found]);
        if (!column || PyDict_SetItem(batch, key, column) < 0)
            Py_CLEAR(batch);
        Py_XDECREF(column);
        while (found > 0)
            Py_DECREF(children[--found]);
    }
    Py_XDECREF(keys);
    return batch;
}

static PyObject *collate_at(sdbs_stacking *stacking, PyObject *const *elements, PyObject *pad,
                            const sdbs_field *field) {
    PyObject *model = elements[0];
    for (Py_ssize_t i = 1; i < stacking->count && model == Py_None; i++)
        model = elements[i];
    sdbs_node node = sdbs_node_of(model);
    /* A field that is a missing struct counts as one whose own fields are all missing. */
    PyObject *missing = field && node == SDBS_MAPPING ? Py_None : NULL;
    for (Py_ssize_t i = 0; i < stacking->count; i++) {
        if (sdbs_node_of(elements[i]) != node && elements[i] != missing)
            return sdbs_leaves_differ(field, model, elements[i]);
    }
    if (check_pad(pad, model, field) < 0)
        return NULL;
    if (node == SDBS_LEAF)
        return stacking->how->stack ? stacking->how->stack(stacking, pad, field)
                                    : sdbs_stack_leaves(stacking, elements, pad, field);
    PyObject **children = PyMem_New(PyObject *, (size_t)stacking->count);
    if (!children)
        return PyErr_NoMemory();
    PyObject *batch = node == SDBS_TUPLE
                          ? collate_tuples(stacking, elements, pad, field, children)
                          : collate_mappings(stacking, elements, model, pad, field, children);
    PyMem_Free(children);
    return batch;
}

static PyObject *same_leaf(PyObject *leaf, const sdbs_field *Py_UNUSED(field),
                           void *Py_UNUSED(context)) {
    return Py_NewRef(leaf);
}

PyObject *sdbs_collate(PyObject *const *elements, Py_ssize_t count, const sdbs_collation *how) {
    PyObject *pad = NULL;
    /* Rebuilt, so that every mapping in it is a dict. */
    if (how->pad && how->pad != Py_None && !(pad = sdbs_map_leaves(how->pad, same_leaf, NULL)))
        return NULL;
    sdbs_stacking stacking = {
        .how = how, .count = count, .single_pad = pad && sdbs_node_of(pad) == SDBS_LEAF};
    PyObject *batch = collate_at(&stacking, elements, pad, NULL);
    Py_XDECREF(stacking.padded_field);
    Py_XDECREF(pad);
    return batch;
}
