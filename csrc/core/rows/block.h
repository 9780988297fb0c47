/* The one type that stages exchange: a list of rows. */
#ifndef SDBS_ROWS_BLOCK_H
#define SDBS_ROWS_BLOCK_H

#include "core/rows/table.h"

/* Starts zeroed. Owns its rows. */
typedef struct sdbs_block {
    sdbs_row *rows;
    int64_t count;
    int64_t capacity;
    /* If not NULL, rows[i] is going to be element `landing_offset + i` of that batch. */
    struct sdbs_landing *landing;
    int64_t landing_offset;
} sdbs_block;

/* Makes room for `extra` more rows. */
sdbs_code sdbs_block_reserve(sdbs_block *block, int64_t extra, sdbs_error *error);
/* Moves `count` rows to the end of `block`, leaving holes. */
sdbs_code sdbs_block_take(sdbs_block *block, sdbs_row *rows, int64_t count, sdbs_error *error);
/* Appends places 0 to `count` - 1 of `table`, each with its reference. Their origins are
 * `positions`, which is what a source wants, or 0 if that is NULL. */
sdbs_code sdbs_block_add_table(sdbs_block *block, sdbs_table *table, const int64_t *positions,
                               int64_t count, sdbs_error *error);
void sdbs_block_truncate(sdbs_block *block, int64_t count);
/* Closes the gaps among the rows from `first` on. */
void sdbs_block_drop_holes(sdbs_block *block, int64_t first);
void sdbs_block_free(sdbs_block *block);

#endif
