/* Tables of the core over Python's columns. */
#ifndef SDBS_BINDING_ROWS_COLUMNS_H
#define SDBS_BINDING_ROWS_COLUMNS_H

#include "binding/runtime.h"

#include "core/rows/block.h"

/* `columns` is an element whose leaves are arrays with a first axis, or sdbs._ragged.Ragged, all
 * with the same number of rows. Nothing is copied. Gives a table with one reference, and unless
 * `rows` is NULL how many it has; or NULL with an exception. */
sdbs_table *sdbs_table_of_columns(PyObject *columns, int64_t *rows);

/* The table in a _core.Table, borrowed, and its number of rows; or NULL for any other object. */
sdbs_table *sdbs_table_in(PyObject *object, int64_t *rows);

#endif
