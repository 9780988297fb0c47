/* _core.Plan: a graph, described by one dict per stage, as a plan of the core. */
#ifndef SDBS_BINDING_DATASET_PLAN_H
#define SDBS_BINDING_DATASET_PLAN_H

#include "binding/runtime.h"

#include "core/plan/plan.h"

typedef struct sdbs_plan_object {
    PyObject_HEAD
    PyObject *descriptions; /* the stages borrow their objects from these */
    PyObject *graph;        /* what they describe, for messages; or NULL */
    sdbs_plan plan;
} sdbs_plan_object;

extern PyTypeObject sdbs_plan_type;

/* The gate of a _core.Limiter, fit for use in this process; NULL with TypeError for others. */
sdbs_gate *sdbs_limiter_gate(PyObject *limiter);

/* The next element of a _core.Pass, as next() gives it, and its origin. */
PyObject *sdbs_pass_take(PyObject *pass, uint64_t *origin);

/* Moves the exception that is set into `error`, with a note of where it came from. */
sdbs_code sdbs_blame(const char *stage, int64_t position, PyObject *element, sdbs_error *error);

/* How the core calls Python. */
extern const sdbs_functions sdbs_python_functions;

#endif
