/* Lets a stage write its values straight into the batch that they are going to be part of.
 *
 * A batch gives its block a landing before it asks for its rows. A stage that makes values of one
 * size asks for room there. The gather then finds them side by side, and takes their buffer. */
#ifndef SDBS_ROWS_LANDING_H
#define SDBS_ROWS_LANDING_H

#include "core/base/buffers.h"
#include "core/rows/block.h"

/* Set the first two fields. Any number of threads may ask for room at once. */
typedef struct sdbs_landing {
    sdbs_buffers *buffers;
    int64_t size; /* of the batch */
    _Atomic(struct sdbs_strip *) strips;
} sdbs_landing;

/* Makes `column` of `table` a fixed column of `shape`, with room for `count` values from place 0
 * on, which the caller then writes. They are for rows `first` onward of `block`; if that is NULL or
 * has no landing, the room is in a buffer of its own. `maker` tells stages apart. False if out of
 * memory. */
bool sdbs_table_make_room(sdbs_table *table, int column, const int64_t *shape, int64_t count,
                          const sdbs_block *block, int64_t first, const void *maker);

/* Forgets the buffers, so that the landing can serve the next batch. */
void sdbs_landing_clear(sdbs_landing *landing);

#endif
