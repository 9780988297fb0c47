/* The one evaluator of indexed stages. Indexing, passes with or without threads, and workers of
 * the data service all come here. */
#ifndef SDBS_RUN_EVAL_H
#define SDBS_RUN_EVAL_H

#include "core/run/context.h"

/* Appends the elements of `stage` at `positions`, which it overwrites. On failure it has appended
 * those before the one that failed. The result depends on nothing but the plan and the turn. */
sdbs_code sdbs_eval(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                    int64_t *positions, int64_t count, sdbs_block *out);

/* Room for `count` positions, or NULL with the context's error set. */
int64_t *sdbs_positions_new(sdbs_context *context, int64_t count);

#endif
