/* How stages call into the host for their rows. */
#ifndef SDBS_RUN_CALLS_H
#define SDBS_RUN_CALLS_H

#include "core/run/context.h"

/* One of the plan's functions, and the user's function that it is given. */
typedef struct sdbs_call {
    sdbs_row_call *how;
    void *function;
    uint64_t epoch_key; /* of a random stage */
    bool fills_holes;   /* otherwise holes are passed over */
} sdbs_call;

/* Makes the call for the rows of `block` from `first` on, which stand at `positions`, within the
 * stage's gate. On failure the block ends with the last good row. */
sdbs_code sdbs_call_each(sdbs_context *context, const sdbs_stage *stage, sdbs_call call,
                         const int64_t *positions, sdbs_block *block, int64_t first);

/* Moves the rows of `block` from `first` on to tables whose columns C can read, wherever they were,
 * and passes over holes. It enters the host only for rows that hold its objects. Leaves that have
 * no typed form stay SDBS_OBJECTS. On failure the block ends with the last good row. */
sdbs_code sdbs_tabulate(sdbs_context *context, sdbs_block *block, int64_t first);

/* Adds to the context's error that it came from this stage, at `position`. `row` may be NULL. */
sdbs_code sdbs_blame_stage(sdbs_context *context, const sdbs_stage *stage, int64_t position,
                           sdbs_row *row);

#endif
