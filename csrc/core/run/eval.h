/* Evaluates indexed stages. Indexing, passes with or without threads, and workers of the data
 * service all come here. */
#ifndef SDBS_RUN_EVAL_H
#define SDBS_RUN_EVAL_H

#include "core/run/context.h"

/* Calls the stage's evaluator, unless `count` is 0. May overwrite `positions`. */
sdbs_evaluator sdbs_eval;

/* The same, for a caller that still needs its positions. */
sdbs_code sdbs_eval_copy(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                         const int64_t *positions, int64_t count, sdbs_block *out);

/* As sdbs_eval, but lets threads with nothing else to do take a share of a costly stage: the rows
 * of one slow batch are made in parallel. */
sdbs_evaluator sdbs_eval_spread;

/* Where a stage with several inputs, or with repetitions of one, takes an element from. */
typedef struct sdbs_pick {
    const sdbs_stage *input;
    uint64_t epoch_key;
    int64_t position;
} sdbs_pick;

/* Appends the picked elements in order, asking each input for all of its own together. */
sdbs_code sdbs_eval_picks(sdbs_context *context, const sdbs_pick *picks, int64_t count,
                          sdbs_block *out);

/* Room for `count` positions, or NULL with the context's error set. */
int64_t *sdbs_positions_new(sdbs_context *context, int64_t count);

#endif
