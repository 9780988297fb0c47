/* One epoch of a plan, run on a pool's threads for one consumer. */
#ifndef SDBS_RUN_PASS_H
#define SDBS_RUN_PASS_H

#include "core/run/cursor.h"
#include "core/run/pace.h"
#include "core/run/pool.h"
#include "core/run/probe.h"
#include "core/run/watch.h"

typedef struct sdbs_pass_options {
    int64_t epoch;
    /* The positions to yield. A stream replays up to `start`, and ignores `stop`. */
    int64_t start;
    int64_t stop;
    int threads;      /* 0 runs everything in the consumer */
    bool adaptive;    /* more or fewer threads may work, as width.h decides */
    int64_t prefetch; /* INT64_MAX for no cap */
    sdbs_buffers *buffers;
    sdbs_pool *pool;           /* one that rests, which the pass takes over; or NULL */
    sdbs_probe *probe;         /* the consumer's, or NULL */
    const uint64_t *epoch_key; /* if not NULL, replaces the epoch's; read only at the start */
} sdbs_pass_options;

/* The fields are for the rest of run/. They are written under the pool's lock, unless constant. */
typedef struct sdbs_pass {
    sdbs_pool *pool;
    const sdbs_plan *plan;
    sdbs_pass_options options;
    struct sdbs_ring *rings; /* in the order opened, so the nearest to the consumer come first */
    struct sdbs_spread *spreads; /* the oldest first */
    struct sdbs_job *spare_jobs;
    sdbs_pace *paces;   /* one for each stage */
    atomic_int most;    /* how many threads it has, besides those tied to one ring */
    atomic_int width;   /* how many of them may work at once */
    atomic_int working; /* how many do */
    int visitors;       /* threads that are using the pass in any way */
    atomic_bool cancelled;

    /* The consumer's alone. */
    sdbs_cursor *root;
    sdbs_watch watch;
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
 * is a host handle that owns the plan, and is released once no thread needs that. Unless `resting`
 * is NULL, it is given the pool, if all its threads were done in time. Fails only if the wait is
 * interrupted. Not for a pass that a fork inherited, which can only be forgotten. */
sdbs_code sdbs_pass_close(sdbs_pass *pass, int64_t grace, void *keep_alive, sdbs_pool **resting,
                          sdbs_error *error);

static inline bool sdbs_pass_inherited(const sdbs_pass *pass) {
    return sdbs_threads_inherited(&pass->pool->threads);
}

/* For the pool, once no thread uses the pass. */
void sdbs_pass_free(sdbs_pass *pass);

#endif
