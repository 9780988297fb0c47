/* Finds out how often the host is taken, by asking for it at moments that no job chose: a consumer
 * that is waiting anyway looks for Ctrl-C a little more often, and times that. */
#ifndef SDBS_RUN_PROBE_H
#define SDBS_RUN_PROBE_H

#include <stdatomic.h>

#include "core/base/wait.h"

typedef struct sdbs_probe {
    int64_t waited; /* since the last try */
    atomic_int_least64_t tries;
    atomic_int_least64_t found_taken;
    /* The length of all the waits, and the processor time that the whole process used in them. */
    atomic_int_least64_t wall;
    atomic_int_least64_t processor;
} sdbs_probe;

/* As sdbs_wait. `probe` may be NULL. */
sdbs_code sdbs_probe_wait(sdbs_probe *probe, sdbs_waiter *waiter, pthread_cond_t *condition,
                          pthread_mutex_t *lock, sdbs_error *error);

#endif
