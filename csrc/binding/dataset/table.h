/* Arrays as a table of the core, and its rows as Python elements again. */
#ifndef SDBS_BINDING_DATASET_TABLE_H
#define SDBS_BINDING_DATASET_TABLE_H

#include "binding/runtime.h"

#include "core/base/buffers.h"
#include "core/rows/block.h"

typedef struct sdbs_array_table {
    sdbs_layout layout;
    sdbs_table table;
    PyObject *skeleton; /* an element's structure, with None for each leaf */
    PyObject *arrays;   /* a list: one per column, rows along the first axis */
    PyObject *dtypes;   /* a list: what each column is yielded as */
    /* If not NULL, its places are this cache's records, and `arrays` only give their shapes. */
    struct sdbs_cache *cache;
} sdbs_array_table;

/* `arrays` is an element whose leaves are arrays with a first axis, which nobody will reshape. */
sdbs_array_table *sdbs_array_table_new(PyObject *arrays);
/* A table of one int64 column, whose value is the place itself. */
sdbs_array_table *sdbs_range_table_new(void);
void sdbs_array_table_free(sdbs_array_table *table);

/* Gives the table the signature of an earlier one with the same kind of rows, so that batches can
 * be gathered across both. `known` is a dict that remembers them. */
int sdbs_array_table_unify(sdbs_array_table *table, PyObject *known);

/* A new reference to the element in `row`. A source's row is copied; a gathered batch hands over
 * its buffers, and the row holds the element from then on. */
PyObject *sdbs_box(sdbs_row *row);

/* The cache in whose tables all `rows` are places, or NULL. */
struct sdbs_cache *sdbs_shared_cache(const sdbs_row *rows, int64_t count);

/* The batch of rows that share a layout whose host columns hold only text; else NotImplemented. */
PyObject *sdbs_gather_with_text(const sdbs_row *rows, int64_t count, sdbs_buffers *buffers);

#endif
