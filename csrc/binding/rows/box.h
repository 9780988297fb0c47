/* Rows of tables as Python elements. Each function gives a new reference, or raises. */
#ifndef SDBS_BINDING_ROWS_BOX_H
#define SDBS_BINDING_ROWS_BOX_H

#include "binding/runtime.h"

#include "core/rows/table.h"

/* The element in any row but a hole. A table's values are copied. A batch hands over its buffers,
 * and the row holds the element from then on. */
PyObject *sdbs_box(sdbs_row *row);

/* One part, or one column, of a row that has columns. */
PyObject *sdbs_box_part(const sdbs_row *row, int part);
PyObject *sdbs_box_value(const sdbs_row *row, int column);

/* An element of the layout's structure, with None for each leaf. */
PyObject *sdbs_box_structure(const sdbs_layout *layout);

PyArray_Descr *sdbs_dtype_of(const sdbs_type *type);

#endif
