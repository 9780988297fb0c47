/* The stages that change values rather than positions, for indexed data and streams alike. */
#ifndef SDBS_RUN_TRANSFORM_H
#define SDBS_RUN_TRANSFORM_H

#include "core/run/context.h"

/* Calls the stage's function on the rows of `block` from `first` on, which stand at `positions`.
 * Holes are passed over, except by a sequence. On failure the block ends with the last good row. */
sdbs_code sdbs_apply(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                     const int64_t *positions, sdbs_block *block, int64_t first);

/* Appends one batch of `rows`, or for a zip one tuple; a hole if any of them is. The caller clears
 * `rows`. */
sdbs_code sdbs_combine(sdbs_context *context, const sdbs_stage *stage, sdbs_row *rows,
                       int64_t count, int64_t position, sdbs_block *out);

#endif
