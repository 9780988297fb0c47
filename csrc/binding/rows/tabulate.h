/* One Python element as a table of one row, so that C can read it. Boxing the row gives an equal
 * element of the same types. */
#ifndef SDBS_BINDING_ROWS_TABULATE_H
#define SDBS_BINDING_ROWS_TABULATE_H

#include "binding/runtime.h"

#include "core/rows/table.h"

/* Both give one reference, or NULL with an exception. */
sdbs_table *sdbs_table_of_element(PyObject *element);
sdbs_layout *sdbs_layout_of_element(PyObject *element);

#endif
