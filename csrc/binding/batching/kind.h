/* Which examples may share a batch: those whose structure, dtypes and shapes hash alike.
 * Where a field has a pad value, only the number of its axes counts. */
#ifndef SDBS_BINDING_BATCHING_KIND_H
#define SDBS_BINDING_BATCHING_KIND_H

#include "binding/element.h"

/* What a walk over an example finds out. */
typedef struct sdbs_likeness {
    uint64_t kind;
    int64_t length; /* the longest first axis of a padded field, or -1 if there is none */
} sdbs_likeness;

/* Folds the example into `*found`. `pad` is NULL, or has dicts for its mappings. */
int sdbs_fold_kind(PyObject *example, PyObject *pad, sdbs_likeness *found);

/* The same for the first `rows` rows of a table, whose lengths are added to `*tokens`. If they
 * differ among themselves, the kind is one that only a table of just such rows has. */
int sdbs_fold_table_kind(PyObject *table, Py_ssize_t rows, PyObject *pad, sdbs_likeness *found,
                         int64_t *tokens);

/* Raises what padding would, once an example of another shape shared a batch with this one. */
int sdbs_check_pad(PyObject *example, PyObject *pad);

#endif
