/* How a pass goes on after a failure that an ignore_errors stage excuses.
 *
 * A failure ends a cursor, so in a stream it is excused where it happens, by the stage's `excuser`.
 * The element then travels on as a hole, which keeps the inputs of a zip paired. The first feed
 * that demands every row drops it. */
#ifndef SDBS_RUN_EXCUSE_H
#define SDBS_RUN_EXCUSE_H

#include "core/run/context.h"

/* Begins the `own` of a stage whose role is SDBS_EXCUSES. */
typedef struct sdbs_excuser {
    void *judge;      /* the host's function, which counts a failure or raises it */
    sdbs_memory made; /* the host's int64, in which the stage counts the elements that it got */
} sdbs_excuser;

void sdbs_count_made(const sdbs_stage *excuser, int64_t count);

/* Has `excuser` judge the context's error, and clears that if it is excused. Returns the code that
 * is left. At least `tried` elements were tried so far, although they may not have arrived yet. */
sdbs_code sdbs_judge(sdbs_context *context, const sdbs_stage *excuser, int64_t tried);

/* The same, for the element at `position` of a stage that a stream reads. Each excuser downstream
 * is asked in turn, and there may be none. */
sdbs_code sdbs_excuse(sdbs_context *context, const sdbs_stage *stage, int64_t position);

/* Appends something for the element at `position`, whose failure is the context's error, or fails.
 * `made` elements have been appended since the last call. */
typedef sdbs_code sdbs_mend(sdbs_context *context, const void *mender, int64_t position,
                            int64_t made, sdbs_block *out);

/* As sdbs_eval_copy, but goes on after each failure that `mend` makes up for. */
sdbs_code sdbs_eval_mending(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                            const int64_t *positions, int64_t count, sdbs_mend *mend,
                            const void *mender, sdbs_block *out);

/* Appends a hole if sdbs_excuse allows it. `stage` is the one that failed. */
sdbs_mend sdbs_mend_with_hole;

#endif
