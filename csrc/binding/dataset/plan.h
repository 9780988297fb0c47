/* _core.Plan: a graph, described by one dict per stage, as a plan of the core. */
#ifndef SDBS_BINDING_DATASET_PLAN_H
#define SDBS_BINDING_DATASET_PLAN_H

#include "binding/dataset/table.h"

#include "core/plan/plan.h"

/* The Python side of a stage. The objects are borrowed from its dict. */
typedef struct sdbs_stage_host {
    PyObject *function; /* a sequence's object, a cache's filling, a batch's `collate` or NULL */
    PyObject *pad;
    bool chunked; /* its iterators yield lists of rows */
    sdbs_array_table *table;
} sdbs_stage_host;

typedef struct sdbs_plan_object {
    PyObject_HEAD
    PyObject *descriptions;
    sdbs_stage_host *hosts;
    sdbs_plan plan;
} sdbs_plan_object;

extern PyTypeObject sdbs_plan_type;

/* The gate of a _core.Limiter, fit for use in this process; NULL with TypeError for others. */
sdbs_gate *sdbs_limiter_gate(PyObject *limiter);

/* Tells the plan's caches that its functions have stopped running. */
sdbs_code sdbs_plan_rest(sdbs_plan_object *plan, sdbs_error *error);

/* The next element of a _core.Pass, as next() gives it, and its origin. */
PyObject *sdbs_pass_take(PyObject *pass, uint64_t *origin);

/* Moves the exception that is set into `error`, with a note of where it came from. */
sdbs_code sdbs_blame(const char *stage, int64_t position, PyObject *element, sdbs_error *error);

/* How the core calls users' functions. */
extern const sdbs_functions sdbs_python_functions;

#endif
