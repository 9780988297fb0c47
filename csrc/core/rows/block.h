/* The one type that stages exchange: a list of rows.
 *
 * A row is either an opaque host object, or a place in a table of typed columns. Places are moved
 * instead of data: shuffling, filtering or concatenating arrays copies nothing until a batch
 * gathers its rows or a function needs one. */
#ifndef SDBS_ROWS_BLOCK_H
#define SDBS_ROWS_BLOCK_H

#include <stdbool.h>
#include <stdint.h>

#include "core/base/error.h"

/* What the rows of a table look like to the host, which embeds this in its own description. */
typedef struct sdbs_layout {
    /* Tables of equal signature have the same structure, dtypes and row shapes. */
    uint64_t signature;
    int column_count;
    /* Some column holds host objects, so only the host can collate these rows. */
    bool needs_host;
} sdbs_layout;

typedef enum sdbs_column_kind {
    SDBS_COLUMN_DATA,  /* the value of row `at` starts at data + at * row_stride */
    SDBS_COLUMN_PLACE, /* the value is `at` itself, as an int64 */
    SDBS_COLUMN_HOST,  /* only the host can read it */
} sdbs_column_kind;

typedef struct sdbs_column {
    sdbs_column_kind kind;
    char *data;
    int64_t row_stride;
    int64_t row_bytes;
    int64_t item_bytes;
    /* If not 0, each run of so many bytes is stored reversed. */
    int swap_bytes;
    /* The axes within a row. 0 of them where a row's bytes are in one piece and in order. */
    int strided_axes;
    const int64_t *shape;
    const int64_t *strides;
} sdbs_column;

typedef struct sdbs_table {
    const sdbs_layout *layout;
    sdbs_column *columns;
    /* 0 for a source, which outlives its rows and is only ever copied from. Otherwise the table is
     * one gathered batch of so many elements; its only row owns it, and its columns' buffers. */
    int64_t batch_size;
} sdbs_table;

typedef struct sdbs_row {
    sdbs_table *table; /* NULL for a host object, or for a hole: a row that nobody will look at */
    union {
        int64_t at;
        void *handle; /* owned; NULL in a hole */
    };
    /* Which element this is, whatever was shuffled or sharded since its source. Random draws are
     * keyed by it. */
    uint64_t origin;
} sdbs_row;

/* Starts zeroed. Owns its rows. */
typedef struct sdbs_block {
    sdbs_row *rows;
    int64_t count;
    int64_t capacity;
} sdbs_block;

static inline bool sdbs_row_is_hole(const sdbs_row *row) {
    return !row->table && !row->handle;
}

/* Drops what the row owns and leaves a hole. This may enter the host, as may all that drop rows. */
void sdbs_row_clear(sdbs_row *row);
void sdbs_batch_table_free(sdbs_table *table);

/* Makes room for `extra` more rows. */
sdbs_code sdbs_block_reserve(sdbs_block *block, int64_t extra, sdbs_error *error);
/* Moves `count` rows to the end of `block`, leaving holes. */
sdbs_code sdbs_block_take(sdbs_block *block, sdbs_row *rows, int64_t count, sdbs_error *error);
void sdbs_block_truncate(sdbs_block *block, int64_t count);
void sdbs_block_free(sdbs_block *block);

#endif
