/* From a Python element to a layout of its structure, and to a table of its leaves. */
#ifndef SDBS_BINDING_ROWS_OUTLINE_H
#define SDBS_BINDING_ROWS_OUTLINE_H

#include "binding/element.h"

#include "core/rows/table.h"

/* A table in the making. */
typedef struct sdbs_outliner {
    /* Fills in the zeroed type and column of one leaf. Returns 0 or -1. */
    int (*describe)(struct sdbs_outliner *self, PyObject *leaf, const sdbs_field *field,
                    sdbs_type *type, sdbs_column *column);
    int64_t rows; /* for `describe` to use */
    /* Private. */
    sdbs_layout *layout;
    PyObject *names, *lenders;
    sdbs_keeper keeper;
    sdbs_column *columns;
    int64_t capacity;
} sdbs_outliner;

/* A finished table with one reference, or NULL with an exception. Set only `describe` and `rows`.
 */
sdbs_table *sdbs_outline(sdbs_outliner *self, PyObject *element);

/* For `describe`. The table keeps the object alive. Returns 0 or -1. */
int sdbs_outline_borrow(sdbs_outliner *self, PyObject *lender);
/* For `describe`. The table's own copy of `bytes` bytes, or room for them if `from` is NULL. NULL
 * with an exception if there is no memory. */
void *sdbs_outline_copy(sdbs_outliner *self, const void *from, int64_t bytes);
/* For `describe`. Makes a fixed column of the array's axes from `first_axis` on, at the array's
 * start. Its dtype must be plain. Returns 0 or -1. */
int sdbs_outline_array(sdbs_outliner *self, PyArrayObject *array, int first_axis, sdbs_type *type,
                       sdbs_column *column);

/* Whether a column can hold values of this dtype as their bytes. */
bool sdbs_fits_a_column(PyArray_Descr *dtype);

#endif
