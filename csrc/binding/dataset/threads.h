/* _core.Threads: where a loader's threads rest between its passes. */
#ifndef SDBS_BINDING_DATASET_THREADS_H
#define SDBS_BINDING_DATASET_THREADS_H

#include "binding/runtime.h"

#include "core/base/wait.h"
#include "core/run/pool.h"

/* How long threads that nobody closed are waited for, if functions are still running. */
#define SDBS_BRIEF_GRACE (50 * SDBS_MILLISECOND)

extern PyTypeObject sdbs_threads_type;

/* The resting pool, which is then the caller's, or NULL. */
sdbs_pool *sdbs_threads_take(PyObject *threads);
/* Takes over `pool`, which may be NULL, and stops the one that was there. Fails on an interrupt. */
sdbs_code sdbs_threads_put(PyObject *threads, sdbs_pool *pool, sdbs_error *error);

#endif
