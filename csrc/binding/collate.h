/* Turns a list of elements into one batch of the same structure, for datasets and queues alike. */
#ifndef SDBS_BINDING_COLLATE_H
#define SDBS_BINDING_COLLATE_H

#include "binding/element.h"

#include "core/base/buffers.h"

struct sdbs_stacking;

/* Every member may be NULL. */
typedef struct sdbs_collation {
    /* A value, or a tuple or mapping with one per field. */
    PyObject *pad;
    /* A field whose longest first axis is `length` is padded to `padded_length`. */
    int64_t length, padded_length;
    /* Asked first about leaves that have __array__ but are not NumPy's, such as tensors:
     * foreign(leaves, pad value or None, field name) gives their batch, or NotImplemented. */
    PyObject *foreign;
    sdbs_buffers *buffers;
    /* Makes each field's batch from leaves that are elsewhere: the elements give only the
     * structure. NULL ends the collation, with or without an exception. */
    PyObject *(*stack)(struct sdbs_stacking *stacking, PyObject *pad, const sdbs_field *field);
    void *context;
} sdbs_collation;

/* `count` is at least 1. Lets go of the GIL for large copies. */
PyObject *sdbs_collate(PyObject *const *elements, Py_ssize_t count, const sdbs_collation *how);

#endif
