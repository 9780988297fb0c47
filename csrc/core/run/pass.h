/* One epoch of a plan, run on scheduler threads for one consumer. */
#ifndef SDBS_RUN_PASS_H
#define SDBS_RUN_PASS_H

#include "core/run/cursor.h"
#include "core/run/growth.h"
#include "core/run/pace.h"
#include "core/run/probe.h"
#include "core/scheduler/threads.h"

typedef struct sdbs_pass_options {
    int64_t epoch;
    /* The positions to yield. A stream replays up to `start`, and ignores `stop`. */
    int64_t start;
    int64_t stop;
    int threads; /* 0 runs everything in the consumer */
    bool may_grow;
    int64_t prefetch; /* INT64_MAX for no cap */
    sdbs_buffers *buffers;
    sdbs_probe *probe;         /* the consumer's, or NULL */
    const uint64_t *epoch_key; /* if not NULL, replaces the epoch's; read only at the start */
} sdbs_pass_options;

/* The fields are for rings, and are under the threads' lock unless constant. */
typedef struct sdbs_pass {
    sdbs_threads threads;
    pthread_cond_t changed; /* for whoever waits on a ring */
    const sdbs_plan *plan;
    sdbs_pass_options options;
    struct sdbs_ring *rings; /* in the order opened, so the nearest to the consumer come first */
    sdbs_pace *paces;
    atomic_int width; /* how many threads may run jobs at once, besides those tied to one ring */
    int working;      /* how many do */
    sdbs_usage waited;
    atomic_bool cancelled;

    /* The consumer's alone. */
    sdbs_cursor *root;
    sdbs_demand resumption;
    int64_t to_replay;
    void *keep_alive;
} sdbs_pass;

sdbs_code sdbs_pass_start(const sdbs_plan *plan, const sdbs_pass_options *options, sdbs_pass **out,
                          sdbs_error *error);

/* Fills the empty block `out` with the next elements. Returns SDBS_END or a failure together with
 * the last of them, after which the pass can only be closed. */
sdbs_code sdbs_pass_next(sdbs_pass *pass, sdbs_block *out, sdbs_error *error);

/* From any thread. Jobs stop at their next row, and the consumer fails with SDBS_CLOSED. */
void sdbs_pass_cancel(sdbs_pass *pass);

/* Cancels and frees the pass, waiting up to `grace` for functions that are running. `keep_alive`
 * is a host handle that owns the plan, and is released once no thread needs that. Fails only if
 * the wait is interrupted. Not for a pass that a fork inherited, which can only be forgotten. */
sdbs_code sdbs_pass_close(sdbs_pass *pass, int64_t grace, void *keep_alive, sdbs_error *error);

#endif
