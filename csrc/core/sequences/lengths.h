/* Before `pack` or `bucket` can be indexed, the host runs it as a stage that yields the length of
 * each of its input's rows. That gives planning the threads, and the cache, of an ordinary pass. */
#ifndef SDBS_SEQUENCES_LENGTHS_H
#define SDBS_SEQUENCES_LENGTHS_H

#include "core/run/context.h"

/* `row` has columns. */
typedef sdbs_code sdbs_ruler(sdbs_context *context, const sdbs_stage *stage, sdbs_row *row,
                             int64_t position, int64_t *length);

/* For `measure`: a lasting table whose place n is the number n. */
sdbs_code sdbs_lengths_table(sdbs_stage *stage, sdbs_table **table, sdbs_error *error);

/* Appends the lengths of the input's rows at `positions`, as places in `table`. */
sdbs_code sdbs_eval_lengths(sdbs_context *context, const sdbs_stage *stage, uint64_t epoch_key,
                            const int64_t *positions, int64_t count, sdbs_ruler *ruler,
                            sdbs_table *table, sdbs_block *out);

#endif
