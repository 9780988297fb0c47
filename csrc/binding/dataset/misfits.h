/* Says which records of which files could not be batched together. */
#ifndef SDBS_BINDING_DATASET_MISFITS_H
#define SDBS_BINDING_DATASET_MISFITS_H

#include "binding/collate.h"

#include "core/plan/plan.h"

/* Adds a note to the exception in `error`, if it can. `elements` is the list of the rows' objects,
 * which `how` failed to collate. */
void sdbs_name_misfits(const sdbs_stage *stage, const sdbs_row *rows, PyObject *elements,
                       const sdbs_collation *how, const sdbs_error *error);

#endif
