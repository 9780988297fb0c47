/* Decides when more threads would help: when the consumer waits while the process is mostly idle,
 * as on slow storage. */
#ifndef SDBS_RUN_GROWTH_H
#define SDBS_RUN_GROWTH_H

#include <stdbool.h>
#include <stdint.h>

#define SDBS_MOST_GROWN_THREADS 64

/* A moment, or a sum of the differences between moments. */
typedef struct sdbs_usage {
    int64_t wall;
    int64_t processor;
    int64_t preemptions;
} sdbs_usage;

sdbs_usage sdbs_usage_now(void);

/* Adds a wait to `window`. Once that is long enough to judge by, empties it, and says whether the
 * process was mostly idle. */
bool sdbs_idle_while_waiting(sdbs_usage *window, sdbs_usage before, sdbs_usage after);

#endif
