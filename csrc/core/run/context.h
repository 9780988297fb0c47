/* What a thread carries while it evaluates stages. Contexts nest when a thread that needs a job's
 * result runs that job itself. */
#ifndef SDBS_RUN_CONTEXT_H
#define SDBS_RUN_CONTEXT_H

#include "core/plan/plan.h"

struct sdbs_context {
    const sdbs_plan *plan;
    sdbs_error *error;
    /* The rest may all be zero, for an evaluation outside any pass. */
    struct sdbs_pass *pass;
    sdbs_buffers *buffers;
    struct sdbs_context *outer;
    const atomic_bool *cancelled;
    /* Time spent in stages, which leaves out waiting for the host or for another job. */
    int64_t busy;
    int64_t next_pause;
    sdbs_sample sample;
};

bool sdbs_context_cancelled(const sdbs_context *context);

/* Call this in every loop that may run long. Fails if the context was cancelled or interrupted, and
 * now and then leaves the host, so that other threads get it. */
sdbs_code sdbs_context_check(sdbs_context *context);

/* The time, as the `start` of a charge for work that may sleep. Nothing else is charged between. */
int64_t sdbs_context_begin(sdbs_context *context, const sdbs_stage *stage);

/* Counts rows that cost too little to time. */
static inline void sdbs_context_count(const sdbs_stage *stage, int64_t calls) {
    if (!stage->plan->unmetered)
        atomic_fetch_add_explicit(&stage->meter->calls, calls, memory_order_relaxed);
}

/* Adds the time since `start` to the context and to the stage's meter. */
void sdbs_context_charge(sdbs_context *context, const sdbs_stage *stage, int64_t calls,
                         int64_t start);

#endif
