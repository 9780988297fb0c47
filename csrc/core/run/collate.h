/* Makes a batch: by the gather if the rows are in tables, and otherwise in the host. */
#ifndef SDBS_RUN_COLLATE_H
#define SDBS_RUN_COLLATE_H

#include "core/run/context.h"

/* For `measure`: has the keeper free what its collator comes to remember. */
sdbs_code sdbs_collator_init(sdbs_collator *collator, sdbs_keeper *keeper, sdbs_error *error);

/* What one batch is made of. The two lengths are as in sdbs_gatherer. */
typedef struct sdbs_members {
    sdbs_row *rows;
    int64_t count;
    int64_t length;
    int64_t padded_length;
} sdbs_members;

/* Appends the batch, with its first row's origin, or a hole if any row is one. The caller clears
 * the rows. */
sdbs_code sdbs_make_batch(sdbs_context *context, const sdbs_stage *stage, sdbs_collator *collator,
                          sdbs_members members, int64_t position, sdbs_block *out);

#endif
