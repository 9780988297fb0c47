/* What `select` and `sample` share: they may yield one row many times. */
#ifndef SDBS_SEQUENCES_CHOSEN_H
#define SDBS_SEQUENCES_CHOSEN_H

#include <stdlib.h>

#include "core/plan/keys.h"
#include "core/run/eval.h"

/* Appends the input's rows at `chosen`, which it frees. Each gets an origin of its own from its
 * place in `positions`, so that a row that comes twice gets other draws. */
static inline sdbs_code sdbs_eval_chosen(sdbs_context *context, const sdbs_stage *stage,
                                         uint64_t epoch_key, const int64_t *positions,
                                         int64_t *chosen, int64_t count, sdbs_block *out) {
    int64_t first = out->count;
    sdbs_code code = sdbs_eval(context, stage->inputs[0], epoch_key, chosen, count, out);
    for (int64_t i = 0; i < out->count - first; i++) {
        sdbs_row *row = &out->rows[first + i];
        row->origin = sdbs_hash(sdbs_in_part(stage, 1, row->origin), (uint64_t)positions[i]);
    }
    free(chosen);
    return code;
}

#endif
