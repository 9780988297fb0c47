/* The structure of an element: a leaf, or a tuple or mapping of elements.
 *
 * Whatever is rebuilt keeps named tuples, and has plain tuples and dicts for the other kinds. */
#ifndef SDBS_BINDING_ELEMENT_H
#define SDBS_BINDING_ELEMENT_H

#include "binding/runtime.h"

#include "core/rows/layout.h"

static inline sdbs_node sdbs_node_of(PyObject *element) {
    if (PyTuple_Check(element))
        return SDBS_TUPLE;
    return PyType_HasFeature(Py_TYPE(element), Py_TPFLAGS_MAPPING) ? SDBS_MAPPING : SDBS_LEAF;
}

/* Where a walk is, as a chain on its stack. NULL is the whole element. */
typedef struct sdbs_field {
    const struct sdbs_field *parent;
    PyObject *key; /* in a mapping; NULL in a tuple */
    Py_ssize_t index;
    int depth;
} sdbs_field;

/* Fills in `child`, or raises past the limit on nesting. */
int sdbs_field_descend(sdbs_field *child, const sdbs_field *parent, PyObject *key,
                       Py_ssize_t index);

/* "the element", or as in "field ['meta'][0]". */
PyObject *sdbs_field_name(const sdbs_field *field);

/* Raises `type` with the field's name, a space and the PyUnicode_FromFormat text. Returns NULL. */
PyObject *sdbs_field_error(PyObject *type, const sdbs_field *field, const char *format, ...);

/* Whether it is a plain or a named tuple, and so keeps its type when it is rebuilt. */
bool sdbs_is_rebuildable_tuple(PyObject *value);

/* Gives the plain tuple `items` the type of `like`, if that is a named tuple. Steals `items`, which
 * may be NULL. */
PyObject *sdbs_tuple_like(PyObject *like, PyObject *items);

/* Returns a new reference to what stands for `leaf`. */
typedef PyObject *sdbs_leaf_visitor(PyObject *leaf, const sdbs_field *field, void *context);

/* Rebuilds `element` around what `visit` returns for each leaf, in order. */
PyObject *sdbs_map_leaves(PyObject *element, sdbs_leaf_visitor *visit, void *context);

/* Steals `element`, and returns it with copies of the arrays, lists and dicts that someone else
 * could still change: what a generator yields may be a buffer that it is about to reuse. */
PyObject *sdbs_detach(PyObject *element);

#endif
